"""Load the good rows of event files into one DuckDB table.

Plain rows go there as columns, in one query. Every other row is judged in Python by
`rows.interaction`, and if it is good it goes there as the JSON `document` of its event.
"""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, NamedTuple, TypeVar

import msgspec

from tidefeed.errors import InputError
from tidefeed.streams.events import Event, Impression, Interaction
from tidefeed.streams.files import impressions, rows
from tidefeed.streams.files.documents import JsonMapping
from tidefeed.streams.files.fields import EVENT_FIELDS, recognise
from tidefeed.streams.files.options import FileOptions
from tidefeed.streams.files.plain_rows import UNTIMED, plain_rows_query
from tidefeed.streams.files.problems import Problems
from tidefeed.streams.files.spellings import TimeReader
from tidefeed.streams.files.tables import Table, open_table
from tidefeed.streams.files.workspace import Source, Workspace, literal

# `place` orders the rows. It is the time in ms if the row is `timed`, which is NULL for the kinds
# of event that never have a time.
SCHEMA = """(file INTEGER, row BIGINT, place BIGINT, timed BOOLEAN, document VARCHAR,
    user_id VARCHAR, item_id VARCHAR, event_type VARCHAR, value DOUBLE,
    event_id VARCHAR, session_id VARCHAR, slate_id VARCHAR)"""
# Epoch seconds in these ranges are more likely to be dates: (from, to, what, --time-format).
_DISGUISED_DATES = (
    (30_000, 60_000, "a spreadsheet's day numbers", "spreadsheet"),
    (19_700_101, 21_001_231, "dates", "%Y%m%d"),
)
Raw = TypeVar("Raw")
_encode = msgspec.json.Encoder().encode


class Staged(NamedTuple):
    columns: list[str]
    found: dict[str, str]  # field to column
    problems: Problems


class Stager:
    """Adds one file to the table `events`, under the number `file`."""

    def __init__(self, workspace: Workspace, source: Source, file: int, options: FileOptions):
        self._workspace, self._source, self._file, self._options = workspace, source, file, options
        self._problems = Problems()

    def run(self) -> Staged:
        return self._stage_json() if self._source.format == "json" else self._stage_table()

    def _stage_table(self) -> Staged:
        workspace, options, named = self._workspace, self._options, self._options.columns
        if options.constants or options.where:
            raise InputError(f"{self._source.path}: `constants` and `where` need JSON Lines")
        table = open_table(workspace, self._source, EVENT_FIELDS, named, options.header)
        if found := impressions.slate_columns(table, named):
            events = impressions.slate_events(workspace, table, found, options, self._problems)
            self._add_documents(events, lambda event: event, table.line_of)
            return Staged(table.columns, found, table.locate(self._problems))
        found = recognise(table.columns, EVENT_FIELDS, named)
        rows.require_fields(self._source, table.columns, found, EVENT_FIELDS, named)
        plain = plain_rows_query(table, found, options)
        workspace.run(f"INSERT INTO events BY NAME SELECT {self._file} AS file, * FROM ({plain})")
        unplaced = f"FROM events WHERE file = {self._file} AND place IS NULL"
        times = TimeReader(
            options,
            lambda: (
                text for (text,) in workspace.rows(f"SELECT document->>'timestamp' {unplaced}")
            ),
        )
        self._add_documents(
            workspace.rows(f"SELECT row, document {unplaced}"),
            partial(_table_event, found=found, options=options, times=times),
            table.line_of,
        )
        workspace.run(f"DELETE {unplaced}")
        self._refuse_disguised_dates(table, found)
        return Staged(table.columns, found, table.locate(self._problems))

    def _stage_json(self) -> Staged:
        reader = _JsonEvents(self._source, self._options)
        self._add_documents(rows.json_lines(self._source), reader.event, int)
        keys, named = list(reader.keys), self._options.columns
        found = recognise(keys, EVENT_FIELDS, named)
        if keys and (named or not reader.good):
            given = found | dict.fromkeys(self._options.constants, "")
            rows.require_fields(self._source, keys, given, EVENT_FIELDS, named)
        return Staged(keys, found, self._problems)

    def _add_documents(
        self,
        numbered: Iterable[tuple[Any, ...]],
        to_event: Callable[[Raw], Event | None],
        line_of: Callable[[int], int],
    ) -> None:
        path, latest = self._workspace.new_file(), -1
        with path.open("wb") as out:
            for row, raw in numbered:
                with rows.judging(self._source, row, self._problems, line_of):
                    if (event := to_event(raw)) is None:
                        continue
                    place, timed = _place(event, latest)
                    latest = max(latest, place)
                    out.write(b"%d\t%d\t%b\t%b\n" % (row, place, _encode(timed), _encode(event)))
        if path.stat().st_size:
            self._workspace.run(
                f"""INSERT INTO events BY NAME SELECT {self._file} AS file, * FROM read_csv(
                    {literal(path)}, auto_detect = false, delim = '\t', quote = '', escape = '',
                    nullstr = 'null', hive_partitioning = false,
                    columns = {{'row': 'BIGINT',
                    place: 'BIGINT', timed: 'BOOLEAN', document: 'VARCHAR'}})"""
            )
        path.unlink()

    def _refuse_disguised_dates(self, table: Table, found: dict[str, str]) -> None:
        span = f"SELECT min(place), max(place) FROM events WHERE file = {self._file} AND timed"
        first, last = self._workspace.run(span).fetchone()
        for low, high, what, time_format in _DISGUISED_DATES:
            if first and not self._options.time_format and low <= first / 1e3 <= last / 1e3 <= high:
                raise InputError(
                    f"{table.source.path}: times in {found['timestamp']!r} such as {first // 1000}"
                    f" look like {what}: add --time-format {time_format},"
                    " or --time-format epoch if they are seconds since 1970"
                )


def _place(event: Event, latest: int) -> tuple[int, bool | None]:
    """An event of a kind that has no time, such as `forget`, follows every line above it."""
    if not isinstance(event, Interaction | Impression):
        return latest, None
    return (UNTIMED, False) if event.timestamp is None else (round(event.timestamp * 1e3), True)


def _table_event(
    document: str, found: dict[str, str], options: FileOptions, times: TimeReader
) -> Event:
    cells = {name: cell for name, cell in rows.json_object(document).items() if cell is not None}
    if "flaw" in cells:
        raise rows.RowError(cells["flaw"])
    if cells.get("kind") not in rows.INTERACTION_KINDS:
        raise rows.RowError(
            f"`kind` is {cells['kind'][:40]!r}, and only JSON Lines holds other kinds than"
            " interactions. If it is the action, add --column event_type=kind"
        )
    if "context" in cells:
        try:
            pairs = rows.json_object(cells["context"]).items()
        except rows.RowError:
            raise rows.RowError(
                "`context` is not a JSON object. To leave it out, add --column context="
            ) from None
        cells["context"] = {key: value for key, value in pairs if value is not None}
    return rows.interaction(cells, found, options, times)


class _JsonEvents:
    """One file's lines as events, with the keys that its interactions have."""

    def __init__(self, source: Source, options: FileOptions) -> None:
        self.keys: dict[str, None] = {}
        self.good = 0
        self._mapping = JsonMapping(options, lambda: (line for _, line in rows.json_lines(source)))

    def event(self, line: bytes) -> Event | None:
        raw = self._mapping.read(line)
        if not self._mapping.passes(raw):
            return None
        if self._mapping.kind(raw) in rows.INTERACTION_KINDS:
            self.keys.update(dict.fromkeys(raw))
        event = self._mapping.event(raw)
        self.good += 1
        return event
