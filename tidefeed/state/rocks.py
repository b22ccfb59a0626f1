"""Opening RocksDB, which holds the state."""

from contextlib import suppress
from pathlib import Path

from rocksdict import AccessType, BlockBasedOptions, DBCompressionType, Env, Options, Rdict

from tidefeed.errors import StorageError
from tidefeed.streams.disk import storage_errors

_READ_ATTEMPTS = 5


def open_rocksdb(folder: Path, read_only: bool) -> Rdict:
    if not read_only:
        with storage_errors("open", folder):
            folder.mkdir(parents=True, exist_ok=True)
            return Rdict(str(folder), _options())
    if not (folder / "CURRENT").exists():
        raise StorageError(f"{folder.parent} holds no Tidefeed data; `tidefeed import` makes some")
    for _ in range(_READ_ATTEMPTS - 1):
        with suppress(StorageError):  # a writer may delete a file just as it is opened
            return _open_to_read(folder)
    return _open_to_read(folder)


def yield_to_requests() -> None:
    """Give flushes and compactions the lowest priority, for the rest of this process's life."""
    threads = Env()
    threads.lower_thread_pool_cpu_priority()
    threads.lower_high_priority_thread_pool_cpu_priority()


def _open_to_read(folder: Path) -> Rdict:
    with storage_errors("open", folder):
        return Rdict(str(folder), _options(), access_type=AccessType.read_only(False))


def _options() -> Options:
    options = Options(raw_mode=True)
    options.create_if_missing(True)
    options.set_compression_type(DBCompressionType.lz4())
    options.set_keep_log_file_num(2)
    options.set_max_log_file_size(2**20)
    # A manifest names the first and last key of every file that it ever listed, and keys hold ids.
    options.set_max_manifest_file_size(1)
    # The store says when to flush, so that no file holds a part of a checkpoint.
    options.set_write_buffer_size(2**36)
    options.set_arena_block_size(2**20)
    options.set_max_total_wal_size(2**20)  # or else the buffer's size would be reserved on disk
    table = BlockBasedOptions()
    table.set_bloom_filter(10, False)  # most look-ups are for users who are new
    table.set_block_size(16 * 1024)
    options.set_block_based_table_factory(table)
    return options
