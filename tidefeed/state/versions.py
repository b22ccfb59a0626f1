"""The files of the trained models' versions. Each is named by its SHA-256."""

import fcntl
import hashlib
import os
import shutil
from collections.abc import Container, Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec

from tidefeed.config.ranker import RANKER_NAMES
from tidefeed.errors import StorageError, TrainingError
from tidefeed.models.trained import Weights
from tidefeed.state.live_model import LiveModel
from tidefeed.state.live_ranker import LiveRanker
from tidefeed.streams.records import Activation

SUFFIX = ".safetensors"
Live = LiveModel | LiveRanker


class Versions:
    def __init__(self, folder: Path) -> None:
        self.folder, self.proposal = folder, folder / "proposal.json"
        self._ready: dict[str, tuple[str, Live]] = {}  # by model, with the checksum

    def path(self, checksum: str) -> Path:
        return self.folder / f"{checksum}{SUFFIX}"

    @contextmanager
    def workshop(self) -> Iterator[Path]:
        """An empty folder to train in, which one process has at a time."""
        folder = self.folder / "training.tmp"
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            with (self.folder / "training.lock").open("w") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                shutil.rmtree(folder, ignore_errors=True)  # left by a crash
                folder.mkdir()
                try:
                    yield folder
                finally:
                    shutil.rmtree(folder)
        except BlockingIOError:
            raise TrainingError(f"a model is already being trained in {self.folder}") from None
        except OSError as error:
            raise StorageError(f"cannot train in {self.folder}: {error}") from None

    def propose(self, versions: list[Activation]) -> None:
        """Leave activations for the server that is writing to this data folder to log."""
        draft = self.proposal.with_suffix(".tmp")
        draft.write_bytes(msgspec.json.encode(versions))
        draft.replace(self.proposal)

    def proposed(self) -> list[Activation]:
        if not self.proposal.exists():
            return []
        return msgspec.json.decode(self.proposal.read_bytes(), type=list[Activation])

    def publish(self, file: Path) -> str:
        """Move a finished file in, durably, from the same file system. Returns its checksum."""
        checksum = _checksum_of(file)
        _sync(file)
        file.replace(self.path(checksum))
        _sync(self.folder)
        return checksum

    def preload(self, version: Activation) -> None:
        """Do the slow part of an activation ahead of it. Safe to call from another thread."""
        self._ready[version.model] = version.checksum, self.take(version)

    def take(self, version: Activation) -> Live:
        checksum, model = self._ready.pop(version.model, ("", None))
        return model if model and checksum == version.checksum else self._load(version.checksum)

    def prune(self, kept: Container[str]) -> None:
        for path in self.folder.glob(f"*{SUFFIX}"):
            if path.stem not in kept:
                path.unlink()

    def _load(self, checksum: str) -> Live:
        path = self.path(checksum)
        if not path.is_file():
            raise StorageError(f"{path} is missing; training again replaces it")
        if _checksum_of(path) != checksum:
            raise StorageError(f"{path} does not match its checksum; training again replaces it")
        weights = Weights.load(path)
        return LiveRanker(weights) if weights.model in RANKER_NAMES else LiveModel(weights)


def _checksum_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
