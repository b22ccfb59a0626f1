"""Where snapshots of the state are kept: in a topic, or in a folder or object store."""

import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, Protocol

import fsspec
import msgspec
from kafka import TopicPartition

from tidefeed.config import Kafka
from tidefeed.errors import ConfigError, StorageError
from tidefeed.streams.kafka.clients import broker_errors, open_admin, open_producer, open_reader
from tidefeed.streams.kafka.reading import read_ranges, time_ranges
from tidefeed.streams.kafka.topics import MAX_VALUE_BYTES, Topics

# The one before the latest stays, as a worker may be in the middle of reading it.
KEPT = 2


class Snapshots(Protocol):
    """The snapshots of one log, each named by the log position that it has reached."""

    def positions(self) -> list[int]:
        """Those of the complete snapshots, in rising order."""

    def put(self, position: int, archive: Path) -> None: ...

    def get(self, position: int, archive: Path) -> None: ...


def open_snapshots(settings: Kafka, log_id: str) -> Snapshots:
    if settings.snapshot_folder:
        return FolderSnapshots(settings.snapshot_folder, log_id)
    return TopicSnapshots(settings, log_id)


class _Manifest(msgspec.Struct):
    log_id: str
    position: int
    key: str  # of its chunks; two workers may write at once
    start: int
    stop: int


class TopicSnapshots:
    """Partition 1 holds the chunks. A manifest in partition 0 makes a snapshot complete."""

    def __init__(self, settings: Kafka, log_id: str) -> None:
        self._settings, self._log_id = settings, log_id
        self._topic = Topics.of(settings).snapshots
        self._index, self._chunks = TopicPartition(self._topic, 0), TopicPartition(self._topic, 1)

    def positions(self) -> list[int]:
        return sorted(manifest.position for manifest in self._manifests().values())

    def put(self, position: int, archive: Path) -> None:
        key = uuid.uuid4().hex
        with broker_errors(), open_producer(self._settings) as producer, archive.open("rb") as file:
            offsets = [
                producer.send(self._topic, chunk, key.encode(), partition=1).get().offset
                for chunk in iter(partial(file.read, MAX_VALUE_BYTES), b"")
            ]
            manifest = _Manifest(self._log_id, position, key, offsets[0], offsets[-1] + 1)
            producer.send(self._topic, msgspec.json.encode(manifest), partition=0).get()
        kept = dict(sorted(self._manifests().items(), key=lambda pair: pair[1].position)[-KEPT:])
        first_kept = {self._index: min(kept), self._chunks: min(m.start for m in kept.values())}
        with broker_errors(), open_admin(self._settings) as admin:
            admin.delete_records(first_kept)

    def get(self, position: int, archive: Path) -> None:
        manifest = next((m for m in self._manifests().values() if m.position == position), None)
        if manifest is None:
            raise StorageError("the snapshot was replaced while it was read; start again")
        with broker_errors(), open_reader(self._settings) as reader, archive.open("wb") as file:
            for fetch in read_ranges(reader, {self._chunks: range(manifest.start, manifest.stop)}):
                ours = (one for one in fetch[self._chunks] if one.key == manifest.key.encode())
                file.writelines(chunk.value or b"" for chunk in ours)

    def _manifests(self) -> dict[int, _Manifest]:
        with broker_errors(), open_reader(self._settings) as reader:
            ranges = {self._index: time_ranges(reader, self._topic)[self._index]}
            found = {
                message.offset: msgspec.json.decode(message.value or b"", type=_Manifest)
                for fetch in read_ranges(reader, ranges)
                for message in fetch[self._index]
            }
        return {offset: one for offset, one in found.items() if one.log_id == self._log_id}


class FolderSnapshots:
    """`location` is a path, or any URL that fsspec can open, such as `s3://bucket/folder`."""

    def __init__(self, location: str, log_id: str) -> None:
        try:
            self._files, root = fsspec.url_to_fs(location)
        except (ImportError, ValueError) as error:
            raise ConfigError(f"bad setting: `kafka.snapshot_folder`: {error}") from None
        self._folder = f"{root}/{log_id}"

    def positions(self) -> list[int]:
        with self._access() as files:
            files.invalidate_cache()
            paths = map(Path, files.find(self._folder))
        return sorted(int(path.stem) for path in paths if path.suffix == ".zip")

    def put(self, position: int, archive: Path) -> None:
        unfinished = f"{self._folder}/{uuid.uuid4().hex}.part"
        with self._access() as files:
            files.makedirs(self._folder, exist_ok=True)
            with archive.open("rb") as source, files.open(unfinished, "wb") as target:
                shutil.copyfileobj(source, target)
            files.mv(unfinished, self._path(position))
            for old in self.positions()[:-KEPT]:
                files.rm_file(self._path(old))

    def get(self, position: int, archive: Path) -> None:
        with self._access() as files:
            files.get_file(self._path(position), str(archive))

    def _path(self, position: int) -> str:
        return f"{self._folder}/{position}.zip"

    @contextmanager
    def _access(self) -> Iterator[Any]:
        try:
            yield self._files
        except OSError as error:
            raise StorageError(f"cannot use the snapshots in {self._folder}: {error}") from None
