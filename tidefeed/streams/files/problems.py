"""Bad rows: all are counted, and the first few are kept to be shown."""

from pathlib import Path

from msgspec import Struct

SHOWN = 10


class Problem(Struct):
    file: str
    line: int  # from 1; in Parquet, the row
    cause: str

    def __str__(self) -> str:
        return f"{self.file}:{self.line}: {self.cause}"


class Problems(Struct):
    count: int = 0
    first: list[Problem] = []

    def add(self, path: Path, line: int, cause: str) -> None:
        self.count += 1
        if len(self.first) < SHOWN:
            self.first.append(Problem(str(path), line, cause))

    def extend(self, more: "Problems") -> None:
        self.count += more.count
        self.first = (self.first + more.first)[:SHOWN]
