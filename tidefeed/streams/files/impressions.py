"""Tables of what was shown: a row for each slate with a list, or a row for each shown item."""

from collections.abc import Iterator, Mapping
from typing import Any

import msgspec

from tidefeed.streams.events import Event, Interaction
from tidefeed.streams.files import rows
from tidefeed.streams.files.fields import OUTCOMES, SLATE_FIELDS, recognise
from tidefeed.streams.files.options import FileOptions
from tidefeed.streams.files.problems import Problems
from tidefeed.streams.files.spellings import TimeReader
from tidefeed.streams.files.tables import Table
from tidefeed.streams.files.workspace import Workspace

_TICK = 0.001  # seconds between a row's events, which fixes their order among other files' too
_YES, _NO = "1|1[.]0|true|t|yes|y", "0|0[.]0|false|f|no|n"


def slate_columns(table: Table, named: Mapping[str, str]) -> dict[str, str] | None:
    """The column of each field, if the table holds slates and not interactions."""
    found = recognise(table.columns, SLATE_FIELDS, named)
    if named.get("items") or ("items" in found and "item_id" not in found):
        unused = {"item_id", "position"}
    elif named.get("position") or {"item_id", "clicked", "position"} <= found.keys():
        unused = {"items"}
    else:
        return None
    found = {field: column for field, column in found.items() if field not in unused}
    # A slate needs a time, and it needs no `item_id` beside a list.
    given = found | ({"item_id": found["items"]} if "items" in found else {})
    rows.require_fields(
        table.source, table.columns, given, SLATE_FIELDS, {"timestamp": "timestamp", **named}
    )
    return found


def slate_events(
    workspace: Workspace,
    table: Table,
    found: dict[str, str],
    options: FileOptions,
    problems: Problems,
) -> Iterator[tuple[int, Event]]:
    """Each slate's impression and then its actions, with the number of its first row."""
    query = _slates_query(table, found)
    texts = f"SELECT {table.text(found['timestamp'])} FROM ({table.query})"
    times = TimeReader(options, lambda: (text for (text,) in workspace.rows(texts)))
    for row, document in workspace.rows(query):
        with rows.judging(table.source, row, problems, table.line_of):
            cells = {key: cell for key, cell in rows.json_object(document).items() if cell}
            cells.setdefault("slate_id", f"{table.source.digest[:16]}-{row}")
            yield from [(row, event) for event in _events(cells, found, options, times)]


def _slates_query(table: Table, found: Mapping[str, str]) -> str:
    texts = ", ".join(f'{table.text(column)} AS "{field}"' for field, column in found.items())
    cells = f"SELECT row, flaw, {texts} FROM ({table.query})"
    if "items" in found:
        pairs = ", ".join(f"'{field}', \"{field}\"" for field in (*found, "flaw"))
        return f"SELECT row, json_object({pairs})::VARCHAR FROM ({cells})"
    outcomes = [field for field in OUTCOMES if field in found]
    flaws = " ".join(
        f"""WHEN NOT regexp_full_match(lower({field}), '{_YES}|{_NO}')
            THEN '`{field}` is neither 1 nor 0'"""
        for field in outcomes
    )
    values = {
        "flaw": f"""min(CASE WHEN flaw IS NOT NULL THEN flaw {flaws}
            WHEN item_id IS NULL THEN '`item_id` is missing'
            WHEN TRY_CAST("position" AS DOUBLE) IS NULL THEN '`position` is not a number' END)""",
        "items": 'list(item_id ORDER BY TRY_CAST("position" AS DOUBLE), row)',
    }
    for field in outcomes:
        values[field] = (
            f"list(item_id ORDER BY row) FILTER (regexp_full_match(lower({field}), '{_YES}'))"
        )
    for field in found.keys() - {"item_id", "position", *outcomes}:
        values[field] = f'first("{field}" ORDER BY row)'
    keys = [f'"{field}"' for field in ("user_id", "session_id", "slate_id") if field in found]
    keys.append(
        'CASE WHEN slate_id IS NULL THEN "timestamp" END' if "slate_id" in found else '"timestamp"'
    )
    pairs = ", ".join(f"'{field}', {value}" for field, value in values.items())
    return f"""SELECT min(row) AS first_row, json_object({pairs})::VARCHAR FROM ({cells})
        GROUP BY {", ".join(keys)} ORDER BY first_row"""


def _events(
    cells: dict[str, Any], found: Mapping[str, str], options: FileOptions, times: TimeReader
) -> list[Event]:
    if "flaw" in cells:
        raise rows.RowError(cells["flaw"])
    items = _listed(cells.pop("items", []))
    # One id may hold a space or a comma.
    given = [cells.pop(field, []) for field in OUTCOMES]
    outcomes = [[cell] if cell in items else _listed(cell) for cell in given]
    for field, is_missing in (("items", not items), ("timestamp", "timestamp" not in cells)):
        if is_missing:
            raise rows.RowError(f"`{field}` is missing")
    first = rows.interaction(cells | {"item_id": items[0]}, found, options, times)
    assert isinstance(first, Interaction)
    common = {"user_id": first.user_id, "slate_id": first.slate_id, "session_id": first.session_id}
    raw = [{"kind": "impression", "items": items}]
    for event_type, acted_on in zip(OUTCOMES.values(), outcomes, strict=True):
        if not {*map(str, acted_on)} & {*map(str, items)} and {*map(str, acted_on)} & {"0", "1"}:
            raise rows.RowError(f"beside a list, a {event_type} is given by its item's id")
        raw += [{"item_id": item, "event_type": event_type} for item in acted_on]
    return [
        rows.checked(common | one | {"timestamp": max(first.timestamp + turn * _TICK, 0)})
        for turn, one in enumerate(raw, -1)
    ]


def _listed(cell: str | list[Any]) -> list[Any]:
    """A list, one in JSON or as Python prints it, or ids between bars, commas or spaces."""
    if isinstance(cell, list):
        return cell
    if cell.startswith("[") and cell.endswith("]"):
        try:
            return msgspec.json.decode(cell, type=list)
        except (msgspec.MsgspecError, RecursionError):
            cell = cell[1:-1].replace("'", "")
    separator = next((sign for sign in "|,;" if sign in cell), " ")
    return [part for part in map(str.strip, cell.split(separator)) if part]
