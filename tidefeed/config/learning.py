"""The settings that shape the state."""

from typing import Annotated, Literal

from msgspec import Meta

from tidefeed.config.fields import Count, Positive, Section

Action = Literal["view", "click", "like", "cart", "purchase", "rating", "skip", "dislike"]
Weight = Annotated[float, Meta(ge=-100, le=100)]


class Weights(Section, frozen=True):
    """What each action says of a user's interest. A negative weight counts against the item."""

    view: Weight = 1.0
    click: Weight = 1.5
    like: Weight = 2.5
    cart: Weight = 4.0
    purchase: Weight = 6.0
    rating: Weight = 2.0
    skip: Weight = -0.5
    dislike: Weight = -3.0


class Learning(Section, frozen=True):
    """Settings that shape the state. A change is written to the log and applies from there on."""

    event_types: dict[str, Action] = {}
    session_minutes: Positive = 30.0
    attribution_minutes: Positive = 24 * 60.0
    lowest_rating: Annotated[float, Meta(ge=-1e6, le=1e6)] | None = None
    highest_rating: Annotated[float, Meta(ge=-1e6, le=1e6)] | None = None
    daily_events_per_user: Count = 500
    bandit_per_group: bool = False

    def __post_init__(self) -> None:
        low, high = self.lowest_rating, self.highest_rating
        if (low, high) != (None, None) and (low is None or high is None or low >= high):
            raise ValueError("`lowest_rating` and `highest_rating` go together, the first lower")
