"""Log records: events packed into columns, and the other rows that shape the state."""

import struct
import time
from collections.abc import Hashable, Iterable, Sequence
from itertools import groupby
from typing import Annotated, Any, Self, TypeVar

import msgspec
import numpy as np
from numpy.typing import ArrayLike, NDArray
from xxhash import xxh3_64_intdigest

from tidefeed.config import Config, Learning, Ranker, Retention, Weights
from tidefeed.streams.events import (
    Event,
    Forget,
    Impression,
    Interaction,
    Item,
    Merge,
    Tagged,
    User,
)
from tidefeed.streams.trials import Design, Draws, Producers

DEFAULT_EVENT_TYPE = "view"
CLOCK_SLACK = 60.0  # seconds
_SHARED_LOG = "log:"
ROW = np.dtype(
    [
        ("time", "<f8"),
        ("value", "<f8"),  # NaN without one
        ("event", "<u8"),  # this and the next two are hashes of ids, and 0 without one
        ("session", "<u8"),
        ("slate", "<u8"),
        ("user", "<i4"),  # this and the next three index the lists of their Activity
        ("item", "<i4"),
        ("event_type", "<i4"),
        ("context", "<i4"),
        ("position", "<i8"),  # 0 for an interaction; from 1 for the items of an impression
    ]
)
_ROW = struct.Struct("<2d3Q4iq")  # the same, for packing one row
Key = TypeVar("Key", bound=Hashable)
ContextPairs = tuple[tuple[str, str], ...]


def hash_id(text: object) -> int:
    """A stable 64-bit stand-in for an id that is only ever compared. 0 means no id."""
    return 0 if text is None else xxh3_64_intdigest(str(text).encode())


class Activity(Tagged):
    """Interactions and impressions in order. Each list is in order of first use."""

    users: list[str]
    items: list[str]
    event_types: list[str]
    contexts: list[ContextPairs]
    packed: bytes

    @property
    def rows(self) -> NDArray[np.void]:
        return np.frombuffer(self.packed, ROW)

    @classmethod
    def from_columns(
        cls,
        users: Sequence[str],
        items: Sequence[str],
        event_types: Sequence[str | None],
        times: ArrayLike,
        *,
        values: ArrayLike = np.nan,
        event_ids: Sequence[object] = (),
        session_ids: Sequence[object] = (),
        slate_ids: Sequence[object] = (),
        contexts: Sequence[ContextPairs] = (),
        positions: ArrayLike = 0,
        arrived: float | None = None,
    ) -> Self:
        """Pack valid columns of one length. `times` are epoch seconds."""
        rows = np.zeros(len(users), ROW)
        rows["time"], rows["value"], rows["position"] = times, values, positions
        # Kept ahead of the clock, a visit would pass for the user's latest until then.
        rows["time"][rows["time"] > time.time() + CLOCK_SLACK] = arrived or time.time()
        for name, ids in (("event", event_ids), ("session", session_ids), ("slate", slate_ids)):
            if any(one is not None for one in ids):
                rows[name] = np.fromiter(map(hash_id, ids), np.uint64, len(rows))
        type_names = _encode(event_types, rows["event_type"])
        return cls(
            _encode(users, rows["user"]),
            _encode(items, rows["item"]),
            [name or DEFAULT_EVENT_TYPE for name in type_names],
            _encode(contexts or [()], rows["context"]),
            rows.tobytes(),
        )

    def select(self, which: slice | NDArray[np.bool_]) -> "Activity":
        """Some of the rows, with lists that hold only what those rows use."""
        rows = self.rows[which].copy()

        def shrink(names: list[Key], column: str) -> list[Key]:
            return [names[code] for code in _encode(rows[column].tolist(), rows[column])]

        return Activity(
            shrink(self.users, "user"),
            shrink(self.items, "item"),
            shrink(self.event_types, "event_type"),
            shrink(self.contexts, "context"),
            rows.tobytes(),
        )


def _encode(column: Sequence[Key], codes: NDArray[Any]) -> list[Key]:
    """Fill `codes` with each value's index among the distinct values, and return those."""
    distinct = list(dict.fromkeys(column))
    if len(distinct) > 1:
        index = dict(zip(distinct, range(len(distinct)), strict=True))
        codes[:] = np.fromiter(map(index.__getitem__, column), np.int32, len(column))
    else:
        codes[:] = 0
    return distinct


