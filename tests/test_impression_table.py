"""The table that the trained rankers learn from."""

import random

import numpy as np
import pytest
from scenes import START, act, ids, item, medley, shown, tastes

import tidefeed
from tidefeed.state.impressions import labels, table

ON = {"model": "gbdt"}
NOW = START + 100_000


def slates_of(rec):
    return labels.labelled(labels.gather(rec.engine.memory))


def outcomes(rec):
    """For each slate, each shown item with the number of steps that it led to."""
    # Slates long after the rest, so that none of those is too new to have a label.
    rec.ingest([shown("later", ["z"], timestamp=NOW + 10**6 + turn) for turn in range(3)])
    found, names = slates_of(rec).slates, rec.engine.memory.catalogue.ids
    rows = zip(found.items.tolist(), found.depths.tolist(), strict=True)
    slates = [[next(rows) for _ in range(size)] for size in found.sizes]
    every = [" ".join(f"{names[number]}{depth}" for number, depth in one) for one in slates]
    return [one for one in every if one != "z0"]


def at(seconds, **fields):
    return {"timestamp": NOW + seconds, **fields}


def test_with_no_ranker_nothing_is_kept(rec):
    rec.ingest([*tastes(users=9), shown("u1", ["a1"])])
    request = tidefeed.serving.messages.RecommendRequest(user_id="u1")
    assert rec.engine.answer(request)[1].inputs == b""
    assert rec.engine.memory.impressions is None


def test_actions_join_the_latest_showing_within_the_window(make):
    rec = make(ranker=ON, learning={"attribution_minutes": 10})
    rec.ingest(
        [
            act("u", "d", "click", **at(-5)),
            shown("u", list("abcd"), **at(0)),
            act("u", "a", "click", **at(1)),
            act("v", "b", "purchase", **at(2)),
            act("u", "c", "dislike", **at(3)),
            act("u", "d", "view", **at(4)),
            shown("u", list("bae"), **at(10)),
            act("u", "b", "cart", **at(11)),
            act("u", "a", "purchase", **at(609)),
            act("u", "e", "click", **at(611)),
        ]
    )
    assert outcomes(rec) == ["a1 b0 c0 d0", "b2 a3 e0"]


def test_views_count_where_no_clicks_are_sent(make):
    rec = make(ranker=ON)
    rec.ingest([shown("u", list("ab"), **at(0)), act("u", "b", **at(0))])
    assert outcomes(rec) == ["a0 b1"]


def test_a_stray_click_does_not_void_the_views(make):
    rec = make(ranker=ON)
    for user in range(12):
        rec.ingest(
            [shown(user, ["a"], **at(0)), act(user, "a", "view" if user else "click", **at(1))]
        )
    assert outcomes(rec) == ["a1"] * 12


def test_what_counts_against_an_item_is_no_click(make):
    rec = make(ranker=ON, weights={"like": 0})
    rated = [act("u", name, "rating", **at(1, value=stars)) for name, stars in (("a", 1), ("b", 4))]
    rec.ingest([shown("u", list("abcd"), **at(0)), *rated, act("u", "c", "like", **at(2))])
    rec.ingest(act("u", "d", "rating", **at(3)))
    assert outcomes(rec) == ["a0 b1 c0 d1"]


def test_a_slate_id_outweighs_the_order(make):
    rec = make(ranker=ON)
    rec.ingest(
        [
            shown("u", list("ab"), **at(0, slate_id="one")),
            shown("u", list("ab"), **at(1, slate_id="two")),
            act("u", "a", "click", **at(2, slate_id="one")),
            act("u", "b", "click", **at(3, slate_id="another")),
        ]
    )
    assert outcomes(rec) == ["a1 b0", "a0 b0"]


def test_an_impression_after_its_click_is_left_out(make):
    rec = make(ranker=ON)
    rec.ingest([act("u", "a", "click", **at(5)), shown("u", list("ab"), **at(0))])
    rec.ingest([shown("u", list("ab"), **at(5)), shown("u", list("cd"), **at(5))])
    # As from a beacon that is sent on leaving the page.
    rec.ingest(
        [act("v", "e", "click", **at(6, slate_id=1)), shown("v", ["e"], **at(9, slate_id=1))]
    )
    assert (outcomes(rec), slates_of(rec).late) == (["c0 d0"], 3)


def test_a_purchase_after_logging_in_counts_until_the_user_is_forgotten(make):
    rec = make(ranker=ON)
    rec.ingest([shown("guest", list("ab"), **at(0)), shown("other", list("bc"), **at(0))])
    rec.ingest({"kind": "merge", "user_id": "u", "from_user_id": "guest"})
    rec.ingest(act("u", "b", "purchase", **at(9)))
    assert outcomes(rec) == ["a0 b3", "b0 c0"]
    assert rec.engine.export("u")["ranker_table"] == {
        "lists": [{"time": NOW, "items": ["a", "b"]}],
        "actions": [{"time": NOW + 9, "item_id": "b", "action": "purchase"}],
    }
    rec.ingest({"kind": "forget", "user_id": "u"})
    assert outcomes(rec) == ["b0 c0"]
    rings = rec.engine.memory.impressions.copy()
    assert not rings["deeds"]["item"].any()
    assert not rings["showings"]["inputs"][:2].any()


