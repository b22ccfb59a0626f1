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
        self._everything = np.arange(len(self.transformer.vectors))

    @classmethod
    def of_trained(cls, weights: Weights, vectors: Array, visits: Array) -> Self:
        """Add what serving needs to a trainer's weights."""
        known = vectors.any(axis=1)
        weights.arrays[VECTORS] = vectors
        weights.arrays[FAMILIARITY] = np.where(known, np.log1p(visits), -1).astype(np.float32)
        weights.arrays[USUAL_QUERY] = np.zeros(transformer.WIDTH, np.float32)
        if known.sum() > nearest.MOST_EXACT:
            weights.arrays[INDEX] = nearest.build(vectors, np.flatnonzero(known))
        return cls(weights)

    @property
    def is_active(self) -> bool:
        return self.weights is not None

    def near(self, query: Array, allowed: Array) -> Array:
        """Item numbers that include the best for `query`. A filter that few pass is searched whole."""
        if len(allowed) and np.count_nonzero(allowed) <= nearest.MOST_EXACT:
            return np.flatnonzero(allowed[: len(self._everything)])
        return self._everything if self._index is None else self._index.search(query)

    def welcome(self, content: Array, numbers: range) -> None:
        """Give vectors, from their content, to those of the items that the version has none for."""
        if self.weights is None:
            return
        self._make_room(numbers.stop)
        span, model = slice(numbers.start, numbers.stop), self.transformer
        described = content["tokens"][span, 0].astype(bool) | content["embedded"][span]
        newcomers = numbers.start + np.flatnonzero(described & self._is_stranger(numbers))
        # One at a time, so that rounding does not depend on when an item arrived.
        for number in newcomers[:, None]:
            embedding = content["vector"][number] * content["embedded"][number, None]
            vector = item_vectors(self.weights, number, content["tokens"][number], embedding)
            model.vectors[number], model.familiarity[number] = vector, 0 if vector.any() else -1
        if self._index is not None:
            self._index.add(model.vectors[newcomers], newcomers)

    def _is_stranger(self, numbers: range) -> Array:
        return self.transformer.familiarity[numbers.start : numbers.stop] <= 0

    def _make_room(self, size: int) -> None:
        model = self.transformer
        if size > len(model.vectors):
            more = size + size // 8 - len(model.vectors)
            self.transformer = model._replace(
                vectors=np.pad(model.vectors, ((0, more), (0, 0))),
                familiarity=np.pad(model.familiarity, (0, more), constant_values=-1),
            )
        if size > len(self._everything):
            self._everything = np.arange(size) if self._index is None else np.arange(0)
