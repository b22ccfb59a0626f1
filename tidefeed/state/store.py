"""The durable copy of the state. Changes gather in memory, and a checkpoint writes them at once.

| key | value |
| --- | --- |
| `!format`, `!position` | the format version; the log position that the state has reached |
| `i` + number | an item's id and catalogue entry |
| `m` + name | the settings, the event type counts, the sources' marks |
| `p` + user id | a user's attributes and merged ids |
| `s` + user id | a user's latest slates |
| `t` + table + page | rows of a model's array |
| `u` + user id | a user's row and ties, or the id that it was merged into |
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import cast

from rocksdict import Checkpoint, WriteBatch, WriteOptions
from xxhash import xxh3_128

from tidefeed.errors import StorageError
from tidefeed.streams.rocks import open_rocksdb, storage_errors

FORMAT_VERSION = 1
_FORMAT, _POSITION = b"!format", b"!position"


class Store:
    def __init__(self, folder: Path, read_only: bool = False) -> None:
        self._folder = folder
        self._db = open_rocksdb(folder, read_only)
        self._pending: dict[bytes, bytes | None] = {}
        version = int(self.get(_FORMAT) or FORMAT_VERSION)
        if version != FORMAT_VERSION:
            self.close()
            raise StorageError(
                f"{folder} has format {version}, and this Tidefeed reads format {FORMAT_VERSION}; "
                "upgrade Tidefeed to open it"
            )
        self.position = int(self.get(_POSITION) or 0)

    @property
    def pending(self) -> int:
        return len(self._pending)

    def get(self, key: bytes) -> bytes | None:
        return self.get_many([key])[0]

    def get_many(self, keys: Sequence[bytes]) -> list[bytes | None]:
        with storage_errors("read", self._folder):
            stored = cast(list[bytes | None], self._db.get(list(keys)))
        return list(map(self._pending.get, keys, stored))

    def put(self, key: bytes, value: bytes | None) -> None:
        """Stage a value for the next checkpoint. None deletes the key."""
        self._pending[key] = value

    def scan(self, prefix: bytes) -> Iterator[tuple[bytes, bytes]]:
        """What the latest checkpoint holds under `prefix`, with that cut from the keys."""
        with storage_errors("read", self._folder):
            for key, value in self._db.items(from_key=prefix):
                assert isinstance(key, bytes)
                if not key.startswith(prefix):
                    break
                yield key[len(prefix) :], value

    def commit(self, position: int, changes: Iterable[tuple[bytes, bytes]]) -> None:
        """Write the staged values, `changes` and the position in one atomic batch.

        RocksDB's own write-ahead log is skipped, as Tidefeed's log already is one. A batch reaches
        the disk whole or not at all, so a crash leaves this checkpoint or an earlier one.
        """
        batch, options = WriteBatch(raw_mode=True), WriteOptions()
        options.disable_wal = True  # type: ignore[method-assign, assignment]  # a wrong stub
        for key, value in chain(self._pending.items(), changes):
            if value is None:
                batch.delete(key)
            else:
                batch.put(key, value)
        batch.put(_FORMAT, b"%d" % FORMAT_VERSION)
        batch.put(_POSITION, b"%d" % position)
        with storage_errors("write to", self._folder):
            self._db.write(batch, options)
        self._pending.clear()
        self.position = position

    def flush(self, wait: bool = True) -> None:
        with storage_errors("write to", self._folder):
            self._db.flush(wait)

    def freeze(self, folder: Path) -> None:
        """Copy the latest checkpoint to `folder`, at once, since the files are hard links."""
        self.flush()
        with storage_errors("write to", folder):
            Checkpoint(self._db).create_checkpoint(str(folder))

    def digest(self) -> str:
        """A hash of the latest checkpoint, less its position, which depends on the batching."""
        digest = xxh3_128()
        for key, value in self.scan(b""):
            if key != _POSITION:
                digest.update(b"%d %d %b" % (len(key), len(value), key))
                digest.update(value)
        return digest.hexdigest()

    def close(self) -> None:
        with storage_errors("close", self._folder):
            self._db.close()
