"""The durable copy of the state. Changes gather in memory, and a checkpoint writes them at once.

| key | value |
| --- | --- |
| `!format`, `!position` | the format version; the log position that the state has reached |
| `!` + other names | notes on upkeep, which differ between replicas |
| `i` + number | an item's id and catalogue entry; empty while the number is free |
| `m` + name | the settings, the event type counts, the sources' marks |
| `p` + user id | a user's attributes and merged ids |
| `s` + user id | a user's latest slates |
| `t` + table + page | rows of a model's array |
| `u` + user id | a user's row and ties, or the id that it was merged into |
| `x` + item id, `y` + sweep | the tombstone of a retired item; the tombstones that a sweep made |

RocksDB's own write-ahead log is skipped, as Tidefeed's log already is one. Its write buffer is
flushed only between checkpoints, so a crash leaves one of them whole.
"""

import math
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import cast

from rocksdict import (
    BottommostLevelCompaction,
    Checkpoint,
    CompactOptions,
    WriteBatch,
    WriteOptions,
)
from xxhash import xxh3_128

from tidefeed.config import Storage
from tidefeed.errors import StorageError
from tidefeed.state.rocks import open_rocksdb
from tidefeed.streams.chores import Chore
from tidefeed.streams.disk import storage_errors

FORMAT_VERSION = 1
STEP_BYTES, BUFFER_BYTES = 128 * 2**10, 64 * 2**20
UPKEEP = b"!"
_FORMAT, _POSITION, _SHRED = b"!format", b"!position", b"!shred"
Changes = list[tuple[bytes, bytes]]


def require_format(version: int, source: Path) -> None:
    if version != FORMAT_VERSION:
        raise StorageError(
            f"{source} has format {version}, and this Tidefeed reads format {FORMAT_VERSION}; "
            "upgrade Tidefeed to open it"
        )


