"""`tidefeed import`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tidefeed.cli import file_options as reading
from tidefeed.cli.common import (
    ConfigOption,
    DataOption,
    JsonOption,
    notices,
    print_json,
    printable,
    results,
)
from tidefeed.config import load_config
from tidefeed.errors import InputError

if TYPE_CHECKING:
    from tidefeed.importer import ImportResult
    from tidefeed.streams.files import FileOptions


@reading.reads_files
def import_(
    options: "FileOptions",
    data: DataOption,
    files: Annotated[
        list[Path] | None,
        typer.Argument(metavar="FILE", help="CSV, TSV, JSON Lines or Parquet, gzipped or not."),
    ] = None,
    items: reading.ItemsOption = None,
    mapping: reading.MappingOption = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Learn from files of events, in time order. Running it again adds nothing twice."""
    if not files and not items:
        raise InputError("name a file of events, or a catalogue with --items")
    from tidefeed.importer import import_files

    if mapping is not None:
        options = reading.source_mapping(load_config(config).kafka, mapping, options)
    result = import_files(files or (), data, items, options, config, reading.progress_bar)
    _print_layouts(result)
    reading.print_problems(result.problems)
    if result.problems.count and not result.good_rows:
        raise InputError("every row is bad, so nothing was imported")
    if as_json:
        return print_json(result)
    return _print_counts(result)


def _print_layouts(result: "ImportResult") -> None:
    """Show how the columns were understood, once for the files that are alike."""
    shown = set()
    for layout in result.files:
        text = ", ".join(f"{field}={column}" for field, column in layout.fields.items())
        if layout.unused:
            text += f"; not used: {', '.join(layout.unused[:20])}"
        if text and text not in shown:
            shown.add(text)
            notices.print(printable(f"{layout.file}: {text}"), soft_wrap=True)
        if layout.untimed:
            notices.print(
                f"{printable(layout.file)}: {layout.untimed:,} rows have no timestamp, so they"
                " keep their order and take the present time",
                soft_wrap=True,
            )


def _print_counts(result: "ImportResult") -> None:
    counts = [_count(result.imported, "event")] if result.files else []
    counts += [_count(result.items, "item")] if result.items or not counts else []
    results.print(f"Imported {' and '.join(counts)}.")
    for rows, reason in (
        (result.already_imported, "imported before"),
        (result.before_since, "before --since"),
        (result.duplicates, "with a repeated event_id"),
    ):
        if rows:
            results.print(f"Skipped {_count(rows, 'row')} {reason}.")


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
