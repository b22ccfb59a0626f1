from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tidefeed.models.rerank import dpp

SHAPES = [(dpp.GRAM, 1.0, 1.0), (dpp.RBF, 1.0, 0.5), (dpp.RBF, 0.6, 0.9)]


def instance(seed, count=12, dimensions=8):
    rng = np.random.default_rng(seed)
    vectors = rng.normal(size=(count, dimensions))
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    return np.sort(rng.uniform(0.5, 1, count))[::-1], vectors


def select(quality, vectors, shape, window, sliding, length=None):
    picks = np.empty(length or len(quality), np.int64)
    factor = np.empty((window + 2, len(quality)), np.float32)
    quality, vectors = np.array(quality, np.float32), np.array(vectors, np.float32)
    dpp.select(quality, vectors, shape, window, sliding, factor, picks)
    return picks.tolist()


def kernel_matrix(quality, vectors, shape):
    form, alpha, sigma = shape
    likeness = vectors @ vectors.T
    if form == dpp.RBF:
        likeness = alpha * np.exp(-(1 - likeness) / (2 * sigma**2))
    np.fill_diagonal(likeness, 1)
    return np.outer(quality, quality) * likeness


def volume(matrix, subset):
    return np.linalg.det(matrix[np.ix_(subset, subset)])


@pytest.mark.parametrize("shape", SHAPES)
def test_subset_determinants_sum_to_the_normaliser(shape):
    quality, vectors = instance(0, count=6)
    likeness = np.empty((6, 6), np.float32)
    for number in range(6):
        dpp.similarity(vectors.astype(np.float32), number, *shape, likeness[number])
    matrix = np.outer(quality, quality) * likeness
    assert matrix == pytest.approx(kernel_matrix(quality, vectors, shape), abs=1e-5)
    subsets = [subset for size in range(1, 7) for subset in combinations(range(6), size)]
    total = 1 + sum(volume(matrix, subset) for subset in subsets)
    assert total == pytest.approx(np.linalg.det(matrix + np.eye(6)))


@given(st.integers(0, 1000), st.sampled_from(SHAPES), st.integers(1, 6), st.booleans())
def test_it_equals_naive_greedy_determinants(seed, shape, window, sliding):
    quality, vectors = instance(seed)
    matrix, picks = (
        kernel_matrix(quality, vectors, shape),
        select(quality, vectors, shape, window, sliding),
    )
    for position, pick in enumerate(picks):
        start = max(position - window + 1, 0) if sliding else position // window * window
        gains = {n: volume(matrix, [*picks[start:position], n]) for n in picks[position:]}
        assert gains[pick] == pytest.approx(max(gains.values()), rel=1e-3)
    assert sorted(picks) == list(range(12))


@pytest.mark.parametrize("sliding", [True, False])
def test_no_similarity_or_a_window_of_one_sorts_by_quality(sliding):
    quality, vectors = instance(1)
    assert select(quality, vectors, (dpp.RBF, 0.0, 1.0), 5, sliding) == list(range(12))
    assert select(quality, vectors, SHAPES[0], 1, sliding) == list(range(12))


def test_the_worked_example_and_filling_by_score_once_gains_reach_zero():
    vectors = [(1, 0), (0.8, 0.6), (0, 1), (0.6, 0.8)]
    assert select([1, 0.9, 0.7, 0.1], vectors, SHAPES[0], 4, False) == [0, 2, 1, 3]


@pytest.mark.parametrize("sliding", [True, False])
def test_an_indefinite_kernel_or_equal_items_still_give_a_full_list(sliding):
    quality, vectors = instance(2, count=40, dimensions=2)
    assert sorted(select(quality, vectors, (dpp.RBF, 10.0, 1.0), 6, sliding)) == list(range(40))
    quality, crowded = instance(3, count=400, dimensions=3)
    for shape in SHAPES:
        assert sorted(select(quality, crowded[np.arange(400) % 7], shape, 64, sliding)) == list(
            range(400)
        )
    quality = quality[:40]
    assert select(quality, [(1, 0)] * 40, SHAPES[0], 6, sliding) == list(range(40))
