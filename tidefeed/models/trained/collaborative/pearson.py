"""Pearson's correlation between two rows, from sums over the cells that they share."""

import numpy as np

from tidefeed.models.trained.corpus import Array
from tidefeed.models.trained.options import KnnOptions

FEWEST_RATINGS = 2  # for a correlation


def of_visits(shared: Array, own: Array | float, other: Array, cells: int) -> Array:
    """For rows of `cells` zeros and ones, where `own` and `other` count the ones."""
    cells += 1  # with one more empty cell, a row of only ones has a correlation too
    spreads = own * (1 - own / cells) * other * (1 - other / cells)
    correlations: Array = (shared - own * other / cells) / np.sqrt(spreads)
    return correlations


def trust(overlaps: Array, options: KnnOptions, fewest: int = 1) -> Array:
    """A factor on each correlation: 0 under the least overlap, and nearer 1 the more there is."""
    factors: Array = overlaps / (overlaps + np.float32(options.shrinkage))
    factors *= overlaps >= max(options.overlap, fewest)
    return factors
