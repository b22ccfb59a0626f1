"""One pass over the log, which puts its slates and actions into tables that can spill to disk."""

from collections.abc import Iterable
from typing import Any, BinaryIO

import msgspec
import numpy as np

from tidefeed.config import Config
from tidefeed.experiments.people import People
from tidefeed.streams.actions import ACTIONS, action_of
from tidefeed.streams.events import Forget, Merge
from tidefeed.streams.files.workspace import Workspace
from tidefeed.streams.records import ROW, Activity, Record, Served, Settings, hash_id
from tidefeed.streams.trials import Design

BUFFERED_ROWS = 100_000
TAKEN = 1 << len(ACTIONS)  # set beside an action's own bit, if its weight is positive
# `part` counts the log's parts. Users, items and slates are hashes of their ids.
_TABLES = {
    "served": np.dtype([("part", "i8"), ("usr", "u8"), ("slate", "u8"), ("time", "f8")]),
    "offered": np.dtype([("part", "i8"), ("position", "i8"), ("item", "u8")]),
    "enrolled": np.dtype([("part", "i8"), ("phase", "i8"), ("variant", "i8")]),
    "spans": np.dtype([("usr", "u8"), ("start", "i8"), ("person", "u8")]),
}


class Phase(msgspec.Struct):
    """An experiment, for as long as its settings stayed the same."""

    number: int
    name: str
    design: Design
    first: float
    last: float


class Staging:
    def __init__(self, workspace: Workspace, config: Config, slates: BinaryIO) -> None:
        """Whole slates go to `slates`, each after its size, in the order of the table `served`."""
        self._workspace, self._slates = workspace, slates
        self.settings = Settings.of(config)
        self.phases: dict[tuple[str, str], Phase] = {}
        self._people = People()
        self._rows: dict[str, list[tuple[Any, ...]]] = {name: [] for name in _TABLES}
        self._activities: list[tuple[int, Activity]] = []
        self._buffered = 0

    def read(self, records: Iterable[Record]) -> None:
        parts = (part for record in records for part in record.parts)
        for number, part in enumerate(parts, 1):
            match part:
                case Activity():
                    self._activities.append((number, part))
                    self._buffered += len(part.packed) // ROW.itemsize
                case Served():
                    self._add_slate(number, part)
                case Merge():
                    self._people.merge(str(part.user_id), str(part.from_user_id), number)
                case Forget():
                    self._people.forget(str(part.user_id), number)
                case Settings():
                    self._flush()
                    self.settings = part
            if self._buffered >= BUFFERED_ROWS:
                self._flush()
        self._rows["spans"] = [
            (hash_id(name), start, hash_id(owner)) for name, start, owner in self._people.spans()
        ]
        self._flush()

    def _add_slate(self, part: int, slate: Served) -> None:
        packed, rows = msgspec.msgpack.encode(slate), self._rows
        self._slates.write(len(packed).to_bytes(4) + packed)
        rows["served"].append((part, hash_id(slate.user_id), hash_id(slate.slate_id), slate.time))
        rows["offered"] += [(part, at, hash_id(item)) for at, item in enumerate(slate.items)]
        for name, design in slate.designs.items():
            new = Phase(len(self.phases), name, design, slate.time, slate.time)
            phase = self.phases.setdefault((name, design.phase), new)
            phase.first, phase.last = min(phase.first, slate.time), max(phase.last, slate.time)
            if name in slate.variants:
                variant = list(phase.design.shares).index(slate.variants[name])
                rows["enrolled"].append((part, phase.number, variant))
        self._buffered += 1 + len(slate.items)

    def _flush(self) -> None:
        for name, rows in self._rows.items():
            table = np.array(rows, _TABLES[name])
            self._workspace.append(name, {key: table[key] for key in table.dtype.names or ()})
            rows.clear()
        self._workspace.append("reported", self._columns())
        self._activities, self._buffered = [], 0

    def _columns(self) -> dict[str, Any]:
        activities = [activity for _, activity in self._activities]
        rows = np.frombuffer(b"".join(activity.packed for activity in activities), ROW)
        sizes = np.array([len(one.packed) // ROW.itemsize for one in activities], np.int64)

        def decoded(column: str, lists: list[list[str]], code: Any) -> Any:
            starts = np.cumsum([0, *map(len, lists)])[:-1]
            names = [name for names in lists for name in names]
            codes = {name: code(name) for name in set(names)}
            values = np.fromiter(map(codes.__getitem__, names), np.uint64, len(names))
            return values[starts.repeat(sizes) + rows[column]]

        return {
            "part": np.array([number for number, _ in self._activities], np.int64).repeat(sizes),
            "usr": decoded("user", [one.users for one in activities], hash_id),
            "item": decoded("item", [one.items for one in activities], hash_id),
            "bits": decoded("event_type", [one.event_types for one in activities], self._bits),
            **{name: rows[name] for name in ("time", "event", "slate", "position")},
        }

    def _bits(self, event_type: str) -> int:
        action = action_of(event_type, self.settings.learning.event_types)
        return bit_of(action) | (TAKEN if getattr(self.settings.weights, action) > 0 else 0)


def bit_of(action: str) -> int:
    return 1 << list[str](ACTIONS).index(action)
