"""Placements and rules: what a site can ask of a list."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scenes import START, act, ids, item, shown, tastes

import tidefeed
from tidefeed.config import load_config
from tidefeed.config.placements import ONLINE_SOURCES
from tidefeed.models import stages
from tidefeed.streams.records import Served

DAY = 86_400
NOW = START + 20_000
NAMES = [f"{group}{number}" for group in "abc" for number in range(20)]
SHOP = [
    *(
        item(name, categories=[name[0]], producer_id=f"p{n % 5}", attributes={"price": n})
        for n, name in enumerate(NAMES)
    ),
    *tastes(),
    act("me", "a1", timestamp=NOW - 60),
    act("me", "a2", "purchase", timestamp=NOW - 30),
]


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    with tidefeed.Recommender(tmp_path_factory.mktemp("shop")) as rec:
        rec.ingest(SHOP)
        yield rec


@pytest.fixture
def placed(make):
    def placed(**placement):
        rec = make(placements={"here": placement})
        rec.ingest(SHOP)
        return rec

    return placed


def here(rec, k=10, now=NOW, **arguments):
    return rec.recommend("me", k, now=now, placement="here", **arguments)


def test_placements_inherit_from_the_sections_and_the_default():
    config = load_config(
        {
            "explore": {"share": 0.2},
            "placements": {
                "cart": {"explore": {"policy": "ucb"}, "filter": {"category": "a"}},
                "default": {"filter": {"stock": {"gt": 0}}, "caps": {"category": 3}},
            },
        }
    )
    cart = config.placement("cart")
    assert (cart.explore.share, cart.explore.policy, cart.caps) == (0.2, "ucb", {"category": 3})
    assert cart.filter == {"stock": {"gt": 0}, "category": "a"}
    assert config.placement("elsewhere") == config.placements["default"]
    assert load_config(config) == config


@pytest.mark.parametrize(
    ("placement", "named"),
    [
        ({"cap": {}}, "`cap` - at `placements.home`"),
        ({"sources": ["magic"]}, r"placements.home.sources\[0\]"),
        ({"explore": {"share": 2}}, "placements.home.explore.share"),
        ({"filter": {"price": {"under": 5}}}, "placements.home.filter"),
        ({"boosts": [{"filter": {"price": {"lt": "x"}}, "by": 2}]}, r"home.boosts\[0\].filter"),
        (3, "`home` must be inside"),
    ],
)
def test_a_bad_placement_is_refused_at_the_start_by_its_key(tmp_path, placement, named):
    with pytest.raises(tidefeed.ConfigError, match=named):
        tidefeed.Recommender(tmp_path, {"placements": {"home": placement}})
    tidefeed.Recommender(tmp_path).close()


def test_a_placements_filter_holds_on_every_path(placed):
    rec = placed(filter={"category": "c"}, pins=[{"item_id": "a5"}], explore={"share": 1})
    lists = [
        here(rec, 30),
        here(rec, candidates=["a7", "c1", "new"]),
        rec.similar("a1", 30, placement="here"),
        rec.top("trending", 30, placement="here"),
    ]
    assert [len(slate.items) for slate in lists] == [20, 1, 20, 20]
    assert {name[0] for slate in lists for name in ids(slate)} == {"c"}
    rec.ingest([item("c1", categories=["a"]), item("a9", categories=["c"])])
    assert {"a9", "c1"} & set(ids(here(rec, 30))) == {"a9"}


def test_age_goes_by_publication_or_else_by_the_first_visit(placed):
    rec = placed(max_age_days=2)
    later = NOW + 3 * DAY
    rec.ingest(
        [
            item("dated", published_at=later - DAY),
            item("stale", published_at=START),
            item("undated"),
            act("other", "visited", timestamp=later),
            act("other", "stale", timestamp=later),
            act("other", "b1", timestamp=later),
        ]
    )
    assert set(ids(here(rec, now=later))) == {"dated", "undated", "visited"}
    assert len(here(rec).items) == 10


@pytest.mark.parametrize(
    ("placement", "days", "back"),
    [
        ({}, 99, set()),
        ({"repeat": "always"}, 0, {"a1", "a2"}),
        ({"repeat": "unbought"}, 99, {"a1"}),
        ({"repeat_after_days": 7}, 6, set()),
        ({"repeat_after_days": 7}, 8, {"a1", "a2"}),
        ({"repeat": "unbought", "repeat_after_days": 7}, 6, {"a1"}),
    ],
)
def test_repeat_rules(placed, placement, days, back):
    rec, own = placed(**placement), {"a1", "a2", "a3"}
    rec.ingest([act("me", "a3", "dislike", timestamp=NOW)])
    assert own & set(ids(here(rec, 60, NOW + days * DAY))) == back
    assert own & set(ids(here(rec, 60, NOW + days * DAY, exclude_seen=True))) == set()


def test_a_boost_reaches_items_that_no_source_found(placed):
    rec = placed(boosts=[{"filter": {"brand": "ours"}, "by": 1e6}])
    rec.ingest(item(f"x{n}", attributes={"brand": "ours" if n < 2 else "x"}) for n in range(3000))
    assert set(ids(here(rec))[:2]) == {"x0", "x1"}
    buried = here(rec, boosts=[{"filter": {"category": "a"}, "by": 1e-6}], record=False)
    assert all(name[0] != "a" for name in ids(buried)[:5])


def test_pins_keep_their_positions_across_pages_and_yield_to_eligibility(placed):
    pins = [("c0", 1), ("c1", 1), ("a1", 3), ("missing", 4), ("c2", 5), ("c3", 7)]
    rec = placed(pins=[{"item_id": name, "position": position} for name, position in pins])
    first = here(rec, 5)
    second = here(rec, 5, after=first.slate_id)
    names = ids(first) + ids(second)
    assert [names.index(name) + 1 for name in ("c0", "c1", "c2", "c3")] == [1, 2, 5, 7]
    assert first.items[0].reasons == ["pinned"]
    assert len(set(names) - {"a1", "missing"}) == 10


def test_caps_refill_from_beyond_the_shortlist(make):
    rec = make(placements={"here": {"caps": {"category": 2}}})
    rec.ingest(item(f"{kind}{n}", categories=[kind]) for kind in "vwxyz" for n in range(400))
    rec.ingest([*tastes("v", 300, 400), act("me", "v1")])
    assert Counter(name[0] for name in ids(here(rec, 12))) == dict.fromkeys("vwxyz", 2)


@settings(max_examples=60)
@given(
    k=st.integers(0, 30),
    category=st.integers(1, 12),
    producer=st.integers(1, 12),
    cheapest=st.integers(0, 60),
    pin=st.sampled_from(NAMES),
    position=st.integers(1, 30),
    exclude=st.lists(st.sampled_from(NAMES), max_size=9),
)
def test_rules_hold_together(shop, k, category, producer, cheapest, pin, position, exclude):
    arguments = {
        "now": NOW,
        "record": False,
        "exclude": exclude,
        "filter": {"price": {"gte": cheapest}},
        "caps": {"category": category, "producer_id": producer},
        "pins": [{"item_id": pin, "position": position}],
    }
    names = ids(shop.recommend("me", k, **arguments))
    eligible = set(NAMES[cheapest:]) - {"a1", "a2", *exclude}
    categories = Counter(name[0] for name in names)
    producers = Counter(NAMES.index(name) % 5 for name in names)
    assert len(set(names)) == len(names) <= k
    assert set(names) <= eligible
    assert max(categories.values(), default=0) <= category
    assert max(producers.values(), default=0) <= producer
    if pin in eligible and position <= k:
        assert names.index(pin) == min(position, len(names)) - 1
    for name in eligible - set(names) if len(names) < k else ():
        assert categories[name[0]] == category or producers[NAMES.index(name) % 5] == producer
    for name in (pin, "b7"):
        assert (shop.why_not("me", name, k, **arguments).cause == "shown") == (name in names)


@pytest.mark.parametrize("reported", [True, False])
def test_an_ignored_item_tires_and_recovers(placed, reported):
    rec = placed(explore={"share": 0})
    best = ids(here(rec, 1, record=False))[0]
    for number in range(12):
        if reported:
            rec.ingest(shown("me", [best], slate_id=number, timestamp=NOW))
        else:
            here(rec, 1, candidates=[best])
    assert best not in ids(here(rec, 5, record=False))
    assert rec.why_not("me", best, 5, now=NOW, placement="here").cause == "fatigue"
    assert best in ids(here(rec, 10, NOW + 60 * DAY, record=False))


def test_a_callers_candidates_come_back_ranked_and_page(placed):
    rec, offered = placed(), ["new", "c3", "a7", "b4", "a1", "a7", "newer"]
    first = here(rec, 4, candidates=offered)
    assert (ids(first)[0], set(ids(first)[1:3]), ids(first)[3]) == ("a7", {"b4", "c3"}, "new")
    assert ids(here(rec, 4, candidates=offered, after=first.slate_id)) == ["newer"]
    assert ids(here(rec, candidates=[])) == []
    assert rec.stats()["items"] == len(NAMES)


def test_sources_can_be_switched_off(placed):
    def sources(rec):
        here(rec)
        return set(rec.stats()["sources"])

    assert "neighbours" in sources(placed(sources=ONLINE_SOURCES))
    assert sources(placed(sources=["trending"])) <= {"trending", "catalogue", "exploration"}
    assert len(here(placed(sources=[])).items) == 10


def test_reasons_name_the_item_before_and_the_category(shop):
    assert "often follows a2" in shop.recommend("me", now=NOW, record=False).items[0].reasons
    entry = shop.recommend("nobody", now=NOW, record=False).items[0]
    assert entry.reasons[0].endswith(f" in {entry.item_id[0]}")


def test_why_not_names_the_cause(placed):
    rec = placed(max_age_days=30, filter={"price": {"ne": 25}})
    changes = {"available": False}, {"expires_at": NOW}, {"published_at": NOW + 1}
    rec.ingest(item(f"b{number}", **change) for number, change in enumerate(changes))
    rec.ingest([item("b3", published_at=NOW - 31 * DAY), *(item(f"x{n}") for n in range(2000))])
    page = here(rec, 3)
    arguments = {"now": NOW, "placement": "here", "exclude": ["b6"], "after": page.slate_id}
    arguments |= {"caps": {"category": 3}}
    following = ids(rec.recommend("me", 3, record=False, **arguments))
    causes = {
        following[0]: "shown",
        ids(page)[0]: "earlier-page",
        min(set(NAMES[3:20]) - {*following, *ids(page)}): "capped",
        "nothing": "unknown",
        "b0": "unavailable",
        "b1": "expired",
        "b2": "unpublished",
        "b3": "too-old",
        "b5": "filtered",
        "b6": "excluded",
        "a1": "seen",
        "x500": "not-found",
        rec.top("trending", 1, filter={"category": "c"}).items[0].item_id: "outranked",
    }
    assert {name: rec.why_not("me", name, 3, **arguments).cause for name in causes} == causes


def test_the_log_holds_what_was_served_and_the_stats_count_clicks(placed):
    rec = placed(explore={"share": 0.5}, pins=[{"item_id": "c0"}])
    slate = here(rec)
    (served,) = next(rec.log.read(rec.log.end - 1)).parts
    assert isinstance(served, Served)
    assert served.scores == [entry.score for entry in slate.items]
    assert np.isfinite(np.frombuffer(served.features, "<f4").reshape(10, stages.INPUTS)).all()
    rec.ingest([act("me", ids(slate)[1], slate_id=slate.slate_id, timestamp=NOW + 5)])
    stats = rec.stats()
    assert (stats["shown_items"], stats["clicks"], stats["click_rate"]) == (10, 1, 0.1)
    credited = Counter(" ".join(served.sources).split())
    assert (stats["sources"], credited["pins"]) == (credited, 1)
    assert min(credited["neighbours"], credited["sessions"]) > 0


def test_a_pin_on_a_later_page_waits_for_it(shop):
    best = ids(shop.recommend("me", 1, now=NOW, record=False))[0]
    arguments = {"now": NOW, "pins": [{"item_id": best, "position": 7}]}
    first = shop.recommend("me", 5, **arguments)
    names = ids(first) + ids(shop.recommend("me", 5, after=first.slate_id, **arguments))
    assert names.index(best) == 6


def test_a_comparison_reads_every_number_of_a_list(rec):
    sizes = {"up": [38, 44], "down": [44, 38], "small": [36, 38], "large": 46}
    rec.ingest(item(name, attributes={"size": size}) for name, size in sizes.items())

    def passing(**test):
        return set(ids(rec.recommend("me", filter={"size": test})))

    assert (passing(gte=42), passing(lt=40)) == ({"up", "down", "large"}, {"up", "down", "small"})
    rec.ingest(item("down", attributes={"size": 44}))
    assert passing(lt=40) == {"up", "small"}


def test_a_retired_item_that_was_withdrawn_is_no_candidate(make):
    rec = make(retention={"spare_items": 100})
    rec.ingest([item("gone", available=False), *(act(n, f"x{n}") for n in range(400))])
    assert rec.why_not("me", "gone").cause == "unknown"
    assert ids(rec.recommend("me", candidates=["gone", "new"])) == ["new"]


def test_why_not_can_name_any_date(rec):
    rec.ingest(item("late", published_at="9999-12-31T23:59:59-05:00"))
    assert "10000-01-01" in rec.why_not("me", "late").explanation
