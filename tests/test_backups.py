"""Backing up beside a writer, and restoring."""

import json
import shutil
import threading
import zipfile
from pathlib import Path

import pytest
from scenes import act, medley, tastes
from traces import ANN, DEVICE, ann_visits, forget, merge, rows_in, traces
from typer.testing import CliRunner

import tidefeed
from tidefeed.backups import back_up, restore
from tidefeed.cli import app
from tidefeed.engine import Engine


@pytest.fixture
def file(tmp_path):
    return tmp_path / "backup.zip"


def digest_of(folder):
    with tidefeed.Recommender(folder) as recommender:
        return recommender.engine.digest()


def test_the_commands_bring_back_the_state_the_log_and_the_models(rec, file, tmp_path):
    rec.ingest(medley(300, 0))
    rec.ingest(tastes())
    rec.recommend("u1")
    (rec.folder / "models").mkdir()
    (rec.folder / "models" / "a.safetensors").write_text("weights")
    copy = tmp_path / "copy"
    assert "saved" in CliRunner().invoke(app, ["backup", str(file), "--data", rec.folder]).stdout
    printed = CliRunner().invoke(app, ["restore", str(file), "--data", copy, "--json"]).stdout
    assert json.loads(printed)["events"] == rec.stats()["events"]
    with tidefeed.Recommender(copy) as restored:
        assert restored.engine.digest() == rec.engine.digest()
        assert rows_in(restored.log) == rows_in(rec.log)
    assert (copy / "models" / "a.safetensors").read_text() == "weights"


def test_backups_amid_checkpoints_trims_and_erasures_hold_all_that_was_acknowledged(make, tmp_path):
    rec = make(storage={"checkpoint_rows": 300, "log_gigabytes": 2e-5, "erase_seconds": 0.001})
    batches, stop = [], threading.Event()

    def write():
        while not stop.wait(0.002):
            rec.ingest([*(act(user, len(batches) % 50) for user in range(20)), forget(3)])
            batches.append(None)

    writer, least = threading.Thread(target=write), []
    writer.start()
    try:
        while len(least) < 4:
            stop.wait(0.1)
            least.append(20 * len(batches))
            back_up(rec.folder, tmp_path / f"{len(least)}.zip")
    finally:
        stop.set()
        writer.join()
    for number, events in enumerate(least, 1):
        restored = restore(tmp_path / f"{number}.zip", tmp_path / "copy", replace=True)
        assert restored.events >= events
        assert restored.events % 20 == 0
        assert restored.users == (19 if restored.events else 0)


def test_a_backup_holds_nothing_of_a_user_who_is_still_in_the_files(rec, file, tmp_path):
    ann_visits(rec)
    rec.checkpoint()
    rec.ingest([forget(ANN)])
    rec.engine.memory.store.flush()
    back_up(rec.folder, file)
    zipfile.ZipFile(file).extractall(tmp_path / "inside")
    assert traces(rec.folder)
    assert traces(tmp_path / "inside") == []


def test_a_restore_brings_back_nobody_who_was_forgotten_since(rec, file, tmp_path):
    rec.ingest([act("returns", "old"), forget("returns"), act("returns", "new")])
    rec.ingest([act(DEVICE, "a"), act(ANN, "b"), act("bob", "a")])
    back_up(rec.folder, file)
    rec.ingest([merge(ANN, DEVICE), forget(ANN)])
    assert restore(file, tmp_path / "beside", forgets_from=rec.folder).forgotten_again == 2
    rec.close()
    for _ in range(2):
        assert restore(file, rec.folder, replace=True).forgotten_again == 2
    for folder in rec.folder, tmp_path / "beside":
        assert traces(folder) == []
        with tidefeed.Recommender(folder) as restored:
            assert rows_in(restored.log) == [("returns", "new"), ("bob", "a")]
            assert restored.engine.seen("returns") == ["new"]


def test_going_back_and_forth_keeps_what_a_user_did_after_returning(rec, file, tmp_path):
    rec.ingest([act("ann", "old")])
    back_up(rec.folder, tmp_path / "older.zip")
    rec.ingest([forget("ann"), act("ann", "new")])
    back_up(rec.folder, file)
    rec.close()
    assert restore(tmp_path / "older.zip", rec.folder, replace=True).users == 0
    assert restore(file, rec.folder, replace=True).users == 1


def test_a_kill_during_a_restore_leaves_the_old_or_the_new(rec, file, tmp_path, monkeypatch):
    rec.ingest([act("ann", "a")])
    back_up(rec.folder, file)
    new = rec.engine.digest()
    rec.ingest([act("bob", "a")])
    old = rec.engine.digest()
    rec.close()
    killed = []

    def killed_before(step):
        def run(*arguments):
            killed.append(shutil.copytree(rec.folder, tmp_path / f"killed-{len(killed)}"))
            return step(*arguments)

        return run

    with monkeypatch.context() as patch:
        for owner, name in (Path, "rename"), (Path, "rmdir"), (shutil, "rmtree"):
            patch.setattr(owner, name, killed_before(getattr(owner, name)))
        restore(file, rec.folder, replace=True)
    with pytest.raises(tidefeed.StorageError, match="not complete"):
        tidefeed.Recommender(killed[2], read_only=True)
    assert list(map(digest_of, killed)) == [old] + [new] * 6
    assert not list(tmp_path.glob("killed-*/restore.*"))


def test_a_restore_that_cannot_work_says_why_and_changes_nothing(rec, file, tmp_path):
    rec.ingest(tastes())
    back_up(rec.folder, file)
    rec.ingest([act("later", "a")])
    digest, data = rec.engine.digest(), file.read_bytes()
    with pytest.raises(tidefeed.StorageError, match="in use"):
        restore(file, rec.folder, replace=True)
    rec.close()
    with pytest.raises(tidefeed.InputError, match="--replace"):
        restore(file, rec.folder)
    with pytest.raises(tidefeed.InputError, match="no data folder"):
        restore(file, rec.folder, replace=True, forgets_from=tmp_path / "typo")
    half = len(data) // 2
    for damaged in data[:half], data[:half] + bytes(9) + data[half + 9 :], b"":
        file.write_bytes(damaged)
        with pytest.raises(tidefeed.StorageError, match="damaged"):
            restore(file, rec.folder, replace=True)
    with zipfile.ZipFile(file, "w") as newer:
        newer.writestr("backup.json", '{"format": 99}')
    with pytest.raises(tidefeed.StorageError, match="upgrade Tidefeed"):
        restore(file, rec.folder, replace=True)
    assert digest_of(rec.folder) == digest


def test_a_backup_that_cannot_work_says_why(rec, file, tmp_path):
    Engine(tmp_path / "worker" / "state", tidefeed.Config()).close()
    for folder, target, cause in [
        (tmp_path / "worker", file, "no local log"),
        (rec.folder, rec.folder / "backup.zip", "inside the data folder"),
        (rec.folder, tmp_path / "missing" / "backup.zip", "No such file"),
    ]:
        with pytest.raises(tidefeed.TidefeedError, match=cause):
            back_up(folder, target)
