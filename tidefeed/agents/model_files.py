"""The files of the sequence model's versions, on their way between the replicas of a cluster."""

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
from tidefeed.streams.records import Activation

logger = logging.getLogger(__name__)

FIRST_RETRY_SECONDS, LAST_RETRY_SECONDS = 1.0, 300.0


class ModelFiles:
    """Transfers run in threads, so requests are answered meanwhile."""

    def __init__(self, memory: Memory, store: FileStore, settings: Kafka) -> None:
        self._memory, self._versions, self._store = memory, memory.versions, store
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

    async def prepare(self, version: Activation) -> bool:
        """Fetch and load a version, so that activating it takes no time. False if that failed."""
        with _logging_failure(f"version {version.name} is not to be had"):
            loading = asyncio.to_thread(self._load, version.checksum)
            await asyncio.wait_for(loading, self._patience)
            return True
        return False

    async def recover_active(self) -> None:
        """Put the active version to use, if its file was missing or damaged."""
        memory = self._memory
        if memory.notes.versions and not memory.model.is_active:
            version = memory.notes.versions[-1]
            if await self.prepare(version) and version == memory.notes.versions[-1]:
                memory.activate(version)
                logger.info("fetched %s %s, and put it to use", version.model, version.name)

    async def keep_complete(self) -> None:
        """Try again for a missing model, and fetch the earlier ones, which a rollback needs."""
        pause = FIRST_RETRY_SECONDS
        while True:
            await asyncio.sleep(pause)
            await self.recover_active()
            absent = [one for one in self._kept()[:-1] if not self._versions.path(one).exists()]
            for checksum in absent:
                with _logging_failure("an earlier version is not to be had"):
                    await asyncio.to_thread(self._download, checksum)
            is_lacking = absent or (self._kept() and not self._memory.model.is_active)
            pause = min(2 * pause, LAST_RETRY_SECONDS) if is_lacking else FIRST_RETRY_SECONDS

    def _kept(self) -> list[str]:
        return [version.checksum for version in self._memory.notes.versions]

    def _name(self, checksum: str) -> str:
        return self._versions.path(checksum).name

    def _upload(self, checksums: list[str]) -> None:
        shared = self._store.names()
        for path in map(self._versions.path, checksums):
            if path.name not in shared:
                self._store.put(path.name, path)

    def _load(self, checksum: str) -> None:
        with suppress(StorageError):  # missing or damaged
            return self._versions.preload(checksum)
        proposed = self._versions.proposed()
        self._versions.prune({*self._kept(), *([proposed.checksum] if proposed else [])})
        self._download(checksum)
        return self._versions.preload(checksum)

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
