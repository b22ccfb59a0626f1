"""The lines of delimited text, for what DuckDB does not tell: line numbers and stray quotes."""

import csv
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TextIO

FLAW = "\x02"  # starts the cause that stands in for a line that cannot be split


def first_rows(path: Path, delimiter: str, count: int) -> list[list[str]]:
    with path.open(encoding="utf-8") as file:
        return [
            [cell.strip() for cell in cells] for _, cells in islice(_rows(file, delimiter), count)
        ]


def line_numbers(path: Path, delimiter: str, rows: Sequence[int]) -> list[int]:
    """The line on which each of these rows starts."""
    with path.open(encoding="utf-8") as file:
        numbered = enumerate(islice(_rows(file, delimiter), max(rows, default=0)), 1)
        lines = {row: line for row, (line, _) in numbered if row in rows}
    return [lines.get(row, row) for row in rows]


def mend_quotes(path: Path, delimiter: str, mended: Path) -> Path:
    """The path of a file with the same lines and no stray quotes.

    DuckDB would take the rows after an open quote into one cell, and read `"a"b` as `a`.
    """
    if not _has_stray_quotes(path, delimiter):
        return path
    with path.open(encoding="utf-8") as file, mended.open("w", encoding="utf-8") as out:
        for lines, _ in _records(file, delimiter):
            out.writelines(lines)
    return mended


def _rows(file: TextIO, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Each row's first line and its cells. As in DuckDB, an empty line is no row."""
    line = 1
    for lines, cells in _records(file, delimiter):
        if lines != ["\n"]:
            yield line, cells
        line += len(lines)


def _has_stray_quotes(path: Path, delimiter: str) -> bool:
    with path.open("rb") as raw:
        if not any(b'"' in chunk for chunk in iter(partial(raw.read, 1 << 20), b"")):
            return False
    with path.open(encoding="utf-8") as file:
        try:
            deque(_reader(file, delimiter), maxlen=0)
        except csv.Error:
            return True
    return False


def _records(file: TextIO, delimiter: str) -> Iterator[tuple[list[str], list[str]]]:
    """The lines and the cells of each record. A line with stray quotes is written anew."""
    taken: list[str] = []
    again: deque[str] = deque()

    def lines() -> Iterator[str]:
        while line := again.popleft() if again else file.readline():
            taken.append(line)
            yield line

    while True:
        try:
            for cells in _reader(lines(), delimiter):
                yield taken.copy(), cells
                taken.clear()
            return
        except csv.Error:
            cells = _loose_cells(taken[0], delimiter)
            yield [delimiter.join(map(_quoted, cells)) + "\n"], cells
            again.extendleft(reversed(taken[1:]))
            taken.clear()


def _loose_cells(line: str, delimiter: str) -> list[str]:
    """The cells of one line, as a spreadsheet would read them."""
    try:
        cells = next(_reader([line.removesuffix("\n") + "\n"], delimiter, strict=False))
    except csv.Error:
        return [f"{FLAW}a cell has more than {csv.field_size_limit():,} characters"]
    return [f"{FLAW}a quote is opened and never closed"] if cells[-1].endswith("\n") else cells


def _quoted(cell: str) -> str:
    return '"' + cell.replace('"', '""') + '"'


def _reader(lines: Iterable[str], delimiter: str, strict: bool = True) -> Iterator[list[str]]:
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)
