"""What a caller can rely on in a list."""

import math
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scenes import START, act, ids, item, shown, tastes

import tidefeed
from tidefeed.models.online.users import MOST_TIES
from tidefeed.streams.simulator import Shop

PLAIN = {"explore": {"share": 0}, "diversity": {"kernel": "off"}}


def groups(slate):
    return Counter(item_id[0] for item_id in ids(slate))


def test_no_events_one_item_and_an_unknown_user_give_valid_lists(rec):
    assert ids(rec.recommend("u")) == ids(rec.similar("a")) == ids(rec.top()) == []
    rec.ingest([item("a")])
    assert ids(rec.recommend("u")) == ids(rec.similar("b")) == ids(rec.top()) == ["a"]
    assert ids(rec.recommend("u", k=0)) == ids(rec.similar("a")) == []


def test_one_click_changes_the_next_list(rec):
    rec.ingest(tastes())
    rec.ingest([act("new", "a1")])
    assert groups(rec.recommend("new"))["a"] >= 8
    rec.ingest([act("new", "b1")])
    slate = rec.recommend("new")
    assert ids(slate)[0][0] == "b"
    assert "b1" in slate.items[0].reasons[0]
    assert all(entry.reasons and math.isfinite(entry.score) for entry in slate.items)


def test_a_list_asked_for_right_after_a_click_is_the_list_for_the_next_click(rec):
    rec.ingest(Shop(0).organic(20_000))
    now = 1_750_000_000
    rec.ingest([act("me", "sku-7", timestamp=now)])
    at_once, a_little_later = (rec.recommend("me", now=now + gap, record=False) for gap in (0, 10))
    assert ids(at_once) == ids(a_little_later)


def test_taste_groups_get_different_lists_and_fallbacks_show_in_the_stats(rec):
    rec.ingest(tastes())
    for user, group in ("u0", "a"), ("u1", "b"), ("u2", "c"):
        assert groups(rec.recommend(user))[group] >= 8
    assert len(rec.recommend("stranger").items) == 10
    assert (rec.stats()["slates"], rec.stats()["fallback_share"]) == (4, 0.25)


@pytest.mark.parametrize(("size", "users"), [(20, 120), (30, 600), (60, 1800), (100, 6000)])
@pytest.mark.parametrize("each", [2, 4, 10])
@pytest.mark.parametrize("in_turn", [True, False])
def test_a_user_with_three_interests_finds_all_three_on_the_first_pages(
    rec, size, users, each, in_turn
):
    rec.ingest(tastes("abcdef", size, users))
    names = [f"{group}{number}" for group in "abc" for number in range(each)]
    rec.ingest(act("me", name) for name in sorted(names, key=lambda name: name[in_turn]))
    first = rec.recommend("me")
    entries = first.items + rec.recommend("me", after=first.slate_id).items
    covered = Counter(one.item_id[0] for one in entries if "exploring" not in one.reasons[0])
    assert covered.keys() >= set("abc")
    assert sum(covered[group] for group in "def") <= 3


def test_no_source_returns_a_seen_item(make):
    rec = make(explore={"share": 1})
    rec.ingest([*tastes(), *(item(f"new{number}") for number in range(5))])
    rec.ingest([act("me", "a1"), act("me", "new1"), act("me", "b2", "dislike")])
    for k in (5, 10, 100):
        listed = ids(rec.recommend("me", k))
        assert len(set(listed)) == len(listed) == min(k, 62)
        assert not {"a1", "new1", "b2"} & set(listed)
    assert "a1" in ids(rec.recommend("me", 65, exclude_seen=False))


def test_exclude_seen_holds_for_thousands_of_items_and_after_a_restart(tmp_path):
    with tidefeed.Recommender(tmp_path) as rec:
        rec.ingest(act(f"u{number % 40}", number % 5012) for number in range(15_000))
        rec.ingest(act("me", number) for number in range(12, 5012))
    with tidefeed.Recommender(tmp_path) as rec:
        assert sorted(map(int, ids(rec.recommend("me", 20)))) == list(range(12))


