from collections import Counter

import numpy as np
import pytest
from scenes import act, ids, item

from tidefeed.models.online import cohorts, counters


@pytest.fixture
def clicks(rec):
    """Item numbers in order of time, each click by a new user."""
    drawn = np.random.default_rng(0).zipf(1.3, 6000) % 700
    rec.ingest(act(user, int(name), "click") for user, name in enumerate(drawn))
    return np.array(rec.engine.memory.catalogue.known(drawn))


def reference(clicks, pace):
    ages = np.arange(len(clicks))[::-1]
    return np.bincount(clicks, 0.5 ** (ages / counters.HALF_LIVES[pace]))


@pytest.mark.parametrize("pace", range(len(counters.HALF_LIVES)))
def test_counts_equal_the_decayed_sums(rec, clicks, pace):
    expected = reference(clicks, pace)
    expected[counters.EVERYTHING] = expected.sum()
    rows = rec.engine.memory.tables.counters[: len(expected)]
    for column, each in (counters.VISITORS, 1), (counters.WORTH, 1.5), (counters.ACTIONS + 1, 1):
        counted = counters.column_at(rows, np.arange(len(rows)), column, pace, len(clicks))
        assert counted == pytest.approx(each * expected, rel=2e-3, abs=1e-6)


def test_boards_hold_the_exact_leaders_in_order(rec, clicks):
    for board, pace in zip(rec.engine.memory.tables.boards, counters.BOARD_PACES, strict=True):
        expected = reference(clicks, pace)
        expected *= (np.bincount(clicks) > 1) | (pace == counters.STEADY)
        leaders = np.sort(expected)[::-1][: counters.BOARD_SIZE]
        assert expected[board["items"]] == pytest.approx(leaders, rel=2e-3)


def test_a_cohort_counts_its_own_items_and_categories(rec):
    rec.ingest(item(name, categories=[name[0]]) for name in ("a1", "a2", "b1"))
    visits = ["a1"] * 5 + ["a2"] * 3 + ["b1"] * 2
    rec.ingest(act(user, name, context={"on": "tv"}) for user, name in enumerate(visits))
    rec.ingest(act(user + 99, "b1") for user in range(9))
    memory = rec.engine.memory
    cohort = memory.tables.cohorts[cohorts.audience("on", "tv")]
    listed = zip(cohort["ids"][cohorts.ITEMS][:3], cohort["counts"][cohorts.ITEMS], strict=False)
    assert {memory.catalogue.ids[number]: count for number, count in listed} == Counter(visits)
    assert (cohort["total"], *cohort["counts"][cohorts.CATEGORIES][:3]) == (10, 8, 2, 0)


def test_bounds_match_their_textbook_forms():
    z, trials, share = counters.CONFIDENCE, 40, 0.25
    spread = z * np.sqrt(share * (1 - share) / trials + z**2 / (4 * trials**2))
    wilson = (share + z**2 / (2 * trials) - spread) / (1 + z**2 / trials)
    assert counters.share_bound(np.array([10, 0]), np.array([40, 0])) == pytest.approx([wilson, 0])
    (bound,) = counters.count_bound(np.array([9.0]))
    assert bound + z * np.sqrt(bound) == pytest.approx(9)


def test_a_mean_of_four_point_nine_from_a_thousand_outranks_a_single_five(rec):
    rec.ingest(act(user, "many", "rating", value=5 - (user % 10 == 0)) for user in range(1000))
    rec.ingest([act("fan", "one", "rating", value=5)])
    slate = rec.top("rating")
    assert ids(slate) == ["many", "one"]
    assert 4.85 < slate.items[0].score < 4.9


def test_each_shop_indicator_has_its_own_leader(rec):
    shop = {
        "seller": (400, 60, 1),
        "converter": (50, 30, 1),
        "earner": (100, 20, 9),
        "lucky": (1, 1, 2),
    }
    for name, (visitors, buyers, margin) in shop.items():
        rec.ingest([item(name, attributes={"margin": margin})])
        rec.ingest(act(user, name) for user in range(visitors))
        rec.ingest(act(user, name, "buy") for user in range(buyers))
    leaders = [ids(rec.top(by))[0] for by in ("sales", "conversion", "profit")]
    assert leaders == ["seller", "converter", "earner"]


def test_sales_are_counted_per_time_in_stock(rec):
    rec.ingest([item("always"), item("scarce", available=False)])
    rec.ingest(act(user, "filler") for user in range(5000))
    rec.ingest([item("scarce", available=True)])
    rec.ingest(
        act(user, name, "buy")
        for name, sold in (("always", 30), ("scarce", 20))
        for user in range(sold)
    )
    assert ids(rec.top("sales"))[:2] == ["scarce", "always"]
