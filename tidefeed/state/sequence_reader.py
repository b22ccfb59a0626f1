"""The sequence models behind the interface that the other trained models have."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tidefeed.errors import InputError
from tidefeed.models.kernels import Array
from tidefeed.models.online import transformer
from tidefeed.models.online.transformer import Transformer
from tidefeed.models.online.users import HISTORY, TRAITS
from tidefeed.models.trained import History, Reader, Reading, Weights, item_vectors
from tidefeed.models.trained.options import ReadOptions
from tidefeed.models.trained.reader import VECTORS, DotReading

_FORM = {
    "length": HISTORY,
    "width": transformer.WIDTH,
    "blocks": transformer.BLOCKS,
    "heads": transformer.HEADS,
}
_NO_TRAITS = np.zeros(TRAITS, np.uint16)


class SequenceReader(Reader):
    """A reading lasts until the next one."""

    def __init__(self, weights: Weights) -> None:
        arrays, is_causal = weights.arrays, weights.model == "sasrec"
        super().__init__(arrays, ReadOptions())
        self._weights, activations = weights, np.zeros(1, transformer.ACTIVATIONS)
        self._reading = DotReading(self, activations[0]["query"])
        self._transformer = Transformer(
            transformer.network_of(arrays, is_causal, weights.metadata["two_tower"]),
            arrays[VECTORS],
            self.known,
            arrays.get("user_tokens", arrays[VECTORS][:0]),
            activations,
        )

    def read(self, history: History, conformity: float = 1.0) -> Reading | None:
        return self._read(history, history.ratings, conformity)  # it weighs each item itself

    def embed(self, items: Array, tokens: Array, embeddings: Array) -> Array:
        return item_vectors(self._weights, items, tokens, embeddings)

    def _read(self, history: History, weights: Array, conformity: float) -> Reading | None:
        traits = _NO_TRAITS if history.tokens is None else history.tokens
        is_read = transformer.encode(self._transformer, history.items, history.actions, traits)
        return self._reading if is_read else None


def require_servable(name: str, options: Mapping[str, Any]) -> None:
    for key, value in _FORM.items():
        if options.get(key, value) != value:
            raise InputError(f"{name} can be served only with a {key} of {value}")


def warm() -> None:
    """Compile the forward pass."""
    table, activations = np.zeros((1, 1), np.float32), np.zeros(1, transformer.ACTIVATIONS)
    blank = Transformer(
        np.zeros(1, transformer.NETWORK), table, np.zeros(1, bool), table, activations
    )
    transformer.encode(blank, np.zeros(0, np.int32), np.zeros(0, np.uint8), _NO_TRAITS)
