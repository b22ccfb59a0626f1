"""Who may write to a data folder, and replacing its contents so that a crash leaves no mix.

A restore builds the new contents in `restore.tmp`. Renaming that to `restore.ready` commits it,
and whoever next opens the folder to write completes the move.
"""

import fcntl
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tidefeed.errors import StorageError
from tidefeed.streams.disk import in_use, locked, storage_errors, sync_path

_DRAFT, _READY = "restore.tmp", "restore.ready"


@contextmanager
def claimed(folder: Path, read_only: bool = False) -> Iterator[None]:
    with ExitStack() as held:
        with storage_errors("open", folder):
            if not read_only:
                folder.mkdir(parents=True, exist_ok=True)
                if not held.enter_context(locked(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)):
                    raise in_use(folder)
                _settle(folder)
            elif (folder / _READY).exists():
                raise StorageError(
                    f"a restore of {folder} is not complete; serving the folder completes it"
                )
        yield


@contextmanager
def replacing_contents(folder: Path) -> Iterator[Path]:
    """An empty folder, whose subfolders then take the place of those in the claimed `folder`."""
    with storage_errors("restore to", folder):
        _require_no_worker(folder)
        (draft := folder / _DRAFT).mkdir()
        try:
            yield draft
            for path in (*draft.rglob("*"), draft):
                sync_path(path)
            draft.rename(folder / _READY)
            sync_path(folder)
        finally:
            _settle(folder)


def _settle(folder: Path) -> None:
    if (folder / _DRAFT).exists():
        shutil.rmtree(folder / _DRAFT)
    if (folder / _READY).exists():
        for new in sorted((folder / _READY).iterdir()):
            if (folder / new.name).exists():
                shutil.rmtree(folder / new.name)
            new.rename(folder / new.name)
        sync_path(folder)
        (folder / _READY).rmdir()


def _require_no_worker(folder: Path) -> None:
    """A Kafka worker holds only RocksDB's lock."""
    if (path := folder / "state" / "LOCK").exists():
        with path.open("a") as lock:
            try:
                fcntl.lockf(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise in_use(folder) from None
