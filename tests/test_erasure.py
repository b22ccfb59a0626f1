"""A `forget` reaches the log and the files, and an export shows what is held."""

import gc
import json
import random
import shutil
from itertools import pairwise

import pytest
from processes import Server, wait_for
from scenes import START, act, item, medley, shown, tastes
from traces import ANN, DEVICE, SECRET, ann_visits, forget, merge, rows_in, traces
from typer.testing import CliRunner

import tidefeed
from tidefeed.backups import back_up, restore
from tidefeed.cli import app
from tidefeed.engine import Engine
from tidefeed.streams import segments
from tidefeed.streams.events import Forget, Interaction
from tidefeed.streams.log import LocalLog
from tidefeed.streams.records import pack


def test_no_file_keeps_a_byte_of_a_forgotten_user_while_serving(make):
    rec = make(storage={"erase_seconds": 0.01, "log_gigabytes": 0.001})
    for seed in range(3):
        rec.ingest(tastes(seed=seed))
        ann_visits(rec)
        rec.checkpoint()
        rec.engine.memory.store.flush()
    assert {path.parent.name for path in traces(rec.folder)} == {"log", "state"}
    rec.ingest([forget(DEVICE)])
    wait_for(lambda: not traces(rec.folder))
    assert len(rows_in(rec.log)) == 3 * len(tastes())


def test_closing_completes_an_erasure(rec):
    ann_visits(rec)
    rec.checkpoint()
    rec.ingest([forget(ANN)])
    rec.close()
    assert traces(rec.folder) == []


def test_an_erasure_survives_a_crash(rec, tmp_path):
    ann_visits(rec)
    rec.checkpoint()
    rec.ingest([forget(ANN)])
    rec.engine.memory.store.flush()
    shutil.copytree(rec.folder, tmp_path / "crashed")
    assert traces(tmp_path / "crashed")
    tidefeed.Recommender(tmp_path / "crashed").close()
    assert traces(tmp_path / "crashed") == []


def test_a_server_erases_by_itself_and_a_backup_beside_it_is_clean(tmp_path):
    with tidefeed.Recommender(tmp_path / "data") as rec:
        ann_visits(rec)
    with Server(tmp_path / "data", storage_erase_seconds=0.1) as server:
        server.ready().ok("/v1/events", [act("bob", "a"), forget(ANN)])
        server.wait_for(lambda: not traces(server.data))
        back_up(server.data, tmp_path / "backup.zip")
    assert restore(tmp_path / "backup.zip", tmp_path / "copy").users == 1


@pytest.mark.filterwarnings("ignore::ResourceWarning")
def test_a_recommender_that_is_dropped_unclosed_lets_go_of_its_folder(tmp_path):
    tidefeed.Recommender(tmp_path).ingest([act(ANN, "a"), forget(ANN)])
    gc.collect()
    tidefeed.Recommender(tmp_path).close()
    assert traces(tmp_path) == []


def test_a_workers_state_is_cleared_too(tmp_path):
    engine = Engine(tmp_path / "state", tidefeed.Config())
    for event in Interaction(ANN, "a"), Forget(ANN):
        engine.learn(pack([event], 0))
        engine.checkpoint()
    engine.memory.store.flush()
    assert traces(tmp_path)
    engine.close()
    assert traces(tmp_path) == []


def test_readers_lose_the_rows_at_once_and_a_returning_user_keeps_new_ones(rec, monkeypatch):
    ann_visits(rec)
    with monkeypatch.context() as patch:
        patch.delattr(segments.Segment, "bodies")  # the request reads none of the log
        rec.ingest([act(ANN, "old"), act("bob", "a"), forget(ANN), act(ANN, "new")])
    rec.ingest([act(DEVICE, "newer")])
    expected = [("bob", "a"), (ANN, "new"), (DEVICE, "newer")]
    assert rows_in(LocalLog(rec.folder / "log", read_only=True)) == expected
    rec.close()
    (rec.folder / "log" / "erased").unlink()  # as after a crash, so that it is done again
    tidefeed.Recommender(rec.folder).close()
    assert rows_in(LocalLog(rec.folder / "log", read_only=True)) == expected