class Store:
    """Any thread may flush. The rest is for one thread at a time."""

    def __init__(
        self, folder: Path, read_only: bool = False, limits: Storage | None = None
    ) -> None:
        self._folder = folder
        self._db = open_rocksdb(folder, read_only)
        self._options = WriteOptions()
        self._options.disable_wal = True  # type: ignore[method-assign, assignment]  # a wrong stub
        self._pending: dict[bytes, bytes | None] = {}
        self._sealed: dict[bytes, bytes | None] = {}
        self._unwritten: list[bytes] = []  # keys of `_sealed`
        self._writing, self._flushers, self._buffered = threading.RLock(), 0, 0
        self._shredder = Chore(self._shred, (limits or Storage()).erase_seconds)
        with ExitStack() as opened:
            opened.callback(self._db.close)
            require_format(int(self.get(_FORMAT) or FORMAT_VERSION), folder)
            opened.pop_all()
        self.position = int(self.get(_POSITION) or 0)  # of the latest checkpoint, once it is sealed
        if self.get(_SHRED) and not read_only:
            self._shredder.ask()

    @property
    def pending(self) -> int:
        return len(self._pending)

    def get(self, key: bytes) -> bytes | None:
        return self.get_many([key])[0]

    def get_many(self, keys: Sequence[bytes]) -> list[bytes | None]:
        sealed = self._sealed  # first, since another thread may finish writing it
        with storage_errors("read", self._folder):
            stored = cast(Iterable[bytes | None], self._db.get(list(keys)))
        return list(
            map(self._pending.get, keys, map(sealed.get, keys, stored) if sealed else stored)
        )

    def put(self, key: bytes, value: bytes | None) -> None:
        """Stage a value for the next checkpoint. None deletes the key."""
        self._pending[key] = value

    def shred(self) -> None:
        """Soon after the next checkpoint, clear the files of all that is deleted or overwritten."""
        self.put(_SHRED, b"%d" % (self.position + 1))

    def scan(self, prefix: bytes, start: bytes = b"") -> Iterator[tuple[bytes, bytes]]:
        """What the latest checkpoint holds under `prefix`, with that cut from the keys."""
        self.finish()
        with storage_errors("read", self._folder):
            cursor = self._db.iter()
            cursor.seek(prefix + start)
            while cursor.valid() and (key := cursor.key()).startswith(prefix):
                yield key[len(prefix) :], cursor.value()
                cursor.next()
            cursor.status()  # without this, a damaged file would pass for the end

    def commit(self, position: int, changes: Iterable[tuple[bytes, bytes]]) -> None:
        """Write the staged values, `changes` and the position as one checkpoint."""
        self._pending.update(changes)
        self.seal(position)
        self.finish()

    def seal(self, position: int) -> None:
        """Make a checkpoint of what is staged. `write_some` or `finish` then writes it."""
        with self._writing:
            self.finish()
            self._pending |= {_FORMAT: b"%d" % FORMAT_VERSION, _POSITION: b"%d" % position}
            self._sealed, self._pending, self._unwritten = self._pending, {}, list(self._pending)
            self.position = position
            if _SHRED in self._sealed:
                self._shredder.ask()

    def write_some(self) -> bool:
        """Write a little of the sealed checkpoint, and return whether more is left.

        Nothing is written while another thread flushes, which would split the checkpoint.
        """
        with self._writing:
            if not self._flushers:
                self._write(STEP_BYTES)
            return bool(self._unwritten)

    def finish(self) -> None:
        with self._writing:
            while self._unwritten:
                self._write(math.inf if self._flushers else 32 * STEP_BYTES)

    def flush(self, wait: bool = True) -> None:
        with self._between_checkpoints():
            self._db.flush(wait)

    def freeze(self, folder: Path) -> None:
        """Copy the latest checkpoint to `folder`, at once, since the files are hard links."""
        with self._between_checkpoints():
            self._db.flush()
            Checkpoint(self._db).create_checkpoint(str(folder))

    def digest(self) -> str:
        """A hash of the latest checkpoint, less what depends on the batching."""
        digest = xxh3_128()
        for key, value in self.scan(b""):
            if not key.startswith(UPKEEP):
                digest.update(b"%d %d %b" % (len(key), len(value), key))
                digest.update(value)
        return digest.hexdigest()

    def close(self) -> None:
        with storage_errors("close", self._folder):
            try:
                self.finish()
                self._shredder.close()
            finally:
                self._db.close()

    def _write(self, most_bytes: float) -> None:
        batch, count, size = WriteBatch(raw_mode=True), 0, 0
        for key in reversed(self._unwritten):
            if (value := self._sealed[key]) is None:
                batch.delete(key)
            else:
                batch.put(key, value)
            count, size = count + 1, size + len(key) + len(value or b"")
            if size >= most_bytes:
                break
        with storage_errors("write to", self._folder):
            self._db.write(batch, self._options)
        del self._unwritten[len(self._unwritten) - count :]
        self._buffered += size
        if not self._unwritten:
            self._sealed = {}
            if self._buffered >= BUFFER_BYTES:
                self.flush(wait=False)

    @contextmanager
    def _between_checkpoints(self) -> Iterator[None]:
        with self._writing:
            self.finish()
            self._flushers, self._buffered = self._flushers + 1, 0
        try:
            with storage_errors("write to", self._folder):
                yield
        finally:
            with self._writing:
                self._flushers -= 1

    def _shred(self) -> None:
        options = CompactOptions()
        options.set_bottommost_level_compaction(BottommostLevelCompaction.force_optimized())
        with self._between_checkpoints():
            asked = self._db.get(_SHRED)
            self._db.flush()
            self._db.compact_range(None, None, options)
            # It reports no error, but a failed compaction makes the next write fail.
            with self._writing:
                if self._db.get(_SHRED) == asked:
                    self._db.delete(_SHRED, self._options)
            self._db.flush()  # this also replaces the manifest, which named the old files' keys
