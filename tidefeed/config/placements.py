"""The settings that shape a list."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, get_args

from msgspec import Meta

from tidefeed.config.fields import Positive, Section, Share
from tidefeed.config.objective import objective_of
from tidefeed.config.ranker import RankerName
from tidefeed.config.training import ModelName

DEFAULT_PLACEMENT = "default"
OnlineSource = Literal[
    "neighbours", "sessions", "factors", "trending", "cohorts", "content", "bandit"
]
ONLINE_SOURCES: tuple[OnlineSource, ...] = get_args(OnlineSource)
Field = Annotated[str, Meta(min_length=1, max_length=256)]
Filter = Annotated[dict[Field, Any], Meta(max_length=32)]
Place = Annotated[int, Meta(ge=1, le=10_000)]


class Explore(Section, frozen=True):
    policy: Literal["thompson", "ucb", "epsilon-greedy"] = "thompson"
    share: Share = 0.04
    epsilon: Share = 0.3


class Diversity(Section, frozen=True):
    kernel: Literal["rbf", "gram", "off"] = "rbf"
    mode: Literal["sliding", "block"] = "sliding"
    window: Annotated[int, Meta(ge=1, le=64)] = 6
    temperature: Annotated[float, Meta(ge=0.01, le=100)] = 1.0
    alpha: Annotated[float, Meta(ge=0, le=10)] = 0.9
    sigma: Annotated[float, Meta(ge=0.01, le=100)] = 0.25


class Fatigue(Section, frozen=True):
    """Each showing that a user ignores, beyond `after`, multiplies the item's score by `by`."""

    after: Annotated[int, Meta(ge=0, le=250)] = 4
    by: Annotated[float, Meta(ge=0.001, le=1)] = 0.7
    half_life_days: Positive = 7.0


class Boost(Section, frozen=True):
    filter: Filter
    by: Annotated[float, Meta(ge=1e-6, le=1e6)]


class Pin(Section, frozen=True):
    item_id: Field | int
    position: Place = 1


Boosts = Annotated[tuple[Boost, ...], Meta(max_length=16)]
Pins = Annotated[tuple[Pin, ...], Meta(max_length=100)]
Caps = Annotated[dict[Field, Place], Meta(max_length=8)]


class Placement(Section, frozen=True):
    """Everything that decides a list at the time of a request. None of it shapes the state."""

    sources: tuple[OnlineSource | ModelName | RankerName, ...] | None = None  # None for all
    conformity: Annotated[float, Meta(ge=0, le=10)] = 1.0  # of `dice`, beside 1 for interest
    objective: str | None = None  # of a trained ranker; None for clicks
    diversity: Diversity = Diversity()
    explore: Explore = Explore()
    filter: Filter = {}
    max_age_days: Positive | None = None
    repeat: Literal["never", "unbought", "always"] = "never"
    repeat_after_days: Positive | None = None
    fatigue: Fatigue = Fatigue()
    boosts: Boosts = ()
    pins: Pins = ()
    caps: Caps = {}

    def __post_init__(self) -> None:
        if self.objective is not None:
            objective_of(self.objective)

    def uses(self, source: str) -> bool:
        return self.sources is None or source in self.sources


def layered(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """A table in `changes` is laid over that of `base` key by key. Any other value replaces."""
    tables = {
        name: {**base[name], **table}
        for name, table in changes.items()
        if isinstance(table, Mapping) and isinstance(base.get(name), Mapping)
    }
    return {**base, **changes, **tables}
