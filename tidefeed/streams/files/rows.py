"""From one row's cells to a validated event. This defines what a row means in every format."""

import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import msgspec

from tidefeed.errors import InputError
from tidefeed.streams.events import Event, validate
from tidefeed.streams.files.fields import anonymous_prefix, implied_event_type, missing_fields
from tidefeed.streams.files.options import FileOptions
from tidefeed.streams.files.problems import Problems
from tidefeed.streams.files.spellings import AmbiguousError, TimeReader, read_number
from tidefeed.streams.files.workspace import Source

INTERACTION_KINDS = (None, "interaction")
_COLUMNS_SHOWN = 40
_MAX_LINE_BYTES = 1_000_000


class RowError(Exception):
    """The row is bad, and its neighbours are kept."""


class judging:
    """Count a bad row and go on. An ambiguous spelling stops the file, and names its line."""

    __slots__ = ("_line_of", "_problems", "_row", "_source")

    def __init__(
        self, source: Source, row: int, problems: Problems, line_of: Callable[[int], int] = int
    ) -> None:
        self._source, self._row, self._problems, self._line_of = source, row, problems, line_of

    def __enter__(self) -> None:
        pass

    def __exit__(self, _: object, error: BaseException | None, __: object) -> bool:
        if isinstance(error, AmbiguousError):
            raise InputError(f"{self._source.path}:{self._line_of(self._row)}: {error}") from None
        if isinstance(error, RowError):
            self._problems.add(self._source.path, self._row, str(error))
        return isinstance(error, RowError)


def checked(raw: Mapping[str, object]) -> Event:
    events, rejected = validate([raw])
    if rejected:
        raise RowError(rejected[0].error)
    return events[0]


def interaction(
    cells: dict[str, Any], found: Mapping[str, str], options: FileOptions, times: TimeReader
) -> Event:
    """`cells` holds the fields that have a value in this row, and `found` their columns."""
    if "user_id" not in cells and type(cells.get("session_id")) in (str, int):
        cells["user_id"] = f"{anonymous_prefix(found)}{cells['session_id']}"
    for field in ("user_id", "item_id"):
        if field not in cells:
            raise RowError(f"`{field}` is missing")
    stated = cells.get("event_type", implied_event_type(found))
    renamed = options.event_types.get(str(stated))
    cells["event_type"] = renamed or options.event_type or stated
    if "timestamp" in cells:
        cells["timestamp"] = times.read(cells["timestamp"])
    if isinstance(text := cells.get("value"), str):
        cells["value"] = read_number(text, options.decimal)
        if cells["value"] is None:
            raise RowError(f"`value` is not a number: {text[:40]!r}")
    return checked(cells)


def json_lines(source: Source) -> Iterator[tuple[int, bytes]]:
    with source.copy.open("rb") as file:
        yield from ((number, line) for number, line in enumerate(file, 1) if not line.isspace())


def json_object(text: bytes | str) -> dict[str, Any]:
    if len(text) > _MAX_LINE_BYTES:
        raise RowError(f"the line has more than {_MAX_LINE_BYTES:,} bytes")
    try:
        return msgspec.json.decode(text, type=dict)
    except (msgspec.MsgspecError, RecursionError) as error:
        raise RowError(f"not a JSON object: {error}") from None


def require_fields(
    source: Source,
    columns: Sequence[str],
    found: Mapping[str, str],
    fields: Mapping[str, str],
    named: Mapping[str, str],
) -> None:
    """Stop with the file's columns and the flags to add, if a field that is needed has none."""
    if not (missing := missing_fields(found, fields, named)):
        return
    wanted = (f"{field} ({named[field]!r})" if named.get(field) else field for field in missing)
    shown = ", ".join(repr(column[:40]) for column in columns[:_COLUMNS_SHOWN])
    message = f"{source.path} has no column for {' or '.join(wanted)}. Its columns: {shown}. "
    if source.format == "delimited" and not found and any(map(str.isdecimal, columns)):
        flags = " ".join(f"--column {field}=N" for field in (*missing, "event_type", "timestamp"))
        message += f"If that row is data, number the columns from 1 and add --no-header {flags}"
    else:
        message += "Add " + " ".join(f"--column {field}=NAME" for field in missing)
    if "user_id" in missing and "item_id" in found:
        message += f". If it is a catalogue, pass it as --items {shlex.quote(str(source.path))}"
    raise InputError(message)
