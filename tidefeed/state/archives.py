"""A state folder as one file, which is how it travels to a new worker."""

import shutil
import zipfile
from pathlib import Path

from tidefeed.errors import StorageError


def archive_state(frozen: Path, archive: Path) -> None:
    """RocksDB has compressed the files already. Zip adds a checksum to each."""
    with zipfile.ZipFile(archive, "w") as zipped:
        for path in frozen.iterdir():
            zipped.write(path, path.name)


def restore_state(archive: Path, state: Path) -> None:
    """Replace `state`. A crash leaves the old state, the new one or none, and never a mix."""
    new, old = archive.with_name("new"), archive.with_name("old")
    try:
        with zipfile.ZipFile(archive) as zipped:
            zipped.extractall(new)
    except zipfile.BadZipFile as error:
        raise StorageError(f"the latest snapshot is damaged: {error}") from None
    state.rename(old)
    new.rename(state)
    shutil.rmtree(old)
