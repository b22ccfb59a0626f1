"""A delimited or Parquet file as a SQL relation of numbered rows."""

import csv
import re
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import TextIO

from tidefeed.errors import InputError
from tidefeed.streams.files.fields import recognise
from tidefeed.streams.files.problems import Problems
from tidefeed.streams.files.spellings import MISSING
from tidefeed.streams.files.workspace import Source, Workspace, literal

_DELIMITERS = ",\t;|"
_HEADER_WITHIN = 30
_SPARE_CELLS = 3  # read past the header's width, to notice rows that are too long
_OPEN_QUOTE = "\x02"  # replaces a line whose quote would swallow the lines after it
_FRACTIONAL = ("FLOAT", "DOUBLE", "DECIMAL")


@dataclass
class Table:
    """`query` gives `row`, `flaw` (why the row is malformed, or NULL) and the cells `c0`, `c1`...

    Rows are numbered from the top of the file, so a number does not depend on the header.
    """

    source: Source
    columns: list[str]
    types: list[str]
    query: str
    delimiter: str | None = None

    def cell(self, column: str) -> str:
        return f"c{self.columns.index(column)}"

    def type_of(self, column: str) -> str:
        return self.types[self.columns.index(column)]

    def is_nested(self, column: str) -> bool:
        return bool(re.search(r"\]$|^(STRUCT|MAP|VARIANT)", self.type_of(column)))

    def text(self, column: str, missing: Sequence[str] = MISSING) -> str:
        """SQL for a cell as exact text, or NULL where it has no value."""
        cell, kind = self.cell(column), self.type_of(column)
        if self.delimiter:
            absent = ", ".join(map(literal, missing))
            return f"CASE WHEN {cell} NOT IN ({absent}) THEN {cell} END"
        if self.is_nested(column):
            return f"to_json({cell})::VARCHAR"
        if kind.startswith(_FRACTIONAL):
            # A data frame turns a column of integers into floats when one is missing.
            whole = f"CASE WHEN {cell} = trunc({cell}) THEN TRY_CAST({cell} AS HUGEINT) END"
            return f"coalesce(({whole})::VARCHAR, nullif({cell}::VARCHAR, 'nan'))"
        return f"nullif({cell}::VARCHAR, '')"

    def line_of(self, row: int) -> int:
        return self._lines([row])[0]

    def locate(self, problems: Problems) -> Problems:
        """Turn the row numbers of problems into line numbers."""
        lines = self._lines([problem.line for problem in problems.first])
        for problem, line in zip(problems.first, lines, strict=True):
            problem.line = line
        return problems

    def _lines(self, rows: list[int]) -> list[int]:
        """DuckDB numbers rows, and leaves out empty lines and the breaks inside a cell."""
        if not self.delimiter or not rows:
            return rows
        found, line, wanted = dict[int, int](), 1, set(rows)
        with self.source.copy.open(encoding="utf-8") as file:
            row = 0
            for lines, _ in _records(file, self.delimiter):
                row += lines != ["\n"]
                if row in wanted:
                    found.setdefault(row, line)
                    if len(found) == len(wanted):
                        break
                line += len(lines)
        return [found.get(row, row) for row in rows]


def open_table(
    workspace: Workspace,
    source: Source,
    fields: Mapping[str, str],
    named: Mapping[str, str],
    header: bool = True,
) -> Table:
    if source.format == "parquet":
        return _parquet_table(workspace, source)
    row, delimiter, columns = _find_header(source, fields, named if header else {})
    if header:
        while columns and not columns[-1]:
            columns.pop()
    else:
        row, columns = row - 1, [str(number + 1) for number in range(len(columns))]
    if not columns:
        raise InputError(f"{source.path} has no columns in its first {_HEADER_WITHIN} rows")
    if _has_unpaired_quotes(source):
        source = _without_open_quotes(workspace, source, delimiter)
    query = _delimited_query(source, delimiter, len(columns), row)
    return Table(source, columns, ["VARCHAR"] * len(columns), query, delimiter)


def _parquet_table(workspace: Workspace, source: Source) -> Table:
    read = f"read_parquet({literal(source.copy)}, hive_partitioning = false)"
    described = workspace.run(f"DESCRIBE FROM {read}").fetchall()
    cells = ", ".join(f"c{index}" for index in range(len(described)))
    query = f"SELECT *, NULL::VARCHAR AS flaw FROM {read} WITH ORDINALITY AS cells({cells}, row)"
    return Table(source, [row[0] for row in described], [row[1] for row in described], query)


