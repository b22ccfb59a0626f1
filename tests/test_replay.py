import math
import re
import tempfile
from collections import defaultdict

import numpy as np
import pytest
from msgspec import json
from replays import DEFAULTS, Spy, activity, clicks, compare, random_log, shop, shop_log, source

from tidefeed import Config, InputError
from tidefeed.config import load_config
from tidefeed.config.placements import ONLINE_SOURCES
from tidefeed.recommender import Recommender
from tidefeed.replay import lineup, run
from tidefeed.replay.plan import Plan, Source
from tidefeed.replay.run import replay
from tidefeed.replay.systems import TRENDING_WINDOW, Trending
from tidefeed.replay.timeline import Question, Stop, entries_of
from tidefeed.streams.events import validate
from tidefeed.streams.records import pack
from tidefeed.training.refresh import Refresh


def reference_probes(events, plan):
    seen, eligible = defaultdict(set), []
    for row, event in enumerate(events):
        touched, item = seen[event["user_id"]], event["item_id"]
        tested = row >= int(len(events) * plan.warm_share) and event.get("event_type") != "dislike"
        if tested and touched and item not in touched:
            eligible.append(row)
        touched.add(item)
    picks = np.linspace(0, len(eligible) - 1, min(plan.probes, len(eligible))).astype(int)
    return [eligible[pick] for pick in picks]


@pytest.mark.parametrize("batch_size", [7, 1000])
@pytest.mark.parametrize("probes", [1, 13, 5000])
def test_each_probe_is_asked_after_all_earlier_rows_and_before_its_own(batch_size, probes):
    events, spy, plan, done = random_log(300, 80, 6), Spy(), Plan(probes=probes), []
    report = compare({"spy": spy}, source(events, batch_size), done.append, probes=probes)
    rows = reference_probes(events, plan)
    assert spy.questions == [(events[row]["user_id"], row, row) for row in rows]
    assert spy.times == list(range(300))
    assert (report.events, report.warm_up_events, report.probes) == (300, 240, len(rows))
    assert sum(done) == 300


@pytest.mark.parametrize("batch_size", [7, 1000])
@pytest.mark.parametrize("delay", [0.5, 3, 100])
def test_a_delay_hides_the_latest_events_even_those_of_the_warm_up(batch_size, delay):
    events, spy = random_log(300, 80, 6), Spy()
    compare({"spy": spy}, source(events, batch_size), delay=delay)
    known = [(row, row + 1 - math.ceil(delay)) for row in reference_probes(events, Plan())]
    assert [question[1:] for question in spy.questions] == known
    assert spy.times == list(range(300))


@pytest.mark.parametrize(("rows_ahead", "hit_rate"), [(0, 0), (1, 1)])
def test_a_planted_look_ahead_is_caught(rows_ahead, hit_rate, monkeypatch):
    # Each tested item occurs once, so only a system that saw the event could name it.
    events = clicks(*(f"u{row % 5} i{row}" for row in range(200)), "last i0")
    monkeypatch.setattr(run, "Stop", lambda row, time: Stop(row + rows_ahead, time))
    repeating = {"tidefeed": {"placements": {"default": {"repeat": "always"}}}}
    figures = replay(source(events), repeating, Plan(k=200)).systems["tidefeed"]
    assert (figures.probes, figures.hit_rate.mean) == (40, hit_rate)


def test_a_seed_draws_the_probes():
    def asked(seed):
        compare({"spy": (spy := Spy())}, source(random_log(300, 80, 6)), probes=9, seed=seed)
        return spy.questions

    assert asked(1) == asked(1) != asked(2)


def test_a_question_carries_the_events_context():
    events, spy = clicks("ann hat", "ann cap"), Spy()
    events[1]["context"] = {"device": "phone"}
    spy.recommend = lambda question, k: [dict(question.context)["device"], "cap"]
    assert compare({"spy": spy}, source(events)).systems["spy"].ranks == [2]


