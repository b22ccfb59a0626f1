"""Opening RocksDB, for the local log and for the state, and saying what went wrong with it."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rocksdict import AccessType, BlockBasedOptions, DBCompressionType, Options, Rdict

from tidefeed.errors import FolderInUse, StorageError


@contextmanager
def storage_errors(doing: str, folder: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # rocksdict raises the bare Exception class
        if "lock" in str(error).lower() and "/LOCK" in str(error):
            raise FolderInUse(
                f"{folder.parent} is in use by another Tidefeed process or Recommender; "
                "close that one, or send it your events over HTTP"
            ) from None
        raise StorageError(f"cannot {doing} {folder}: {error}") from error


def open_rocksdb(folder: Path, read_only: bool) -> Rdict:
    options = Options(raw_mode=True)
    options.create_if_missing(True)
    options.set_compression_type(DBCompressionType.lz4())
    options.set_keep_log_file_num(2)
    table = BlockBasedOptions()
    table.set_bloom_filter(10, False)  # most look-ups are for users who are new
    table.set_block_size(16 * 1024)
    options.set_block_based_table_factory(table)
    if read_only and not (folder / "CURRENT").exists():
        raise StorageError(f"{folder.parent} holds no Tidefeed data; `tidefeed import` makes some")
    with storage_errors("open", folder):
        if read_only:
            return Rdict(str(folder), options, access_type=AccessType.read_only(False))
        folder.mkdir(parents=True, exist_ok=True)
        return Rdict(str(folder), options)
