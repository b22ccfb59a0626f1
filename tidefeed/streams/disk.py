"""Files that outlive a crash, locks on folders, and saying what went wrong with either."""

import errno
import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from tidefeed.errors import FolderInUse, StorageError

_REMEDIES = {
    errno.ENOSPC: "free some space, or lower `storage.log_gigabytes`",
    errno.EROFS: "the folder must be writable",
    errno.EACCES: "check the folder's owner and permissions",
}


@contextmanager
def storage_errors(doing: str, folder: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if not isinstance(error, OSError) and type(error) is not Exception:  # as rocksdict raises
            raise
        remedies = [f"; {to}" for code, to in _REMEDIES.items() if os.strerror(code) in str(error)]
        if "/LOCK" in str(error) and not remedies:
            raise in_use(folder.parent) from None
        raise StorageError(f"cannot {doing} {folder}: {error}{''.join(remedies)}") from error


def in_use(folder: Path) -> FolderInUse:
    return FolderInUse(
        f"{folder} is in use by another Tidefeed process or Recommender; "
        "close that one, or send it your events over HTTP"
    )


@contextmanager
def locked(folder: Path, how: int) -> Iterator[bool]:
    """Hold a `flock` against other threads and processes. Gives False if LOCK_NB found it taken."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, how)
            is_held = True
        except BlockingIOError:
            is_held = False
        yield is_held
    finally:
        fcntl.flock(descriptor, fcntl.LOCK_UN)  # closing would not do, with a forked child about
        os.close(descriptor)


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Write a file that takes the place of `path` whole, or not at all."""
    draft = path.with_name(f"{path.name}.tmp")
    try:
        with draft.open("wb") as file:
            yield file
        sync_path(draft)
        draft.replace(path)
        sync_path(path.parent)
    finally:
        draft.unlink(missing_ok=True)


def sync_path(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