def test_rows_without_a_time_do_not_take_the_present():
    events = [*clicks("ann hat", "ann cap"), {"user_id": "ann", "item_id": "bag"}]
    records = [pack(validate(some)[0], 1.7e9) for some in (events, events[2:])]
    assert [batch.rows["time"].tolist() for batch in entries_of(records)] == [[0, 1, 1], [1]]


def test_impressions_touch_nothing_and_dislikes_are_no_targets():
    events = clicks("ann hat", "bob hat", "ann cap dislike", "ann cap", "ann bag", "cy bag")
    shown = {"kind": "impression", "timestamp": 0}
    events[1:1] = [shown | {"user_id": user, "items": ["bag"]} for user in ("ann", "cy")]
    spy = Spy()
    compare({"spy": spy}, source(events), warm_share=0)
    assert spy.questions == [("ann", 4, 6)]


def test_an_impression_is_one_event_however_many_items_it_shows():
    shown = {"kind": "impression", "user_id": "ann", "items": ["hat", "cap", "bag"], "timestamp": 0}
    events, spy, done = [shown, *clicks("ann a", "ann b", "ann c", "ann d")], Spy(), []
    compare({"spy": spy}, source(events), done.append)
    assert (spy.questions, done) == ([("ann", 3, 6)], [4, 1])


@pytest.mark.parametrize(("withdrawn_at", "hit_rate"), [(3, 0), (4, 1)])
def test_item_events_apply_at_their_place_in_the_log(withdrawn_at, hit_rate):
    events = clicks("ann hat", "ann cap", "bob hat", "bob cap")
    events.insert(withdrawn_at, {"kind": "item", "item_id": "cap", "available": False})
    log = Source(len(events), pack(validate(events)[0], 0.0).parts)
    report = replay(log, DEFAULTS, Plan(warm_share=0.4))
    assert (report.probes, report.systems["tidefeed"].hit_rate.mean) == (1, hit_rate)


def test_trending_counts_a_window_and_drops_seen_items():
    trending = Trending({"ann": ["hat"], "bob": []}.get, Config())
    trending.learn(activity(clicks(*["x old"] * TRENDING_WINDOW)))
    latest = ["x cap"] * 5 + ["x hat"] * (TRENDING_WINDOW - 6) + ["x bag dislike"] * 9
    trending.learn(activity(clicks(*latest)))
    assert trending.recommend(Question("bob", 0), 5) == ["hat", "cap", "old"]
    trending.learn(activity(clicks("x cap")))
    assert trending.recommend(Question("ann", 0), 5) == ["cap"]


def test_the_engine_beats_trending_and_each_source_can_be_left_out():
    report = replay(shop(), DEFAULTS, Plan(probes=300, ablate=True))
    engine, *ablations, trending = report.systems.values()
    assert (report.probes, report.items) == (300, len(shop_log()[1]))
    assert engine.ndcg.mean > 1.5 * trending.ndcg.mean > 0.05
    assert max(trending.changes["ndcg"].high, trending.changes["coverage"].high) < 0
    assert list(report.systems)[1:-1] == [f"without {source}" for source in ONLINE_SOURCES]
    assert report.systems["without neighbours"].ranks != engine.ranks
    assert len({one.novelty.mean for one in ablations}) > 3


def test_configs_score_side_by_side_as_they_do_alone():
    configs = {"a": {}, "b": {"diversity": {"kernel": "off"}}, "c": {"weights": {"cart": 1}}}
    together = replay(shop(), configs, Plan(probes=150)).systems
    assert together["b"].ranks != together["a"].ranks != together["c"].ranks
    for name in "bc":
        alone = replay(shop(), {name: configs[name]}, Plan(probes=150)).systems[name]
        assert alone.ranks == together[name].ranks
        gap = together[name].changes["ndcg"]
        assert gap.mean == pytest.approx(alone.ndcg.mean - together["a"].ndcg.mean)
        assert gap.stderr < alone.ndcg.stderr
    loaded = {"a": Config(), "b": load_config(configs["b"])}
    with lineup.opened(loaded, Plan(), print) as (systems, _):
        assert [hasattr(systems[name], "engine") for name in loaded] == [True, False]


