"""A delimited or Parquet file as a SQL relation of numbered rows."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tidefeed.errors import InputError
from tidefeed.streams.files.fields import recognise
from tidefeed.streams.files.lines import FLAW, first_rows, line_numbers, mend_quotes
from tidefeed.streams.files.problems import Problems
from tidefeed.streams.files.spellings import MISSING
from tidefeed.streams.files.workspace import Source, Workspace, literal

_DELIMITERS = ",\t;|"
_HEADER_WITHIN = 30
_SPARE_CELLS = 3  # read past the header's width, to notice rows that are too long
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
        return line_numbers(self.source.copy, self.delimiter, rows) if self.delimiter else rows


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
    source = source._replace(copy=mend_quotes(source.copy, delimiter, workspace.new_file()))
    query = _delimited_query(source, delimiter, len(columns), row)
    if header and len(columns) > 1:
        # Exports that were joined end to end repeat their header.
        query += f" AND (c0 = {literal(columns[0])} AND c1 = {literal(columns[1])}) IS NOT true"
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
        rows = first_rows(source.copy, delimiter, _HEADER_WITHIN)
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
            WHEN starts_with(raw0, {literal(FLAW)}) THEN raw0[2:]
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
