import math

import numpy as np
import pytest
from replays import Spy, clicks, compare, source

from tidefeed.replay.metrics import Answers, Catalogue, diversity, gini, summarise
from tidefeed.replay.timeline import Probe, Question


def results(users, catalogue, **lists):
    """Each probe's item is number 0."""
    probes = [Probe(Question(user, time), "") for time, user in enumerate(users)]
    answers = {}
    for name, own in lists.items():
        is_target = np.asarray(own) == 0
        ranks = is_target.any(axis=1) * (is_target.argmax(axis=1) + 1)
        answers[name] = Answers(np.asarray(own), ranks, np.arange(len(own)) / 1e3)
    return summarise(answers, probes, {}, catalogue)


def test_figures_of_known_answers():
    catalogue = Catalogue(10, np.eye(4, dtype=np.float32), 0.5 ** np.arange(1.0, 5))
    lists = [[0, 1, 2], [1, 2, 0], [1, 3, -1], [-1, -1, -1]]
    figures, silent = results("abcd", catalogue, own=lists, silent=np.full((4, 3), -1)).values()
    assert figures.hit_rate.mean == 0.5
    assert figures.hit_rate.stderr == pytest.approx(math.sqrt(1 / 12))
    assert figures.ndcg.mean == pytest.approx((1 + 1 / 2) / 4)
    assert figures.mrr.mean == pytest.approx((1 + 1 / 3) / 4)
    assert (figures.items_shown, figures.coverage.mean, figures.diversity.mean) == (4, 0.4, 1)
    assert figures.novelty.mean == pytest.approx((2 + 2 + 3) / 3)
    showings = np.array([2, 3, 2, 1, 0, 0, 0, 0, 0, 0])
    mean_gap = abs(showings - showings[:, None]).mean()
    assert figures.gini.mean == pytest.approx(mean_gap / 2 / showings.mean())
    assert (figures.p50_ms, figures.p99_ms) == pytest.approx((1.5, 2.97))
    assert (silent.novelty, silent.diversity, silent.gini, figures.changes) == (
        None,
        None,
        None,
        {},
    )
    means = {name: change.mean for name, change in silent.changes.items()}
    assert means == pytest.approx(
        {"hit_rate": -0.5, "ndcg": -0.375, "mrr": -1 / 3, "coverage": -0.4}
    )


def test_gini_runs_from_even_to_one_winner():
    assert gini(np.array([[5, 5, 5, 5], [0, 9, 0, 0]]), 4).tolist() == [0, 0.75]


def test_equal_systems_seldom_differ_significantly_though_each_user_repeats_themselves():
    random, alarms = np.random.default_rng(0), []
    catalogue = Catalogue(300, np.zeros((300, 1), np.float32), 1 / np.arange(1.0, 301))
    for _ in range(100):
        users = np.repeat(np.arange(80), random.integers(1, 5, 80))
        one, other = (300 * random.random((2, 80, 2)) ** 4).astype(int)[:, users]
        changes = results(users, catalogue, one=one, other=other)["other"].changes
        alarms.append([change.is_significant for change in changes.values()])
    assert np.shape(alarms) == (100, 6)
    assert np.mean(alarms, axis=0).max() <= 0.1
    assert np.mean(alarms) > 0.01


def test_diversity_leaves_out_items_without_an_audience():
    catalogue = Catalogue(4, np.array([[1, 0], [1, 0], [0, 1], [0, 0]], np.float32), np.ones(4))
    assert diversity(np.arange(4), catalogue) == pytest.approx(2 / 3)
    assert np.isnan(diversity(np.array([0, 3]), catalogue))


def test_diversity_and_novelty_come_from_the_items_audiences():
    audiences = {"a": range(1000), "twin": range(1000), "half": range(500, 1500)}
    audiences["apart"] = range(1000, 2000)
    events = clicks(*(f"u{user} {item}" for item, users in audiences.items() for user in users))
    systems = {other: Spy(["a", other]) for other in ("twin", "half", "apart")}
    found = compare(systems, source(events), probes=3).systems.values()
    assert [one.diversity.mean for one in found] == pytest.approx([0, 0.5, 1], abs=0.1)
    assert [one.novelty.mean for one in found] == [1, 1, 1]


def test_segments_go_by_first_visits_and_by_items_that_the_warm_up_lacks():
    warm_up = ["ann hat", "bob cap", "cy bag", "cy hat", "cy cap"]
    events = clicks(*warm_up, "ann cap", "bob hat", "bob mug", "di bag", "di hat")
    for event in events[6:]:
        event["timestamp"] += 3600
    result = compare({"spy": Spy(["hat"])}, source(events), warm_share=0.5).systems["spy"]
    assert result.ranks == [0, 1, 0, 1]
    assert {name: (one.probes, one.hit_rate.mean) for name, one in result.segments.items()} == {
        "new_users": (2, 0.5),
        "returning_users": (2, 0.5),
        "new_items": (1, 0),
    }
    assert result.segments["returning_users"].hit_rate.stderr is None  # both probes are Bob's
