"""Ever-new users and items: the state levels off, and a recycled number inherits nothing."""

import random
from contextlib import closing
from itertools import groupby, pairwise

import numpy as np
import pytest
from scenes import START, act, ids, item, medley, tastes
from traces import forget, merge

import tidefeed
from tidefeed.config import load_config
from tidefeed.engine import Engine
from tidefeed.models.online.tables import LAYOUT, PER_ITEM
from tidefeed.models.trained import History
from tidefeed.state import tombstones
from tidefeed.streams.events import validate
from tidefeed.streams.records import Record, Served, pack

NOW = START + 10**6


def churn(wave, users=400, items=100):
    rng = random.Random(wave)
    return [
        act(f"u{wave}-{user}", f"i{wave}-{rng.randrange(items)}", timestamp=START + wave)
        for user in range(users)
        for _ in range(3)
    ]


def test_ever_new_users_and_items_level_off(make):
    rec = make(
        retention={"users": 800, "spare_items": 200},
        storage={"hot_users": 500, "log_gigabytes": 0.0003},
    )
    memory, sizes = rec.engine.memory, []
    for wave in range(24):
        rec.ingest([item(f"i{wave}-{n}", title="t", expires_at=START + wave + 1) for n in range(9)])
        rec.ingest([*churn(wave), merge(f"u{wave}-0", f"u{wave}-1")])
        rec.recommend(f"v{wave}", now=START), rec.recommend(f"w{wave}", filter={"category": "no"})
        rec.checkpoint()
        keys = sum(1 for prefix in b"ipsu" for _ in memory.store.scan(bytes([prefix])))
        log = sum(path.stat().st_size for path in (rec.folder / "log").iterdir())
        sizes.append([keys, log, len(memory.catalogue.ids), len(memory.users.crowd.users)])
    assert (np.max(sizes[12:], axis=0) <= 1.05 * np.max(sizes[:12], axis=0)).all()
    assert 800 <= rec.stats()["users"] <= 900
    assert 200 <= rec.stats()["items"] <= 229
    assert {name[:3] for name in ids(rec.recommend("u23-5", now=START + 23))} <= {"i22", "i23"}
    rec.engine.digest()
    assert len(list(memory.users.stored_ids())) == rec.stats()["users"]


def test_the_longest_idle_users_go_and_come_back_new(make):
    rec = make(retention={"users": 32})
    rec.ingest([act("loyal", "a"), act("idle", "a"), merge("idle", "phone")])
    rec.ingest([{"kind": "user", "user_id": "idle", "group": "g"}])
    rec.recommend("idle")
    for wave in range(5):
        rec.ingest([*(act(f"u{wave}-{n}", "b") for n in range(20)), act("loyal", "c")])
    assert rec.engine.seen("loyal") == ["a", "c"]
    assert all(rec.engine.seen(f"u4-{n}") for n in range(20))
    rec.ingest([act("phone", "d"), act("idle", "e")])
    held = rec.export("idle")
    assert (held["merged_ids"], held["slates"], held["profile"]["group"]) == ([], [], None)
    assert (rec.engine.seen("idle"), rec.engine.seen("phone")) == (["e"], ["d"])


def test_age_alone_retires_nothing(rec):
    rec.ingest([item("old", expires_at="2017-02-01"), act("ann", "old", timestamp="2017-01-01")])
    rec.ingest([*tastes(), act("bob", "a1")])
    assert rec.engine.seen("ann") == ["old"]


@pytest.mark.parametrize("listed_too", [False, True])
def test_items_on_offer_stay_and_a_late_click_revives_no_other(make, listed_too):
    rec = make(retention={"spare_items": 20, "retire_listed_items": listed_too})
    rec.ingest([item("stocked", title="Boot"), item("soon", expires_at=START + 10)])
    rec.ingest([item("withdrawn", available=False), item("expired", expires_at=START - 1)])
    rec.ingest(churn(0, users=30))
    kept = {"stocked", "soon", "withdrawn", "expired"} & set(rec.engine.memory.catalogue.numbers)
    assert kept == (set() if listed_too else {"stocked", "soon"})
    rec.ingest([act("late", "withdrawn"), act("late", "expired")])
    assert not {"withdrawn", "expired"} & set(ids(rec.recommend("new", k=100, now=START)))
    rec.ingest([item("withdrawn", available=True), item("expired", expires_at=None)])
    assert {"withdrawn", "expired"} <= set(ids(rec.recommend("new", k=100, now=START)))


def test_tombstones_are_bounded(make, monkeypatch):
    monkeypatch.setattr(tombstones, "KEPT_SWEEPS", 3)
    rec = make(retention={"spare_items": 1})
    rec.ingest([item(number, available=False) for number in range(10)])
    rec.checkpoint()
    assert [len(list(rec.engine.memory.store.scan(prefix))) for prefix in (b"x", b"y")] == [3, 3]


def test_a_bots_made_up_ids_push_out_no_visited_item(make):
    rec = make(retention={"spare_items": 100}, learning={"daily_events_per_user": 10})
    rec.ingest([*tastes(), *(act("bot", f"junk{number}") for number in range(300))])
    assert sum(name[0] != "j" for name in rec.engine.memory.catalogue.numbers) == 60


