"""The order of a replay: what warms up, what is tested, and where each probe is asked."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from msgspec import msgpack
from numpy.typing import NDArray

from tidefeed.streams.events import Forget, Item, Merge, User
from tidefeed.streams.records import Activity

# The parts of a log that users sent. Its settings and slates belong to the run that wrote it.
Entry = Activity | Item | User | Merge | Forget
_decode_entry = msgpack.Decoder(Entry).decode


class Probe(NamedTuple):
    """An event to be foreseen."""

    user_id: str
    item_id: str
    time: float


def count_events(entry: Entry) -> int:
    return len(_event_starts(entry)) if isinstance(entry, Activity) else 1


def split(entries: Iterable[Entry], warm_events: int) -> Iterator[tuple[Entry, bool]]:
    """Each entry and whether it warms up. The batch that straddles the line is cut in two."""
    for entry in entries:
        events = count_events(entry)
        if isinstance(entry, Activity) and 0 < warm_events < events:
            line = _event_starts(entry)[warm_events]
            yield entry.select(slice(line)), True
            yield entry.select(slice(line, None)), False
        elif events:
            yield entry, warm_events > 0
        warm_events -= events


def with_probes(entries: Iterable[Entry], probe_rows: NDArray[np.int64]) -> Iterator[Entry | Probe]:
    """The entries in order, with each probe just before its own row. Only batches have rows."""
    for entry in entries:
        if not isinstance(entry, Activity):
            yield entry
            continue
        rows, taught = entry.rows, 0
        for row in probe_rows[(probe_rows >= 0) & (probe_rows < len(rows))].tolist():
            if row > taught:
                yield entry.select(slice(taught, row))
            event, taught = rows[row], row
            user_id, item_id = entry.users[event["user"]], entry.items[event["item"]]
            yield Probe(user_id, item_id, float(event["time"]))
        yield entry.select(slice(taught, None))
        probe_rows = probe_rows - len(rows)


class Spool:
    """Entries set aside on disk, to be read back in order."""

    def __init__(self, path: Path) -> None:
        self._file = path.open("w+b")

    def add(self, entry: Entry) -> None:
        encoded = msgpack.encode(entry)
        self._file.write(len(encoded).to_bytes(8) + encoded)

    def close(self) -> None:
        self._file.close()

    def __iter__(self) -> Iterator[Entry]:
        self._file.seek(0)
        while length := self._file.read(8):
            yield _decode_entry(self._file.read(int.from_bytes(length)))


def _event_starts(batch: Activity) -> NDArray[np.intp]:
    """An impression is one event, with a row for each item."""
    return np.flatnonzero(batch.rows["position"] <= 1)