def test_an_impression_settles_what_a_served_slate_showed(make):
    rec = make(ranker=ON)
    rec.ingest([item(name) for name in "abcd"])
    trusted = ids(rec.recommend("u", 2, now=NOW))
    rec.ingest(shown("v", ["d"], **at(0)))
    rec.recommend("never drawn", 2, now=NOW)
    slate = rec.recommend("w", 4, now=NOW)
    first, _, third, fourth = ids(slate)
    mine = at(1, slate_id=slate.slate_id)
    rec.ingest([act("w", first, "click", **mine), shown("w", [third, first], **mine)])
    rec.ingest(shown("w", [first, fourth], **mine))
    assert outcomes(rec) == ["{}0 {}0".format(*trusted), "d0", f"{third}0 {first}1 {fourth}0"]


def test_slates_too_new_for_a_purchase_are_held_back(make):
    rec = make(ranker=ON)
    for turn in range(20):
        rec.ingest(shown(f"u{turn}", ["a"], **at(100 * turn)))
        if turn < 17:
            rec.ingest(act(f"u{turn}", "a", "purchase", **at(100 * turn + 250)))
    assert slates_of(rec).slates.depths.tolist() == [3] * 17


def test_a_reported_impression_has_the_inputs_that_a_request_would_have(make):
    wanted = ["b3", "a1", "a2", "c7"]
    prices = [
        item(name, attributes={"price": 9 + len(name) * turn}) for turn, name in enumerate(wanted)
    ]
    past = [*prices, *tastes(), act("u0", "b3", "cart", **at(-9)), shown("u0", ["a1"], **at(-5))]
    reported, served = make(ranker=ON), make(ranker=ON)
    reported.ingest([*past, shown("u0", wanted, **at(0)), act("u0", "a1", "click", **at(0))])
    served.ingest(past)
    served.recommend("u0", 4, now=NOW, candidates=wanted, exclude_seen=False)
    one, other = (rec.engine.memory.impressions.copy() for rec in (reported, served))
    rows, other_rows = (np.sort(rings["showings"][-4:], order="item") for rings in (one, other))
    assert np.array_equal(rows["inputs"], other_rows["inputs"])
    assert one["slates"]["setting"][-1] == other["slates"]["setting"][-1]
    assert np.count_nonzero(rows["inputs"].any(axis=0)) > 35


def test_a_log_with_no_impressions_gives_lists_of_the_next_item_and_rivals(make):
    rec = make(ranker=ON)
    rec.ingest(tastes(users=60))
    found = slates_of(rec)
    assert found.is_organic
    assert found.slates.clicked == len(found.slates) > 100
    assert found.slates.sizes.max() == 10
    assert (found.slates.positions == 1).all()


def test_the_table_is_bounded_and_keeps_only_slates_whose_actions_it_has(make, monkeypatch):
    for name, length in {"SLATES": 16, "SHOWINGS": 32, "DEEDS": 8}.items():
        monkeypatch.setattr(table, name, length)
    for width, kept in ((2, 8), (5, 6)):
        rec = make(ranker=ON)
        for turn in range(30):
            names = [f"i{turn + place}" for place in range(width)]
            rec.ingest([shown(turn, names, **at(turn)), act(turn, names[1], "click", **at(turn))])
        found = slates_of(rec).slates
        assert found.depths.tolist() == [0, 1, 0, 0, 0][:width] * kept


def test_other_attributes_start_the_table_afresh_and_a_share_of_users_thins_it(tmp_path):
    def fill(**settings):
        with tidefeed.Recommender(tmp_path, {"ranker": ON | settings}) as rec:
            rec.ingest([shown(user, ["a"], **at(0)) for user in range(100)])
            return len(slates_of(rec).slates)

    assert (fill(), fill()) == (100, 200)
    assert fill(attributes=["weight"], user_share=0.25) == pytest.approx(25, abs=3)


def test_a_retired_items_rows_do_not_pass_to_the_next_with_its_number(make):
    rec = make(ranker=ON, retention={"spare_items": 4})
    for turn in range(12):
        rec.ingest(act(turn, f"i{turn}:", **at(2 * turn)))
        rec.ingest(
            [shown("u", [f"i{turn}:"], **at(2 * turn)), act("u", f"i{turn}:", **at(2 * turn))]
        )
    kept = outcomes(rec)
    assert 0 < len(kept) < 6
    assert kept == [f"i{turn}:1" for turn in range(12 - len(kept), 12)]


def test_a_user_past_the_daily_caps_adds_no_slates(make):
    rec = make(ranker=ON, learning={"daily_events_per_user": 1})
    rec.ingest([shown("bot", list("abcdefghij"), **at(turn)) for turn in range(50)])
    assert len(slates_of(rec).slates) == 4


@pytest.mark.parametrize("seed", range(3))
def test_the_table_is_a_function_of_the_log(tmp_path, seed):
    events = [act(f"u{turn % 7}", f"i{turn * turn % 11}", timestamp=START) for turn in range(30)]
    events, rng, config = events + medley(300, seed), random.Random(seed), {"ranker": ON}
    with tidefeed.Recommender(tmp_path / "whole", config) as whole:
        whole.ingest(events)
        digest = whole.engine.digest()
        assert len(slates_of(whole).slates) > 0
    while events:
        with tidefeed.Recommender(tmp_path / "cut", config) as cut:
            for size in [rng.randrange(1, 20) for _ in range(12)]:
                cut.ingest(events[:size])
                cut.recommend("u1", record=False)
                del events[:size]
            assert events or cut.engine.digest() == digest