def _find_header(
    source: Source, fields: Mapping[str, str], named: Mapping[str, str]
) -> tuple[int, str, list[str]]:
    """The row that names the most fields. Failing that, the first of the usual width."""
    candidates = []
    for delimiter in _DELIMITERS:
        with source.copy.open(encoding="utf-8") as file:
            records = (cells for lines, cells in _records(file, delimiter) if lines != ["\n"])
            rows = [[cell.strip() for cell in cells] for cells in islice(records, _HEADER_WITHIN)]
        widths = [len(cells) for cells in rows]
        for number, cells in enumerate(rows, 1):
            known = len(recognise(cells, fields, named))
            shape = widths.count(len(cells)) if len(cells) > 1 and any(cells) else 0
            # One usual name may be a value, such as `rating` in a file with no header.
            rank = (known if known > 1 else 0, shape, -number)
            candidates.append((rank, (number, delimiter, cells)))
    return max(candidates, key=lambda candidate: candidate[0])[1]


def _read_csv(source: Source, delimiter: str, width: int) -> str:
    """A cell that the row lacks is NULL, and an empty one is ''."""
    cells = ", ".join(f"raw{index}: 'VARCHAR'" for index in range(width + _SPARE_CELLS))
    return f"""read_csv({literal(source.copy)}, columns = {{{cells}}}, auto_detect = false,
        header = false, delim = {literal(delimiter)}, quote = '"', escape = '"',
        strict_mode = false, null_padding = true, parallel = false, nullstr = chr(1),
        hive_partitioning = false)"""


def _delimited_query(source: Source, delimiter: str, width: int, header_row: int) -> str:
    raw = [f"raw{index}" for index in range(width + _SPARE_CELLS)]
    cells = ", ".join(f"{_trimmed(raw[index])} AS c{index}" for index in range(width))
    return f"""
        SELECT ordinality AS row, {cells}, CASE
            WHEN raw0 = {literal(_OPEN_QUOTE)} THEN 'a quote is opened and never closed'
            WHEN {raw[width - 1]} IS NULL THEN 'the row has fewer than {width} cells'
            WHEN {raw[width]} IS NOT NULL AND trim(concat({", ".join(raw[width:])})) != ''
                THEN 'the row has more than {width} cells'
            END AS flaw
        FROM {_read_csv(source, delimiter, width)} WITH ORDINALITY
        WHERE ordinality > {header_row}
            AND CASE WHEN raw0 >= '!' THEN true ELSE trim(concat({", ".join(raw)})) != '' END"""


def _trimmed(cell: str) -> str:
    """Looking first takes a third of the time of `trim` on every cell."""
    return f"CASE WHEN {cell} LIKE ' %' OR {cell} LIKE '% ' THEN trim({cell}, ' ') ELSE {cell} END"


def _has_unpaired_quotes(source: Source) -> bool:
    """Whether some line has an odd number of quotes, as a cell of several lines also gives."""
    others = bytes(set(range(256)) - set(b'"\n'))
    with source.copy.open("rb") as file:
        while lines := file.read(1 << 20) + file.readline():
            if b'"' in lines and b'"' in lines.translate(None, others).replace(b'""', b""):
                return True
    return False


def _without_open_quotes(workspace: Workspace, source: Source, delimiter: str) -> Source:
    """Keep a stray quote from taking the good rows after it into one cell."""
    mended = workspace.new_file()
    with source.copy.open(encoding="utf-8") as file, mended.open("w", encoding="utf-8") as out:
        for record, _ in _records(file, delimiter):
            out.writelines(record)
    return source._replace(copy=mended)


def _records(file: TextIO, delimiter: str) -> Iterator[tuple[list[str], list[str]]]:
    """The lines and the cells of each record."""
    taken: list[str] = []
    again: deque[str] = deque()

    def lines() -> Iterator[str]:
        while line := again.popleft() if again else file.readline():
            taken.append(line)
            yield line

    while True:
        try:
            for cells in csv.reader(
                lines(), delimiter=delimiter, skipinitialspace=True, strict=True
            ):
                yield taken.copy(), cells
                taken.clear()
            return
        except csv.Error:
            is_open = len(taken) > 1 or taken[0].count('"') % 2
            yield [f"{_OPEN_QUOTE}\n" if is_open else taken[0]], []
            again.extendleft(reversed(taken[1:]))
            taken.clear()
