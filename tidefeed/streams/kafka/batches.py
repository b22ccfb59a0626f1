"""From the records of one fetch to validated events, and dead letters for the rest."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, Protocol

import msgspec
import numpy as np
from numpy.typing import NDArray

from tidefeed.streams.events import Event, Impression, Interaction, Rejection, decode
from tidefeed.streams.kafka.entries import ORIGIN

DEAD_LETTER_BYTES = 16 * 2**10


class Message(Protocol):
    """A record, as aiokafka and kafka-python both give it."""

    topic: str
    partition: int
    offset: int
    timestamp: int  # ms; -1 if the producer gave none
    key: bytes | None
    value: bytes | None


class Partition(Protocol):
    topic: str
    partition: int


Fetch = Mapping[Partition, Sequence[Message]]
# Gives the events, and each value that makes none. An empty error is a row that is filtered out.
Decoder = Callable[[Sequence[bytes]], tuple[list[Event], list[Rejection]]]


class DeadLetter(msgspec.Struct):
    error: str
    topic: str
    partition: int
    offset: int
    key: str | None
    value: str | None  # its start, if it is long
    size: int

    @classmethod
    def of(cls, message: Message, error: str) -> "DeadLetter":
        key, value = (
            None if raw is None else raw[:DEAD_LETTER_BYTES].decode(errors="backslashreplace")
            for raw in (message.key, message.value)
        )
        origin = message.topic, message.partition, message.offset
        cause = error if message.value else "the record has no value"
        return cls(cause, *origin, key, value, len(message.value or b""))


class Decoded(NamedTuple):
    events: list[Event]
    origins: NDArray[np.void]  # `source` counts the partitions of the fetch
    dead_letters: list[DeadLetter]


def decode_fetch(fetch: Fetch, decoders: Mapping[str, Decoder], now: float) -> Decoded:
    """Merge the partitions by record time, since a user's events may be spread over them.

    Each partition keeps its order. Topics that have no decoder hold Tidefeed's own events.
    """
    messages: list[Message] = []
    events: list[Event] = []
    sizes, dead_letters = [], []
    for partition, kept in fetch.items():
        found, rejected = decoders.get(partition.topic, decode)([m.value or b"" for m in kept])
        if rejected:
            dead_letters += [DeadLetter.of(kept[r.index], r.error) for r in rejected if r.error]
            left_out = {one.index for one in rejected}
            kept = [message for index, message in enumerate(kept) if index not in left_out]
        messages += kept
        events += found
        sizes.append(len(found))
    origins = np.empty(len(events), ORIGIN)
    origins["source"] = np.arange(len(sizes)).repeat(sizes)
    origins["offset"] = [message.offset for message in messages]
    times = np.array([message.timestamp for message in messages], np.int64)
    times[(times <= 0) | (times > now * 1000)] = now * 1000
    origins["sent"] = times
    _stamp(events, times)
    if len(sizes) == 1:
        return Decoded(events, origins, dead_letters)
    order = _merged_order(times, origins["source"])
    return Decoded([events[index] for index in order.tolist()], origins[order], dead_letters)


def _stamp(events: Sequence[Event], times: NDArray[np.int64]) -> None:
    """An event with no time of its own arrived when Kafka got it, which may be long ago."""
    for event, seconds in zip(events, (times / 1000).tolist(), strict=True):
        if isinstance(event, (Interaction, Impression)) and event.timestamp is None:
            event.timestamp = seconds


def _merged_order(times: NDArray[np.int64], sources: NDArray[np.int32]) -> NDArray[np.intp]:
    # Lifting each partition above the one before makes one running maximum serve them all.
    lift = sources.astype(np.int64) << 44
    return np.argsort(np.maximum.accumulate(times + lift) - lift, kind="stable")
