"""The settings of the ranker that is trained on shown slates."""

from typing import Annotated, Literal, get_args

from msgspec import Meta

from tidefeed.config.fields import Section

RankerName = Literal["gbdt", "dselect-k", "cdr"]
RANKER_NAMES: tuple[RankerName, ...] = get_args(RankerName)
MOST_ATTRIBUTES = 4


class Ranker(Section, frozen=True):
    """They shape the state, so a change is written to the log and applies from there on."""

    model: RankerName | None = None
    options: dict[str, bool | int | float | str] = {}
    attributes: Annotated[tuple[str, ...], Meta(max_length=MOST_ATTRIBUTES)] = ("price", "margin")
    rescored: Annotated[int, Meta(ge=1, le=1000)] = 20
    user_share: Annotated[float, Meta(gt=0, le=1)] = 1.0
