"""A worker's data folder: how it joins a log, and the snapshots through which others join."""

import asyncio
import logging
import shutil
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path
from typing import NamedTuple

from tidefeed.agents.learner import Learner
from tidefeed.agents.model_files import ModelFiles
from tidefeed.config import Config
from tidefeed.engine import Engine
from tidefeed.errors import BrokerError, StorageError, TidefeedError
from tidefeed.recommender import Recommender
from tidefeed.state.archives import archive_state, restore_state
from tidefeed.streams.kafka.clients import broker_errors, open_producer, open_reader
from tidefeed.streams.kafka.entries import Entry, decode_entry, encode_entry
from tidefeed.streams.kafka.reading import read_ranges, time_ranges
from tidefeed.streams.kafka.stores import open_store
from tidefeed.streams.kafka.topics import Topics
from tidefeed.streams.records import Mark, Record, shared_log_mark, shared_log_of

logger = logging.getLogger(__name__)

POLL_SECONDS = 1.0
RETRY_SECONDS = 60.0
# A snapshot is also due after this share of the log's retention, by size or by time.
RETENTION_SHARE = 0.25
# And after this many versions of a model, while the files that the log since names are kept.
VERSIONS_PER_SNAPSHOT = 3
# The one before the latest stays, as a worker may be in the middle of reading it.
KEPT_SNAPSHOTS = 2


class _Log(NamedTuple):
    offsets: range
    opening: Entry | None  # the entry at offset 0, while the log still has it


