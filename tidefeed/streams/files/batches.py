"""Stretches of the sorted table `events` as the parts of log records."""

from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from tidefeed.streams.events import Event, Interaction
from tidefeed.streams.files.workspace import Workspace
from tidefeed.streams.records import DEFAULT_EVENT_TYPE, ROW, Activity, Part, hash_id, pack

_decode_event = msgspec.json.Decoder(Event).decode
_HASHED = {"event": "event_id", "session": "session_id", "slate": "slate_id"}
_OPTIONAL = ("event_type", *_HASHED.values())


class Batch:
    """The rows from `start`. `used` comes from `used_columns`."""

    def __init__(self, workspace: Workspace, used: set[str], start: int, size: int) -> None:
        self._workspace, self._used, self._start = workspace, used, start
        self._stretch = f"FROM events WHERE rowid >= {start} AND rowid < {start + size}"
        self._numbers = workspace.run(
            f"""SELECT file, row, place, timed, coalesce(value, 'nan') AS value,
                document IS NOT NULL AS is_document {self._stretch}"""
        ).fetchnumpy()

    def __len__(self) -> int:
        return len(self._numbers["row"])

    def last_rows(self) -> dict[int, list[int]]:
        """The place and the number of each file's last row."""
        files, places, rows = (self._numbers[name][::-1] for name in ("file", "place", "row"))
        lasts = np.unique(files, return_index=True)[1]
        return {int(files[last]): [int(places[last]), int(rows[last])] for last in lasts}

    def parts(self, arrived: float) -> list[Part]:
        if self._numbers["is_document"].any():
            return pack(self.events(), arrived).parts
        return [self._activity(arrived)]

    def events(self) -> list[Event]:
        found = self._workspace.run(
            f"""SELECT document, user_id, item_id, event_type, CASE WHEN timed THEN place / 1e3 END,
                event_id, session_id, value, slate_id {self._stretch}"""
        ).fetchall()
        return [_decode_event(row[0]) if row[0] else Interaction(*row[1:]) for row in found]

    def _activity(self, arrived: float) -> Activity:
        rows = np.zeros(len(self), ROW)
        rows["time"] = np.where(self._numbers["timed"], self._numbers["place"] / 1e3, arrived)
        rows["value"] = self._numbers["value"]
        users, rows["user"] = self._distinct("user_id")
        items, rows["item"] = self._distinct("item_id")
        types = [None]
        if "event_type" in self._used:
            types, rows["event_type"] = self._distinct("event_type")
        for field, column in _HASHED.items():
            if column in self._used:
                ids, codes = self._distinct(column)
                rows[field] = np.fromiter(map(hash_id, ids), np.uint64, len(ids))[codes]
        type_names = [name or DEFAULT_EVENT_TYPE for name in types]
        return Activity(users, items, type_names, [()], rows.tobytes())

    def _distinct(self, column: str) -> tuple[list[Any], NDArray[np.int64]]:
        """A column's values in order of first use, and each row's index among them.

        DuckDB does the grouping, so that only distinct values become Python strings.
        """
        grouped = self._workspace.run(
            f"""SELECT row, first, CASE WHEN row = first THEN name END AS name FROM (
                SELECT {column} AS name, unnest(list(rowid)) AS row, min(rowid) AS first
                {self._stretch} GROUP BY name)"""
        ).fetchnumpy()
        row, first = grouped["row"] - self._start, grouped["first"] - self._start
        found_at = np.empty_like(row)
        found_at[row] = np.arange(len(row))
        is_first = (row == first)[found_at]
        codes = (np.cumsum(is_first) - 1)[first[found_at]]
        return grouped["name"][found_at[is_first]].tolist(), codes


def used_columns(workspace: Workspace) -> set[str]:
    """The optional columns that hold a value in some row."""
    counts = ", ".join(f"count({name})" for name in _OPTIONAL)
    found = workspace.run(f"SELECT {counts} FROM events").fetchone()
    return {name for name, count in zip(_OPTIONAL, found, strict=True) if count}
