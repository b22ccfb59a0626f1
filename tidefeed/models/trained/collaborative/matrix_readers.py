"""The readers of the models that are solved from the user × item matrix."""

from abc import abstractmethod
from collections.abc import Callable

import numpy as np

from tidefeed.models.trained.collaborative import pearson
from tidefeed.models.trained.collaborative.lists import Lists, Tally, Votes
from tidefeed.models.trained.collaborative.ratings import Baseline, Predictions, by_liking
from tidefeed.models.trained.corpus import Array
from tidefeed.models.trained.options import IalsOptions, KnnOptions, UserKnnOptions
from tidefeed.models.trained.reader import VECTORS, DotReading, History, Reader, Reading, largest

Residuals = Callable[[Array], Array]  # from items to predicted residuals


class IalsReader(Reader):
    """Folds a user in with the least squares that training solves for each row."""

    options: IalsOptions

    def _read(self, history: History, weights: Array, conformity: float) -> Reading | None:
        weights = by_liking(self, history, weights)
        if not (weights > 0).any():
            return None
        vectors = self.arrays[VECTORS][history.items]
        extra = self.options.confidence * np.abs(weights)
        gram = self.arrays["gram"] + (vectors.T * extra) @ vectors
        wanted = (extra + np.minimum(weights, 1)) * (weights > 0)
        return DotReading(self, np.linalg.solve(gram, wanted @ vectors))


class SlimReader(Reader):
    def _read(self, history: History, weights: Array, conformity: float) -> Reading | None:
        return _votes(self, "neighbours", history.items, by_liking(self, history, weights))


class PearsonReader(Reader):
    """Ranks by the correlation of visits, or if `explicit`, by the predicted rating.

    A rating is the baseline plus Σ w × residual / (Σ |w| + damping) over the neighbours.
    """

    options: KnnOptions

    def rate(self, history: History, items: Array) -> Array | None:
        if "ratings.means" not in self.arrays:
            return None
        return self._predict(self._legible(history)[0]).rate(items)

    def _read(self, history: History, weights: Array, conformity: float) -> Reading | None:
        if not self.options.explicit:
            return self._vote(history.items, weights)
        return None if np.isnan(history.ratings).all() else self._predict(history)

    def _predict(self, history: History) -> Predictions:
        is_rated = ~np.isnan(history.ratings)
        items = history.items[is_rated]
        offset, residuals = Baseline.named(self.arrays).split(items, history.ratings[is_rated])
        return Predictions(self, offset, self._residuals(items, residuals))

    def _weighted_means(self, tally: Tally, weights: Array, residuals: Array) -> Array:
        sizes = tally.sum(np.abs(weights)) + np.float32(self.options.damping)
        return tally.sum(weights * residuals) / sizes

    @abstractmethod
    def _vote(self, items: Array, weights: Array) -> Reading | None: ...

    @abstractmethod
    def _residuals(self, items: Array, residuals: Array) -> Residuals: ...


class ItemKnnReader(PearsonReader):
    def _vote(self, items: Array, weights: Array) -> Reading | None:
        return _votes(self, "neighbours", items, weights)

    def _residuals(self, items: Array, residuals: Array) -> Residuals:
        neighbours, weights, lengths = Lists.named("rated", self.arrays).gather(items)
        tally = Tally(neighbours, len(self.known))
        means = self._weighted_means(tally, weights, np.repeat(residuals, lengths))
        return lambda wanted: tally.find(wanted, means)


class UserKnnReader(PearsonReader):
    options: UserKnnOptions

    def _vote(self, items: Array, weights: Array) -> Reading | None:
        if not (liked := weights > 0).any():
            return None
        items, weights = items[liked], weights[liked]
        weights *= weights.sum() / (weights @ weights)  # now they count as so many plain visits
        starts = self.arrays["rows.starts"]
        users, _, lengths = Lists.named("visitors", self.arrays).gather(items)
        tally = Tally(users, len(starts))
        shared, sizes = tally.sum(np.repeat(weights, lengths)), starts[tally.ids + 1]
        sizes -= starts[tally.ids]
        correlations = pearson.of_visits(shared, float(weights.sum()), sizes, len(self.known))
        correlations *= pearson.trust(tally.sum(), self.options)
        nearest = largest(np.abs(correlations), self.options.neighbours)
        return _votes(self, "rows", tally.ids[nearest], correlations[nearest])

    def _residuals(self, items: Array, residuals: Array) -> Residuals:
        raters, norms = Lists.named("raters", self.arrays), self.arrays["raters.norms"]
        users, theirs, lengths = raters.gather(items)
        own, tally = residuals - residuals.sum() / max(len(items), 1), Tally(users, len(norms))
        correlations = tally.sum(theirs * np.repeat(own, lengths)) / norms[tally.ids]
        correlations /= max(float(np.linalg.norm(own)), 1e-3)
        correlations *= pearson.trust(tally.sum(), self.options, pearson.FEWEST_RATINGS)

        def predict(wanted: Array) -> Array:
            users, theirs, lengths = raters.gather(wanted)
            weights, starts = tally.find(users, correlations), lengths.cumsum() - lengths
            for index in np.flatnonzero(lengths > self.options.neighbours):
                own = weights[starts[index] : starts[index] + lengths[index]]
                own[np.abs(own).argsort()[: -self.options.neighbours]] = 0  # only the nearest count
            owners = np.repeat(np.arange(len(wanted)), lengths)
            by_item = Tally(owners, len(wanted))
            means = self._weighted_means(by_item, weights, theirs)
            return by_item.find(np.arange(len(wanted)), means)

        return predict


def _votes(reader: Reader, name: str, rows: Array, weights: Array) -> Reading | None:
    items, values, lengths = Lists.named(name, reader.arrays).gather(rows)
    if not len(items):
        return None
    return Votes(items, values * np.repeat(weights, lengths), len(reader.known))
