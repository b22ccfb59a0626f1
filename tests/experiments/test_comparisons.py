import numpy as np
import pytest
from scipy.stats import binomtest

from tidefeed.experiments.comparisons import by_shuffling, by_welch, sample_ratio
from tidefeed.intervals import estimate


def test_the_sample_ratio_check_is_a_binomial_test():
    fine = sample_ratio({"a": 520, "b": 480}, {"a": 0.2, "b": 0.2})
    assert fine.p_value == pytest.approx(binomtest(520, 1000).pvalue)
    assert not fine.mismatch
    assert sample_ratio({"a": 9000, "b": 850}, {"a": 0.9, "b": 0.1}).mismatch
    assert sample_ratio({"a": 50, "b": 50}, {"a": 0.4, "b": 0.4, "lost": 0.2}).mismatch
    assert not sample_ratio({}, {"a": 0.5, "b": 0.5}).mismatch


@pytest.mark.parametrize(("treated", "least"), [(100, 0), (900, 0.03)])
def test_a_rare_outcome_raises_no_more_false_alarms_than_it_should(treated, least):
    runs = np.random.default_rng(0).random((1000, 900 + treated)) < 0.01
    alarms = [by_welch(estimate(run[900:]), estimate(run[:900])).significant for run in runs]
    assert least <= np.mean(alarms) < 0.06


def test_arms_with_no_spread_give_no_interval():
    change = by_welch(estimate([1, 1]), estimate([0, 0]))
    assert (change.difference, change.low, change.significant) == (1, None, False)


def test_shuffling_holds_its_level_on_heavy_tails_at_a_lopsided_split():
    outcomes = np.random.default_rng(1).lognormal(0, 2, (60, 1000))
    is_treated = np.arange(60) < 6
    assert 0.03 < np.mean([one.significant for one in by_shuffling(outcomes, is_treated)]) < 0.07


def test_the_interval_covers_a_planted_lift_and_agrees_with_the_test():
    outcomes = np.random.default_rng(2).lognormal(0, 0.5, (80, 500))
    is_treated = np.arange(80) < 40
    outcomes[is_treated] *= 1.3
    changes, bases = by_shuffling(outcomes, is_treated), outcomes[~is_treated].mean(axis=0)
    covered = [one.low < 0.3 * base < one.high for one, base in zip(changes, bases, strict=True)]
    assert 0.92 < np.mean(covered) < 0.98
    assert all(one.significant == (one.low > 0) for one in changes)


def test_an_outcome_that_nobody_had_is_no_change():
    (change,) = by_shuffling(np.zeros((10, 1)), np.arange(10) < 5)
    assert (change.difference, change.low, change.high, change.p_value) == (0, None, None, 1)
