"""The log on one machine: records in RocksDB, numbered from 0."""

import struct
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from rocksdict import WriteBatch, WriteOptions

from tidefeed.config import Storage
from tidefeed.errors import StorageError
from tidefeed.streams.records import Record, decode_record, encode_record
from tidefeed.streams.rocks import open_rocksdb, storage_errors
from tidefeed.streams.times import DAY

_KEY = struct.Struct(">Q")
_HEADER = struct.Struct("<dQ")  # arrival time; bytes ever logged, this record included
_TRIM_TO = 0.9  # of the limits, so that trimming is rare


class LocalLog:
    def __init__(self, folder: Path, read_only: bool = False) -> None:
        self._folder = folder
        self._db = open_rocksdb(folder, read_only)
        self._synced, self._unsynced = WriteOptions(), WriteOptions()
        self._synced.sync = True
        self.end = self._bytes = 0
        for key, value in self._entries(None, backwards=True):
            self.end, self._bytes = key + 1, _HEADER.unpack_from(value)[1]
            break

    def append(self, records: Sequence[Record], sync: bool = True) -> None:
        """Write all or none. Unsynced records survive a killed process, but not a power cut."""
        batch, total = WriteBatch(raw_mode=True), self._bytes
        for position, record in enumerate(records, self.end):
            body = encode_record(record)
            total += len(body)
            batch.put(_KEY.pack(position), _HEADER.pack(record.arrived, total) + body)
        with storage_errors("write to", self._folder):
            self._db.write(batch, self._synced if sync else self._unsynced)
        self.end, self._bytes = self.end + len(records), total

    def read(self, start: int) -> Iterator[Record]:
        for expected, (position, value) in enumerate(self._entries(start), start):
            if position != expected:
                raise StorageError(
                    f"{self._folder} starts at record {position}, but record {expected} is needed"
                )
            yield decode_record(memoryview(value)[_HEADER.size :])

    def sync(self) -> None:
        with storage_errors("write to", self._folder):
            self._db.flush_wal(True)

    def surplus(self, limits: Storage) -> int:
        """The position before which records are over the limits of size or arrival time, or 0."""
        now, share, end = time.time(), 1.0, 0
        for position, value in self._entries(0):
            arrived, total = _HEADER.unpack_from(value)
            too_old = now - arrived > share * limits.log_days * DAY
            if not too_old and self._bytes - total <= share * limits.log_gigabytes * 1e9:
                break
            share, end = _TRIM_TO, position + 1
        return min(end, self.end - 1)  # the last record stays, since it marks the end

    def trim(self, end: int) -> None:
        with storage_errors("write to", self._folder):
            self._db.delete_range(_KEY.pack(0), _KEY.pack(end))
            self._db.compact_range(_KEY.pack(0), _KEY.pack(end))

    def close(self) -> None:
        with storage_errors("close", self._folder):
            self._db.close()

    def _entries(self, start: int | None, backwards: bool = False) -> Iterator[tuple[int, bytes]]:
        first = None if start is None else _KEY.pack(start)
        with storage_errors("read", self._folder):
            for key, value in self._db.items(backwards, from_key=first):
                assert isinstance(key, bytes)
                yield _KEY.unpack(key)[0], value