class Served(Tagged):
    """A slate that was handed to a user."""

    user_id: str
    slate_id: str
    items: list[str]
    time: float
    placement: str
    after: str | None = None
    fallback: bool = False  # nothing in it came from the user's own activity
    strangers: list[str] = []  # the caller's candidates among them that no event had named
    context: dict[str, str] | None = None
    variants: dict[str, str] = {}  # by experiment
    models: list[str] = []  # the versions that were serving
    sources: list[str] = []  # this and the next two have an entry for each item
    scores: list[float] = []
    features: bytes = b""  # the ranker's inputs as they stood: rows of little-endian float32
    inputs: bytes = b""  # a trained ranker's, only while one is turned on
    designs: dict[str, Design] = {}  # by experiment
    producers: Producers | None = None
    draws: Draws | None = None

    @property
    def own_items(self) -> list[str]:
        """Asking for a list must not put an item into the catalogue."""
        strangers = set(self.strangers)
        return [one for one in self.items if one not in strangers] if strangers else self.items


def showings(slates: Sequence[Served]) -> Activity:
    """The slates as impressions. Names repeat in its lists, which is cheaper than coding them."""
    items: list[str] = []
    packed = bytearray()
    for user, slate in enumerate(slates):
        # The position starts from 1 once each row's number is added to it.
        row = _ROW.pack(slate.time, 0, 0, 0, hash_id(slate.slate_id), user, 0, 0, 0, 1 - len(items))
        packed += row * len(own_items := slate.own_items)
        items += own_items
    rows = np.frombuffer(packed, ROW)
    rows["item"] = numbers = np.arange(len(rows))
    rows["position"] += numbers
    return Activity([slate.user_id for slate in slates], items, [], [], rows.tobytes())


class Settings(Tagged):
    """The settings under which the rows after this one are learned."""

    weights: Weights
    learning: Learning
    retention: Retention
    models: tuple[str, ...]  # the trained ones that are turned on
    ranker: Ranker

    @classmethod
    def of(cls, config: Config) -> Self:
        return cls(config.weights, config.learning, config.retention, config.models, config.ranker)


class Mark(Tagged):
    """How far a source has been read. It shares a record with the rows that it vouches for."""

    source: str
    progress: list[int]


def shared_log_mark(log_id: str) -> str:
    """The source of the mark that ties a state to the log of one cluster."""
    return f"{_SHARED_LOG}{log_id}"


def shared_log_of(marks: Iterable[str]) -> str | None:
    ours = (source for source in marks if source.startswith(_SHARED_LOG))
    return next((source.removeprefix(_SHARED_LOG) for source in ours), None)


class Activation(Tagged):
    """From here on, this version of a trained model serves."""

    model: str
    checksum: Annotated[str, msgspec.Meta(pattern="^[0-9a-f]{64}$")]  # names its file
    blend: dict[str, list[float]]  # by model, the ranker's weights for it and those beside it
    trained_at: float
    footsteps: int  # the length of the trail when it was trained
    events: int  # that it was trained on
    ndcg: float  # at 10, on its held-out events
    sweeps: int = 0  # of items, before it was trained; it must forget the numbers freed since

    @property
    def name(self) -> str:
        return self.checksum[:12]


class Erased(Tagged):
    """What is left of a `forget` once the local log no longer names its user."""


Part = Activity | Item | User | Merge | Forget | Erased | Served | Settings | Mark | Activation


class Record(msgspec.Struct):
    """One entry of the log, written and learned whole."""

    arrived: float
    parts: list[Part]


encode_record = msgspec.msgpack.Encoder().encode
decode_record = msgspec.msgpack.Decoder(Record).decode


def pack(events: Iterable[Event], arrived: float) -> Record:
    """Pack validated events in their order. Those with no timestamp take the arrival time."""
    parts: list[Part] = []
    for is_activity, same in groupby(events, lambda one: type(one) in (Interaction, Impression)):
        run: list[Any] = list(same)
        parts += [_pack_activity(run, arrived)] if is_activity else run
    return Record(arrived, parts)


def _pack_activity(events: list[Any], arrived: float) -> Activity:
    positions: int | list[int] = 0
    if Impression in set(map(type, events)):
        events, positions = _one_row_per_item(events)
    return Activity.from_columns(
        [event.user_id for event in events],
        [event.item_id for event in events],
        [event.event_type for event in events],
        [arrived if event.timestamp is None else event.timestamp for event in events],
        values=[np.nan if event.value is None else event.value for event in events],
        event_ids=[event.event_id for event in events],
        session_ids=[event.session_id for event in events],
        slate_ids=[event.slate_id for event in events],
        contexts=[tuple(sorted(e.context.items())) if e.context else () for e in events],
        positions=positions,
        arrived=arrived,
    )


def _one_row_per_item(events: list[Interaction | Impression]) -> tuple[list[Any], list[int]]:
    rows, positions = [], []
    for event in events:
        if isinstance(event, Interaction):
            rows.append(event)
            positions.append(0)
            continue
        for position, item in enumerate(event.items, 1):
            row = Interaction(event.user_id, item, event_id=event.event_id, slate_id=event.slate_id)
            row.timestamp = event.timestamp
            rows.append(row)
            positions.append(position)
    return rows, positions
