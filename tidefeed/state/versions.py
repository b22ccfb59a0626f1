"""The files of the sequence model's versions. Each is named by its SHA-256."""

import hashlib
import os
from collections.abc import Container
from pathlib import Path

from tidefeed.errors import StorageError
from tidefeed.models.trained import Weights
from tidefeed.state.live_model import LiveModel

SUFFIX = ".safetensors"


class Versions:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._loaded: dict[str, LiveModel] = {}

    def path(self, checksum: str) -> Path:
        return self.folder / f"{checksum}{SUFFIX}"

    def publish(self, file: Path) -> str:
        """Move a finished file in, durably, from the same file system. Returns its checksum."""
        checksum = _checksum_of(file)
        self.folder.mkdir(parents=True, exist_ok=True)
        _sync(file)
        file.replace(self.path(checksum))
        _sync(self.folder)
        return checksum

    def preload(self, checksum: str) -> None:
        """Do the slow part of an activation ahead of it. Safe to call from another thread."""
        self._loaded = {checksum: self._load(checksum)}

    def take(self, checksum: str) -> LiveModel:
        return self._loaded.pop(checksum, None) or self._load(checksum)

    def prune(self, kept: Container[str]) -> None:
        for path in self.folder.glob(f"*{SUFFIX}"):
            if path.stem not in kept:
                path.unlink()

    def _load(self, checksum: str) -> LiveModel:
        path = self.path(checksum)
        if not path.is_file():
            raise StorageError(f"{path} is missing; training again replaces it")
        if _checksum_of(path) != checksum:
            raise StorageError(f"{path} does not match its checksum; training again replaces it")
        return LiveModel(Weights.load(path))


def _checksum_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
