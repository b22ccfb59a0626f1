"""A version of the sequence model, as a worker holds it."""

from typing import Self

import numpy as np

from tidefeed.models import nearest
from tidefeed.models.kernels import Array
from tidefeed.models.online import transformer
from tidefeed.models.online.transformer import Transformer
from tidefeed.models.trained import Weights, item_vectors

# What a version's file holds besides the trainer's own arrays.
VECTORS, FAMILIARITY, USUAL_QUERY = "live.vectors", "live.familiarity", "live.usual_query"
INDEX = "live.index"
SAME_PLACE = 0.9  # a cosine


def add_vectors(weights: Weights, vectors: Array, visits: Array) -> None:
    """Give a trainer's weights each item's final vector, and how often it was trained on."""
    familiarity = np.where(vectors.any(axis=1), np.log1p(visits), -1).astype(np.float32)
    weights.arrays.update({VECTORS: vectors, FAMILIARITY: familiarity})
    weights.arrays[USUAL_QUERY] = np.zeros(transformer.WIDTH, np.float32)


def add_queries(weights: Weights, queries: Array) -> None:
    """Add what follows from a sample of real queries: the usual one, and any index."""
    weights.arrays[USUAL_QUERY] = queries.sum(axis=0) / np.float32(max(len(queries), 1))
    if len(known := np.flatnonzero(weights.arrays[FAMILIARITY] >= 0)) > nearest.MOST_EXACT:
        weights.arrays[INDEX] = nearest.build(weights.arrays[VECTORS], known, queries)


class LiveModel:
    """With no weights, it stands for having no model."""

    def __init__(self, weights: Weights | None = None) -> None:
        self.weights, self.transformer = weights, transformer.absent()
        self._index: nearest.Index | None = None
        if weights is not None:
            arrays = weights.arrays
            network = transformer.network_of(
                arrays, weights.model == "sasrec", weights.metadata["two_tower"]
            )
            network["usual_query"] = arrays[USUAL_QUERY]
            traits = arrays.get("user_tokens", self.transformer.trait_vectors)
            self.transformer = Transformer(network, arrays[VECTORS], arrays[FAMILIARITY], traits)
            self._index = nearest.Index(arrays[INDEX]) if INDEX in arrays else None
        self._numbers = np.arange(len(self.transformer.vectors))

    @classmethod
    def blank(cls, items: int) -> Self:
        """One that knows every item and says nothing of any, to compile the kernels with."""
        model = cls()
        model._make_room(items + 1)
        model.transformer.familiarity[1 : items + 1] = 0
        model.transformer = model.transformer._replace(network=np.zeros(1, transformer.NETWORK))
        return model

    @property
    def is_active(self) -> bool:
        return len(self.transformer.network) > 0

    def near(self, query: Array, allowed: Array) -> Array:
        """Item numbers that include the best for `query`. A narrow filter is searched whole."""
        if self._index is None:
            return self._numbers[: len(allowed) or None]
        if len(allowed) and np.count_nonzero(allowed) <= nearest.MOST_EXACT:
            return np.flatnonzero(allowed[: len(self._numbers)])
        return self._index.search(query)

    def welcome(self, content: Array, numbers: range) -> None:
        """Give vectors from their content to those of the items that it was not trained on."""
        if self.weights is None:
            return
        self._make_room(numbers.stop)
        span, model = slice(numbers.start, numbers.stop), self.transformer
        described = content["tokens"][span, 0].astype(bool) | content["embedded"][span]
        newcomers = numbers.start + np.flatnonzero(described & (model.familiarity[span] <= 0))
        embeddings = content["vector"][newcomers] * content["embedded"][newcomers, None]
        vectors = item_vectors(self.weights, newcomers, content["tokens"][newcomers], embeddings)
        # Rounded, so that a vector hardly ever depends on which others were computed with it.
        vectors = vectors.round(3)
        if self._index is not None:
            # The index only has to find an item, so a small change, as of a price, leaves it alone.
            moved = (vectors * model.vectors[newcomers]).sum(axis=1) < SAME_PLACE
            if (stale := moved & (model.familiarity[newcomers] == 0)).any():
                self._index.remove(newcomers[stale])
            self._index.add(vectors[moved], newcomers[moved])
        model.vectors[newcomers] = vectors
        model.familiarity[newcomers] = np.where(vectors.any(axis=1), 0, -1)

    def _make_room(self, size: int) -> None:
        model = self.transformer
        if size > len(model.vectors):
            more = size + size // 8 - len(model.vectors)
            self.transformer = model._replace(
                vectors=np.pad(model.vectors, ((0, more), (0, 0))),
                familiarity=np.pad(model.familiarity, (0, more), constant_values=-1),
            )
            self._numbers = np.arange(len(self.transformer.vectors))
