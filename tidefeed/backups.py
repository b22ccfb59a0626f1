"""A data folder as one zip file, and back.

| entry | holds |
| --- | --- |
| `backup.json` | the format version and the positions |
| `state/` + number | the latest checkpoint, as lists of keys and values |
| `log/`, `models/` | the files of those folders |

The state is copied key by key, so nothing that was deleted from it comes along.
"""

import os
import time
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

import msgspec
import numpy as np

from tidefeed.config import Config, ConfigSource, load_config
from tidefeed.errors import InputError, StorageError
from tidefeed.recommender import Recommender
from tidefeed.state.folders import claimed, replacing_contents
from tidefeed.state.memory import stored_notes
from tidefeed.state.store import FORMAT_VERSION, UPKEEP, Changes, Store, require_format
from tidefeed.state.versions import SUFFIX
from tidefeed.streams.disk import replacing, storage_errors
from tidefeed.streams.events import Forget
from tidefeed.streams.forgotten import Erasures, Ledger, cuts_of, without_forgotten
from tidefeed.streams.log import LocalLog, held_still
from tidefeed.streams.records import (
    Erased,
    Part,
    Record,
    decode_record,
    encode_record,
    hash_id,
    shared_log_of,
)
from tidefeed.streams.segments import framed

_SUMMARY = "backup.json"
_REPEATED = 0.0  # the arrival time of the forgets that a restore adds
_CHUNK_BYTES = 8 * 2**20
Folder = str | os.PathLike[str]
Advance = Callable[[int], None]  # takes the bytes just done


class Backup(msgspec.Struct):
    format: int
    taken_at: float
    checkpoint: int  # the log position that its state has reached
    records: int  # the position at which its log ends


class Restored(msgspec.Struct):
    taken_at: float
    events: int
    users: int
    forgotten_again: int


def back_up(folder: Folder, file: Folder, advance: Advance = lambda _: None) -> Backup:
    """Save all that was acknowledged before the call. A server may be writing to `folder`."""
    folder, file = Path(folder), Path(file)
    if file.resolve().is_relative_to(folder.resolve()):
        raise InputError(f"{file} is inside the data folder, where erasure would not reach it")
    with ExitStack() as opened, storage_errors("back up to", file):
        opened.enter_context(claimed(folder, read_only=True))
        if not (folder / "log").is_dir():
            raise StorageError(f"{folder} holds no local log; a cluster has snapshots instead")
        opened.enter_context(held_still(folder / "log"))
        # The state first: beside a running writer, the log must be the newer of the two.
        store = opened.enter_context(closing(Store(folder / "state", read_only=True)))
        if (notes := stored_notes(store)) and shared_log_of(notes.marks):
            raise StorageError(f"{folder} has joined a cluster, which has snapshots instead")
        log = LocalLog(folder / "log", read_only=True)
        summary = Backup(FORMAT_VERSION, time.time(), store.position, log.end)
        with replacing(file) as output, zipfile.ZipFile(output, "w") as archive:
            archive.writestr(_SUMMARY, msgspec.json.encode(summary))
            for name, data, changed in _entries(folder, store, log):
                entry = zipfile.ZipInfo(name, time.localtime(changed)[:6])
                archive.writestr(entry, data, zipfile.ZIP_DEFLATED, 1)
                advance(len(data))
    return summary


def _entries(folder: Path, store: Store, log: LocalLog) -> Iterator[tuple[str, bytes, float]]:
    for number, chunk in enumerate(_chunks(store)):
        yield f"state/{number}", msgspec.msgpack.encode(chunk), time.time()
    pending = log.ledger.pending()
    cuts = cuts_of(pending[pending["position"] < store.position])  # recovery needs the other rows
    for segment, end in log.spans():
        bodies = log.bodies(segment, end)
        for number, body in enumerate(bodies if cuts else ()):
            kept = without_forgotten(decode_record(body), segment.first + number, cuts)
            bodies[number] = encode_record(kept)
        yield f"log/{segment.path.name}", framed(bodies, False), segment.path.stat().st_mtime
    for path in (*log.ledger.files, *(folder / "models").glob(f"*{SUFFIX}")):
        with suppress(FileNotFoundError):  # such as a version that has just been pruned
            yield str(path.relative_to(folder)), path.read_bytes(), time.time()


