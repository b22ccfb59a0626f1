"""A version of a trained model, as a worker holds it."""

import logging
from typing import Protocol, runtime_checkable

import numpy as np

from tidefeed.models import nearest
from tidefeed.models.kernels import Array
from tidefeed.models.online import blend, past
from tidefeed.models.trained import MODELS, History, Reader, Reading, Weights, reader_of
from tidefeed.models.trained.content import unit
from tidefeed.models.trained.reader import KNOWN, VECTORS, DotReading
from tidefeed.state.sequence_reader import SequenceReader

logger = logging.getLogger(__name__)

# What a version's file holds besides the trainer's own arrays.
FAMILIARITY = "live.familiarity"  # by item number: log(1 + training visits), or −1 if unknown
INDEX = "live.index"
SAME_PLACE = 0.9  # a cosine
_GROWING = {VECTORS, "inputs"}  # the inductive readers' tables by item number


@runtime_checkable
class Inductive(Protocol):
    """A reader that can place an item by its content. Zeros say that it cannot place that one."""

    def embed(self, items: Array, tokens: Array, embeddings: Array) -> Array: ...


def history_of(pasts: Array) -> History:
    """Of the first row, which has `past.FIELDS`."""
    row = pasts[0]
    start = int(row["start"])
    deeds = row["deeds"][start:]
    actions, ratings = past.ACTIONS.take(deeds), past.RATINGS.take(deeds)
    return History(row["recent"][start:], actions, ratings, row["traits"])


class LiveModel:
    """A fault in a reader silences that model for the one history, and stops nothing else."""

    def __init__(self, weights: Weights) -> None:
        self.weights, self.faults = weights, 0
        self._index = nearest.Index(weights.arrays[INDEX]) if INDEX in weights.arrays else None
        self._freed = np.zeros(0, np.int64)  # numbers whose trained rows were another item's
        self._open()
        self._is_inductive = isinstance(self.reader, Inductive)

    def read(self, history: History, conformity: float = 1.0) -> Reading | None:
        try:
            return self.reader.read(history, conformity)
        except Exception:
            self._note_fault()
            return None

    def score(self, reading: Reading, items: Array) -> Array:
        """NaN says nothing of an item."""
        if type(reading) is DotReading:
            logits = np.empty(len(items), np.float32)
            blend.dots(self.vectors, reading.query, items.astype(np.int32, copy=False), logits)
            return logits
        try:
            scores = reading.score(items).astype(np.float32, copy=False)
            return scores * self.reader.knows(items) if len(self._freed) else scores
        except Exception:
            self._note_fault()
            return np.full(len(items), np.nan, np.float32)

    @property
    def vectors(self) -> Array:
        return self.weights.arrays[VECTORS]

    def query_of(self, reading: Reading) -> Array | None:
        """What to search `vectors` with. A query that only approximates serves for an index."""
        return reading.query if type(reading) is DotReading or self._index else None

    def near(self, query: Array, allowed: Array) -> Array:
        """Item numbers that include the best for `query`. A narrow filter is searched whole."""
        if self._index is None:
            return self._numbers[: len(allowed) or None]
        if len(allowed) and np.count_nonzero(allowed) <= nearest.MOST_EXACT:
            return np.flatnonzero(allowed[: len(self._numbers)])
        return self._index.search(query)

    def best(self, reading: Reading, count: int) -> Array:
        try:
            items = reading.best(count).astype(np.int64, copy=False)
            return items[self.reader.knows(items)] if len(self._freed) else items
        except Exception:
            self._note_fault()
            return self._numbers[:0]

    def welcome(self, content: Array, numbers: Array) -> None:
        """Give vectors from their content to those of the items that it was not trained on."""
        if not self._is_inductive or not len(numbers):
            return
        self._make_room(int(numbers.max()) + 1)
        assert isinstance(self.reader, Inductive)
        held, newcomers = self.vectors, numbers[self.familiarity[numbers] <= 0]
        embeddings = content["vector"][newcomers] * content["embedded"][newcomers, None]
        # Rounded, so that a vector hardly ever depends on which others were computed with it.
        rows = newcomers * ~np.isin(newcomers, self._freed) if len(self._freed) else newcomers
        vectors = self.reader.embed(rows, content["tokens"][newcomers], embeddings).round(3)
        if self._index is not None:
            # The index only has to find an item, so a small change, as of a price, leaves it alone.
            moved = (unit(vectors) * unit(held[newcomers])).sum(axis=1) < SAME_PLACE
            if (stale := moved & (self.familiarity[newcomers] == 0)).any():
                self._index.remove(newcomers[stale])
            self._index.add(vectors[moved], newcomers[moved])
        held[newcomers], is_placed = vectors, vectors.any(axis=1)
        self.reader.known[newcomers], self.familiarity[newcomers] = is_placed, is_placed - 1.0

    def retire(self, numbers: Array) -> None:
        """Forget these items, as their numbers will pass to others."""
        numbers = numbers[numbers < len(self.familiarity)]
        self._freed = np.union1d(self._freed, numbers)
        self.reader.known[numbers], self.familiarity[numbers] = False, -1
        if VECTORS in self.weights.arrays:
            self.vectors[numbers] = 0
        if self._index is not None and len(numbers):
            self._index.remove(numbers)

    def _open(self) -> None:
        weights = self.weights
        is_sequence = MODELS[weights.model].reader is None
        self.reader: Reader = SequenceReader(weights) if is_sequence else reader_of(weights)
        self.familiarity = weights.arrays[FAMILIARITY]
        self._numbers = np.arange(len(self.familiarity))

    def _make_room(self, size: int) -> None:
        if size > len(self.familiarity):
            arrays, more = self.weights.arrays, size + size // 8 - len(self.familiarity)
            for name in arrays.keys() & _GROWING:
                arrays[name] = np.pad(arrays[name], ((0, more), (0, 0)))
            arrays[FAMILIARITY] = np.pad(self.familiarity, (0, more), constant_values=-1)
            arrays[KNOWN] = arrays[FAMILIARITY] >= 0
            self._open()

    def _note_fault(self) -> None:
        self.faults += 1
        if self.faults == 1:
            logger.exception("%s failed on a history, and was passed over", self.weights.model)
