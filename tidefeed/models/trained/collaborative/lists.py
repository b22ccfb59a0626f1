"""Sparse rows in plain numpy, at a cost that follows the rows read and not the catalogue."""

from collections.abc import Mapping
from typing import NamedTuple, Self

import numpy as np

from tidefeed.models.trained.corpus import Array
from tidefeed.models.trained.reader import Reading, largest


class Lists(NamedTuple):
    """Row n is `ids[starts[n]:starts[n + 1]]`, with a value for each id."""

    starts: Array
    ids: Array
    values: Array

    @classmethod
    def named(cls, name: str, arrays: Mapping[str, Array]) -> Self:
        return cls._make(arrays[f"{name}.{field}"] for field in cls._fields)

    def arrays(self, name: str) -> dict[str, Array]:
        kinds = np.int64, np.int32, np.float32
        parts = zip(self._fields, self, kinds, strict=True)
        return {f"{name}.{field}": part.astype(kind) for field, part, kind in parts}

    def gather(self, rows: Array) -> tuple[Array, Array, Array]:
        """The rows' ids and values, one row after another, and each row's length."""
        ends = self.starts[rows + 1]
        lengths = ends - self.starts[rows]
        places = np.repeat(ends - lengths.cumsum(), lengths)
        places += np.arange(len(places))
        return self.ids.take(places), self.values.take(places), lengths


class Tally:
    """Groups equal ids, all below `bound`, with no sort and no pass over the whole range."""

    def __init__(self, ids: Array, bound: int) -> None:
        ids, places = ids.astype(np.intp, copy=False), np.arange(len(ids))
        # Left unset, which is what makes it cheap. `find` checks whatever it reads there.
        self._indexes = np.empty(bound, np.intp)
        self._indexes[ids] = places
        self.ids = ids.compress(self._indexes.take(ids) == places)
        self._indexes[self.ids] = places[: len(self.ids)]
        self.groups = self._indexes.take(ids)  # for each of the given ids, its index in `self.ids`

    def sum(self, values: Array | None = None) -> Array:
        """A sum for each of `self.ids`. Without values, a count."""
        return np.bincount(self.groups, values, len(self.ids)).astype(np.float32)

    def find(self, ids: Array, sums: Array) -> Array:
        """The sums of these ids, and 0 for any that was not met."""
        if not len(sums):
            return np.zeros(len(ids), np.float32)
        indexes = self._indexes.take(ids, mode="clip")
        is_met = self.ids.take(indexes, mode="clip") == ids
        return np.where(is_met, sums.take(indexes, mode="clip"), np.float32(0))


class Votes(Reading):
    """An item's score is the sum of its votes."""

    def __init__(self, items: Array, votes: Array, bound: int) -> None:
        self._tally = Tally(items, bound)
        self._sums = self._tally.sum(votes)

    def score(self, items: Array) -> Array:
        return self._tally.find(items, self._sums)

    def best(self, count: int) -> Array:
        return self._tally.ids[largest(np.where(self._sums > 0, self._sums, -np.inf), count)]
