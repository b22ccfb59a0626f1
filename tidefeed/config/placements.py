"""The settings that shape a list."""

from typing import Annotated, Literal

from msgspec import Meta

from tidefeed.config.fields import Section, Share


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
