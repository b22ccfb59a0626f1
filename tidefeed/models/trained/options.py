"""The form of each model. The defaults are those of a refresh."""

import math
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Annotated, Any, Literal, get_args, get_origin

from tidefeed.errors import InputError

# A number's bounds, which `ModelOptions` checks.
Share = Annotated[float, 0, 1]
Amount = Annotated[float, 0, 1e6]
Positive = Annotated[float, 1e-6, 1e6]
Length = Annotated[int, 1, 256]
Width = Annotated[int, 4, 1024]
Several = Annotated[int, 1, 1000]
Rate = Annotated[float, 1e-6, math.inf]
Recency = Annotated[float, 0, 8]
Dropout = Annotated[float, 0, 0.95]
Implicit = Literal[False]  # of a method that has no explicit form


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

    rate: Rate = 1.0  # times the trainer's learning rates
    curriculum: Amount = 0.0
    curriculum_error: Share = 0.0
    curriculum_decay: Share = 0.4


@dataclass(frozen=True)
class SequenceOptions(GradientOptions):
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
    recency: Recency = 1.0  # the item n places back weighs n to the minus this
    explicit: bool = False  # learn from the values of ratings


@dataclass(frozen=True, kw_only=True)
class IalsOptions(ReadOptions):
    width: Width = 64
    confidence: Positive = 20.0
    ridge: Positive = 0.15  # in proportion to the confidence and the root of an item's usual count
    iterations: Several = 8


@dataclass(frozen=True, kw_only=True)
class SlimOptions(ReadOptions):
    l1: Positive = 0.5
    l2: Positive = 100.0
    candidates: Several = 100  # the items that each is regressed on
    neighbours: Several = 100  # the weights kept from each


@dataclass(frozen=True, kw_only=True)
class KnnOptions(ReadOptions):
    neighbours: Several = 100
    overlap: Several = 1  # the fewest shared cells that count
    shrinkage: Amount = 20.0  # the overlap at which a correlation counts by half
    damping: Positive = 0.5  # pulls a predicted rating towards the baseline


@dataclass(frozen=True, kw_only=True)
class UserKnnOptions(KnnOptions):
    shrinkage: Amount = 1.0
    sample: Annotated[int, 1, 100_000] = 200  # the latest users kept of each item


@dataclass(frozen=True, kw_only=True)
class PooledOptions(ReadOptions, GradientOptions):
    length: Length = 32
    width: Width = 64

    @property
    def bytes_per_item(self) -> int:
        return 2 * super().bytes_per_item


@dataclass(frozen=True, kw_only=True)
class FmOptions(PooledOptions):
    pairs: str = "history*item history*content traits*item traits*content"

    def __post_init__(self) -> None:
        super().__post_init__()
        allowed = FmOptions.pairs.split()
        if not (given := str(self.pairs).split()) or not set(given) <= set(allowed):
            raise InputError(f"pairs must be some of {FmOptions.pairs!r}, and is {self.pairs!r}")

    @cached_property
    def blocks(self) -> dict[tuple[str, ...], tuple[str, ...]]:
        """The pairs as a sum of products, each of some user groups and some item groups."""
        blocks: dict[tuple[str, ...], tuple[str, ...]] = {}
        for item in ("item", "content"):
            users = tuple(one for one in ("history", "traits") if f"{one}*{item}" in self.pairs)
            if users:
                blocks[users] = (*blocks.get(users, ()), item)
        return blocks


@dataclass(frozen=True, kw_only=True)
class TowerOptions(PooledOptions):
    gain: Positive = 4.0  # on the pooled vectors, which have unit length
    dropout: Dropout = 0.2


@dataclass(frozen=True, kw_only=True)
class AutoencoderOptions(PooledOptions):
    dropout: Dropout = 0.5


@dataclass(frozen=True, kw_only=True)
class VaeOptions(AutoencoderOptions):
    explicit: Implicit = False
    beta: Share | None = None  # the cap, which is otherwise chosen on the held-out rows
    passes: Several = 15


@dataclass(frozen=True, kw_only=True)
class DiceOptions(PooledOptions):
    rate: Rate = 0.4  # a few hard negatives make for noisy steps
    explicit: Implicit = False
    alpha: Amount = 0.1  # on the interest and conformity losses
    beta: Amount = 0.01  # on the discrepancy
    discrepancy: Literal["dcor", "l1", "l2"] = "dcor"
    negatives: Literal["pnsm", "uniform"] = "pnsm"
    margin: Amount = 0.1  # in mean counts of an item
    decay: Share = 0.9  # of `alpha` and `margin`, after each pass

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.width % 2:
            raise InputError(f"width must be even, and is {self.width}")


@dataclass(frozen=True, kw_only=True)
class GraphOptions(PooledOptions):
    length: Length = 16
    explicit: Implicit = False
    neighbours: Annotated[int, 1, 16] = 4  # sampled at each hop


@dataclass(frozen=True, kw_only=True)
class SteinOptions(PooledOptions):
    width: Width = 32
    gain: Positive = 6.0
    alignment: Literal["proxy", "full", "none"] = "none"
    tie: Amount = 1.0  # the weight of |content vector − collaborative vector|²
    pull: Amount = 1.0  # the weight of the Stein path


def _require_kind(name: str, value: object, kind: Any) -> None:
    if type(None) in get_args(kind):
        if value is not None:
            _require_kind(name, value, get_args(kind)[0])
    elif get_origin(kind) is Annotated:
        number, lowest, highest = get_args(kind)
        is_number = isinstance(value, int | number) and not isinstance(value, bool)
        if not (is_number and lowest <= value <= highest):
            noun = "a whole number" if number is int else "a number"
            raise InputError(f"{name} must be {noun} from {lowest} to {highest}, and is {value!r}")
    elif kind is bool:
        if not isinstance(value, bool):
            raise InputError(f"{name} must be true or false, and is {value!r}")
    elif (choices := get_args(kind)) and value not in choices:
        raise InputError(
            f"{name} must be {' or '.join(map(str, choices)).lower()}, and is {value!r}"
        )
