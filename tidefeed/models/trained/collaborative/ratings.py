"""What the explicit forms share. They work on any scale, since they take it from the ratings."""

from collections.abc import Callable, Mapping
from typing import NamedTuple, Self

import numpy as np

from tidefeed.errors import TrainingError
from tidefeed.models.trained.corpus import Array, Corpus
from tidefeed.models.trained.reader import History, Reader, Reading, largest

PRIOR = 4  # how many ratings' worth of pull each mean has towards the usual
FAVOURITES = 300


class Baseline(NamedTuple):
    """A rating is its item's mean, plus its user's offset, plus a residual that models predict.

    Offsets and residuals are in standard deviations of the ratings.
    """

    means: Array  # by item; row 0 has the mean of all
    scale: Array  # the lowest rating, the highest, and the standard deviation
    favourites: Array  # the items with the highest means, of which `best` chooses

    @classmethod
    def of(cls, corpus: Corpus) -> Self:
        if corpus.ratings is None or not corpus.rated.any():
            raise TrainingError("nothing to learn from: `explicit` needs ratings with values")
        items, values = corpus.items[corpus.rated], corpus.ratings[corpus.rated].astype(float)
        sums = np.bincount(items, values - values.mean(), corpus.item_count + 1)
        counts = np.bincount(items, minlength=len(sums))
        means = values.mean() + sums / (counts + PRIOR)
        scale = values.min(), values.max(), max(values.std(), 1e-6)
        favourites = largest(np.where(counts > 0, means, -np.inf), FAVOURITES)
        return cls(means.astype(np.float32), np.array(scale, np.float32), favourites)

    @classmethod
    def named(cls, arrays: Mapping[str, Array]) -> Self:
        return cls._make(arrays[f"ratings.{field}"] for field in cls._fields)

    def arrays(self) -> dict[str, Array]:
        return {f"ratings.{field}": array for field, array in self._asdict().items()}

    def excess(self, items: Array, ratings: Array) -> Array:
        """How far ratings are above their items' means. One off the scale counts as its end."""
        lowest, highest, spread = self.scale
        excess: Array = (ratings.clip(lowest, highest) - self._means_of(items)) / spread
        return excess

    def split(self, items: Array, ratings: Array) -> tuple[Array, Array]:
        """From histories along the last axis, their offsets and their residuals (0 if unrated)."""
        excess = self.excess(items, ratings)
        is_rated = ~np.isnan(excess)
        excess = np.where(is_rated, excess, np.float32(0))
        offsets = excess.sum(-1) / (is_rated.sum(-1, np.float32) + PRIOR)
        return offsets, (excess - offsets[..., None]) * is_rated

    def rate(self, items: Array, excess: Array) -> Array:
        """Unclipped, so that the best items do not tie."""
        ratings: Array = self._means_of(items) + self.scale[2] * excess
        return ratings

    def liking(self, ratings: Array) -> Array:
        """A factor on a cell: 1 at the mean rating or with none, and 0 a deviation under."""
        lowest, highest, spread = self.scale
        above = (ratings.clip(lowest, highest) - self.means[0]) / spread
        return np.where(np.isnan(above), np.float32(1), (1 + above).clip(-0.5, 2))

    def _means_of(self, items: Array) -> Array:
        return self.means.take(items * (items < len(self.means)))


class Predictions(Reading):
    """Scores are predicted ratings. `residuals` takes rows of the model's tables."""

    def __init__(self, reader: Reader, offset: Array, residuals: Callable[[Array], Array]) -> None:
        self._reader, self._offset, self._residuals = reader, offset, residuals
        self._baseline = Baseline.named(reader.arrays)

    def score(self, items: Array) -> Array:
        return np.where(self._reader.knows(items), self._predict(items), np.float32(0))

    def best(self, count: int) -> Array:
        known = self._baseline.favourites.compress(self._reader.knows(self._baseline.favourites))
        return known[largest(self._predict(known), count)]

    def rate(self, items: Array) -> Array:
        ratings: Array = self._predict(items).clip(*self._baseline.scale[:2])
        return ratings

    def _predict(self, items: Array) -> Array:
        rows = self._reader.rows(items)
        return self._baseline.rate(rows, self._offset + self._residuals(rows))


def by_liking(reader: Reader, history: History, weights: Array) -> Array:
    """A history's weights, for a model whose explicit form weighs cells by their ratings."""
    if not reader.options.explicit:
        return weights
    liked: Array = weights * Baseline.named(reader.arrays).liking(history.ratings)
    return liked
