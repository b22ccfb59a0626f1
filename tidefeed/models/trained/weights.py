"""A trained model as plain arrays, and its form on disk."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from tidefeed.errors import StorageError
from tidefeed.models.trained.corpus import Array


@dataclass(frozen=True)
class Weights:
    model: str
    arrays: dict[str, Array]
    metadata: dict[str, Any]  # the fields of its `ModelOptions`

    @property
    def finite(self) -> bool:
        return all(np.isfinite(array).all() for array in self.arrays.values())

    def save(self, path: Path) -> None:
        # One key, since safetensors orders several at random and the checksum would vary.
        save_file(self.arrays, path, {"tidefeed": json.dumps([self.model, self.metadata])})

    @classmethod
    def load(cls, path: Path) -> Self:
        try:
            with safe_open(path, "numpy") as file:
                model, metadata = json.loads((file.metadata() or {})["tidefeed"])
                weights = cls(model, file.get_tensors(), metadata)
        except (OSError, SafetensorError, KeyError, ValueError) as error:
            raise StorageError(f"{path} holds no Tidefeed weights: {error}") from None
        if not weights.finite:
            raise StorageError(f"{path} holds weights that are not finite")
        return weights
