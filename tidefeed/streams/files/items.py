"""A catalogue file as `item` events. Columns that are no field become typed attributes."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, suppress
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple, cast

from tidefeed.errors import InputError
from tidefeed.streams.events import Item
from tidefeed.streams.files import rows
from tidefeed.streams.files.fields import ITEM_FIELDS, recognise, untyped_name
from tidefeed.streams.files.options import CATALOGUE_ITEM_ID, FileOptions
from tidefeed.streams.files.problems import Problems
from tidefeed.streams.files.spellings import MISSING, TimeReader, is_number, read_number
from tidefeed.streams.files.tables import Table, open_table
from tidefeed.streams.files.workspace import Source, Workspace

_TRUTHS = {"true": True, "yes": True, "false": False, "no": False}
_AVAILABLE = _TRUTHS | {"1": True, "0": False}
_CURRENCIES = "$€£¥₹ \u00a0"
_TIMES = ("published_at", "expires_at")
# A code such as 00501, or more digits than a float holds, would not survive as a number.
_CODE = re.compile(r"0\d+|\d{16,}")


class ItemFile(NamedTuple):
    items: list[Item]
    problems: Problems


def read_items(path: Path, options: FileOptions | None = None) -> ItemFile:
    options = options or FileOptions()
    with closing(Workspace()) as workspace, workspace.reading(path):
        source = workspace.fetch(Path(path), options.encoding)
        if source.format == "json":
            return _read_json(source, options)
        table = open_table(workspace, source, ITEM_FIELDS, options.columns)
        return _read_table(workspace, table, options)


def _named(columns: Sequence[str], options: FileOptions) -> dict[str, str]:
    """`--column item_id=` may be meant for the event files alone."""
    named = {**options.columns, "kind": ""}
    if CATALOGUE_ITEM_ID in named:
        named["item_id"] = named[CATALOGUE_ITEM_ID]
    elif "item_id" not in recognise(columns, ITEM_FIELDS, named):
        named.pop("item_id", None)
    return named


def _require_fields(source: Source, columns: Sequence[str], options: FileOptions) -> dict[str, str]:
    named = _named(columns, options)
    found = recognise(columns, ITEM_FIELDS, named)
    try:
        rows.require_fields(source, columns, found, ITEM_FIELDS, named)
    except InputError as error:
        message = str(error).replace("--column item_id", f"--column {CATALOGUE_ITEM_ID}")
        raise InputError(message) from None
    return found


def _read_json(source: Source, options: FileOptions) -> ItemFile:
    result, keys = ItemFile([], Problems()), dict[str, None]()
    fields_of = cache(lambda names: recognise(names, ITEM_FIELDS, _named(names, options)))
    times = TimeReader(options, list)
    for line, text in rows.json_lines(source):
        with rows.judging(source, line, result.problems):
            raw = rows.json_object(text)
            keys.update(dict.fromkeys(raw))
            if (kind := raw.pop("kind", "item")) != "item":
                raise rows.RowError(f"a catalogue holds items, and `kind` is {kind!r:.40}")
            fields = {field: raw.pop(key) for field, key in fields_of(tuple(raw)).items()}
            result.items.append(_item(fields, raw, times))
    if keys:
        _require_fields(source, list(keys), options)
    return result


def _read_table(workspace: Workspace, table: Table, options: FileOptions) -> ItemFile:
    found = _require_fields(table.source, table.columns, options)
    extras = [name for name in table.columns if name and name not in found.values()]
    cells = _cells(workspace, table, found, extras)

    def column(name: str | None) -> list[str]:
        return [row[name] for _, _, row in cells if name in row]

    readers = {name: _attribute_reader(table, name, column(name), options) for name in extras}
    times = TimeReader(options, lambda: [text for f in _TIMES for text in column(found.get(f))])
    result = ItemFile([], Problems())
    for number, flaw, row in cells:
        with rows.judging(table.source, number, result.problems, table.line_of):
            fields = {field: _field(field, row[n]) for field, n in found.items() if n in row}
            if flaw or (number == cells[-1][0] and _is_totals_row(fields)):
                raise rows.RowError(flaw or "this is a row of totals")
            typed = ((_attribute_name(n), read(row[n])) for n, read in readers.items() if n in row)
            extra = {name: value for name, value in typed if value is not None}
            result.items.append(_item(fields, extra, times))
    table.locate(result.problems)
    return result


def _cells(
    workspace: Workspace, table: Table, found: Mapping[str, str], extras: Sequence[str]
) -> list[tuple[int, str | None, dict[str, str]]]:
    """Each row's number, its flaw, and its cells that have a value."""
    names = [*found.values(), *extras]
    # `NA` may be a real title or region.
    worded = {*extras, found.get("title")}
    texts = ", ".join(table.text(name, ("",) if name in worded else MISSING) for name in names)
    return [
        (number, flaw, {name: cell for name, cell in zip(names, cells, strict=True) if cell})
        for number, flaw, *cells in workspace.rows(
            f"SELECT row, flaw, {texts} FROM ({table.query})"
        )
    ]


def _is_totals_row(fields: Mapping[str, object]) -> bool:
    return len(fields) == 1 and str(fields.get("item_id")).lower() in ("total", "grand total")


def _item(fields: dict[str, Any], extra: Mapping[str, object], times: TimeReader) -> Item:
    if "item_id" not in fields:
        raise rows.RowError("`item_id` is missing")
    if isinstance(text := fields.get("categories"), str):
        fields["categories"] = [name.strip() for name in text.split("|") if name.strip()]
    if extra and isinstance(stated := fields.get("attributes") or {}, dict):
        fields["attributes"] = {**extra, **stated}
    fields |= {field: times.read(fields[field]) for field in _TIMES if field in fields}
    return cast(Item, rows.checked({**fields, "kind": "item"}))


def _field(field: str, text: str) -> object:
    if field == "available":
        return _AVAILABLE.get(text.lower(), text)
    if field in ("categories", "embedding", "attributes") and text[0] in "[{":
        with suppress(ValueError, RecursionError):
            return json.loads(text)
    return text


@cache
def _attribute_name(column: str) -> str:
    return "_".join(untyped_name(column).lower().split())


def _attribute_reader(
    table: Table, column: str, texts: Sequence[str], options: FileOptions
) -> Callable[[str], object]:
    """One type for a column: Parquet's own, or the one that most of its cells have."""
    if not table.delimiter:
        kind = table.type_of(column)
        if kind == "BOOLEAN" or kind.endswith("]"):
            return json.loads
        return _native_number if re.search(r"INT(EGER)?$|^(FLOAT|DOUBLE|DECIMAL)", kind) else str
    given = [text for text in texts if text not in MISSING]
    if given and all(text.lower() in _TRUTHS for text in given):
        return lambda text: _TRUTHS.get(text.lower())
    numbers = sum(is_number(text.strip(_CURRENCIES)) for text in given)
    if 2 * numbers < len(given) or any(map(_CODE.fullmatch, given)):
        return str
    return partial(_written_number, decimal=options.decimal)


def _written_number(text: str, decimal: str | None) -> object:
    value = read_number(text.strip(_CURRENCIES), decimal)
    if value is None:
        return None if text in MISSING else text
    return int(text) if text.isdecimal() else value


def _native_number(text: str) -> float:
    return int(text) if text.removeprefix("-").isdecimal() and len(text) < 19 else float(text)
