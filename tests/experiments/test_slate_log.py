import io
import json
import random

import duckdb
import pytest
from scenes import START, act, ids, medley, shown, tastes

from tidefeed.config import Config
from tidefeed.experiments import export, staging
from tidefeed.experiments.origin import open_origin
from tidefeed.experiments.people import People
from tidefeed.experiments.slate_log import open_slate_log
from tidefeed.models.stages import INPUTS
from tidefeed.streams.events import validate
from tidefeed.streams.records import Record, Served, pack

DAY = 86_400


def served(user, slate_id, items, time=START):
    return Served(user, slate_id, list(items), time, "default")


def joined(*rows):
    """Each slate of a log that, like a cluster's, still holds its forgotten users' rows."""
    records = [
        Record(0, [row]) if isinstance(row, Served) else pack(validate([row])[0], START)
        for row in rows
    ]
    with open_slate_log(records, Config()) as log:
        return {slate.served.slate_id: slate for slate in log}


def merge(user, visitor):
    return {"kind": "merge", "user_id": user, "from_user_id": visitor}


def forget(user):
    return {"kind": "forget", "user_id": user}


@pytest.mark.parametrize("buffered", [1, 1000])
def test_actions_join_by_slate_id_or_else_by_user_and_item(buffered, monkeypatch):
    monkeypatch.setattr(staging, "BUFFERED_ROWS", buffered)
    slates = joined(
        act("u", "a", slate_id="1", timestamp=START + 200),  # it overtook its slate
        served("u", "1", "abcd"),
        served("u", "2", "abcd", START + 100),
        served("u", "2", "abcd", START + 101),
        shown("u", ["b", "a"], slate_id="1", timestamp=START),
        shown("u", ["a"], timestamp=START + 101),
        act("u", "b", "buy", timestamp=START + 50, event_id="e"),
        act("u", "b", "buy", timestamp=START + 150, event_id="e"),
        act("u", "c", "dislike", timestamp=START + 150),
        act("u", "c", slate_id="of-similar", timestamp=START + 150),
        act("u", "d", timestamp=START - 1),
        act("u", "d", timestamp=START + 2 * DAY),
        act("other", "d", timestamp=START + 150),
    )
    first, second = slates["1"], slates["2"]
    assert (first.shown_at, second.shown_at) == ([2, 1, 0, 0], [1, 0, 0, 0])
    assert first.rewards("clicks") == [True, True, False, False]
    assert first.rewards("purchases") == [False, True, False, False]
    assert second.deeds == [0, 0, staging.bit_of("dislike"), 0]
    assert second.served.time == START + 100


def test_merged_ids_are_one_person_and_are_forgotten_together():
    slates = joined(
        served("phone", "1", "a"),
        merge("ann", "phone"),
        act("ann", "a", timestamp=START + 5),
        served("ann", "2", "b"),
        merge("bob", "phone"),
        served("phone", "3", "c"),
        served("bob", "4", "c"),
        forget("bob"),
        served("phone", "5", "c"),
    )
    assert list(slates) == ["1", "2", "5"]
    assert slates["1"].person == slates["2"].person != slates["5"].person
    assert slates["1"].rewards("clicks") == [True]


@pytest.mark.parametrize("seed", range(3))
def test_people_are_told_apart_as_the_engine_does(rec, seed):
    people, names, rng = People(), [f"u{number}" for number in range(12)], random.Random(seed)
    for at in range(1, 60):
        user, other = rng.sample(names, 2)
        if rng.random() < 0.8:
            rec.ingest([act(user, "a"), act(other, "a"), merge(user, other)])
            people.merge(user, other, at)
        else:
            rec.ingest(forget(user))
            people.forget(user, at)
        owners, users = {name: owner for name, _, owner in people.spans()}, rec.engine.memory.users
        assert owners == {name: users.id_of(users.find(name)) or name for name in owners}


def exported(recommender, write):
    with (
        open_origin(recommender.folder, Config()) as origin,
        open_slate_log(origin.records(), Config()) as log,
    ):
        return write(log)


def test_the_export_of_a_folder_in_use(make, tmp_path):
    halves = {"control": {"share": 1}, "off": {"share": 0}}
    recommender = make(randomise={"share": 1, "slots": 1}, experiments={"x": {"variants": halves}})
    recommender.ingest(medley(300, 0) + tastes(users=30))
    recommender.recommend("gone")
    slate = recommender.recommend('it\'s "me"', k=3, context={"device": "phone"})
    first, second, _ = ids(slate)
    recommender.recommend("nothing", k=0)
    recommender.ingest(
        [
            shown('it\'s "me"', [first, second], slate_id=slate.slate_id),
            act('it\'s "me"', second, "addtocart"),
            forget("gone"),
        ]
    )
    out = io.BytesIO()
    assert exported(recommender, lambda log: export.write_lines(log, out)) == (2, 4)
    *rows, empty = map(json.loads, out.getvalue().splitlines())
    assert [(r["position"], r["shown"], r["actions"], r["probability"]) for r in rows] == [
        (1, True, [], 0.25),
        (2, True, ["cart"], 1),
        (3, False, [], 1),
    ]
    assert (rows[0]["variants"], rows[0]["context"]) == ({"x": "control"}, {"device": "phone"})
    assert len(rows[0]["features"]) == INPUTS
    assert (empty["user_id"], empty["item_id"]) == ("nothing", None)
    exported(recommender, lambda log: export.write_file(log, tmp_path / "out.parquet"))
    table = duckdb.read_parquet(str(tmp_path / "out.parquet"))
    stored = [dict(zip(table.columns, row, strict=True)) for row in table.fetchall()]
    assert stored == [*rows, empty]


def test_a_log_with_no_slates_exports_an_empty_table(rec, tmp_path):
    assert exported(rec, lambda log: export.write_file(log, tmp_path / "out.parquet")) == (0, 0)
    assert duckdb.read_parquet(str(tmp_path / "out.parquet")).columns == list(export.COLUMNS)
