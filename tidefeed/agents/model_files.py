"""The files of the trained models' versions, on their way between the replicas of a cluster."""

import asyncio
import logging
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from tidefeed.config import Kafka
from tidefeed.errors import StorageError
from tidefeed.state.memory import Memory
from tidefeed.streams.kafka.stores import FileStore
from tidefeed.streams.records import Activation, Record, Settings

logger = logging.getLogger(__name__)

FIRST_RETRY_SECONDS, LAST_RETRY_SECONDS = 1.0, 300.0


class ModelFiles:
    """Transfers run in threads, so requests are answered meanwhile."""

    def __init__(self, memory: Memory, store: FileStore, settings: Kafka) -> None:
        self._lineup, self._versions, self._store = memory.models, memory.models.files, store
        # Learning waits for a file, and must go on before this worker counts as stalled.
        self._patience = settings.stall_seconds / 2

    async def publish(self, version: Activation) -> None:
        """Make a version available to all. This comes before its activation is logged."""
        try:
            await asyncio.to_thread(self._upload, [version.checksum])
        except Exception as error:  # as in `_logging_failure`
            raise StorageError(f"version {version.name} was not published: {error}") from error

    async def share_kept(self) -> None:
        """Make the store hold the versions that the state keeps, and no others."""
        with _logging_failure("the shared versions were not brought up to date"):
            held = [one for one in self._kept() if self._versions.path(one).exists()]
            await asyncio.to_thread(self._upload, held)
            await asyncio.to_thread(self._store.prune, set(map(self._name, self._kept())))

    async def prepare(self, record: Record) -> None:
        """Fetch and load what a record will put to use, so that learning it takes no time."""
        for part in record.parts:
            if isinstance(part, Activation):
                await self._fetch([part])
            elif isinstance(part, Settings):
                await self._fetch(self._lineup.lacking(part.models))

    async def recover_active(self) -> None:
        """Put the active versions to use, if their files were missing or damaged."""
        for version in self._lineup.lacking():
            if await self._fetch([version]) and version in self._lineup.lacking():
                self._lineup.load([version])
                logger.info("fetched %s %s, and put it to use", version.model, version.name)

    async def keep_complete(self) -> None:
        """Try again for missing models, and fetch the earlier versions, which a rollback needs."""
        pause = FIRST_RETRY_SECONDS
        while True:
            await asyncio.sleep(pause)
            await self.recover_active()
            active = {version.checksum for version in self._lineup.active().values()}
            earlier = [one for one in self._kept() if one not in active]
            absent = [one for one in earlier if not self._versions.path(one).exists()]
            for checksum in absent:
                with _logging_failure("an earlier version is not to be had"):
                    await asyncio.to_thread(self._download, checksum)
            is_lacking = absent or self._lineup.lacking()
            pause = min(2 * pause, LAST_RETRY_SECONDS) if is_lacking else FIRST_RETRY_SECONDS

    async def _fetch(self, versions: list[Activation]) -> bool:
        """False if that failed for any."""
        fetched = 0
        for version in versions:
            with _logging_failure(f"version {version.name} is not to be had"):
                loading = asyncio.to_thread(self._load, version)
                await asyncio.wait_for(loading, self._patience / len(versions))
                fetched += 1
        return fetched == len(versions)

    def _kept(self) -> list[str]:
        return [version.checksum for version in self._lineup.roster.versions]

    def _name(self, checksum: str) -> str:
        return self._versions.path(checksum).name

    def _upload(self, checksums: list[str]) -> None:
        shared = self._store.names()
        for path in map(self._versions.path, checksums):
            if path.name not in shared:
                self._store.put(path.name, path)

    def _load(self, version: Activation) -> None:
        with suppress(StorageError):  # missing or damaged
            return self._versions.preload(version)
        self._versions.prune({*self._kept(), *(one.checksum for one in self._versions.proposed())})
        self._download(version.checksum)
        return self._versions.preload(version)

    def _download(self, checksum: str) -> None:
        self._versions.folder.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(".tmp", dir=self._versions.folder) as scratch:
            self._store.get(self._name(checksum), file := Path(scratch, "download"))
            if (found := self._versions.publish(file)) != checksum:
                self._versions.path(found).unlink()
                raise StorageError("the shared copy does not match its checksum")


@contextmanager
def _logging_failure(what: str) -> Iterator[None]:
    """Object stores raise errors of their own, and no model is worth stopping a worker for."""
    try:
        yield
    except Exception as error:
        logger.error("%s: %s", what, str(error) or type(error).__name__)
