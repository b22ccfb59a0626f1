"""How a collaborative model reads a live history, without torch.

Serving, the gate and `evaluate` all score through this, so what is measured is what is served.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from tidefeed.models.trained.corpus import Array
from tidefeed.models.trained.options import ReadOptions

KNOWN, VECTORS = "known", "vectors"  # among a model's arrays
# By action: view, click, like, cart, purchase, rating, skip, dislike.
STRENGTHS = np.array([1, 1, 1.5, 1.5, 2, 1, -0.25, -0.5], np.float32)


class History(NamedTuple):
    """A user's distinct items, oldest first, each with its latest action. Any may be new."""

    items: Array
    actions: Array
    ratings: Array  # on the scale of the training corpus; NaN without one
    tokens: Array | None = None  # the user's, padded with zeros


class Reading(ABC):
    """What a model makes of one history. It changes nothing, in itself or in its reader."""

    # If set, the best items are among those with the largest `reader.vectors @ query`.
    query: Array | None = None

    @abstractmethod
    def score(self, items: Array) -> Array:
        """float32, on the model's own scale. An item that the model does not know scores 0."""

    @abstractmethod
    def best(self, count: int) -> Array:
        """Up to `count` known items, best first. Those of the history are not left out."""


class Reader(ABC):
    """Item numbers may be higher than any that the model was trained on."""

    def __init__(self, arrays: Mapping[str, Array], options: ReadOptions) -> None:
        self.arrays, self.options = arrays, options
        self.known: Array = arrays[KNOWN] > 0  # by item number; false for 0
        self.vectors = arrays.get(VECTORS)  # contiguous float32 [items + 1, width]; 0 if unknown
        self._by_age = recency_weights(options)

    def read(self, history: History, conformity: float = 1.0) -> Reading | None:
        """None if the model has nothing to go on. Only DICE heeds `conformity`, where 1 is as
        trained and 0 leaves interest alone.
        """
        return self._read(*self._legible(history), conformity)

    def rate(self, history: History, items: Array) -> Array | None:
        """Predicted ratings, from a model that has them."""
        return None

    def knows(self, items: Array) -> Array:
        return self.known[self.rows(items)]

    def rows(self, items: Array) -> Array:
        """Where items are in the model's tables. Row 0 stands for any newer one."""
        rows: Array = items * (items < len(self.known))
        return rows

    def _legible(self, history: History) -> tuple[History, Array]:
        items, actions, ratings = (one[-self.options.length :] for one in history[:3])
        weights = STRENGTHS[actions] * self._by_age[len(self._by_age) - len(items) :]
        kept = self.knows(items)
        return History(items[kept], actions[kept], ratings[kept], history.tokens), weights[kept]

    @abstractmethod
    def _read(self, history: History, weights: Array, conformity: float) -> Reading | None:
        """`history` has known items alone, and `weights` go by their actions and recency."""


class DotReading(Reading):
    """A score is the dot product of `query` and the item's vector."""

    query: Array

    def __init__(self, reader: Reader, query: Array) -> None:
        self.query, self._reader = query.astype(np.float32, copy=False), reader
        self._vectors = reader.arrays[VECTORS]

    def score(self, items: Array) -> Array:
        scores: Array = self._vectors.take(self._reader.rows(items), axis=0) @ self.query
        return scores

    def best(self, count: int) -> Array:
        scores = self._vectors @ self.query
        scores[~self._reader.known] = -np.inf
        return largest(scores, count)


def recency_weights(options: ReadOptions) -> Array:
    """For a history of the full length, oldest first."""
    weights: Array = np.arange(options.length, 0, -1, dtype=np.float32) ** -options.recency
    return weights


def largest(values: Array, count: int) -> Array:
    """The indexes of up to `count` values above −∞, largest first. A tie goes to the earlier."""
    if not (count := min(count, len(values))):
        return np.empty(0, np.intp)
    cut = max(np.partition(values, -count)[-count], np.finfo(values.dtype).min)
    indexes = np.flatnonzero(values >= cut)
    return indexes[np.argsort(-values[indexes], kind="stable")[:count]]
