from itertools import product

import numpy as np
import pytest
from dpp_users import take
from scipy.optimize import approx_fprime

from tidefeed.experiments.likelihood import Choices, _likelihood, fit


def planted(alpha, sigma, slates=4000, length=6):
    random = np.random.default_rng(0)
    vectors = random.normal(size=(slates, length, 3)) + 0.7
    vectors /= np.linalg.norm(vectors, axis=2, keepdims=True)
    distances = 1 - vectors @ vectors.transpose(0, 2, 1)
    scores = random.uniform(0.02, 0.3, (slates, length))
    quality = np.sqrt(8 * scores / np.arange(1, length + 1))
    taken = take(distances, quality, alpha, sigma, random)
    return Choices(distances, scores, taken, np.arange(slates))


def test_the_chances_of_all_sets_add_up_to_one_and_the_gradient_is_right():
    distances, scores, _, _ = planted(0.5, 0.5, 1, 3)
    point, scored = np.array([0.8, -0.5, 0.7, -1, 0.3, 0, -0.4]), np.array([[True, False, True]])

    def measure(point, taken):
        return _likelihood(point, distances, np.log(scores) * scored, scored, np.array([taken]))

    sets = list(product([False, True], repeat=3))
    assert sum(np.exp(measure(point, taken)[0]) for taken in sets) == pytest.approx(1)
    numeric = approx_fprime(point, lambda moved: measure(moved, sets[3])[0])
    assert measure(point, sets[3])[1][0] == pytest.approx(numeric, abs=1e-5)


@pytest.mark.parametrize(("alpha", "sigma"), [(0.9, 0.3), (0.6, 0.7)])
def test_a_planted_kernel_is_recovered(alpha, sigma):
    found = fit(planted(alpha, sigma))
    assert found.alpha.mean == pytest.approx(alpha, abs=min(0.1, 3 * found.alpha.stderr))
    assert found.sigma.mean == pytest.approx(sigma, abs=min(0.2, 3 * found.sigma.stderr))
    assert found.slope == pytest.approx(1, abs=0.1)
    assert found.p_value < 1e-6


def test_independent_choices_give_no_evidence_of_a_kernel():
    assert fit(planted(0, 0.3)).p_value > 0.05