class Replica:
    def __init__(self, folder: Path, config: Config, log_id: str) -> None:
        self._folder, self._config, self._log_id = folder, config, log_id
        self._topic = Topics.of(config.kafka).log
        self._snapshots = open_store(config.kafka, log_id, "snapshots")
        self._model_store = open_store(config.kafka, log_id, "models")
        self._snapshot_position = -1

    @asynccontextmanager
    async def joined(self) -> AsyncIterator[None]:
        """Hold a state from which the log can be followed, and save it on the way out."""
        self.engine = await asyncio.to_thread(self._open)
        await self._join()
        self.models = self._model_files()
        await self.models.recover_active()
        try:
            yield
        finally:
            if not self.engine.is_torn:
                self.engine.checkpoint()
            self.engine.close()

    async def _join(self) -> None:
        log = await asyncio.to_thread(self._enter_log)
        is_seeded = log.opening is not None and log.opening.seed is not None
        needed = max(log.offsets.start, int(is_seeded))
        positions = await asyncio.to_thread(self._positions)
        if is_seeded and not positions and self.engine.position >= needed:
            await self._model_files().share_kept()
            return await self.snapshot()
        if is_seeded and not positions:
            logger.info("waiting for a snapshot from the worker whose data started this cluster")
        while is_seeded and not positions:
            await asyncio.sleep(POLL_SECONDS)
            positions = await asyncio.to_thread(self._positions)
        self._snapshot_position = max(positions, default=-1)
        if self._snapshot_position >= needed and self.engine.position < max(needed, 1):
            await asyncio.to_thread(self._restore, self._snapshot_position)
        return self._require_within(range(needed, log.offsets.stop))

    async def snapshot(self) -> None:
        position = self.engine.position
        with self._scratch() as scratch:
            self.engine.checkpoint()
            self.engine.memory.store.freeze(scratch / "state")
            await asyncio.to_thread(archive_state, scratch / "state", scratch / "state.zip")
            await asyncio.to_thread(self._put, position, scratch / "state.zip")
        self._snapshot_position = position
        logger.info("saved a snapshot at log position %d", position)

    async def keep_snapshots(self, is_mine: Callable[[], bool], learner: Learner) -> None:
        """Take snapshots while `is_mine`."""
        limits = self._config.storage
        minutes = min(self._config.kafka.snapshot_minutes, RETENTION_SHARE * limits.log_days * 1440)
        # A new owner cannot tell when the last one was taken, so it starts with one.
        due_at, due_bytes, covered = 0.0, 0.0, set[str]()
        while True:
            await asyncio.sleep(POLL_SECONDS)
            versions = self.engine.memory.models.roster.versions
            is_due = time.monotonic() >= due_at or learner.bytes_read >= due_bytes
            newer = Counter(one.model for one in versions if one.checksum not in covered)
            is_due |= max(newer.values(), default=0) >= VERSIONS_PER_SNAPSHOT
            if is_due and is_mine() and self.engine.position > self._snapshot_position:
                try:
                    await learner.checkpoints.take()  # or the snapshot's own would be a long one
                    await self.snapshot()
                except (TidefeedError, OSError) as error:
                    logger.error("no snapshot was saved: %s", error)
                    await asyncio.sleep(RETRY_SECONDS)
                    continue
                due_at, covered = (
                    time.monotonic() + minutes * 60,
                    {one.checksum for one in versions},
                )
                due_bytes = learner.bytes_read + RETENTION_SHARE * limits.log_gigabytes * 1e9

    def _positions(self) -> list[int]:
        return sorted(int(Path(name).stem) for name in self._snapshots.names())

    def _put(self, position: int, archive: Path) -> None:
        self._snapshots.put(_archive_name(position), archive)
        self._snapshots.prune(set(map(_archive_name, self._positions()[-KEPT_SNAPSHOTS:])))

    def _model_files(self) -> ModelFiles:
        return ModelFiles(self.engine.memory, self._model_store, self._config.kafka)

    def _open(self) -> Engine:
        return Engine(self._folder / "state", self._config)

    def _enter_log(self) -> _Log:
        """The entry at offset 0 settles which state the log continues, however workers race."""
        owner = shared_log_of(self.engine.marks)
        if owner not in (None, self._log_id):
            raise StorageError(
                f"{self._folder} belongs to another log than {self._topic} on these brokers; "
                "use an empty folder"
            )
        seed = self._seed() if owner is None and (self._folder / "log").exists() else None
        log = self._read_log()
        if not log.offsets.stop:
            self._open_log(seed)
            log = self._read_log()
        if seed is not None:
            if log.opening is None or log.opening.seed != seed:
                raise StorageError(
                    f"{self._folder} has a log of its own, and {self._topic} has already begun; "
                    "join with an empty folder, or start a new cluster with another `kafka.prefix`"
                )
            self.engine.learn(log.opening.record)
            self.engine.checkpoint()
        return log

    def _seed(self) -> str | None:
        """Bring a single machine's state up to date. Returns its digest, unless it is blank."""
        self.engine.close()
        with Recommender(self._folder, self._config) as local:
            local.checkpoint()
            is_blank = not local.engine.marks and not any(local.stats().values())
            digest = None if is_blank else local.engine.digest()
        self.engine = self._open()
        self.engine.position = 0
        return digest

    def _open_log(self, seed: str | None) -> None:
        identity = Mark(shared_log_mark(self._log_id), [])
        opening = Entry(Record(time.time(), [identity, self.engine.wanted_settings]), seed=seed)
        with broker_errors(), open_producer(self._config.kafka) as producer:
            producer.send(self._topic, encode_entry(opening)).get()

    def _read_log(self) -> _Log:
        with broker_errors(), open_reader(self._config.kafka) as reader:
            ((partition, offsets),) = time_ranges(reader, self._topic).items()
            if 0 not in offsets:
                return _Log(offsets, None)
            (fetch,) = read_ranges(reader, {partition: range(1)})
        if (opening := decode_entry(fetch[partition][0].value)) is None:
            raise BrokerError(f"{self._topic} is not a Tidefeed log; choose another `kafka.prefix`")
        return _Log(offsets, opening)

    def _restore(self, position: int) -> None:
        logger.info("restoring the snapshot at log position %d", position)
        with self._scratch() as scratch:
            self._snapshots.get(_archive_name(position), scratch / "state.zip")
            self.engine.close()
            restore_state(scratch / "state.zip", self._folder / "state")
        self.engine = self._open()

    def _require_within(self, offsets: range) -> None:
        if self.engine.position < offsets.start:
            raise StorageError(
                f"{self._topic} starts at offset {offsets.start}, and no snapshot reaches that "
                "far; copy the data folder of a stopped worker, or wait for the next snapshot"
            )
        # A snapshot may be newer than `offsets`, which were read before it.
        if self.engine.position > max(offsets.stop, self._snapshot_position):
            raise StorageError(
                f"{self._folder} has learned {self.engine.position} entries, but {self._topic} "
                f"ends at {offsets.stop}: the brokers have lost data; use an empty folder"
            )

    @contextmanager
    def _scratch(self) -> Iterator[Path]:
        """Beside the state, so that files are linked and renamed rather than copied."""
        scratch = self._folder / "snapshot.tmp"
        shutil.rmtree(scratch, ignore_errors=True)  # left by a crash
        scratch.mkdir()
        try:
            yield scratch
        finally:
            shutil.rmtree(scratch)


def _archive_name(position: int) -> str:
    return f"{position}.zip"