def test_a_user_past_the_limit_keeps_their_latest_items(rec):
    rec.ingest([shown("me", ["only shown"])])
    rec.ingest(act("me", number) for number in range(MOST_TIES + 5))
    seen = rec.engine.seen("me")
    assert seen == [str(number) for number in range(MOST_TIES // 8 - 1, MOST_TIES + 5)]


def test_pages_hold_no_item_twice_while_events_arrive_and_end_cleanly(rec):
    rec.ingest(tastes(size=15))
    pages = [rec.recommend("me")]
    for seed in range(5):
        rec.ingest([*tastes(size=15, users=30, seed=seed), act("me", ids(pages[0])[seed])])
        rec.recommend("me", placement="elsewhere")
        pages.append(rec.recommend("me", after=pages[-1].slate_id))
    assert [len(page.items) for page in pages] == [10, 10, 10, 10, 5, 0]
    assert len({item_id for page in pages for item_id in ids(page)}) == 45
    with pytest.raises(tidefeed.InputError, match="`after`"):
        rec.recommend("someone else", after=pages[0].slate_id)


@pytest.mark.parametrize(
    "change", [{"available": False}, {"expires_at": START}, {"published_at": "2099-01-01"}]
)
def test_an_item_off_offer_leaves_every_list_and_a_click_does_not_revive_it(make, change):
    rec = make(explore={"share": 1})
    rec.ingest([*tastes(), item("a1", **change), act("u3", "a1"), item("a1", title="Gone")])
    for slate in (rec.recommend("x", 60), rec.similar("nothing", 60), rec.top(k=60)):
        assert len(slate.items) == 59
        assert "a1" not in ids(slate)
    assert "a1" not in ids(rec.similar("a2", 30))
    rec.ingest([item("a1", available=True, expires_at=None, published_at=None)])
    assert "a1" in ids(rec.recommend("x", 60))


def test_expiry_goes_by_the_time_of_the_request(rec):
    rec.ingest([item("a", expires_at=START)])
    assert [ids(rec.recommend("u", now=START + gap)) for gap in (-1, 0)] == [["a"], []]


@pytest.mark.parametrize("order", [1, -1])
def test_purchases_outrank_as_many_views(rec, order):
    pairs = [("A", "purchase"), ("B", "view")][::order]
    rec.ingest(act(f"{name}{user}", name, kind) for name, kind in pairs for user in range(30))
    assert ids(rec.recommend("x")) == ids(rec.top()) == ["A", "B"]


def test_a_dislike_sinks_the_item_and_its_neighbours(rec):
    rec.ingest([*tastes(), act("me", "a1"), act("me", "b1")])
    before = groups(rec.recommend("me", record=False))["b"]
    rec.ingest([act("me", "b2", "dislike")])
    assert groups(rec.recommend("me"))["b"] <= before / 2
    assert ids(rec.recommend("me", 60, exclude_seen=False)).index("b2") > 50


def test_ratings_go_by_their_value(rec):
    for user in range(30):
        rec.ingest([act(f"{v}-{user}", f"gets{v}", "rating", value=v) for v in (5, 3, 1)])
    assert ids(rec.recommend("x")) == ids(rec.top("rating")) == ["gets5", "gets3", "gets1"]


def test_ids_come_back_exactly(rec):
    names = ["a/b", "50% + tax", "café", "007", "7", " ", "{0}", "a\0b", "😀"]
    rec.ingest([act(name, name) for name in names] + [act(7, 7)])
    assert rec.stats()["users"] == len(names)
    assert sorted(ids(rec.recommend("x", 20))) == sorted(names)
    assert set(names) - set(ids(rec.recommend("007", 20))) == {"007"}


def test_three_events_and_a_huge_value_leave_everything_finite(rec):
    rec.ingest([act("u", "a", "rating", value=1e30), act("u", "b", "buy", value=-1e300)])
    rec.ingest([act("v", "a"), item("c", embedding=[1e308, -1e308] * 40)])
    assert all(math.isfinite(entry.score) for entry in rec.recommend("v").items)
    assert np.linalg.norm(rec.engine.vectors(["a", "b", "c"]), axis=1) == pytest.approx(1, 1e-4)


def test_a_bot_cannot_buy_a_place(make):
    rec, twin = make(), make()
    kinds = ["view", "click", "like", "cart", "purchase"]
    for recommender, repeats in (rec, 2000), (twin, 1):
        recommender.ingest(tastes())
        recommender.ingest(
            act("bot", "spam", kind, session_id=f"{number}", timestamp=START + 20_000)
            for number in range(repeats)
            for kind in kinds
        )
    assert "spam" not in ids(rec.top())
    for user in ("stranger", "u0", "u1"):
        slate = rec.recommend(user, now=START + 30_000, record=False)
        assert slate == twin.recommend(user, now=START + 30_000, record=False)
        assert all(one.item_id != "spam" or "explor" in one.reasons[0] for one in slate.items)
    assert rec.stats()["ranker_examples"] == twin.stats()["ranker_examples"]
    assert rec.stats()["capped_events"] == 9995


def test_a_bot_cannot_tie_its_item_to_all_the_others(rec):
    rec.ingest(tastes())
    rec.ingest(act("bot", name) for number in range(20) for name in ("spam", f"a{number}"))
    assert not any("spam" in ids(rec.similar(f"a{number}")) for number in range(20))


def test_a_crawler_is_capped_by_the_day(rec):
    rec.ingest(
        act("bot", number, timestamp=START + 86_400 * (number // 900)) for number in range(1800)
    )
    assert rec.stats()["capped_events"] == 1300
    rec.ingest(tastes())
    rec.ingest(act("bot", -number, timestamp=START + 86_400 * 5) for number in range(1, 601))
    assert rec.stats()["capped_events"] == 1400


def test_made_up_items_take_no_place_and_flush_none(rec):
    rec.ingest([*(item(f"{g}{n}", title=g) for g in "abc" for n in range(20)), *tastes(users=900)])
    rec.ingest(
        act("bot", f"junk{number // 2}", "buy", timestamp=START + 86_400 * (number % 9))
        for number in range(3000)
    )
    listed = [name for user in range(200) for name in ids(rec.recommend(f"u{user}"))]
    assert not [name for name in listed + ids(rec.recommend("new")) if "junk" in name]


def test_a_visit_kept_at_the_front_stops_pairing(rec):
    rec.ingest([*tastes(), act("bot", "spam", "buy")])
    rec.ingest(
        act("bot", f"{g}{n}", kind) for g in "abc" for n in range(20) for kind in ("view", "skip")
    )
    assert not any("spam" in ids(rec.similar(f"{g}{n}", 25)) for g in "bc" for n in range(20))


@pytest.mark.parametrize("others", [0, 3000])
@pytest.mark.parametrize("field", ["categories", "title"])
def test_clicks_on_items_that_nobody_else_has_touched_steer_the_list(rec, others, field):
    def described(group):
        return {field: [group] if field == "categories" else f"{group} {group}ish"}

    rec.ingest(item(f"{g}{n}", **described(g)) for g in "abcdefghijklmnopqrst" for n in range(20))
    rec.ingest([*tastes(users=others), act("me", "k1"), act("me", "k2")])
    assert groups(rec.recommend("me"))["k"] >= 5
    assert ids(rec.recommend("x", context_items=["m1"]))[0][0] == "m"


def test_a_timestamp_ahead_of_the_clock_does_not_outlast_later_clicks(rec):
    rec.ingest([*tastes(), act("me", "a1", timestamp=time.time() + 10_000), act("me", "b1")])
    assert ids(rec.recommend("me"))[0][0] == "b"


@pytest.mark.parametrize(("low", "high"), [(0, 1), (1, 5), (2, 9), (10, 95)])
def test_the_scale_of_ratings_is_told_from_them(rec, low, high):
    rec.ingest(act(user, "first", "rating", value=high) for user in range(20))
    for name, value in ("good", high), ("bad", low):
        rec.ingest(act(user, name, "rating", value=value) for user in range(20, 40))
    scores = {entry.item_id: entry.score for entry in rec.top("rating").items}
    assert scores["good"] == pytest.approx(high, rel=0.2)
    assert scores["bad"] <= low + 1e-6


def test_a_log_whose_ratings_are_all_one_is_implicit_feedback(rec):
    rec.ingest(event | {"event_type": "rating", "value": 1} for event in tastes())
    assert groups(rec.recommend("u100"))["b"] >= 8


@pytest.mark.parametrize("live_first", [True, False])
def test_an_old_log_gives_good_lists_before_or_after_a_live_click(rec, live_first):
    old = [event | {"timestamp": event["timestamp"] - 2 * 10**8} for event in tastes()]
    for events in [[act("me", "c1")], old][:: 1 if live_first else -1]:
        rec.ingest(events)
    assert groups(rec.recommend("me"))["c"] >= 8
    assert groups(rec.recommend("u0"))["a"] >= 8


def test_a_late_event_is_learned_but_does_not_displace_the_live_session(rec):
    rec.ingest([*tastes(), act("me", "a1"), act("me", "b1", timestamp=START)])
    assert ids(rec.recommend("me"))[0][0] == "a"
    assert set(rec.engine.seen("me")) == {"a1", "b1"}


@pytest.fixture
def shop(rec):
    rec.ingest(
        item(
            number,
            categories=["shoes" if number % 100 == 0 else "hats", "all"],
            producer_id=number % 2,
            attributes={"price": number / 10, "tags": [f"t{number % 3}"], "sale": number < 5},
        )
        for number in range(2000)
    )
    rec.ingest(act(f"u{number % 300}", number % 397) for number in range(3000))
    return rec


def test_filters_apply_before_the_list_is_cut(shop):
    everything = set(range(2000))
    for conditions, expected in [
        ({"category": "shoes"}, set(range(0, 2000, 100))),
        ({"category": "shoes", "price": {"lt": 50}}, {0, 100, 200, 300, 400}),
        ({"price": {"gte": 199.7, "lte": 199.8}}, {1997, 1998}),
        ({"price": 0.3}, {3}),
        ({"sale": True, "producer_id": 1}, {1, 3}),
        ({"sale": True, "tags": ["t0", "t1"]}, {0, 1, 3, 4}),
        ({"sale": True, "tags": {"ne": "t0"}, "category": {"not_in": ["shoes"]}}, {1, 2, 4}),
        ({"colour": "red"}, set()),
        ({"category": "all"}, everything),
    ]:
        asked = {"k": 15, "filter": conditions}
        for slate in shop.recommend("x", **asked), shop.similar(7, **asked), shop.top(**asked):
            assert set(map(int, ids(slate))) <= expected
            assert len(slate.items) == min(15, len(expected))


def test_an_item_event_changes_only_what_it_names(shop):
    cheap_shoes = {"category": "shoes", "price": {"lt": 15}}
    assert set(ids(shop.top(filter=cheap_shoes))) == {"0", "100"}
    shop.ingest([item(200, attributes={"price": 1}), item(0, attributes={"price": None})])
    shop.ingest([item(5000, categories=["shoes"], attributes={"price": 2})])
    assert set(ids(shop.top(filter=cheap_shoes))) == {"100", "200", "5000"}
    assert "200" in ids(shop.top(filter=cheap_shoes | {"tags": "t2"}))


def test_the_longest_list_is_full_and_honours_exclusions(shop):
    listed = ids(shop.recommend("u1", 1000, exclude=list(range(900))))
    assert len(set(listed)) == 1000
    assert min(map(int, listed)) >= 900


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ({"k": -1}, "k"),
        ({"k": 1001}, "1000"),
        ({"now": "noon"}, "now"),
        ({"exclude": "a"}, "exclude"),
        ({"filter": {"price": {"under": 3}}}, "under"),
        ({"filter": {"price": {"lt": "3"}}}, "no number"),
        ({"filter": {"price": [[]]}}, "price"),
        ({"after": "nothing"}, "after"),
    ],
)
def test_a_bad_request_names_its_fault(rec, arguments, named):
    with pytest.raises(tidefeed.InputError, match=named):
        rec.recommend("u", **arguments)


def test_context_items_steer_the_list_and_are_left_out_of_it(rec):
    rec.ingest(tastes())
    slate = rec.recommend("x", context_items=["b3", "unknown"])
    assert groups(slate)["b"] >= 8
    assert "b3" not in ids(slate)


def test_a_newcomers_group_and_context_steer_the_list(rec):
    rec.ingest({"kind": "user", "user_id": f"u{user}", "group": user % 3} for user in range(300))
    rec.ingest(event | {"context": {"region": event["item_id"][0]}} for event in tastes())
    rec.ingest([{"kind": "user", "user_id": "new", "group": 2}])
    for slate, group in (
        (rec.recommend("new"), "c"),
        (rec.recommend("x", context={"region": "b"}), "b"),
    ):
        assert ids(slate)[0][0] == group
        assert groups(slate)[group] >= 6


def test_a_new_item_has_neighbours_and_gets_exposure(rec):
    names = {"a": "Trail shoe", "b": "Wool hat", "c": "Steel pan"}
    rec.ingest(
        item(f"{g}{n}", title=f"{names[g]} {n}", categories=[g]) for g in names for n in range(20)
    )
    rec.ingest([*tastes(users=900), item("new", title="Warm wool hat", categories=["b"])])
    assert groups(rec.similar("new"))["b"] == 10
    assert sum("new" in ids(rec.recommend(f"u{user}")) for user in range(100)) >= 5


@pytest.mark.parametrize("policy", ["thompson", "ucb", "epsilon-greedy"])
def test_exploration_leaves_the_first_three_alone_and_takes_its_share(make, policy):
    exploring, plain = make(explore={"share": 0.2, "policy": policy}), make(explore={"share": 0})
    for recommender in exploring, plain:
        recommender.ingest([*tastes(), *(item(f"new{number}") for number in range(30))])
    for user in range(30):
        slate = exploring.recommend(f"u{user}", now=START, record=False)
        assert ids(slate)[:3] == ids(plain.recommend(f"u{user}", now=START, record=False))[:3]
        assert sum("exploring" in entry.reasons[0] for entry in slate.items) == 2


def test_exploration_tries_categories_that_are_unusual_for_the_user(make):
    rec = make(explore={"share": 0.3})
    rec.ingest(
        item(f"{group}{number}", categories=[group]) for group in "abc" for number in range(20)
    )
    rec.ingest(tastes(users=1500))
    tried = [one for one in rec.recommend("u0").items if "different category" in one.reasons[0]]
    assert len(tried) == 3
    assert not any(one.item_id[0] == "a" for one in tried)


@pytest.mark.parametrize("diversity", [{}, {"kernel": "gram"}, {"mode": "block"}])
def test_diversity_spreads_a_list_over_interests(make, diversity):
    spread, plain = make(explore={"share": 0}, diversity=diversity), make(**PLAIN)
    likeness = []
    for recommender in spread, plain:
        recommender.ingest([*tastes(), *(act("me", name) for name in ("a1", "a2", "b1", "b2"))])
        vectors = recommender.engine.vectors(ids(recommender.recommend("me", 6)))
        likeness.append((vectors @ vectors.T).mean())
    assert likeness[0] < likeness[1] - 0.05


def test_a_request_that_is_not_recorded_changes_nothing(rec):
    rec.ingest(tastes())
    digest, slate = rec.engine.digest(), rec.recommend("u1", now=START, record=False)
    assert rec.recommend("u1", now=START, record=False) == slate
    assert rec.engine.digest() == digest
    assert rec.recommend("u1", now=START) == slate
    assert rec.engine.digest() != digest


def test_threads_can_share_a_recommender(rec):
    def visit(user):
        rec.ingest(tastes(users=10, seed=user))
        return len(rec.recommend(user).items)

    with ThreadPoolExecutor(4) as threads:
        assert set(threads.map(visit, range(40))) == {10}
    assert rec.stats()["events"] == 2000
