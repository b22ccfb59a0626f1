"""Off-policy estimates of a slate's reward (Vlassis et al., 2021).

Y[n, k] is the target's chance of the item that slate n had in slot k, over its logged chance,
and G = 1 + Σ_k (Y_k − 1). If slots were drawn independently and the reward R adds over them,
the mean of G·R is the target's value. Each Y_k − 1 has mean zero, so it is a control variate.
"""

from itertools import combinations
from typing import NamedTuple

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from tidefeed.errors import InputError
from tidefeed.intervals import Estimate, estimate

Floats = NDArray[np.float64]
FOLDS = 3
LEAST_CLUSTERS = 30
LEAST_EFFECTIVE = 10
# A log is refused if a mean that should be zero is this far off, and by this many errors.
TOLERANCE, SURE = 0.1, 4.5


class Sample(NamedTuple):
    ratios: Floats  # Y, as (slates, slots); 1 for a slot that was not randomised
    rewards: Floats
    clusters: NDArray[np.int64]  # numbered from 0; slates of one cluster may depend on each other

    @property
    def weights(self) -> Floats:
        weights: Floats = 1 + (self.ratios - 1).sum(axis=1)
        return weights


class Evaluation(Struct, frozen=True):
    """`values` and `changes` are by estimator. Changes are from the baseline, slate by slate."""

    slates: int
    effective_slates: float
    logged: Estimate
    values: dict[str, Estimate]
    changes: dict[str, Estimate] = {}


def evaluate(target: Sample, baseline: Sample | None = None) -> Evaluation:
    check(target)
    own, clusters = terms(target), target.clusters
    theirs = terms(baseline) if baseline else {}
    return Evaluation(
        len(clusters),
        effective_size(target.weights),
        estimate(target.rewards, clusters),
        {name: estimate(values, clusters) for name, values in own.items()},
        {name: estimate(own[name] - values, clusters) for name, values in theirs.items()},
    )


def terms(sample: Sample) -> dict[str, Floats]:
    """A term per slate for each estimator. Their mean and spread give its value and error."""
    weights, variates = sample.weights, sample.ratios - 1
    plain, summed = weights * sample.rewards, variates.sum(axis=1, keepdims=True)
    weighted = plain.mean() / weights.mean()
    folds, crossed = sample.clusters % FOLDS, plain.copy()
    for fold in range(FOLDS):
        own, other = folds == fold, folds == (fold + 1) % FOLDS
        crossed[own] -= variates[own] @ coefficients(plain[other], variates[other])
    return {
        "pi": plain,
        "weighted_pi": weighted + (plain - weighted * weights) / weights.mean(),
        "single_variate": plain - summed @ coefficients(plain, summed),
        "per_slot_variates": plain - variates @ coefficients(plain, variates),
        "cross_fitted": crossed,
    }


def coefficients(plain: Floats, variates: Floats) -> Floats:
    """The multiple of each column that takes the most variance out of `plain`."""
    spread = np.square(variates).sum(axis=0)
    best: Floats = np.divide(plain @ variates, spread, out=np.zeros(len(spread)), where=spread > 0)
    return best


def effective_size(weights: Floats) -> float:
    """How many slates served by the target itself would tell about as much (Kish)."""
    return float(max(weights.sum(), 0) ** 2 / max(np.square(weights).sum(), 1e-300))


def check(sample: Sample) -> None:
    """Refuse a sample that is too small, or that shows its assumptions to be false."""
    variates, clusters = sample.ratios - 1, sample.clusters
    if (count := len(np.unique(clusters))) < LEAST_CLUSTERS:
        raise InputError(
            f"too little data: an interval needs {LEAST_CLUSTERS} independent users or slates, "
            f"and the log has {count}"
        )
    for slot, column in enumerate(variates.T, 1):
        if _is_off(column, clusters):
            raise InputError(
                f"no support, or wrong propensities: in slot {slot} the target's chance over the "
                f"logged chance averages {1 + column.mean():.3g}, and it would average 1 if the "
                "log could show all that the target does"
            )
    for first, second in combinations(range(variates.shape[1]), 2):
        if _is_off(variates[:, first] * variates[:, second], clusters):
            raise InputError(
                f"the log does not factorise: what slot {first + 1} shows depends on slot "
                f"{second + 1}. Each slot must draw from a pool of its own"
            )
    if (effective := effective_size(sample.weights)) < LEAST_EFFECTIVE:
        raise InputError(
            f"too little support: the {len(clusters):,} slates are worth {effective:.1f} of the "
            f"target's own, and an interval needs {LEAST_EFFECTIVE}"
        )


def _is_off(values: Floats, clusters: NDArray[np.int64]) -> bool:
    gap = abs(float(values.mean()))
    return gap > TOLERANCE and gap > SURE * (estimate(values, clusters).stderr or 0)
