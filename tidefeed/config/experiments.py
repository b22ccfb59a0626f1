"""Live experiments, and the logging mode for off-policy estimates."""

import math
from collections.abc import Iterator, Mapping
from itertools import combinations
from typing import Annotated, Any, Literal

from msgspec import Meta

from tidefeed.config.fields import Section, Share
from tidefeed.errors import ConfigError

CONTROL = "control"
MOST_EXPERIMENTS = 8
# One page holds both arms of a test by producer, so they can differ only in how they rank.
RANKING_KEYS = ("sources", "diversity", "explore", "fatigue", "boosts")
Label = Annotated[str, Meta(min_length=1, max_length=64)]
Placements = Annotated[tuple[str, ...], Meta(min_length=1)] | None  # None for all


class Variant(Section, frozen=True):
    share: Share
    settings: dict[str, Any] = {}  # laid over the placement's
    holdout: bool = False

    def __post_init__(self) -> None:
        if self.holdout and self.settings:
            raise ValueError("a holdout gets no recommendations, so it takes no `settings`")


class Experiment(Section, frozen=True):
    variants: Annotated[dict[Label, Variant], Meta(min_length=2, max_length=16)]
    by: Literal["user", "producer"] = "user"
    placements: Placements = None
    salt: str = ""  # a new one deals the units afresh
    mixing: Share = 1.0

    def __post_init__(self) -> None:
        total = math.fsum(self.shares.values())
        if CONTROL not in self.variants:
            raise ValueError(f"one of the `variants` must be named `{CONTROL}`")
        if total > 1 + 1e-9:
            raise ValueError(f"the variants' shares add up to {total:g}, which is more than 1")
        if self.by == "user":
            if self.mixing != 1:
                raise ValueError("`mixing` is for experiments by producer")
            return
        if len(self.variants) != 2 or total < 1 - 1e-9:
            raise ValueError("an experiment by producer has two variants whose shares add up to 1")
        for variant in self.variants.values():
            if variant.holdout or variant.settings.keys() - RANKING_KEYS:
                raise ValueError(f"a variant by producer may set only {', '.join(RANKING_KEYS)}")

    @property
    def shares(self) -> dict[str, float]:
        return {name: variant.share for name, variant in self.variants.items()}

    def keys(self) -> set[str]:
        """The settings that its variants change."""
        return {key for variant in self.variants.values() for key in _keys(variant.settings)}


class Randomise(Section, frozen=True):
    """In a `share` of the lists, each of the first `slots` is drawn from a `pool` of its own."""

    share: Share = 0.0
    slots: Annotated[int, Meta(ge=1, le=20)] = 3
    pool: Annotated[int, Meta(ge=2, le=20)] = 4
    placements: Placements = None


def covers(placements: Placements, name: str) -> bool:
    return placements is None or name in placements


def check_together(experiments: Mapping[str, Experiment], randomise: Randomise) -> None:
    """Experiments may share a placement as long as none can undo another."""
    if len(experiments) > MOST_EXPERIMENTS:
        raise ConfigError(f"bad setting: at most {MOST_EXPERIMENTS} `experiments` may run at once")
    for name, one in experiments.items():
        if one.by == "producer" and randomise.share and _meet(one.placements, randomise.placements):
            raise ConfigError(
                f"bad setting: `experiments.{name}` and `randomise` both decide the order; "
                "give them different `placements`"
            )
    for (name, one), (other_name, other) in combinations(experiments.items(), 2):
        clashes = ["the order"] * (one.by == other.by == "producer")
        clashes += [f"`{key}`" for key in sorted(one.keys() & other.keys())]
        if clashes and _meet(one.placements, other.placements):
            raise ConfigError(
                f"bad setting: `experiments.{name}` and `experiments.{other_name}` both decide "
                f"{clashes[0]}; give them different `placements`"
            )


def _meet(first: Placements, second: Placements) -> bool:
    return first is None or any(covers(second, name) for name in first)


def _keys(settings: Mapping[str, Any]) -> Iterator[str]:
    for name, value in settings.items():
        yield from [f"{name}.{key}" for key in value] if isinstance(value, Mapping) else [name]
