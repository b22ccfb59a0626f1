"""Options and output that several commands share."""

import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Annotated

import msgspec
import typer
from rich.console import Console
from rich.table import Table

DataOption = Annotated[Path, typer.Option("--data", help="The folder that holds the state.")]
ConfigOption = Annotated[Path | None, typer.Option("--config", help="A TOML file of settings.")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]

# Ids and titles are users' text, so nothing in them is read as markup.
results = Console(markup=False, emoji=False, highlight=False)
notices = Console(markup=False, emoji=False, highlight=False, stderr=True)


def printable(text: object) -> str:
    """Spell out control characters, which a terminal would obey."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in str(text))


def with_error(mean: float, stderr: float | None) -> str:
    return f"{mean:.4f}" + ("" if stderr is None else f" ± {stderr:.4f}")


def print_json(result: object) -> None:
    sys.stdout.buffer.write(msgspec.json.encode(result) + b"\n")


def print_table(header: Sequence[str], rows: Iterable[Iterable[object]]) -> None:
    table = Table(box=None, pad_edge=False)
    for name in header:
        table.add_column(name, overflow="fold")
    for row in rows:
        table.add_row(*map(printable, row))
    results.print(table)
