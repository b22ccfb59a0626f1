"""How snapshots and models travel between replicas: in a topic, a folder or an object store."""

import shutil
import uuid
from collections.abc import Container, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, Literal, Protocol

import fsspec
import msgspec
from kafka import TopicPartition

from tidefeed.config import Kafka
from tidefeed.errors import ConfigError, StorageError
from tidefeed.streams.kafka.clients import broker_errors, open_admin, open_producer, open_reader
from tidefeed.streams.kafka.reading import read_ranges, time_ranges
from tidefeed.streams.kafka.topics import MAX_VALUE_BYTES, Topics

_UNFINISHED = ".part"


class FileStore(Protocol):
    """The files of one kind that belong to one log. Every call blocks."""

    def names(self) -> set[str]:
        """Those of the complete files."""

    def put(self, name: str, file: Path) -> None: ...

    def get(self, name: str, file: Path) -> None: ...

    def prune(self, kept: Container[str]) -> None: ...


def open_store(settings: Kafka, log_id: str, kind: Literal["snapshots", "models"]) -> FileStore:
    if settings.snapshot_folder:
        return FolderStore(settings.snapshot_folder, f"{log_id}/{kind}")
    return TopicStore(settings, log_id, Topics.of(settings).full_name(kind))


class _Manifest(msgspec.Struct):
    log_id: str
    name: str
    key: str  # of its chunks; two workers may write at once
    start: int
    stop: int


class TopicStore:
    """Partition 1 holds the chunks. A manifest in partition 0 makes a file complete."""

    def __init__(self, settings: Kafka, log_id: str, topic: str) -> None:
        self._settings, self._log_id, self._topic = settings, log_id, topic
        self._index, self._chunks = TopicPartition(topic, 0), TopicPartition(topic, 1)

    def names(self) -> set[str]:
        with broker_errors(), open_reader(self._settings) as reader:
            return set(self._manifests(reader))

    def put(self, name: str, file: Path) -> None:
        key = uuid.uuid4().hex
        with broker_errors(), open_producer(self._settings) as producer, file.open("rb") as source:
            offsets = [
                producer.send(self._topic, chunk, key.encode(), partition=1).get().offset
                for chunk in iter(partial(source.read, MAX_VALUE_BYTES), b"")
            ]
            manifest = _Manifest(self._log_id, name, key, offsets[0], offsets[-1] + 1)
            producer.send(self._topic, msgspec.json.encode(manifest), partition=0).get()

    def get(self, name: str, file: Path) -> None:
        with broker_errors(), open_reader(self._settings) as reader, file.open("wb") as target:
            if name not in (manifests := self._manifests(reader)):
                raise StorageError(f"{self._topic} does not hold {name}")
            _, manifest = manifests[name]
            for fetch in read_ranges(reader, {self._chunks: range(manifest.start, manifest.stop)}):
                ours = (one for one in fetch[self._chunks] if one.key == manifest.key.encode())
                target.writelines(chunk.value or b"" for chunk in ours)

    def prune(self, kept: Container[str]) -> None:
        """A topic is cut only from its start, so whatever follows a kept file stays too."""
        with broker_errors(), open_reader(self._settings) as reader:
            staying = [one for name, one in self._manifests(reader).items() if name in kept]
        if staying:
            offsets, manifests = zip(*staying, strict=True)
            cuts = {self._index: min(offsets), self._chunks: min(one.start for one in manifests)}
            with broker_errors(), open_admin(self._settings) as admin:
                admin.delete_records(cuts)

    def _manifests(self, reader: Any) -> dict[str, tuple[int, _Manifest]]:
        """The latest one of each name, with its offset."""
        ranges = {self._index: time_ranges(reader, self._topic)[self._index]}
        found = (
            (message.offset, msgspec.json.decode(message.value or b"", type=_Manifest))
            for fetch in read_ranges(reader, ranges)
            for message in fetch[self._index]
        )
        return {one.name: (offset, one) for offset, one in found if one.log_id == self._log_id}


class FolderStore:
    """`location` is a path, or any URL that fsspec can open, such as `s3://bucket/folder`."""

    def __init__(self, location: str, subfolder: str) -> None:
        try:
            self._files, root = fsspec.url_to_fs(location)
        except (ImportError, ValueError) as error:
            raise ConfigError(f"bad setting: `kafka.snapshot_folder`: {error}") from None
        self._folder = f"{root}/{subfolder}"

    def names(self) -> set[str]:
        with self._access() as files:
            files.invalidate_cache()
            paths = map(Path, files.find(self._folder))
        return {path.name for path in paths if path.suffix != _UNFINISHED}

    def put(self, name: str, file: Path) -> None:
        unfinished = f"{self._folder}/{uuid.uuid4().hex}{_UNFINISHED}"
        with self._access() as files:
            files.makedirs(self._folder, exist_ok=True)
            with file.open("rb") as source, files.open(unfinished, "wb") as target:
                shutil.copyfileobj(source, target)
            files.mv(unfinished, f"{self._folder}/{name}")

    def get(self, name: str, file: Path) -> None:
        with self._access() as files:
            files.get_file(f"{self._folder}/{name}", str(file))

    def prune(self, kept: Container[str]) -> None:
        with self._access() as files:
            for name in self.names():
                if name not in kept:
                    files.rm_file(f"{self._folder}/{name}")

    @contextmanager
    def _access(self) -> Iterator[Any]:
        try:
            yield self._files
        except OSError as error:
            raise StorageError(f"cannot use the files in {self._folder}: {error}") from None
