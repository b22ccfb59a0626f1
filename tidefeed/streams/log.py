"""The log on one machine: records numbered from 0, in a folder of segment files.

One thread appends. Any thread may sync, trim, scrub or read, and other processes may read.
"""

import fcntl
import os
import threading
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import AbstractContextManager
from io import FileIO
from pathlib import Path
from typing import cast

import numpy as np

from tidefeed.config import Storage
from tidefeed.errors import StorageError
from tidefeed.streams.chores import paced
from tidefeed.streams.disk import locked, storage_errors, sync_path
from tidefeed.streams.forgotten import (
    Cuts,
    Erasures,
    Ledger,
    cuts_of,
    users_of,
    without_forgotten,
)
from tidefeed.streams.records import Record, decode_record, encode_record, hash_id
from tidefeed.streams.segments import Body, Segment, framed, framed_size
from tidefeed.streams.times import DAY

SEGMENT_BYTES = 16 * 2**20


def held_still(folder: Path) -> AbstractContextManager[bool]:
    """Keep every process from trimming and scrubbing this log, though not from appending."""
    return locked(folder, fcntl.LOCK_SH)


class LocalLog:
    def __init__(
        self, folder: Path, read_only: bool = False, limits: Storage | None = None
    ) -> None:
        self._folder, self._limits = folder, limits or Storage()
        self._segment_bytes = min(SEGMENT_BYTES, self._limits.log_gigabytes * 1e9 / 10)
        self._appending, self._syncing = threading.Lock(), threading.Lock()
        self._file: FileIO | None = None
        self._failure, self._has_remains = "it is read-only", False
        self._day, self.ledger = 0.0, Ledger(folder)
        with storage_errors("open", folder):
            if not read_only and not Segment.all_in(folder):
                folder.mkdir(parents=True, exist_ok=True)
                Segment(folder, 0).path.touch()
                sync_path(folder)
                sync_path(folder.parent)
            self._segments = Segment.all_in(folder)
            if not self._segments:
                raise StorageError(f"{folder} holds no log")
            last = self._segments[-1]
            bodies = last.bodies()
            self.end, self._size = last.first + len(bodies), framed_size(bodies)
            if not read_only:
                self._open_for_appending()

    @property
    def start(self) -> int:
        """The position of the first record that is still held."""
        return self._segments[0].first

    def append(self, records: Sequence[Record], sync: bool = True) -> None:
        """Write all or none. Unsynced records survive a killed process, but not a power cut."""
        data = memoryview(framed(list(map(encode_record, records))))
        if self._size >= 2 * self._segment_bytes or self._day != time.time() // DAY:
            self.sync()
        with self._appending, storage_errors("write to", self._folder):
            file = self._writable()
            if self._has_remains:
                os.ftruncate(file, self._size)
            self._has_remains, written = True, 0
            while written < len(data):
                written += os.pwrite(file, data[written:], self._size + written)
            self.end, self._size = self.end + len(records), self._size + written
            self._has_remains = False
        if sync:
            self.sync()

    def sync(self, seal: bool = False) -> None:
        """A full segment, or one of an earlier day, is then sealed: nothing is appended to it."""
        with self._syncing, storage_errors("write to", self._folder):
            self._fsync()
            today = time.time() // DAY
            if self._size and (seal or self._size >= self._segment_bytes or self._day != today):
                with self._appending:
                    self._seal()
            self._day = today

    def read(self, start: int | None = None) -> Iterator[Record]:
        """The records from `start`, or from the first one held, without forgotten users' rows."""
        cuts = self.cuts()
        for position, record in enumerate(self.replay(start), self._or_first(start)):
            yield without_forgotten(record, position, cuts)

    def replay(self, start: int | None) -> Iterator[Record]:
        """The records as they are in the files, which is what recovery needs."""
        start = self._or_first(start)
        if start < self.start:
            raise StorageError(
                f"{self._folder} starts at record {self.start}, but record {start} is needed"
            )
        for segment, end in self.spans():
            if end > start:
                bodies = self.bodies(segment, end)
                yield from map(decode_record, bodies[max(start - segment.first, 0) :])

    def naming(self, user_ids: Collection[str]) -> Iterator[Record]:
        """As `read`, but passing quickly over most of the records that name none of these ids."""
        cuts, texts = self.cuts(), [user_id.encode() for user_id in user_ids]
        users = np.array(list(map(hash_id, user_ids)), np.uint64)
        with held_still(self._folder):
            for segment, end in self.spans():
                if not segment.path.exists() or not segment.may_name(users):
                    continue
                for position, body in paced(enumerate(self.bodies(segment, end), segment.first)):
                    if any(map(bytes(body).__contains__, texts)):
                        yield without_forgotten(decode_record(body), position, cuts)

    def spans(self) -> list[tuple[Segment, int]]:
        """Each segment, and the position after its last record."""
        with self._appending:
            ends = [*(segment.first for segment in self._segments[1:]), self.end]
            return list(zip(self._segments, ends, strict=True))

    def bodies(self, segment: Segment, end: int) -> list[Body]:
        with storage_errors("read", self._folder):
            bodies = segment.bodies()
        if segment.first + len(bodies) < end:
            raise StorageError(
                f"{segment.path} is damaged at record {segment.first + len(bodies)}; "
                "restore a backup"
            )
        return bodies[: end - segment.first]

    def cuts(self) -> Cuts:
        with storage_errors("read", self._folder):
            return cuts_of(self.ledger.pending())

    def forget(self, erasures: Erasures) -> None:
        """Hide these users' earlier rows from readers at once. `scrub` takes them off the disk."""
        with storage_errors("write to", self._folder):
            self.ledger.add(erasures)

    def scrub(self, before: int) -> None:
        """Carry out the erasures before this position, which the state on disk must have reached.

        A segment is read when it is first met, and after that only if it names a forgotten user.
        """
        with storage_errors("erase from", self._folder), locked(self._folder, fcntl.LOCK_EX):
            pending = self.ledger.pending()
            if not len(due := pending[pending["position"] < before]):
                return
            cuts, latest = cuts_of(due), int(due["position"].max())
            self.sync(seal=latest >= self._segments[-1].first)
            for segment, end in self.spans():
                if segment.first <= latest and segment.may_name(due["user"]):
                    self._scrub(segment, end, cuts)
            self.ledger.mark_done(latest + 1)

    def surplus(self) -> int:
        """The position before which records are over the limits of size or arrival time, or 0."""
        oldest = time.time() - self._limits.log_days * DAY
        room = self._limits.log_gigabytes * 1e9 - self._size
        for segment, end in reversed(self.spans()[:-1]):
            size, appended = self._sealed.get(segment.first, (0, oldest))
            room -= size
            if room < 0 or appended < oldest:
                return end
        return 0

    def trim(self, end: int) -> None:
        """Delete the segments before `end`. Beside a backup or a scrub, that is left for later."""
        how = fcntl.LOCK_EX | fcntl.LOCK_NB
        with storage_errors("write to", self._folder), locked(self._folder, how) as is_held:
            while is_held and len(self._segments) > 1 and self._segments[1].first <= end:
                with self._appending:
                    segment = self._segments.pop(0)
                del self._sealed[segment.first]
                segment.delete()

    def close(self) -> None:
        with self._syncing, self._appending, storage_errors("close", self._folder):
            self._failure = "it is closed"
            if self._file:
                self._file.close()

    def _or_first(self, start: int | None) -> int:
        return self.start if start is None else start

    def _open_for_appending(self) -> None:
        for draft in self._folder.glob("*.tmp"):
            draft.unlink()
        self._sealed: dict[int, tuple[int, float]] = {}  # bytes, and the time of the last append
        for segment in self._segments[:-1]:
            self._weigh(segment)
        self.ledger.tidy(self.end)
        self._file, self._failure = FileIO(self._segments[-1].path, "r+"), ""
        found = self._segments[-1].path.stat()
        self._day = found.st_mtime // DAY
        self._has_remains = found.st_size > self._size  # of a write that was cut short

    def _weigh(self, segment: Segment) -> None:
        found = segment.path.stat()
        self._sealed[segment.first] = found.st_size, found.st_mtime

    def _writable(self) -> int:
        if self._failure or not self._file:
            raise StorageError(f"cannot write to {self._folder}: {self._failure}")
        return self._file.fileno()

    def _fsync(self) -> None:
        try:
            os.fsync(self._writable())
        except OSError as error:
            # The kernel may have dropped the pages, and a second try would then report success.
            self._failure = f"a sync failed ({error}); open the folder again"
            raise

    def _seal(self) -> None:
        if self._has_remains:
            os.ftruncate(self._writable(), self._size)
        self._fsync()
        self._weigh(self._segments[-1])
        segment = Segment(self._folder, self.end)
        full, self._file = cast(FileIO, self._file), FileIO(segment.path, "w")
        self._size, self._has_remains = 0, False
        self._segments.append(segment)
        full.close()
        sync_path(self._folder)

    def _scrub(self, segment: Segment, end: int, cuts: Cuts) -> None:
        bodies, users, is_changed = self.bodies(segment, end), set[int](), False
        for number, body in paced(enumerate(bodies)):
            record = decode_record(body)
            kept = without_forgotten(record, segment.first + number, cuts)
            if kept is not record:
                bodies[number], is_changed = encode_record(kept), True
            for part in kept.parts:
                users.update(map(hash_id, users_of(part)))
        if is_changed:
            segment.rewrite(bodies)
            self._weigh(segment)
        segment.save_index(users)