def test_rows_on_a_device_that_passed_to_another_user_are_erased(rec):
    rec.ingest([act("device", "private"), merge(ANN, "device"), merge("bob", "device")])
    rec.ingest([act("bob", "a"), forget(ANN)])
    assert rows_in(rec.log) == [("bob", "a")]
    assert rec.export("device")["user_id"] == "bob"


def test_a_later_erasure_reads_only_the_segments_that_name_its_user(rec, monkeypatch):
    for user in range(5):
        rec.ingest([act(user, "a")])
        rec.log.sync(seal=True)
    rec.ingest([forget(0)])
    rec.log.scrub(rec.log.end)
    read, bodies = [], segments.Segment.bodies
    monkeypatch.setattr(segments.Segment, "bodies", lambda one: read.append(one) or bodies(one))
    rec.ingest([forget(3)])
    rec.log.scrub(rec.log.end)
    assert [segment.first for segment in read] == [4, 7]


@pytest.mark.parametrize("seed", range(5))
def test_a_crash_amid_erasures_recovers_the_same_state(rec, tmp_path, seed):
    events, crashed = medley(300, seed, users=12), tmp_path / "crashed"
    *early, last = pairwise([0, *sorted(random.Random(seed).sample(range(1, 300), 4)), 300])
    for start, end in early:
        rec.ingest([*events[start:end], forget(f"u{end % 12}")])
    crashed.mkdir()
    rec.engine.memory.store.freeze(crashed / "state")
    position = rec.log.end
    rec.ingest([*events[slice(*last)], forget("u1")])
    before = rows_in(rec.log)
    rec.log.scrub(position)
    assert rows_in(rec.log) == before
    shutil.copytree(rec.folder / "log", crashed / "log")
    with tidefeed.Recommender(crashed) as recovered:
        assert recovered.engine.digest() == rec.engine.digest()


def test_an_export_covers_merged_ids_profile_history_and_slates(rec):
    rec.ingest([*tastes(), item("a1", title="Boot")])
    slate = ann_visits(rec)
    held = rec.export(DEVICE)
    assert held == rec.export(ANN) == json.loads(json.dumps(held))
    assert (held["user_id"], held["merged_ids"]) == (ANN, [DEVICE])
    assert held["profile"] == {"group": None, "attributes": {"mail": SECRET}}
    assert held["slates"] == [{"slate_id": slate.slate_id, "items": [slate.items[0].item_id]}]
    assert held["history"] == rec.session(ANN)
    assert [tuple(visit.values()) for visit in held["history"]] == [
        ("a2", None, "purchase", START + 9000, True),
        ("a1", "Boot", "view", START, False),
    ]
    assert [tie["item_id"] for tie in held["items"] if tie["seen"]] == ["a2", "a1"]
    kinds = ["interaction", "impression", "user", "interaction", "merge", "served"]
    assert [row["kind"] for row in held["log"]] == kinds
    assert held["log"][0]["context"] == {"street": SECRET}
    assert held["log"][1]["items"] == ["a1", "a2"]
    rec.ingest([forget(ANN)])
    assert not any(
        value for key, value in rec.export(ANN).items() if key not in ("user_id", "profile")
    )


def test_an_export_holds_nothing_of_another_user_of_the_device(rec):
    rec.ingest([act("pc", "hers"), merge("ann", "pc"), shown("pc", ["also hers"])])
    rec.ingest([merge("bob", "pc"), act("pc", "his"), act("bobby", "not his")])
    assert [row.get("item_id") for row in rec.export("bob")["log"]] == [None, "his"]
    hers = rec.export("ann")["log"]
    assert [row.get("item_id", row.get("items")) for row in hers] == ["hers", None, ["also hers"]]


@pytest.mark.parametrize("bad", [None, "", "x" * 257, "\ud800", 1.5])
def test_an_export_refuses_what_is_no_id(rec, bad):
    with pytest.raises(tidefeed.InputError, match="bad id"):
        rec.export(bad)


def test_the_export_command_works_beside_a_writer_and_prints_text_as_text(rec):
    rec.ingest([act("ann", "café\x9b2J")])
    for flags in [], ["--json"]:
        printed = CliRunner().invoke(app, ["export", "ann", "--data", rec.folder, *flags]).stdout
        assert json.loads(printed) == rec.export("ann")
        assert flags or "café\\u009b2J" in printed
