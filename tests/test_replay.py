import math
import tempfile
from collections import defaultdict

import numpy as np
import pytest

from tidefeed import Config, InputError
from tidefeed.recommender import Recommender
from tidefeed.replay.metrics import Answer, diversity, summarise
from tidefeed.replay.run import Plan, Source, compare, replay
from tidefeed.replay.systems import TRENDING_WINDOW, Trending
from tidefeed.replay.timeline import Probe
from tidefeed.streams.events import validate
from tidefeed.streams.records import pack
from tidefeed.streams.simulator import Shop, ShopSettings


def clicks(*pairs):
    """One event a second from pairs such as "ann hat" or "ann hat dislike"."""
    fields = ("user_id", "item_id", "event_type")
    return [
        dict(zip(fields, pair.split(), strict=False), timestamp=second)
        for second, pair in enumerate(pairs)
    ]


def activity(events):
    return pack(validate(events)[0], 0.0).parts[0]


def source(events, size=1000, items=()):
    batches = (activity(events[start : start + size]) for start in range(0, len(events), size))
    return Source(len(events), batches, validate(items)[0])


def random_log(length, users, items):
    pairs = np.random.default_rng(0).integers((users, items), size=(length, 2))
    return clicks(*(f"u{user} i{item}" for user, item in pairs))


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


class Spy:
    """Answers with a fixed list, and notes how much it knew at each question."""

    def __init__(self, answer=()):
        self.answer, self.times, self.questions = list(answer), [], []

    def learn(self, batch):
        self.times += batch.rows["time"].tolist()

    def recommend(self, user_id, now, k):
        self.questions.append((user_id, now, len(self.times)))
        return self.answer


@pytest.fixture(scope="module")
def shop_log():
    log = Shop(settings=ShopSettings(items=180)).organic(8000)
    return [e for e in log if "kind" not in e], [e for e in log if "kind" in e]


@pytest.mark.parametrize("batch_size", [7, 80, 1000])
@pytest.mark.parametrize("probes", [1, 13, 5000])
def test_each_probe_is_asked_after_all_earlier_rows_and_before_its_own(batch_size, probes):
    events, spy, plan, done = random_log(300, 80, 6), Spy(), Plan(probes=probes), []
    report = compare({"spy": spy}, source(events, batch_size), Config(), plan, done.append)
    rows = reference_probes(events, plan)
    assert spy.questions == [(events[row]["user_id"], row, row) for row in rows]
    assert spy.times == list(range(300))
    assert (report.events, report.warm_up_events, report.probes) == (300, 240, len(rows))
    assert sum(done) == 300


def test_a_planted_look_ahead_earns_nothing():
    # Each tested item occurs once, so only a system that saw the event could name it.
    class Latest(Spy):
        def learn(self, batch):
            self.answer = batch.items[::-1]

    events = clicks(*(f"u{row % 5} i{row}" for row in range(200)))
    report = compare({"latest": Latest()}, source(events), Config(), Plan(k=200))
    assert (report.probes, report.systems["latest"].hit_rate.mean) == (40, 0)
    for figures in replay(source(events), Config(), Plan(k=200)).systems.values():
        assert figures.items_shown > 150
        assert figures.hit_rate.mean == 0


def test_impressions_touch_nothing_and_dislikes_are_no_targets():
    events = clicks("ann hat", "bob hat", "ann cap dislike", "ann cap", "ann bag", "cy bag")
    shown = {"kind": "impression", "timestamp": 0}
    events[1:1] = [shown | {"user_id": user, "items": ["bag"]} for user in ("ann", "cy")]
    spy = Spy()
    compare({"spy": spy}, source(events), Config(), Plan(warm_share=0))
    assert spy.questions == [("ann", 4, 6)]


def test_an_impression_is_one_event_however_many_items_it_shows():
    shown = {"kind": "impression", "user_id": "ann", "items": ["hat", "cap", "bag"], "timestamp": 0}
    events, spy, done = [shown, *clicks("ann a", "ann b", "ann c", "ann d")], Spy(), []
    compare({"spy": spy}, source(events), Config(), Plan(), done.append)
    assert (spy.questions, done) == ([("ann", 3, 6)], [4, 1])


