"""Disks that fill, refuse or lose bytes: a clear error, and nothing acknowledged is lost."""

import os
import resource
import shutil
import tempfile
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import pytest
from scenes import act, tastes
from traces import forget, rows_in

import tidefeed
from tidefeed.state import store
from tidefeed.streams.events import Interaction
from tidefeed.streams.log import LocalLog
from tidefeed.streams.records import pack
from tidefeed.streams.times import DAY


@contextmanager
def files_limited_to(size):
    """Writes are cut short and then refused, as on a full disk."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def records(*users):
    return [pack([Interaction(user, "a")], 0) for user in users]


def test_a_full_log_refuses_the_batch_and_goes_on_once_there_is_room(rec):
    rec.ingest([act("ann", "a")])
    with files_limited_to(50_000):
        with pytest.raises(tidefeed.StorageError, match=r"cannot write to .*log: .*too large"):
            rec.ingest(tastes())
        assert rec.recommend("bob", record=False).items
    rec.ingest([act("bob", "a")])
    assert rows_in(LocalLog(rec.folder / "log", read_only=True)) == [("ann", "a"), ("bob", "a")]


def test_a_checkpoint_that_does_not_fit_loses_nothing(rec):
    rec.ingest(tastes())
    with files_limited_to(20_000):
        rec.checkpoint()
        with pytest.raises(tidefeed.StorageError, match=r"cannot write to .*state: .*too large"):
            rec.engine.memory.store.flush()
        with suppress(tidefeed.StorageError):
            rec.close()
    with tidefeed.Recommender(rec.folder) as reopened:
        assert reopened.stats()["events"] == len(tastes())


def test_an_erasure_that_cannot_be_noted_is_not_acknowledged_nor_dropped(rec):
    rec.ingest([act("ann", "a")])
    rec.log.ledger.path.unlink()
    rec.log.ledger.path.symlink_to("/dev/full")
    with pytest.raises(tidefeed.StorageError, match="cannot write"):
        rec.ingest([forget("ann")])
    rec.log.ledger.path.unlink()
    rec.close()
    with tidefeed.Recommender(rec.folder) as reopened:
        assert rows_in(reopened.log) == []


def test_a_read_only_folder_is_refused_and_left_whole():
    with tempfile.TemporaryDirectory() as folder:
        with tidefeed.Recommender(folder) as rec:
            rec.ingest([act("ann", "a")])
        for path in Path(folder), *Path(folder).rglob("*"):
            path.chmod(0o555)
        user = os.geteuid()
        os.seteuid(user or 65534)  # permissions do not bind root
        try:
            with pytest.raises(tidefeed.StorageError, match="owner and permissions"):
                tidefeed.Recommender(folder)
        finally:
            os.seteuid(user)
        for path in Path(folder), *Path(folder).rglob("*"):
            path.chmod(0o755)
        with tidefeed.Recommender(folder) as rec:
            assert rec.stats()["events"] == 1


def test_a_write_cut_at_any_byte_counts_for_nothing(tmp_path):
    with closing(LocalLog(tmp_path)) as log:
        log.append(records("kept"))
        (path,) = tmp_path.glob("*.log")
        size = path.stat().st_size
        log.append(records("one", "two"))
    whole = path.read_bytes()
    for cut in range(size, len(whole), 7):
        path.write_bytes(whole[:cut] + b"\xff" * (cut % 2 * 40))
        with closing(LocalLog(tmp_path)) as log:
            log.append(records("next"), sync=False)
        assert rows_in(LocalLog(tmp_path, read_only=True)) == [("kept", "a"), ("next", "a")]


def test_damage_within_the_log_is_reported(tmp_path):
    with closing(LocalLog(tmp_path)) as log:
        log.append(records("one"))
        log.sync(seal=True)
        path = min(tmp_path.glob("*.log"))
        path.write_bytes(path.read_bytes().replace(b"one", b"owe"))
        with pytest.raises(tidefeed.StorageError, match="damaged at record 0"):
            rows_in(log)


def test_the_log_is_bounded_by_arrival_time(tmp_path):
    with closing(LocalLog(tmp_path)) as log:
        log.append(records("old"))
    (path,) = tmp_path.glob("*.log")
    os.utime(path, (0, path.stat().st_mtime - 91 * DAY))
    with closing(LocalLog(tmp_path)) as log:
        log.append(records("new"))
        log.trim(log.surplus())
        assert (log.start, rows_in(log)) == (1, [("new", "a")])


def test_a_checkpoint_written_in_steps_reaches_the_disk_whole_or_not_at_all(tmp_path):
    keys, value = [b"k%d" % number for number in range(8)], bytes(store.STEP_BYTES // 2)

    def after_a_crash():
        copy = shutil.copytree(tmp_path / "state", tmp_path / "copy", dirs_exist_ok=True)
        with closing(store.Store(copy, read_only=True)) as found:
            return found.position, len(list(found.scan(b"k")))

    with closing(store.Store(tmp_path / "state")) as live:
        for key in keys:
            live.put(key, value)
        live.seal(5)
        live.put(keys[0], b"later")
        assert live.write_some()
        assert live.get_many(keys) == [b"later"] + [value] * 7
        assert after_a_crash() == (0, 0)
        live.flush()
        assert after_a_crash() == (5, 8)
