import numpy as np
import pytest
from scipy import stats

from tidefeed.intervals import Estimate, difference, estimate, ratio


def test_plain_rows_get_students_interval():
    values = np.random.default_rng(0).normal(0.5, 1, 12)
    ours, theirs = estimate(values), stats.ttest_1samp(values, 0)
    assert (ours.low, ours.high) == pytest.approx(theirs.confidence_interval())
    assert ours.p_value == pytest.approx(theirs.pvalue)


def test_two_samples_get_welchs_interval():
    random = np.random.default_rng(1)
    few, many = random.normal(1, 3, 8), random.normal(0, 1, 50)
    ours, theirs = (
        difference(estimate(few), estimate(many)),
        stats.ttest_ind(few, many, equal_var=False),
    )
    assert (ours.low, ours.high) == pytest.approx(theirs.confidence_interval())


def test_copies_of_a_row_add_no_confidence():
    values = np.arange(6.0)
    copied = estimate(np.repeat(values, 9), np.repeat(list("abcdef"), 9))
    assert copied.stderr == pytest.approx(estimate(values).stderr)


def test_intervals_cover_the_truth_only_if_they_know_the_clusters():
    random, covered = np.random.default_rng(2), []
    for _ in range(600):
        users = np.repeat(np.arange(150), random.geometric(0.15, 150))
        hits = random.random(len(users)) < random.beta(1, 3, 150)[users]
        covered.append(
            [one.low < 0.25 < one.high for one in (estimate(hits, users), estimate(hits))]
        )
    clustered, naive = np.mean(covered, axis=0)
    assert 0.92 < clustered < 0.97
    assert naive < 0.8


def test_a_ratio_of_totals_equals_the_clustered_mean_of_their_rows():
    assert ratio([1, 3, 0], [2, 3, 1]) == estimate([0, 1, 1, 1, 1, 0], [0, 0, 1, 1, 1, 2])


def test_one_cluster_or_no_change_proves_nothing():
    alone, same = estimate([1, 3], ["ann", "ann"]), estimate([0, 0, 0])
    assert alone == Estimate(2.0)
    assert difference(alone, same) == Estimate(2.0)
    assert not any(one.is_significant for one in (alone, same, difference(same, same)))
