"""The `stein` model in serving: a query from the history, and a vector from any item's content."""

import numpy as np

from tidefeed.models.trained.collaborative.pooled_readers import PooledReader
from tidefeed.models.trained.content import item_vectors
from tidefeed.models.trained.corpus import Array
from tidefeed.models.trained.options import SteinOptions
from tidefeed.models.trained.reader import VECTORS
from tidefeed.models.trained.weights import Weights

WORDS = "words"  # by token, 1 if the encoder reads it; absent if it had nothing to learn from


class SteinReader(PooledReader):
    options: SteinOptions

    def embed(self, items: Array, tokens: Array, embeddings: Array) -> Array:
        """By content alone. An item with none gets zeros."""
        if WORDS not in self.arrays:
            return np.zeros((len(items), self.options.width), np.float32)
        encoder, words = Weights("stein", dict(self.arrays), {}), self.arrays[WORDS][tokens] > 0
        vectors = item_vectors(encoder, np.zeros_like(items), tokens * words, embeddings)
        vectors[~has_content(len(items), tokens, embeddings)] = 0
        return vectors

    def _query(self, items: Array, shares: Array, traits: Array | None) -> Array:
        pooled = self._pooled(items, shares, VECTORS) + (0 if traits is None else traits)
        query: Array = self.options.gain * (pooled + self._linear("turn", pooled))
        return query


def has_content(count: int, *tables: Array | None) -> Array:
    described = np.zeros(count, bool)
    for table in tables:
        described |= False if table is None else table.any(axis=1)
    return described
