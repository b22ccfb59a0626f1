"""From a system's answers to its figures."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from tidefeed.replay.timeline import Probe

Audiences = Callable[[Sequence[str]], NDArray[np.float32]]


class Answer(NamedTuple):
    probe: Probe
    items: list[str]
    seconds: float

    @property
    def rank(self) -> float:
        """Where the probe's item stands, from 1. A miss is infinitely far down."""
        target = self.probe.item_id
        return self.items.index(target) + 1 if target in self.items else np.inf


class Estimate(Struct, frozen=True):
    """One probe gives no standard error."""

    mean: float
    stderr: float | None


class Figures(Struct, frozen=True):
    hit_rate: Estimate
    ndcg: Estimate
    mrr: Estimate
    items_shown: int
    coverage: float
    diversity: float | None
    p50_ms: float
    p99_ms: float


def summarise(answers: Sequence[Answer], item_count: int, audiences: Audiences) -> Figures:
    ranks = np.array([answer.rank for answer in answers], float)
    lists = [answer.items for answer in answers]
    shown = list(dict.fromkeys(item for items in lists for item in items))
    p50, p99 = np.percentile([answer.seconds * 1e3 for answer in answers], [50, 99])
    return Figures(
        hit_rate=estimate(np.isfinite(ranks).astype(float)),
        ndcg=estimate(1 / np.log2(1 + ranks)),
        mrr=estimate(1 / ranks),
        items_shown=len(shown),
        coverage=len(shown) / item_count,
        diversity=diversity(lists, shown, audiences(shown)),
        p50_ms=float(p50),
        p99_ms=float(p99),
    )


def estimate(values: NDArray[np.float64]) -> Estimate:
    stderr = float(values.std(ddof=1) / np.sqrt(len(values))) if len(values) > 1 else None
    return Estimate(float(values.mean()), stderr)


def diversity(
    lists: Sequence[list[str]], item_ids: Sequence[str], vectors: NDArray[np.float32]
) -> float | None:
    """One minus the mean cosine of two items in a list, averaged over the lists with a pair.

    `vectors` has a unit row for each of `item_ids`. An item with a zero row is left out, since
    it would pass for unlike every other.
    """
    rows = {item: row for row, item in enumerate(item_ids) if vectors[row].any()}
    cosines = []
    for items in lists:
        members = [rows[item] for item in items if item in rows]
        if (size := len(members)) > 1:
            total = vectors[members].sum(axis=0)
            cosines.append((float(total @ total) - size) / (size * (size - 1)))
    return float(np.clip(1 - np.mean(cosines), 0, 1)) if cosines else None
