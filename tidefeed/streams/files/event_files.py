"""Event files merged in time order, and the marks that say which of their rows are in a log."""

import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Self

import msgspec
from msgspec.structs import replace

from tidefeed.streams.events import Event
from tidefeed.streams.files.batches import Batch, used_columns
from tidefeed.streams.files.options import FileOptions
from tidefeed.streams.files.problems import Problems, display_name
from tidefeed.streams.files.staging import SCHEMA, Stager
from tidefeed.streams.files.workspace import Source, Workspace
from tidefeed.streams.records import Activity, Mark, Record

_SCRATCH_FILE = -1


class Pass(msgspec.Struct, frozen=True):
    """One way of going through a file. With the last row reached, it fixes a set of rows.

    The options decide which rows are good and their order, so a mark names them in its source.
    """

    options: FileOptions
    latest: int  # rows after this time were rejected as being ahead of the clock


class Layout(msgspec.Struct):
    """How a file was understood."""

    file: str
    fields: dict[str, str]  # field to column
    unused: list[str]
    untimed: int  # good interactions and impressions that state no time


class EventFiles:
    """The good rows of some files. Equal times keep the order of the files and their rows.

    Opening reads every file whole, so an unusable one fails before any row is handed out.
    """

    def __init__(self, paths: Sequence[Path], options: FileOptions | None = None) -> None:
        self.total = 0  # rows that will be handed out
        self.before_since = 0
        self.already_imported = 0
        self.problems = Problems()
        self.layouts: list[Layout] = []
        self._options = options or FileOptions()
        self._sources: list[Source] = []
        self._mark_names: list[str] = []
        self._workspace = Workspace()
        try:
            self._workspace.run(f"CREATE TABLE events {SCHEMA}")
            for path in paths:
                with self._workspace.reading(path):
                    self._add(Path(path))
            (self.total,) = self._row("SELECT count(*) FROM events")
            self.before_since = self._remove(f"NOT ({_after_since(self._options)})")
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._workspace.close()

    def batches(self, size: int) -> Iterator[Activity]:
        """Interactions and impressions, from `size` rows at a time. `records` has every kind."""
        for record, _ in self.records(size):
            yield from (part for part in record.parts if isinstance(part, Activity))

    def records(self, size: int) -> Iterator[tuple[Record, int]]:
        """Log records that end with their marks, each with the number of rows that it holds."""
        with self._workspace.reading("the files"):
            for batch in self._sorted(size):
                arrived = time.time()
                marks = (Mark(self._mark_names[file], at) for file, at in batch.last_rows().items())
                yield Record(arrived, [*batch.parts(arrived), *marks]), len(batch)

    def events(self, size: int) -> Iterator[Event]:
        """The events one by one, read `size` at a time."""
        with self._workspace.reading("the files"):
            for batch in self._sorted(size):
                yield from batch.events()

    def skip_imported(self, marks: Mapping[str, Sequence[int]]) -> None:
        """Leave out the rows that earlier imports, under any options, have marked."""
        for file, source in enumerate(self._sources):
            prefix = _mark_prefix(source)
            for name, (place, row) in ((n, marks[n]) for n in marks if n.startswith(prefix)):
                earlier = msgspec.json.decode(name.removeprefix(prefix), type=Pass)
                reached = f"""{_after_since(earlier.options)}
                    AND (timed IS NOT true OR place <= {earlier.latest})
                    AND (place < {place} OR place = {place} AND row <= {row})"""
                with self._workspace.reading(source.path):
                    self.already_imported += self._remove_reached(file, earlier.options, reached)

    def _remove_reached(self, file: int, options: FileOptions, reached: str) -> int:
        if replace(options, since=self._options.since) == self._options:
            return self._remove(f"file = {file} AND {reached}")
        Stager(self._workspace, self._sources[file], _SCRATCH_FILE, options).run()
        as_read_then = f"FROM events WHERE file = {_SCRATCH_FILE}"
        removed = self._remove(
            f"file = {file} AND row IN (SELECT row {as_read_then} AND {reached})"
        )
        self._workspace.run(f"DELETE {as_read_then}")
        return removed

    def _add(self, path: Path) -> None:
        source = self._workspace.fetch(path, self._options.encoding)
        if any(source.digest == other.digest for other in self._sources):
            return
        file = len(self._sources)
        staged = Stager(self._workspace, source, file, self._options).run()
        latest, untimed = self._row(
            f"""SELECT max(place) FILTER (timed), count_if(timed = false)
            FROM events WHERE file = {file}"""
        )
        this_pass = msgspec.json.encode(Pass(self._options, latest), order="deterministic")
        self._sources.append(source)
        self._mark_names.append(_mark_prefix(source) + this_pass.decode())
        unused = [name for name in staged.columns if name and name not in staged.found.values()]
        self.layouts.append(Layout(display_name(path), staged.found, unused, untimed))
        self.problems.extend(staged.problems)

    def _row(self, query: str) -> list[int]:
        return [number or 0 for number in self._workspace.run(query).fetchone()]

    def _remove(self, condition: str) -> int:
        (removed,) = self._row(f"DELETE FROM events WHERE {condition}")
        self.total -= removed
        return removed

    def _sorted(self, size: int) -> Iterator[Batch]:
        self._sort()
        used = used_columns(self._workspace)
        return (Batch(self._workspace, used, start, size) for start in range(0, self.total, size))

    def _sort(self) -> None:
        """Make `rowid` count the rows in order. Many logs are in order already."""
        (out_of_place,) = self._row(
            f"""SELECT count(*) FROM (
                SELECT rowid >= {self.total} OR place < lag(place) OVER ()
                    OR file = lag(file) OVER () AND row < lag(row) OVER () AS wrong
                FROM events) WHERE wrong"""
        )
        if out_of_place:
            self._workspace.run(
                "CREATE OR REPLACE TABLE events AS FROM events ORDER BY place, file, row"
            )


def _mark_prefix(source: Source) -> str:
    return f"file:{source.digest}:"


def _after_since(options: FileOptions) -> str:
    if options.since is None:
        return "true"
    return f"(timed IS NOT true OR place >= {round(options.since * 1e3)})"
