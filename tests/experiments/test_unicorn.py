from collections import Counter
from itertools import permutations, product
from random import Random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tidefeed.serving import unicorn
from tidefeed.serving.assignment import assign
from tidefeed.serving.unicorn import Split, blend


def blended(control, treatment, treated, mixing=1.0, seed=0):
    split = Split(str, {str(item) for item in treated}.__contains__, 0.3)
    return list(blend(control, treatment, split, mixing, Random(seed).random))


def position_chances(treatment, producers, share, monkeypatch, rule=unicorn.control_first):
    """Exactly, over all assignments and coins: P(position | arm, rank under that arm)."""
    control, chances, asked = range(len(treatment)), np.zeros((2, *[len(treatment)] * 2)), []
    monkeypatch.setattr(unicorn, "control_first", lambda *tie: asked.append(rule(*tie)) or 0.5)
    names = sorted(set(producers))
    for arms in product((0, 1), repeat=len(names)):
        arm_of = dict(zip(names, arms, strict=True))
        split, chance = Split(producers.__getitem__, arm_of.get, share), (1 - share, share)
        asked.clear()
        list(blend(control, treatment, split, 1, float))
        ties = np.clip(asked, 0, 1)
        for coins in product((0, 1), repeat=len(ties)):
            weight = np.prod([chance[arm] for arm in arms]) * np.abs(np.array(coins) - ties).prod()
            for position, item in enumerate(
                blend(control, treatment, split, 1, iter(coins).__next__)
            ):
                arm = arm_of[producers[item]]
                chances[arm, (control, treatment)[arm].index(item), position] += (
                    weight / chance[arm]
                )
    return chances


@pytest.mark.parametrize("share", [0.1, 0.5, 0.75])
def test_a_rank_has_the_same_positions_in_either_arm(share, monkeypatch):
    larger = [tuple(Random(size).sample(range(size), size)) for size in (5, 6, 7)]
    for treatment in [*permutations(range(4)), *larger]:
        chances = position_chances(treatment, "abcdefg"[: len(treatment)], share, monkeypatch)
        np.testing.assert_allclose(chances[0], chances[1], atol=1e-12)


def test_a_fair_coin_favours_the_larger_arm(monkeypatch):
    chances = position_chances((1, 0, 2), "abc", 0.1, monkeypatch, lambda *_: 0.5)
    assert chances[:, 0, 0] == pytest.approx([0.95, 0.55])


def test_ties_allow_for_a_producers_other_items(monkeypatch):
    # Producer a has an item above rank 2 in both rankings, which changes nothing between them.
    chances = position_chances((0, 2, 1), "aab", 0.1, monkeypatch)
    np.testing.assert_allclose(chances[0], chances[1], atol=1e-12)


orders = st.permutations(range(6))
arms = st.sets(st.integers(0, 5))


@given(orders, arms, st.sampled_from([0, 0.5, 1]))
def test_equal_rankings_give_the_control_order(order, treated, mixing):
    assert blended(order, order, treated, mixing) == order


@given(orders, orders, arms)
def test_without_mixing_no_control_item_moves(control, treatment, treated):
    result = blended(control, treatment, treated, mixing=0)
    assert all(result.index(item) == control.index(item) for item in set(control) - treated)
    assert [i for i in result if i in treated] == [i for i in treatment if i in treated]


@given(st.permutations(range(5)), arms)
def test_full_mixing_has_the_least_squared_rank_error(treatment, treated):
    ideal = [treatment.index(item) if item in treated else item for item in range(5)]

    def error(order):
        return sum((position - ideal[item]) ** 2 for position, item in enumerate(order))

    assert error(blended(range(5), treatment, treated)) == min(map(error, permutations(range(5))))


@given(orders, orders, arms, st.integers(0, 6), st.integers(0, 6), st.sampled_from([0, 0.5, 1]))
def test_an_item_is_shown_once_if_its_own_arm_ranks_it(first, second, treated, a, b, mixing):
    wanted = (set(first[:a]) - treated) | (set(second[:b]) & treated)
    assert sorted(blended(first[:a], second[:b], treated, mixing)) == sorted(wanted)


def arms_of(shares, salt="s"):
    return [assign(str(unit), salt, shares) for unit in range(5000)]


def test_units_fall_into_variants_by_their_shares():
    counts = Counter(arms_of({"control": 0.5, "new": 0.1, "off": 0}))
    assert counts == pytest.approx({"control": 2500, "new": 500, None: 2000}, abs=100)


def test_assignment_is_fixed_for_good():
    assert "".join(arms_of({"a": 0.5, "b": 0.5})[:16]) == "bbaabbbabbabaaba"
    assert arms_of({"a": 0.5, "b": 0.5}) == arms_of({"b": 0.5, "a": 0.5})


def test_salts_are_independent():
    halves = {"a": 0.5, "b": 0.5}
    pairs = Counter(zip(arms_of(halves, "one"), arms_of(halves, "two"), strict=True))
    assert list(pairs.values()) == pytest.approx([1250] * 4, abs=100)


def test_a_ramp_moves_units_only_into_the_variants_that_grew():
    def moves(before, after):
        return {(a, b) for a, b in zip(arms_of(before), arms_of(after), strict=True) if a != b}

    assert moves({"a": 0.1, "b": 0.1}, {"a": 0.5, "b": 0.5}) == {(None, "a"), (None, "b")}
    assert moves({"a": 0.9, "b": 0.1}, {"a": 0.5, "b": 0.5}) == {("a", "b")}
