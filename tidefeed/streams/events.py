"""The events that users send, and their validation. A bad event is rejected alone."""

import math
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Annotated, Any, TypeVar

import msgspec
import numpy as np
from msgspec import UNSET, Meta, Struct, UnsetType

from tidefeed.errors import InputError
from tidefeed.streams.times import DAY, YEAR_ONE, to_seconds

MAX_ID_LENGTH = 256
MAX_TYPE_LENGTH = 64
MAX_CONTEXT_FIELDS = 8
MAX_LIST_LENGTH = 1000
# Packed, an event of this size still fits in one Kafka record.
MAX_EVENT_BYTES = 256 * 2**10

Name = Annotated[str, Meta(min_length=1, max_length=MAX_ID_LENGTH)]
Id = Name | int
Text = Annotated[str, Meta(max_length=4096)]
Scalar = Text | bool | int | float
Attributes = Annotated[
    dict[Name, Scalar | Annotated[list[Scalar], Meta(max_length=256)] | None], Meta(max_length=256)
]
Context = Annotated[
    dict[Name, Annotated[str, Meta(max_length=MAX_ID_LENGTH)]], Meta(max_length=MAX_CONTEXT_FIELDS)
]
# Anything that `to_seconds` reads; after validation, a float of epoch seconds.
Instant = Any


def id_text(given: str | int) -> str:
    """An integer id stands for its digits."""
    text = str(given)
    if len(text) > MAX_ID_LENGTH:
        raise ValueError(f"an id has more than {MAX_ID_LENGTH} characters")
    return text


def checked_id(given: object) -> str:
    try:
        return id_text(convert(given, Id))
    except _INVALID as error:
        raise InputError(f"bad id: {error}") from None


def _event_time(instant: object) -> float:
    seconds = to_seconds(instant)
    if seconds > time.time() + DAY:
        raise ValueError("`timestamp` is more than a day ahead of the clock")
    return seconds


def _require_finite(field: str, values: Iterable[object]) -> None:
    for value in values:
        if isinstance(value, list):
            _require_finite(field, value)
        elif isinstance(value, float) and not math.isfinite(value):
            raise ValueError(f"`{field}` holds a number that is not finite")


class Tagged(Struct, tag_field="kind", tag=str.lower, omit_defaults=True, gc=False):
    """A row that names its own kind. Fields that Tidefeed does not know are ignored."""


class Interaction(Tagged):
    user_id: Id
    item_id: Id
    event_type: Annotated[str, Meta(min_length=1, max_length=MAX_TYPE_LENGTH)] | None = None
    timestamp: Instant = None
    event_id: Id | None = None
    session_id: Id | None = None
    value: float | None = None
    slate_id: Id | None = None
    context: Context | None = None

    def __post_init__(self) -> None:
        if type(self.user_id) is not str or type(self.item_id) is not str:
            self.user_id, self.item_id = id_text(self.user_id), id_text(self.item_id)
        if self.timestamp is not None:
            self.timestamp = _event_time(self.timestamp)
        if self.value is not None:
            _require_finite("value", [self.value])


class Impression(Tagged):
    user_id: Id
    items: Annotated[list[Id], Meta(min_length=1, max_length=MAX_LIST_LENGTH)]
    slate_id: Id | None = None
    timestamp: Instant = None
    event_id: Id | None = None

    def __post_init__(self) -> None:
        self.user_id = id_text(self.user_id)
        self.items = [id_text(item) for item in self.items]
        if self.timestamp is not None:
            self.timestamp = _event_time(self.timestamp)


