"""The order of a replay: what warms up, what is tested, and when each probe is asked."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np
from msgspec import msgpack
from msgspec.structs import replace
from numpy.typing import NDArray

from tidefeed.streams.events import Forget, Item, Merge, User
from tidefeed.streams.records import Activity, ContextPairs, Record

# The parts of a log that users sent. Its settings and slates belong to the run that wrote it.
Entry = Activity | Item | User | Merge | Forget
_decode_entry = msgpack.Decoder(Entry).decode
UNTIMED = 1_704_067_200.0  # 2024-01-01, for a log that states no time at all
Signal = TypeVar("Signal")


class Question(NamedTuple):
    """All that a system is told of a probe."""

    user_id: str
    time: float
    context: ContextPairs = ()


class Probe(NamedTuple):
    """An event to be foreseen."""

    question: Question
    item_id: str


class Stop(NamedTuple):
    """The place before a row, or sooner, before the first row that is later than `time`."""

    row: int
    time: float = np.inf


def entries_of(records: Iterable[Record]) -> Iterator[Entry]:
    """A row without a time takes that of the rows before it. The present would not repeat."""
    latest = UNTIMED
    for record in records:
        for part in record.parts:
            if isinstance(part, Activity):
                untimed = part.rows["time"] == record.arrived
                latest = latest if untimed.all() else part.rows["time"][~untimed][-1]
                if untimed.any():
                    rows = part.rows.copy()
                    rows["time"][untimed] = latest
                    part = replace(part, packed=rows.tobytes())
            if isinstance(part, Entry):
                yield part


def count_events(entry: Entry) -> int:
    return len(_event_starts(entry)) if isinstance(entry, Activity) else 1


def rows_within(entry: Entry, events: int) -> int:
    """How many rows the entry's first `events` have. Only batches have rows."""
    if not isinstance(entry, Activity) or events <= 0:
        return 0
    starts = _event_starts(entry)
    return int(starts[events]) if events < len(starts) else len(entry.rows)


def probes_at(entries: Iterable[Entry], row_numbers: NDArray[np.int64]) -> Iterator[Probe]:
    for batch in (entry for entry in entries if isinstance(entry, Activity)):
        rows = batch.rows[row_numbers[(row_numbers >= 0) & (row_numbers < len(batch.rows))]]
        for user, time, context, item in rows[["user", "time", "context", "item"]].tolist():
            question = Question(batch.users[user], time, batch.contexts[context])
            yield Probe(question, batch.items[item])
        row_numbers = row_numbers - len(batch.rows)


def interleave(
    entries: Iterable[Entry], signals: Sequence[tuple[Stop, Signal]]
) -> Iterator[Entry | Signal]:
    """The entries, cut so that each signal comes at its stop. The stops are in order."""
    waiting, first_row = deque(signals), 0
    for entry in entries:
        if not isinstance(entry, Activity):
            yield entry
            continue
        clock, taught = np.maximum.accumulate(entry.rows["time"]), 0
        while waiting:
            stop, signal = waiting[0]
            cut = min(stop.row - first_row, int(clock.searchsorted(stop.time, "right")))
            if cut >= len(clock):
                break
            if cut > taught:
                yield entry.select(slice(taught, cut))
                taught = cut
            yield signal
            waiting.popleft()
        yield entry.select(slice(taught, None)) if taught else entry
        first_row += len(clock)


class Spool:
    """Entries set aside on disk, to be read back in order."""

    def __init__(self, path: Path) -> None:
        self._file = path.open("w+b")

    def add(self, entry: Entry) -> None:
        encoded = msgpack.encode(entry)
        self._file.writelines((len(encoded).to_bytes(8), encoded))

    def close(self) -> None:
        self._file.close()

    def __iter__(self) -> Iterator[Entry]:
        self._file.seek(0)
        while length := self._file.read(8):
            yield _decode_entry(self._file.read(int.from_bytes(length)))


def _event_starts(batch: Activity) -> NDArray[np.intp]:
    """An impression is one event, with a row for each item."""
    return np.flatnonzero(batch.rows["position"] <= 1)