def _chunks(store: Store) -> Iterator[Changes]:
    chunk: Changes = []
    size = 0
    for key, value in store.scan(b""):
        if not key.startswith(UPKEEP):
            chunk.append((key, value))
            size += len(key) + len(value)
        if size >= _CHUNK_BYTES:
            yield chunk
            chunk, size = [], 0
    yield chunk


def restore(
    file: Folder,
    folder: Folder,
    config: ConfigSource = None,
    *,
    replace: bool = False,
    forgets_from: Folder | None = None,
    advance: Advance = lambda _: None,
) -> Restored:
    """Make `folder` what was backed up, less the users that it or `forgets_from` has forgotten.

    The folder is unchanged until the backup has been read whole and opened.
    """
    file, folder, config = Path(file), Path(folder), load_config(config)
    ledgers = [Ledger(Path(one, "log")) for one in (folder, forgets_from) if one is not None]
    if forgets_from is not None and not ledgers[-1].path.exists():
        raise InputError(f"{forgets_from} is no data folder, so it cannot say who was forgotten")
    with _opened(file) as (archive, summary), claimed(folder):
        if not replace and any((folder / name).exists() for name in ("state", "log")):
            raise InputError(
                f"{folder} holds data, and what came after the backup would be lost; "
                "restore to an empty folder, or ask to replace it (--replace)"
            )
        with replacing_contents(folder) as draft:
            _unpack(archive, summary, draft, advance)
            erasures = np.concatenate([ledger.entries() for ledger in ledgers])
            return _recover(draft, config, summary, erasures)


@contextmanager
def _opened(file: Path) -> Iterator[tuple[zipfile.ZipFile, Backup]]:
    try:
        with storage_errors("read", file), zipfile.ZipFile(file) as archive:
            if _SUMMARY not in archive.namelist():
                raise StorageError(f"{file} is not a Tidefeed backup")
            fields = msgspec.json.decode(archive.read(_SUMMARY), type=dict[str, object])
            require_format(msgspec.convert(fields.get("format"), int), file)
            yield archive, msgspec.convert(fields, Backup)
    except (zipfile.BadZipFile, zlib.error, EOFError, msgspec.DecodeError) as error:
        raise StorageError(f"{file} is damaged, or is not a Tidefeed backup: {error}") from None


def _unpack(archive: zipfile.ZipFile, summary: Backup, draft: Path, advance: Advance) -> None:
    (draft / "models").mkdir()
    with closing(Store(draft / "state")) as store:
        for entry in archive.infolist():
            if entry.filename.startswith("state/"):
                chunk = msgspec.msgpack.decode(archive.read(entry), type=Changes)
                store.commit(summary.checkpoint, chunk)
            elif entry.filename.startswith(("log/", "models/")):
                changed = time.mktime((*entry.date_time, 0, 0, -1))
                os.utime(archive.extract(entry, draft), (changed, changed))
            advance(entry.file_size)
        store.flush()


def _recover(draft: Path, config: Config, summary: Backup, erasures: Erasures) -> Restored:
    """Learn the backup's log to its end, and repeat the erasures that it has not met."""
    with Recommender(draft, config) as recommender:
        recommender.checkpoint()
        log, users = recommender.log, recommender.stats()["users"]
        met = set(log.ledger.entries()[["user", "arrived"]].tolist())
        pairs = erasures[["user", "arrived"]].tolist()
        since = erasures[[pair not in met and pair[1] != _REPEATED for pair in pairs]]
        if len(since):
            _forget_again(recommender, since)
        figures = recommender.stats()
    return Restored(summary.taken_at, figures["events"], figures["users"], users - figures["users"])


def _forget_again(recommender: Recommender, erasures: Erasures) -> None:
    """Only ids with a row of their own count. One that is merged into another may have moved on."""
    hashes, owners = set(erasures["user"].tolist()), recommender.engine.memory.users.stored_ids()
    forgets: list[Part] = [Forget(user_id) for user_id in owners if hash_id(user_id) in hashes]
    # They keep their times, by which a later restore tells that they have been met.
    erasures["position"], erasures["ordinal"] = recommender.log.end, len(forgets)
    recommender.log.forget(erasures)
    recommender.commit([Record(_REPEATED, [*forgets, Erased()])])