class Item(Tagged):
    """An omitted field keeps its value and null clears it. Attributes follow that rule by key."""

    item_id: Id
    title: Text | UnsetType | None = UNSET
    categories: Annotated[list[Id], Meta(max_length=64)] | UnsetType | None = UNSET
    attributes: Attributes | UnsetType | None = UNSET
    embedding: Annotated[list[float], Meta(max_length=4096)] | UnsetType | None = UNSET
    producer_id: Id | UnsetType | None = UNSET
    available: bool | UnsetType | None = UNSET
    published_at: Instant = UNSET
    expires_at: Instant = UNSET

    def __post_init__(self) -> None:
        self.item_id = id_text(self.item_id)
        if self.categories:
            self.categories = list(dict.fromkeys(map(id_text, self.categories)))
        if isinstance(self.producer_id, int):
            self.producer_id = id_text(self.producer_id)
        if self.published_at not in (UNSET, None):
            self.published_at = to_seconds(self.published_at, "published_at", YEAR_ONE)
        if self.expires_at not in (UNSET, None):
            self.expires_at = to_seconds(self.expires_at, "expires_at")
        _require_finite("embedding", self.embedding or ())
        _require_finite("attributes", (self.attributes or {}).values())


class User(Tagged):
    user_id: Id
    group: Id | UnsetType | None = UNSET
    attributes: Attributes | UnsetType | None = UNSET

    def __post_init__(self) -> None:
        self.user_id = id_text(self.user_id)
        if isinstance(self.group, int):
            self.group = id_text(self.group)
        _require_finite("attributes", (self.attributes or {}).values())


class Merge(Tagged):
    """The anonymous visitor `from_user_id` has logged in as `user_id`."""

    user_id: Id
    from_user_id: Id

    def __post_init__(self) -> None:
        self.user_id, self.from_user_id = id_text(self.user_id), id_text(self.from_user_id)


class Forget(Tagged):
    user_id: Id

    def __post_init__(self) -> None:
        self.user_id = id_text(self.user_id)


Event = Interaction | Impression | Item | User | Merge | Forget


class Rejection(Struct, frozen=True):
    index: int
    error: str


Raw = TypeVar("Raw")
_INVALID = (msgspec.MsgspecError, ValueError, TypeError, OverflowError, RecursionError)
_decode_interaction = msgspec.json.Decoder(Interaction).decode


def validate(raw: Sequence[object]) -> tuple[list[Event], list[Rejection]]:
    """Check mappings of Python values."""
    try:
        return _convert(raw, list[Interaction]), []
    except _INVALID:
        return check_each(raw, _convert_event)


def decode(documents: Sequence[bytes | msgspec.Raw]) -> tuple[list[Event], list[Rejection]]:
    """Check JSON documents of one event each."""
    return check_each(documents, _decode_event)


def check_each(
    raw: Sequence[Raw], parse: Callable[[Raw], Event]
) -> tuple[list[Event], list[Rejection]]:
    events, rejected = [], []
    for index, one in enumerate(raw):
        try:
            events.append(parse(one))
        except _INVALID as error:
            cause = str(error).replace("`$.", "`")[:300]
            rejected.append(Rejection(index, cause.encode(errors="replace").decode()))
    return events, rejected


def check_size(document: bytes | msgspec.Raw) -> None:
    if len(document) > MAX_EVENT_BYTES:
        raise ValueError(f"the event is too large: it has over {MAX_EVENT_BYTES:,} bytes")


def _decode_event(document: bytes | msgspec.Raw) -> Event:
    check_size(document)
    try:
        return _decode_interaction(document)
    except msgspec.ValidationError:
        return _convert_event(msgspec.json.decode(document))


def _convert_event(raw: object) -> Event:
    tagged = isinstance(raw, Mapping) and "kind" in raw
    event: Event = convert(raw, Event if tagged else Interaction)
    return event


def convert(raw: object, kind: Any) -> Any:
    """Check Python values against a type. NumPy's numbers and arrays count as Python's."""
    try:
        return _convert(raw, kind)
    except msgspec.ValidationError:
        return _convert(msgspec.to_builtins(raw, enc_hook=from_numpy), kind)


def from_numpy(value: object) -> object:
    if isinstance(value, np.datetime64):
        return str(value)
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    raise TypeError(f"a value of type {type(value).__name__} is not JSON data")


def _convert(raw: object, kind: Any) -> Any:
    converted = msgspec.convert(raw, kind)
    # What the log cannot hold, such as a lone surrogate or a 70-bit integer, fails here.
    msgspec.msgpack.encode(converted)
    return converted
