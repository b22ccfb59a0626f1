"""Bad rows: all are counted, and the first few are kept to be shown."""

import os
from pathlib import Path

from msgspec import Struct

SHOWN = 10


def display_name(path: Path) -> str:
    """A name that is not valid text must still fit in JSON."""
    return os.fsencode(path).decode(errors="backslashreplace")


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
            self.first.append(Problem(display_name(path), line, cause))

    def extend(self, more: "Problems") -> None:
        self.count += more.count
        self.first = (self.first + more.first)[:SHOWN]
