import asyncio
import json

import pytest
from scenes import START, act, shown

from tidefeed.config import Config, load_config
from tidefeed.errors import StorageError
from tidefeed.experiments.readouts import Producer, by_producer, report
from tidefeed.experiments.slate_log import open_slate_log
from tidefeed.experiments.staging import Phase
from tidefeed.experiments.watch import Watch
from tidefeed.serving.assignment import assign
from tidefeed.streams.events import validate
from tidefeed.streams.records import Record, Served, pack
from tidefeed.streams.trials import Design, Producers

HALVES = {"new": 0.5, "control": 0.5}
HOUR = 3600


def served(user, variant, at, items="ab", phase="1"):
    slate = Served(user, f"{user}@{at}", list(items), START + at, "default")
    slate.variants, slate.designs = {"x": variant}, {"x": Design("user", "", HALVES, phase)}
    return slate


def did(user, item, at, event_type="view", **fields):
    return act(user, item, event_type, timestamp=START + at, **fields)


def read(rows, every_phase=False):
    records = [
        Record(0, [row]) if isinstance(row, Served) else pack(validate([row])[0], START)
        for row in rows
    ]
    with open_slate_log(records, Config()) as log:
        return report(log, every_phase).experiments


def test_each_figure_of_a_test_by_user():
    (readout,) = read(
        [
            did("ann", "z", -5, "buy"),  # before she met the experiment
            served("ann", "new", 0),
            did("ann", "a", 1),
            did("ann", "a", 2, "buy"),
            did("ann", "z", 3, "buy"),
            served("ann", "new", 2 * HOUR),
            served("bob", "new", 0),
            served("cy", "control", 0, ""),
            did("cy", "a", 1, "buy"),
            served("di", "control", 0, ""),
            did("di", "a", 9 * HOUR, "buy"),  # after it ended
            did("never-served", "a", 1, "buy"),
        ]
    )
    control, new = readout.variants
    assert (control.name, control.units, new.units) == ("control", 2, 2)
    assert {name: one.mean for name, one in new.metrics.items()} == {
        "clicks_per_user": 1 / 2,
        "clicks_per_slate": 1 / 3,
        "slate_purchases_per_user": 1 / 2,
        "purchases_per_user": 1,
        "session_depth": 1,
        "return_rate": 1 / 2,
    }
    assert [one.mean for one in control.metrics.values()] == [0, 0, 0, 1 / 2, 1 / 2, 0]
    assert (new.incremental_purchases.difference, new.incremental_purchases.lift) == (1, 1)


def test_a_user_who_logs_in_counts_once_under_their_first_variant():
    merge = {"kind": "merge", "user_id": "ann", "from_user_id": "cookie"}
    rows = [served("cookie", "new", 0), merge, served("ann", "control", 9), did("ann", "a", 10)]
    (readout,) = read(rows)
    assert ([arm.units for arm in readout.variants], readout.switched) == ([0, 1], 1)
    assert readout.variants[1].metrics["clicks_per_user"].mean == 1


def test_changed_settings_start_a_new_phase():
    rows = [served("ann", "control", 0), served("bob", "new", HOUR, phase="2")]
    assert [[arm.units for arm in one.variants] for one in read(rows)] == [[0, 1]]
    assert [one.phase for one in read(rows, every_phase=True)] == ["1", "2"]


def test_a_planted_effect_is_found_and_lost_users_are_noticed():
    rows = [served(f"c{n}", "control", 0) for n in range(200)]
    rows += [served(f"n{n}", "new", 0) for n in range(100)]
    rows += [did(f"{arm}{n}", "a", 1) for arm in "cn" for n in range(40)]
    (readout,) = read(rows)
    change = readout.variants[1].changes["clicks_per_user"]
    assert (change.lift, change.significant) == (pytest.approx(1), True)
    assert change.low < 0.2 < change.high
    assert readout.sample_ratio.mismatch


def test_the_readout_for_each_producer():
    slate = Served("u", "s", ["a", "b", "c"], START, "default")
    slate.designs = {"x": Design("producer", "salt", HALVES, "1")}
    slate.producers = Producers(["p", "p", "q"], ["p", "q", "r"], ["q", "p", "p"])
    seen = shown("u", ["a", "b"], slate_id="s", timestamp=START)
    (readout,) = read([slate, seen, did("u", "b", 1, "buy")])
    assert [
        (one.producer_id, one.exposures, one.clicks, one.purchases, one.places_under_treatment)
        for one in readout.producers
    ] == [("p", 2, 1, 1, 2), ("q", 0, 0, 0, 1), ("r", 0, 0, 0, 0)]
    assert all(one.variant == assign(one.producer_id, "salt", HALVES) for one in readout.producers)
    assert sum(arm.units for arm in readout.variants) == 3


def test_exposure_that_one_arm_took_from_the_other_is_flagged_unless_a_group_is_read():
    phase = Phase(0, "x", Design("producer", "", HALVES, "1"), START, START)
    producers = [
        Producer(f"{arm}{n}", arm, n + 30 * (arm == "new")) for arm in HALVES for n in range(9)
    ]
    assert by_producer(phase, producers).leaks
    group = by_producer(phase, producers, {one.producer_id for one in producers[1:]})
    assert group.variants[1].changes["exposures_per_producer"].significant
    assert ([arm.units for arm in group.variants], group.leaks) == ([9, 8], False)


def test_a_server_gets_its_report_from_one_other_process(make, tmp_path):
    settings = {"experiments": {"x": {"variants": {name: {"share": 0.5} for name in HALVES}}}}
    recommender = make(**settings)
    for user in range(20):
        recommender.recommend(user)

    async def watch():
        idle, broken = Watch(tmp_path, Config()), Watch(tmp_path / "no", load_config(settings))
        assert json.loads(await idle.report())["experiments"] == []
        with pytest.raises(StorageError, match="holds no"):
            await broken.report()
        watch = Watch(recommender.folder, recommender.config)
        reports = [*await asyncio.gather(watch.report(), watch.report()), await watch.report()]
        await watch.close()
        return reports

    (made,) = set(asyncio.run(watch()))
    assert sum(arm["units"] for arm in json.loads(made)["experiments"][0]["variants"]) == 20
