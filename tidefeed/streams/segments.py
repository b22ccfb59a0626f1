"""The files of the local log. Each is a run of records, and is named by the first one's position.

A record is framed by its length, a checksum, and a flag that says that more of its write follows.
"""

import os
import struct
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from tidefeed.streams.chores import paced
from tidefeed.streams.disk import replacing

_HEADER = struct.Struct("<IQ?")
Body = bytes | memoryview


def framed(bodies: Sequence[Body], together: bool = True) -> bytes:
    """With `together`, a reader sees all of the records or none."""
    pieces: list[Body] = []
    for number, body in enumerate(bodies, 1):
        more = together and number < len(bodies)
        pieces += _HEADER.pack(len(body), xxh3_64_intdigest(body, more), more), body
    return b"".join(pieces)


def _frames(data: memoryview) -> Iterator[tuple[memoryview, bool]]:
    at = 0
    while at + _HEADER.size <= len(data):
        length, checksum, more = _HEADER.unpack_from(data, at)
        at += _HEADER.size + length
        if xxh3_64_intdigest(body := data[at - length : at], more) != checksum:
            return
        yield body, more


def framed_size(bodies: Sequence[Body]) -> int:
    return sum(map(len, bodies)) + _HEADER.size * len(bodies)


class Segment:
    def __init__(self, folder: Path, first: int) -> None:
        self.first, self.path = first, folder / f"{first:016}.log"
        self._index = self.path.with_suffix(".users")  # the sorted hashes of its users' ids

    @classmethod
    def all_in(cls, folder: Path) -> list["Segment"]:
        names = (path.stem for path in folder.glob("?" * 16 + ".log"))
        return [cls(folder, int(name)) for name in sorted(filter(str.isdecimal, names))]

    def bodies(self) -> list[Body]:
        """The records, up to the first write that is not whole."""
        bodies: list[Body] = []
        whole = 0
        for body, more in paced(_frames(memoryview(self.path.read_bytes()))):
            bodies.append(body)
            whole = whole if more else len(bodies)
        return bodies[:whole]

    def rewrite(self, bodies: Sequence[Body]) -> None:
        """The time of the last append is kept, as the age limit goes by it."""
        appended = self.path.stat().st_mtime
        with replacing(self.path) as file:
            file.write(framed(bodies, together=False))
            file.flush()
            os.utime(file.fileno(), (appended, appended))

    def may_name(self, users: NDArray[np.uint64]) -> bool:
        if not self._index.exists():
            return True
        named = np.fromfile(self._index, "<u8")
        return bool((named.searchsorted(users) < named.searchsorted(users, "right")).any())

    def save_index(self, users: set[int]) -> None:
        with replacing(self._index) as file:
            file.write(np.sort(np.fromiter(users, "<u8")).tobytes())

    def delete(self) -> None:
        self._index.unlink(missing_ok=True)
        self.path.unlink()
