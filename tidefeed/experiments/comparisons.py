"""Comparing two arms of an experiment, and checking that units fell into the arms as planned."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from msgspec import Struct
from msgspec.structs import replace
from numpy.typing import NDArray
from scipy.special import bdtr, bdtrc

from tidefeed.intervals import CONFIDENCE, Estimate, difference

SHUFFLES = 1999
MISMATCH = 0.001  # strict, since the check is made at every look
_CELLS = 2**21  # of shuffled arms held at a time


class Change(Struct, frozen=True):
    """From the control, with a 95% interval. Too few units give none."""

    difference: float
    low: float | None
    high: float | None
    lift: float | None  # the difference as a share of the control's value
    p_value: float
    significant: bool

    def times(self, units: int) -> "Change":
        low, high = (None if end is None else end * units for end in (self.low, self.high))
        return replace(self, difference=self.difference * units, low=low, high=high)


class SampleRatio(Struct, frozen=True):
    p_value: float
    mismatch: bool


def sample_ratio(counts: Mapping[str, int], shares: Mapping[str, float]) -> SampleRatio:
    """An exact binomial test of each arm against the rest, corrected for the number of arms."""
    total, planned, least = sum(counts.values()), math.fsum(shares.values()), 1.0
    for name, share in shares.items():
        count, chance = counts.get(name, 0), min(share / planned, 1)
        least = min(least, bdtr(count, total, chance), bdtrc(count - 1, total, chance))
    p_value = min(1.0, float(least) * 2 * (len(shares) if len(shares) > 2 else 1))
    return SampleRatio(p_value, p_value < MISMATCH)


def by_welch(treated: Estimate, control: Estimate) -> Change:
    """Welch's test, with an error no smaller than if the arms had one spread.

    A small arm may by chance hold none of a rare outcome, and would then seem to have no spread.
    """
    gap, arms = difference(treated, control), (treated, control)
    if not gap.stderr:
        return _change(gap.mean, None, None, control.mean, 1.0)
    freedom = treated.freedom + control.freedom
    squares = sum((arm.stderr or 0) ** 2 * (arm.freedom + 1) * arm.freedom for arm in arms)
    pooled = math.sqrt(squares / freedom * sum(1 / (arm.freedom + 1) for arm in arms))
    if pooled > gap.stderr:
        gap = Estimate.around(gap.mean, pooled, freedom)
    return _change(gap.mean, gap.low, gap.high, control.mean, gap.p_value)


def by_shuffling(outcomes: NDArray[np.float64], is_treated: NDArray[np.bool_]) -> list[Change]:
    """A permutation test for each column, which is exact for few units and for heavy tails.

    The interval holds the lifts that the test does not reject, if the treatment scales each
    unit's outcome. A shuffle ties with the real arms at one such scale: the sum that it moves out
    of the treatment, over the sum that it moves in.
    """
    treated, control = outcomes[is_treated], outcomes[~is_treated]
    random, step = np.random.default_rng(0), max(_CELLS // len(outcomes), 1)
    moved_out, moved_in = [], []
    for start in range(0, SHUFFLES, step):
        arms = np.tile(is_treated, (min(step, SHUFFLES - start), 1))
        random.permuted(arms, axis=1, out=arms)
        moved_out.append(~arms[:, is_treated] @ treated)
        moved_in.append(arms[:, ~is_treated] @ control)
    with np.errstate(divide="ignore", invalid="ignore"):
        scales = np.concatenate(moved_out) / np.concatenate(moved_in)
    means = zip(scales.T, treated.mean(axis=0).tolist(), control.mean(axis=0).tolist(), strict=True)
    return [_from_scales(*column) for column in means]


def _from_scales(scales: NDArray[np.float64], treated: float, control: float) -> Change:
    # A shuffle that moves nothing ties at every scale, so it counts against both ends.
    lows, highs = (np.sort(np.where(np.isnan(scales), end, scales)) for end in (0, np.inf))
    as_extreme = min(np.count_nonzero(lows <= 1 + 1e-9), np.count_nonzero(highs >= 1 - 1e-9))
    p_value = min(1.0, 2 * (int(as_extreme) + 1) / (SHUFFLES + 1))
    tail = round((1 - CONFIDENCE) / 2 * (SHUFFLES + 1)) - 1
    ends: Sequence[float] = (float(lows[tail - 1]), float(highs[-tail]))
    low, high = (control * (end - 1) if control and end < math.inf else None for end in ends)
    return _change(treated - control, low, high, control, p_value)


def _change(gap: float, low: float | None, high: float | None, base: float, p: float) -> Change:
    return Change(gap, low, high, gap / base if base else None, p, p < round(1 - CONFIDENCE, 9))
