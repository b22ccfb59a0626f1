"""From the systems' answers to their figures, with intervals that are clustered by user."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import asdict
from numpy.typing import ArrayLike, NDArray

from tidefeed.intervals import Estimate, estimate, jackknife
from tidefeed.replay.report import Figures, Period, Result
from tidefeed.replay.timeline import Probe

Floats = NDArray[np.float64]
Numbers = NDArray[np.int64]
USER_GROUPS = 40  # left out in turn, for the figures that are no mean over probes
PERIODS, FEWEST_PER_PERIOD = 20, 250


class Catalogue(NamedTuple):
    """How many items there are, and a row for each one that any system showed."""

    size: int
    audiences: NDArray[np.float32]  # a dot product estimates the cosine of two sets of users
    reach: Floats  # the share of all users who touched the item, and at least one of them


class Answers(NamedTuple):
    """One system's, with a row for each probe."""

    lists: NDArray[np.int32]  # rows of the catalogue, filled up with −1
    ranks: Numbers  # of the probe's item, from 1; 0 for a miss
    seconds: Floats


def gains(ranks: ArrayLike) -> Floats:
    """Each probe's NDCG."""
    found: Floats = 1 / np.log2(1 + np.where(np.asarray(ranks) > 0, ranks, np.inf))
    return found


def user_numbers(probes: Sequence[Probe]) -> Numbers:
    numbers: dict[str, int] = {}
    return np.array([numbers.setdefault(one.question.user_id, len(numbers)) for one in probes])


def summarise(
    answers: Mapping[str, Answers],
    probes: Sequence[Probe],
    segments: Mapping[str, NDArray[np.bool_]],
    catalogue: Catalogue,
) -> dict[str, Result]:
    users, times = user_numbers(probes), np.array([probe.question.time for probe in probes])
    sheets = {name: _Sheet(own, users, catalogue) for name, own in answers.items()}
    first, results = next(iter(sheets.values())), {}
    for name, sheet in sheets.items():
        parts = {
            segment: sheet.figures(np.flatnonzero(members), first)
            for segment, members in segments.items()
            if members.any()
        }
        results[name] = Result(
            **asdict(sheet.figures(np.arange(len(probes)), first)),
            segments=parts,
            over_time=sheet.over_time(times),
            ranks=answers[name].ranks.tolist(),
        )
    return results


def novelty(items: NDArray[np.int32], catalogue: Catalogue) -> float:
    """The mean surprise, in bits, of learning that a user has touched an item."""
    return float(-np.log2(catalogue.reach[items]).mean()) if len(items) else np.nan


def diversity(items: NDArray[np.int32], catalogue: Catalogue) -> float:
    """One minus the mean cosine of two items' audiences.

    An item that nobody touched is left out, since it would pass for unlike every other.
    """
    vectors = catalogue.audiences[items]
    size, total = int(vectors.any(axis=1).sum()), vectors.sum(axis=0, dtype=float)
    return 1 - (float(total @ total) - size) / (size * (size - 1)) if size > 1 else np.nan


def gini(exposures: Numbers, size: int) -> Floats:
    """For each row of showings per item. The rest of the `size` items had none."""
    places = np.arange(size - exposures.shape[1], size) + 1
    spread = np.sort(exposures) @ (2.0 * places - size - 1)
    totals = exposures.sum(axis=1)
    shares: Floats = spread / np.where(totals > 0, size * totals, np.nan)
    return shares


class _Sheet:
    """One system's scores, probe by probe."""

    def __init__(self, answers: Answers, users: Numbers, catalogue: Catalogue) -> None:
        self._answers, self._users, self._catalogue = answers, users, catalogue
        lists = [items[items >= 0] for items in answers.lists]
        self._scores = {
            "hit_rate": (answers.ranks > 0).astype(float),
            "ndcg": gains(answers.ranks),
            "mrr": (answers.ranks > 0) / np.maximum(answers.ranks, 1),
            "novelty": np.array([novelty(items, catalogue) for items in lists]),
            "diversity": np.array([diversity(items, catalogue) for items in lists]),
        }

    def figures(self, rows: Numbers, first: "_Sheet") -> Figures:
        own = self._estimates(rows, self._scores, spreads := self._spreads(rows))
        changes = {}
        if first is not self:
            gaps = _subtract(self._scores, first._scores), _subtract(spreads, first._spreads(rows))
            changes = self._estimates(rows, *gaps)
        p50, p99 = np.percentile(self._answers.seconds[rows] * 1e3, [50, 99]).tolist()
        return Figures(
            probes=len(rows),
            hit_rate=own["hit_rate"],
            ndcg=own["ndcg"],
            mrr=own["mrr"],
            coverage=own["coverage"],
            novelty=own.get("novelty"),
            diversity=own.get("diversity"),
            gini=own.get("gini"),
            items_shown=self._count_shown(rows),
            p50_ms=p50,
            p99_ms=p99,
            changes=changes,
        )

    def over_time(self, times: Floats) -> list[Period]:
        count = min(max(len(times) // FEWEST_PER_PERIOD, 1), PERIODS)
        return [
            Period(
                start=float(times[rows].min()),
                end=float(times[rows].max()),
                hit_rate=estimate(self._scores["hit_rate"][rows], self._users[rows]),
                ndcg=estimate(self._scores["ndcg"][rows], self._users[rows]),
                items_shown=self._count_shown(rows),
                p50_ms=float(np.median(self._answers.seconds[rows]) * 1e3),
            )
            for rows in np.array_split(np.arange(len(times)), count)
        ]

    def _estimates(
        self, rows: Numbers, scores: Mapping[str, Floats], spreads: Mapping[str, Floats]
    ) -> dict[str, Estimate]:
        found = {}
        for name, values in scores.items():
            if len(known := rows[~np.isnan(values[rows])]):
                found[name] = estimate(values[known], self._users[known])
        for name, values in spreads.items():
            if not np.isnan(values[0]):
                found[name] = jackknife(float(values[0]), values[1:])
        return found

    def _spreads(self, rows: Numbers) -> dict[str, Floats]:
        """Each over all of `rows`, and then without each group of users."""
        lists = self._answers.lists[rows]
        groups = np.unique(self._users[rows], return_inverse=True)[1] % USER_GROUPS
        showings, size = np.nonzero(lists >= 0), self._catalogue.size
        left_out = np.zeros((groups.max() + 2, len(self._catalogue.reach)), np.int64)
        np.add.at(left_out, (groups[showings[0]] + 1, lists[showings]), 1)
        exposures = left_out.sum(axis=0) - left_out
        return {"coverage": (exposures > 0).sum(axis=1) / size, "gini": gini(exposures, size)}

    def _count_shown(self, rows: Numbers) -> int:
        return int((np.unique(self._answers.lists[rows]) >= 0).sum())


def _subtract(own: Mapping[str, Floats], other: Mapping[str, Floats]) -> dict[str, Floats]:
    return {name: values - other[name] for name, values in own.items()}
