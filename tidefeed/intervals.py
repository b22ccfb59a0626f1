"""Means with 95% confidence intervals that allow for rows which belong together.

Rows of one cluster, such as one user's, may depend on each other in any way. Clusters must be
independent. To compare two systems on the same rows, estimate the mean of their differences.
"""

import math
from typing import Self

import numpy as np
from msgspec import Struct
from numpy.typing import ArrayLike
from scipy.special import stdtr, stdtrit

CONFIDENCE = 0.95


class Estimate(Struct, frozen=True):
    """A single cluster gives no standard error, and so no interval."""

    mean: float
    stderr: float | None = None
    low: float | None = None
    high: float | None = None
    freedom: float = 0.0  # the degrees of freedom of Student's t

    @classmethod
    def around(cls, mean: float, stderr: float, freedom: float) -> Self:
        margin = float(stdtrit(freedom, (1 + CONFIDENCE) / 2)) * stderr
        return cls(mean, stderr, mean - margin, mean + margin, freedom)

    @property
    def p_value(self) -> float:
        """Two-sided, against a true mean of zero."""
        if self.stderr is None or self.mean == 0:
            return 1.0
        return 2 * float(stdtr(self.freedom, -abs(self.mean) / self.stderr)) if self.stderr else 0.0

    @property
    def is_significant(self) -> bool:
        """Whether the interval leaves out zero."""
        return self.p_value < 1 - CONFIDENCE


def estimate(values: ArrayLike, clusters: ArrayLike | None = None) -> Estimate:
    """The mean of at least one value. Without `clusters`, each row is its own."""
    return ratio(values, np.ones(np.shape(values)), clusters)


def ratio(tops: ArrayLike, bottoms: ArrayLike, clusters: ArrayLike | None = None) -> Estimate:
    """`Σ tops / Σ bottoms`, such as clicks per slate, by the delta method. Σ bottoms is not 0."""
    above, below = np.asarray(tops, float), np.asarray(bottoms, float)
    if clusters is not None:
        _, members = np.unique(np.asarray(clusters), return_inverse=True)
        above, below = np.bincount(members, above), np.bincount(members, below)
    count, total = len(above), float(below.sum())
    mean = float(above.sum()) / total
    if count < 2:
        return Estimate(mean)
    spread = float(np.square(above - mean * below).sum()) * count / (count - 1)
    return Estimate.around(mean, math.sqrt(spread) / abs(total), count - 1)


def difference(first: Estimate, second: Estimate) -> Estimate:
    """`first − second` for independent samples, with Welch's degrees of freedom."""
    gap = first.mean - second.mean
    if first.stderr is None or second.stderr is None:
        return Estimate(gap)
    variance = first.stderr**2 + second.stderr**2
    doubt = first.stderr**4 / first.freedom + second.stderr**4 / second.freedom
    freedom = variance**2 / doubt if doubt else first.freedom + second.freedom
    return Estimate.around(gap, math.sqrt(variance), freedom)


def jackknife(whole: float, without_each: ArrayLike) -> Estimate:
    """Any figure, from its values when each of some like groups of clusters is left out."""
    values = np.asarray(without_each, float)
    if len(values) < 2 or np.isnan(values).any():
        return Estimate(whole)
    return Estimate.around(whole, math.sqrt(values.var() * (len(values) - 1)), len(values) - 1)
