"""The form of each model. The defaults are those of a refresh."""

import math
from dataclasses import dataclass, fields
from typing import Annotated, Any, get_args, get_origin

from tidefeed.errors import InputError

# A number's bounds, which `ModelOptions` checks.
Share = Annotated[float, 0, 1]
Amount = Annotated[float, 0, 1e6]
Positive = Annotated[float, 1e-6, 1e6]
Length = Annotated[int, 1, 256]
Width = Annotated[int, 2, 1024]
Several = Annotated[int, 1, 1000]


@dataclass(frozen=True, kw_only=True)
class ModelOptions:
    seed: Annotated[int, 0, 2**63 - 1] = 0

    def __post_init__(self) -> None:
        for field in fields(self):
            _require_kind(field.name, getattr(self, field.name), field.type)

    @property
    def bytes_per_item(self) -> int:
        """In training: a table of the model's width, the best so far, and the one to replace it."""
        return 3 * 4 * getattr(self, "width", 64)


@dataclass(frozen=True, kw_only=True)
class GradientOptions(ModelOptions):
    """What any model that learns by gradient steps takes. `Curriculum` explains the last three."""

    rate: Annotated[float, 1e-6, math.inf] = 1.0  # times the trainer's learning rates
    curriculum: Amount = 0.0
    curriculum_error: Share = 0.0
    curriculum_decay: Share = 0.4


@dataclass(frozen=True)
class Options(GradientOptions):
    """Of the sequence models."""

    length: Length = 16  # distinct items in a context
    width: Width = 64
    blocks: Annotated[int, 1, 16] = 2
    heads: Annotated[int, 1, 64] = 2
    two_tower: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.width % self.heads:
            raise InputError(f"width must be a multiple of the {self.heads} attention heads")


@dataclass(frozen=True, kw_only=True)
class ReadOptions(ModelOptions):
    """What any model that has a `Reader` takes."""

    length: Length = 64  # the latest distinct items that are read
    recency: Annotated[float, 0, 8] = 1.0  # the item n places back weighs n to the minus this
    explicit: bool = False  # learn from the values of ratings


@dataclass(frozen=True, kw_only=True)
class IalsOptions(ReadOptions):
    width: Width = 64
    confidence: Positive = 20.0
    ridge: Positive = 30.0
    iterations: Several = 10


def _require_kind(name: str, value: object, kind: Any) -> None:
    if get_origin(kind) is Annotated:
        number, lowest, highest = get_args(kind)
        is_number = isinstance(value, int | number) and not isinstance(value, bool)
        if not (is_number and lowest <= value <= highest):
            noun = "a whole number" if number is int else "a number"
            raise InputError(f"{name} must be {noun} from {lowest} to {highest}, and is {value!r}")
    elif kind is bool:
        if not isinstance(value, bool):
            raise InputError(f"{name} must be true or false, and is {value!r}")
    elif (choices := get_args(kind)) and value not in choices:
        raise InputError(f"{name} must be one of {', '.join(choices)}, and is {value!r}")
