"""What callers ask for and what they get back, the same in Python and over the network."""

from collections.abc import Mapping
from typing import Annotated, Literal, TypeVar

import msgspec
from msgspec import Meta, Struct

from tidefeed.config.placements import DEFAULT_PLACEMENT, Boosts, Caps, Filter, Pins
from tidefeed.errors import InputError
from tidefeed.streams.events import (
    MAX_LIST_LENGTH,
    Context,
    Id,
    Instant,
    Name,
    Rejection,
    convert,
    id_text,
)
from tidefeed.streams.times import to_seconds

MAX_EXCLUDED = 10_000
Indicator = Literal["trending", "sales", "conversion", "profit", "rating"]
Cause = Literal[
    "shown",
    "holdout",
    "unknown",
    "unavailable",
    "expired",
    "unpublished",
    "too-old",
    "filtered",
    "excluded",
    "earlier-page",
    "seen",
    "capped",
    "not-found",
    "displaced",
    "fatigue",
    "outranked",
]


class ListRequest(Struct, kw_only=True, forbid_unknown_fields=True):
    k: Annotated[int, Meta(ge=0, le=MAX_LIST_LENGTH)] = 10
    now: Instant = None
    exclude: Annotated[list[Id], Meta(max_length=MAX_EXCLUDED)] = []
    filter: Filter | None = None
    placement: Name = DEFAULT_PLACEMENT

    def __post_init__(self) -> None:
        if self.now is not None:
            self.now = to_seconds(self.now, "now")


class RuledRequest(ListRequest, kw_only=True):
    """These rules come on top of the placement's."""

    boosts: Boosts = ()
    pins: Pins = ()
    caps: Caps = {}


class RecommendRequest(RuledRequest, kw_only=True):
    user_id: Id
    exclude_seen: bool | None = None  # None leaves it to the placement's repeat rules
    record: bool = True
    context_items: Annotated[list[Id], Meta(max_length=MAX_LIST_LENGTH)] = []
    context: Context | None = None
    candidates: Annotated[list[Id], Meta(max_length=MAX_LIST_LENGTH)] | None = None
    after: Name | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self.user_id = id_text(self.user_id)


class WhyNotRequest(RecommendRequest, kw_only=True):
    item_id: Id


class SimilarRequest(RuledRequest, kw_only=True):
    item_id: Id


class TopRequest(ListRequest, kw_only=True):
    by: Indicator = "trending"


AnyRequest = RecommendRequest | SimilarRequest | TopRequest


class SlateItem(Struct, frozen=True):
    item_id: str
    score: float
    reasons: list[str]


class Slate(Struct, frozen=True, omit_defaults=True):
    slate_id: str
    items: list[SlateItem]
    variants: dict[str, str] = {}  # the user's, by experiment


class Verdict(Struct, frozen=True):
    cause: Cause
    explanation: str


class IngestResult(Struct):
    accepted: int = 0
    duplicates: int = 0
    rejected: list[Rejection] = []


Request = TypeVar("Request", bound=ListRequest)


def parse_request(given: Mapping[str, object] | bytes, kind: type[Request]) -> Request:
    """Check Python arguments or a JSON body."""
    try:
        if isinstance(given, bytes):
            return msgspec.json.decode(given, type=kind)
        request: Request = convert(given, kind)
    except (msgspec.MsgspecError, ValueError, TypeError, OverflowError, RecursionError) as error:
        raise InputError(f"bad request: {error}".replace("`$.", "`")[:300]) from None
    return request