@pytest.mark.parametrize(("withdrawn_at", "hit_rate"), [(3, 0), (4, 1)])
def test_item_events_apply_at_their_place_in_the_log(withdrawn_at, hit_rate):
    events = clicks("ann hat", "ann cap", "bob hat", "bob cap")
    events.insert(withdrawn_at, {"kind": "item", "item_id": "cap", "available": False})
    log = Source(len(events), pack(validate(events)[0], 0.0).parts)
    report = replay(log, Config(), Plan(warm_share=0.4))
    assert (report.probes, report.systems["tidefeed"].hit_rate.mean) == (1, hit_rate)


def test_figures_of_known_answers():
    lists = [["a", "b", "c"], ["b", "c", "a"], ["b", "d"], []]
    answers = [Answer(Probe("ann", "a", 0), items, n / 1e3) for n, items in enumerate(lists)]
    figures = summarise(answers, 10, lambda ids: np.eye(len(ids), dtype=np.float32))
    assert figures.hit_rate.mean == 0.5
    assert figures.hit_rate.stderr == pytest.approx(math.sqrt(1 / 12))
    assert figures.ndcg.mean == pytest.approx((1 + 1 / 2) / 4)
    assert figures.mrr.mean == pytest.approx((1 + 1 / 3) / 4)
    assert (figures.items_shown, figures.coverage, figures.diversity) == (4, 0.4, 1)
    assert (figures.p50_ms, figures.p99_ms) == pytest.approx((1.5, 2.97))


def test_diversity_leaves_out_items_without_an_audience():
    vectors = np.array([[1, 0], [1, 0], [0, 1], [0, 0]], np.float32)
    assert diversity([["a", "b", "c", "new"]], ["a", "b", "c", "new"], vectors) == pytest.approx(
        2 / 3
    )
    assert diversity([["a", "new"], []], ["a", "b", "c", "new"], vectors) is None


def test_diversity_is_the_distance_between_audiences():
    audiences = {"a": range(1000), "twin": range(1000), "half": range(500, 1500)}
    audiences["apart"] = range(1000, 2000)
    events = clicks(*(f"u{user} {item}" for item, users in audiences.items() for user in users))
    systems = {other: Spy(["a", other]) for other in ("twin", "half", "apart")}
    report = compare(systems, source(events), Config(), Plan(probes=3))
    distances = [figures.diversity for figures in report.systems.values()]
    assert distances == pytest.approx([0, 0.5, 1], abs=0.1)


def test_trending_counts_a_window_and_drops_seen_items():
    trending = Trending({"ann": ["hat"], "bob": []}.get, Config())
    trending.learn(activity(clicks(*["x old"] * TRENDING_WINDOW)))
    latest = ["x cap"] * 5 + ["x hat"] * (TRENDING_WINDOW - 6) + ["x bag dislike"] * 9
    trending.learn(activity(clicks(*latest)))
    assert trending.recommend("bob", 0, 5) == ["hat", "cap", "old"]
    trending.learn(activity(clicks("x cap")))
    assert trending.recommend("ann", 0, 5) == ["cap"]


def test_the_engine_beats_trending_in_a_shop_with_intents(shop_log):
    events, items = shop_log
    report = replay(source(events, items=items), Config(), Plan(probes=400))
    engine, trending = report.systems["tidefeed"], report.systems["trending"]
    assert (report.probes, report.items) == (400, len(items))
    assert engine.ndcg.mean > 1.5 * trending.ndcg.mean > 0.05
    assert engine.coverage > 2 * trending.coverage


def test_replay_scores_what_the_library_would_have_served(shop_log, tmp_path):
    (events, items), plan = shop_log, Plan(probes=60)
    gains, fed = [], 0
    with Recommender(tmp_path) as recommender:
        recommender.ingest(items)
        for row in reference_probes(events, plan):
            recommender.ingest(events[fed:row])
            target, fed = events[row], row
            slate = recommender.recommend(target["user_id"], now=target["timestamp"], record=False)
            ranks = [n for n, one in enumerate(slate.items, 1) if one.item_id == target["item_id"]]
            gains.append(sum(1 / math.log2(1 + rank) for rank in ranks))
    report = replay(source(events, 777, items), Config(), plan)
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
        replay(source(events), Config(), Plan())
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("setting", [{"k": 0}, {"k": 1001}, {"probes": 0}, {"warm_share": 1}])
def test_a_bad_plan_is_refused(setting):
    with pytest.raises(InputError, match="must be"):
        Plan(**setting)