def test_a_model_is_trained_on_the_warm_up_alone_and_can_be_left_out():
    configs = {"it": {"training": {"models": ["item-knn"]}}}
    found = replay(shop(), configs, Plan(probes=60, train="once", ablate=True)).systems
    assert found["without item-knn"].changes["novelty"].mean != 0
    (training,) = found["it"].retrainings
    assert (training.time, training.activated) == (shop_log()[0][6399]["timestamp"], ["item-knn"])


def test_scheduled_training_goes_by_the_logs_clock_and_by_steps(monkeypatch):
    budgets = set()

    def train(refresh, *_):
        budgets.add((refresh._orders.settings.steps, refresh._orders.seconds))

    monkeypatch.setattr(Refresh, "_train", train)
    configs = {"it": {"training": {"every_minutes": 40, "least_events": 100, "seconds": 2}}}
    found = replay(shop(), configs, Plan(probes=150, train="scheduled")).systems["it"]
    assert [one.reason for one in found.retrainings[:2]] == ["the warm-up is over", "it is time"]
    minutes = np.diff([one.time for one in found.retrainings]) / 60
    assert ((minutes >= 40) & (minutes < 45)).all()
    assert budgets == {(100, 1e9)}


def test_the_same_log_gives_the_same_figures_with_or_without_live_randomising():
    def figures(config):
        report = replay(shop(), {"it": config}, Plan(probes=100, seed=7, delay=5))
        return re.sub(rb'_ms":[^,}]+', b"", json.encode(report))

    assert figures({}) == figures({"randomise": {"share": 1}, "storage": {"hot_users": 50}})


def test_replay_scores_what_the_library_would_have_served(tmp_path):
    (events, items), plan = shop_log(), Plan(probes=60)
    gains, fed = [], 0
    with Recommender(tmp_path) as recommender:
        recommender.ingest(items)
        for row in reference_probes(events, plan):
            recommender.ingest(events[fed:row])
            target, fed = events[row], row
            slate = recommender.recommend(target["user_id"], now=target["timestamp"], record=False)
            ranks = [n for n, one in enumerate(slate.items, 1) if one.item_id == target["item_id"]]
            gains.append(sum(1 / math.log2(1 + rank) for rank in ranks))
    report = replay(source(events, 777, items), DEFAULTS, plan)
    assert report.systems["tidefeed"].ndcg.mean == pytest.approx(np.mean(gains))


@pytest.mark.parametrize(
    ("events", "message"),
    [
        ([], "the log has no events"),
        (clicks("ann hat"), "in the last 1 of 1 events, no user"),
        (clicks(*(f"u{n} hat" for n in range(50))), "in the last 10 of 50 events, no user"),
    ],
)
def test_a_log_without_probes_is_explained_and_leaves_no_files(
    events, message, tmp_path, monkeypatch
):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with pytest.raises(InputError, match=message):
        replay(source(events), DEFAULTS, Plan())
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    "setting",
    [
        *({"k": 0}, {"k": 1001}, {"probes": 0}, {"probes": 10**9}, {"warm_share": 1}),
        *({"seed": -1}, {"delay": math.nan}, {"train": "daily"}),
    ],
)
def test_a_bad_plan_is_refused(setting):
    with pytest.raises(InputError, match="must be"):
        Plan(**setting)


@pytest.mark.parametrize(
    ("configs", "plan", "message"),
    [
        ({}, {}, "from 1 to 32 configs"),
        ({"trending": {}}, {}, "cannot be named 'trending'"),
        (DEFAULTS | {"more": {"training": {"models": ["ials"]}}}, {}, "nothing would be trained"),
        (DEFAULTS, {"placement": "hmoe"}, "no config has a placement 'hmoe'"),
        (DEFAULTS, {"delay": 2}, "the delay leaves nothing to learn from"),
    ],
)
def test_a_replay_that_would_mislead_is_refused(configs, plan, message):
    with pytest.raises(InputError, match=message):
        replay(source(clicks("ann hat", "ann cap")), configs, Plan(**plan))
