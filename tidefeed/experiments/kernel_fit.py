"""The diversity settings that best explain which items of the logged slates were taken together."""

from collections import deque
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from tidefeed.config import Diversity
from tidefeed.errors import InputError
from tidefeed.experiments import likelihood
from tidefeed.experiments.slate_log import SlateLog
from tidefeed.experiments.understudy import Understudy
from tidefeed.intervals import CONFIDENCE, Estimate
from tidefeed.streams.records import Record

MOST_SLATES = 50_000  # the latest
LEAST_PAIRS = 30  # slates with two items taken, since one item says little of the kernel
VAGUE = 0.25  # σ's standard error, as a share of σ
_VAGUE = (
    "these slates hardly tell α from σ, so the intervals are too narrow; "
    "more slates would, or more varied ones, as `randomise` serves"
)


class KernelFit(Struct, frozen=True):
    slates: int
    slates_with_two_clicks: int
    alpha: Estimate
    sigma: Estimate
    gain: float  # in log-likelihood, over items that are taken independently
    p_value: float
    diversity: Diversity | None  # to serve with, if there is evidence of a kernel
    caveats: list[str]


class Shown(NamedTuple):
    scores: list[float]
    taken: list[bool]
    person: int


def shown_slates(
    log: SlateLog, length: int, placement: str | None = None, model: str | None = None
) -> dict[str, Shown]:
    """By slate id, the first `length` items of the slates that showed all of those."""
    rows = deque[tuple[str, Shown]](maxlen=MOST_SLATES)
    for slate in log:
        served = slate.served
        is_seen = all(slate.shown_at[:length]) or not log.has_impressions
        is_wanted = placement in (None, served.placement) and model in (None, *served.models)
        if is_seen and is_wanted and len(served.items) >= length:
            taken = slate.rewards("clicks")[:length]
            rows.append((served.slate_id, Shown(served.scores[:length], taken, slate.person)))
    if (pairs := sum(sum(row.taken) > 1 for _, row in rows)) < LEAST_PAIRS:
        raise InputError(
            f"too little data: {len(rows):,} slates showed their first {length} items, and {pairs} "
            f"of those had two or more clicked, where {LEAST_PAIRS} are needed"
        )
    return dict(rows)


def fit_kernel(
    shown: Mapping[str, Shown], understudy: Understudy, records: Iterable[Record]
) -> KernelFit:
    """Item vectors move as the engine learns. Today's would blur the kernel, and bias it."""
    rows, distances = [], []
    for served in understudy.follow(records, shown):
        rows.append(shown[served.slate_id])
        vectors = understudy.engine.vectors(served.items[: len(rows[-1].taken)])
        distances.append(np.maximum(1 - vectors @ vectors.T, 0))
    scores, taken, people = zip(*rows, strict=True)
    clusters = np.unique(np.array(people, np.uint64), return_inverse=True)[1]
    choices = likelihood.Choices(np.array(distances), np.array(scores), np.array(taken), clusters)
    found, pairs = likelihood.fit(choices), sum(sum(one) > 1 for one in taken)
    settings = Diversity(
        window=min(len(taken[0]), Diversity().window),
        # Serving takes q = score^(1 / temperature), and the slope is that of log q².
        temperature=round(2 / max(found.slope, 0.02), 2),
        alpha=round(found.alpha.mean, 3),
        sigma=round(found.sigma.mean, 3),
    )
    caveats = sorted(understudy.caveats)
    proven = settings if found.p_value < 1 - CONFIDENCE else None
    if proven and (found.sigma.stderr or np.inf) > VAGUE * found.sigma.mean:
        caveats.append(_VAGUE)
    figures = found.alpha, found.sigma, found.gain, found.p_value
    return KernelFit(len(rows), pairs, *figures, proven, caveats)
