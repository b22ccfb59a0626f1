from itertools import product

import numpy as np
import pytest

from tidefeed.errors import InputError
from tidefeed.experiments.estimators import Sample, coefficients, effective_size, evaluate, terms

LOGGING = np.array([[0.5, 0.5], [0.25, 0.75]])
TARGET = np.array([[1, 0], [0.5, 0.5]])
REWARDS = np.array([[0.4, 0.1], [0.3, 0]])
EVERY_DRAW = np.array(list(product([0, 1], [0, 1, 1, 1])))  # as often as it is logged


def sample_of(draws, target=TARGET, logging=LOGGING, rewards=REWARDS):
    slots = np.arange(draws.shape[1])
    ratios, earned = (target / logging)[slots, draws], rewards[slots, draws].sum(axis=1)
    return Sample(ratios, earned, np.arange(len(draws)))


def test_the_worked_example():
    sample = sample_of(np.repeat(EVERY_DRAW, 3, axis=0))
    found = terms(sample)
    assert [values.mean() for values in found.values()] == pytest.approx([0.55] * 5)
    assert coefficients(found["pi"], sample.ratios - 1) == pytest.approx([0.475, 0.7])
    assert found["pi"].var() == pytest.approx(0.435833, abs=1e-6)
    assert found["per_slot_variates"].var() == pytest.approx(0.046875)


def test_cross_fitting_is_exactly_unbiased_on_three_slates_where_plugging_in_is_not():
    found = [terms(sample_of(np.array(draws))) for draws in product(EVERY_DRAW, repeat=3)]
    assert np.mean([one["cross_fitted"] for one in found]) == pytest.approx(0.55)
    assert abs(np.mean([one["per_slot_variates"] for one in found]) - 0.55) > 0.01


def test_intervals_cover_the_truth_and_variates_narrow_them():
    random = np.random.default_rng(0)
    runs = [evaluate(sample_of(random.choice(EVERY_DRAW, 400))).values for _ in range(200)]
    for name in runs[0]:
        assert 0.9 < np.mean([run[name].low < 0.55 < run[name].high for run in runs]) < 0.99
    errors = {name: np.std([run[name].mean for run in runs]) for name in runs[0]}
    assert errors["cross_fitted"] < errors["pi"] / 2


def test_the_logging_policy_is_worth_what_it_earned():
    draws = np.repeat(EVERY_DRAW, 30, axis=0)
    result = evaluate(sample_of(draws, LOGGING), baseline=sample_of(draws))
    assert result.effective_slates == pytest.approx(240)
    assert [one.mean for one in result.values.values()] == pytest.approx([0.325] * 5)
    assert [one.mean for one in result.changes.values()] == pytest.approx([0.325 - 0.55] * 5)


def test_effective_size_counts_the_slates_that_carry_weight():
    assert effective_size(np.array([4.0, 0, 0, 0, 4, 0, 0, 0])) == 2


def test_slots_that_share_a_pool_are_refused():
    draws = np.array([np.random.default_rng(seed).permutation(3)[:2] for seed in range(600)])
    sample = sample_of(draws, np.eye(3)[:2], np.full((2, 3), 1 / 3), np.ones((2, 3)))
    with pytest.raises(InputError, match=r"does not factorise.*slot 1.*slot 2"):
        evaluate(sample)


def test_a_target_that_wants_what_was_never_logged_is_refused():
    with pytest.raises(InputError, match=r"no support.*slot 1.*averages 0.5"):
        evaluate(sample_of(np.repeat(EVERY_DRAW, 30, axis=0), TARGET * [[0.5], [1]]))


def test_a_handful_of_slates_is_refused():
    with pytest.raises(InputError, match="too little data"):
        evaluate(sample_of(EVERY_DRAW))
