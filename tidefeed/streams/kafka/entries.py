"""Entries of the shared log, and the watermarks by which a batch sent twice counts once."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate

import msgspec
import numpy as np
from numpy.typing import NDArray

from tidefeed.errors import StorageError
from tidefeed.streams.events import Event, Forget, Impression
from tidefeed.streams.kafka import erasures
from tidefeed.streams.kafka.topics import MAX_VALUE_BYTES
from tidefeed.streams.records import Activity, Mark, Part, Record, pack

FORMAT_VERSION = 1
# Where a row came from. `source` indexes the marks of its entry, and `sent` is in ms.
ORIGIN = np.dtype([("source", "<i4"), ("offset", "<i8"), ("sent", "<i8")])
Marks = Mapping[str, Sequence[int]]


class Entry(msgspec.Struct):
    """One record of the log topic."""

    record: Record
    marks: list[Mark] = []  # for each source partition, the offset after the batch
    origins: bytes = b""  # one for each row of an Activity, and one for any other part
    seed: str | None = None  # in a log's first entry: the digest of the state that it continues
    format: int = FORMAT_VERSION


class _Header(msgspec.Struct):
    format: int


encode_entry = msgspec.msgpack.Encoder().encode
_decode_entry = msgspec.msgpack.Decoder(Entry).decode
_decode_header = msgspec.msgpack.Decoder(_Header).decode


def decode_entry(value: bytes | None) -> Entry | None:
    """None for a record that no worker wrote."""
    try:
        version = _decode_header(value or b"").format
    except (msgspec.DecodeError, RecursionError):
        return None
    # Skipping what other workers can learn would set this one apart from them.
    if version != FORMAT_VERSION:
        raise StorageError(
            f"the log has an entry of format {version}, and this Tidefeed reads format "
            f"{FORMAT_VERSION}; upgrade this worker"
        )
    return _decode_entry(value or b"")


def source_name(topic_id: str, partition: int) -> str:
    return f"topic:{topic_id}:{partition}"


def watermark(marks: Marks, source: str) -> int:
    """The offset under which a source partition is in the log; -1 if it has never been read."""
    return marks[source][0] if source in marks else -1


def packed_entries(
    events: Sequence[Event], origins: NDArray[np.void], marks: list[Mark], arrived: float
) -> Iterator[bytes]:
    """A fetched batch as one entry, or as several if Kafka would refuse its size.

    Within each source, `origins` rise. The entries must reach the log in this order.
    """
    per_row = origins
    if Impression in set(map(type, events)):
        per_row = origins.repeat([len(e.items) if type(e) is Impression else 1 for e in events])
    value = encode_entry(Entry(pack(events, arrived), marks, per_row.tobytes()))
    if len(value) <= MAX_VALUE_BYTES or len(events) < 2:
        yield value
        return
    half = len(events) // 2
    ends = np.zeros(len(marks), np.int64)
    np.maximum.at(ends, origins["source"][:half], origins["offset"][:half] + 1)
    halfway = [Mark(mark.source, [end]) for mark, end in zip(marks, ends.tolist(), strict=True)]
    yield from packed_entries(events[:half], origins[:half], halfway, arrived)
    yield from packed_entries(events[half:], origins[half:], marks, arrived)


def plain_entries(record: Record) -> Iterator[bytes]:
    """A record that comes from no topic, as entries that Kafka accepts."""
    value = encode_entry(Entry(record))
    if len(value) <= MAX_VALUE_BYTES or (size := sum(map(_size, record.parts))) < 2:
        yield value
        return
    is_first_half = np.arange(size) < size // 2
    for half in (is_first_half, ~is_first_half):
        yield from plain_entries(Record(record.arrived, list(_select(record.parts, half))))


def fresh_record(entry: Entry, marks: Marks) -> Record:
    """The rows that are not yet under the watermarks in `marks`, and the watermarks that rise."""
    if not entry.marks:
        return entry.record
    floors = [watermark(marks, mark.source) for mark in entry.marks]
    origins = np.frombuffer(entry.origins, ORIGIN)
    is_fresh = origins["offset"] >= np.array(floors)[origins["source"]]
    is_fresh &= ~erasures.overtaken(entry.record.parts, origins["sent"], marks)
    parts = entry.record.parts if is_fresh.all() else _select(entry.record.parts, is_fresh)
    risen = (mark for mark, low in zip(entry.marks, floors, strict=True) if mark.progress[0] > low)
    record = Record(entry.record.arrived, [*parts, *risen])
    if Forget in map(type, record.parts):
        starts = accumulate(map(_size, record.parts), initial=0)
        placed, sent = zip(record.parts, starts, strict=False), origins["sent"][is_fresh].tolist()
        forgets = [(part, sent[start]) for part, start in placed if isinstance(part, Forget)]
        record.parts.append(erasures.remembering(forgets, marks))
    return record


def _size(part: Part) -> int:
    return len(part.rows) if isinstance(part, Activity) else 1


def _select(parts: Sequence[Part], wanted: NDArray[np.bool_]) -> Iterator[Part]:
    start = 0
    for part in parts:
        chosen = wanted[start : start + _size(part)]
        start += len(chosen)
        if chosen.any():
            yield part.select(chosen) if isinstance(part, Activity) else part