def test_a_recycled_number_inherits_nothing(make):
    rec = make(
        retention={"spare_items": 40}, storage={"hot_users": 1}, learning={"bandit_per_group": True}
    )
    memory = rec.engine.memory
    rec.ingest([{"kind": "user", "user_id": "u0", "group": "g"}])
    rec.ingest([item(f"a{n}", categories=["c"], attributes={"price": 1}) for n in range(20)])
    rec.ingest([*tastes("a"), *(act(f"u{user}", "bridge") for user in range(50))])
    page = rec.recommend("u0")
    rec.ingest([item(f"a{n}", available=False) for n in range(20)])
    old = memory.catalogue.known(f"a{n}" for n in range(20))
    rec.ingest([act(f"v{n}", name) for n in range(70) for name in (f"b{n}", "bridge")][:126])
    assert not memory.catalogue.known(f"a{n}" for n in range(20))
    rec.ingest([item(f"new{n}") for n in range(3)])
    new = memory.catalogue.known(f"new{n}" for n in range(3))
    for name, table in memory.tables._asdict().items():
        for field in {"item", "items", "recent", "echoes"} & set(table.dtype.names):
            assert name == "totals" or not np.isin(table[field], new).any(), (name, field)
        if LAYOUT[name][1] == PER_ITEM and name not in ("shelf", "content"):
            assert not table.view(np.uint8).reshape(len(table), -1)[new, 1:].any(), name
    assert not memory.tables.content["vector"][new].any()
    assert not np.isin(memory.tables.cohorts["ids"][:, 0], new).any()
    assert set(old) & set(memory.catalogue.numbers.values())
    assert ids(rec.recommend("x", filter={"price": 1})) == []
    assert all(rec.engine.seen(f"u{user}") == ["bridge"] for user in range(50))
    assert [visit["item_id"] for visit in rec.session("u1")] == ["bridge"]
    rest = ids(rec.recommend("u0", k=100, after=page.slate_id))
    assert set(rest) == set(memory.catalogue.numbers) - {"bridge"}


def test_every_table_of_item_numbers_is_known_to_the_sweep():
    """One that is new needs a line in `vacancies.vacate`, and then here."""
    holders = {name for name, (row, _) in LAYOUT.items() if {"item", "items"} & set(row.names)}
    assert holders == {"totals", "boards", "neighbours", "baskets", "trail", "lessons"}


def parts_of(seed):
    rng, parts = random.Random(seed), []
    for event in validate(medley(300, seed, users=90, items=90))[0]:
        parts.append(event)
        while rng.random() < 0.15:
            items = [f"i{rng.randrange(90)}" for _ in range(rng.randrange(3))]
            parts.append(Served(f"u{rng.randrange(90)}", f"s{len(parts)}", items, START, "default"))
    return parts


def record_of(parts):
    record = Record(START, [])
    for is_served, run in groupby(parts, lambda part: isinstance(part, Served)):
        same = list(run)
        record.parts += same if is_served else pack(same, START).parts
    return record


@pytest.mark.parametrize(("seed", "users", "items"), [(0, 5, 60), (2, 48, 45)])
def test_retiring_does_not_depend_on_batches_requests_or_restarts(tmp_path, seed, users, items):
    retention = {"users": users, "spare_items": items}
    parts, rng, digests = parts_of(seed), random.Random(seed), []
    for hot_users, cuts in (1000, []), (3, range(1, len(parts))), (3, rng.sample(range(300), 9)):
        config = load_config({"retention": retention, "storage": {"hot_users": hot_users}})
        engine = Engine(folder := tmp_path / str(len(digests)), config)
        for start, end in pairwise([0, *sorted(cuts), len(parts)]):
            engine.learn(record_of(parts[start:end]))
            engine.session(f"u{rng.randrange(90)}")
            if rng.random() * len(cuts) < 8:
                engine.checkpoint()
                if rng.random() < 0.4:
                    engine.close()
                    engine = Engine(folder, config)
        with closing(engine):
            assert engine.memory.notes.census.floor > 0 < engine.memory.notes.census.sweeps
            digests.append((engine.stats(), engine.digest()))
    assert digests[0] == digests[1] == digests[2]


def test_lower_limits_apply_from_the_next_start(tmp_path):
    with tidefeed.Recommender(tmp_path, {"retention": {"users": 1600}}) as rec:
        rec.ingest([*tastes(), forget("u0")])
    with tidefeed.Recommender(tmp_path, {"retention": {"users": 50, "spare_items": 10}}) as rec:
        rec.ingest([act("ann", "a1"), act("bob", "a1"), act("cy", "a1")])
        assert 50 <= rec.stats()["users"] <= 110
        assert rec.stats()["items"] <= 11


def test_trained_models_forget_a_recycled_number(tmp_path):
    training = {"models": ["sasrec", "item-knn"], "steps": 5}
    config = {"retention": {"spare_items": 60}, "training": training}

    def check(rec):
        memory = rec.engine.memory
        new = np.array(memory.catalogue.known(f"new{n}" for n in range(6)))
        assert (new <= 60).all()
        sasrec, knn = (memory.models.seats[name].model for name in training["models"])
        assert not knn.reader.knows(new).any()
        assert not knn.score(knn.read(History(kept, kept * 0, kept * np.nan)), new).any()
        # The same content gives the same vector, whatever the number was trained as.
        assert sasrec.reader.knows(new).all()
        assert (sasrec.vectors[new] == sasrec.vectors[new[0]]).all()
        return rec.recommend("u1", now=NOW, record=False)

    with tidefeed.Recommender(tmp_path, config) as rec:
        rec.ingest([*(item(f"c{n}", title="boot", available=False) for n in range(20)), *tastes()])
        assert rec.train().activated
        rec.ingest([act("v", f"other{n}") for n in range(6)])
        rec.ingest([item(f"new{n}", title="boot") for n in range(6)])
        kept = np.flatnonzero(rec.engine.memory.models.seats["item-knn"].model.reader.known)
        slate = check(rec)
    with tidefeed.Recommender(tmp_path, config) as rec:
        assert check(rec) == slate
