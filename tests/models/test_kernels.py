"""The shared arithmetic and the window of event ids, against plain Python."""

from collections import Counter, deque

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tidefeed.models import dedupe, kernels
from tidefeed.models.online.tables import TOTALS
from tidefeed.streams.records import ROW


@given(st.floats(1e-30, 1e30))
def test_quick_log(value):
    assert kernels.quick_log(value) == pytest.approx(np.log(value), abs=1e-3)


@pytest.mark.parametrize("elapsed", [300, 300.0, np.uint32(300)])
def test_decay_of_any_number_type(elapsed):
    assert kernels.decay(elapsed, 100.0) == pytest.approx(1 / 8)


def test_uniform_draws_are_uniform():
    random = np.zeros(1, np.uint64)
    counts, _ = np.histogram([kernels.uniform(random) for _ in range(20_000)], 10, (0, 1))
    assert np.abs(counts - 2000).max() < 150


@given(st.lists(st.integers(1, 12), max_size=200))
def test_space_saving_keeps_whatever_is_frequent(stream):
    ids, priorities = np.zeros(4, np.int32), np.zeros(4, np.float32)
    for key in stream:
        assert ids[kernels.claim(ids, priorities, key, 1.0)[0]] == key
    assert priorities.sum() == len(stream)
    assert {key for key, count in Counter(stream).items() if count > len(stream) / 4} <= set(ids)


@given(st.lists(st.just(0.0) | st.floats(1e-4, 1e3), max_size=80), st.integers(0, 30))
def test_strongest_is_a_top_k_to_within_a_band(values, most):
    strengths, chosen = np.array(values, np.float32), np.zeros(31, np.int32)
    count = kernels.strongest(
        strengths, most, np.zeros(kernels.STRENGTH_BANDS + 8, np.int32), chosen
    )
    assert count == len(set(chosen[:count])) == min(most, np.count_nonzero(strengths))
    left_out = np.delete(strengths, chosen[:count])
    assert left_out.max(initial=0) <= 1.0625 * strengths[chosen[:count]].min(initial=np.inf)


@pytest.mark.parametrize("seed", range(3))
def test_the_id_window_equals_a_queue(seed):
    ring, totals = np.zeros(1, dedupe.ID_PAGE), np.zeros(1, TOTALS)
    window, rng = deque(maxlen=dedupe.PAGE), np.random.default_rng(seed)
    keys = np.append(rng.integers(1, 2**64, 900, np.uint64), np.zeros(50, np.uint64))
    for _ in range(5):
        rows, fresh = np.zeros(1500, ROW), np.zeros(1500, bool)
        rows["event"] = rng.choice(keys, len(rows))
        index = dedupe.empty_index(1)
        dedupe.rebuild_index(ring, index)
        dedupe.mark_fresh(ring, index, totals, rows, fresh)
        for key, is_fresh in zip(rows["event"].tolist(), fresh, strict=True):
            assert is_fresh == (key not in window)
            if key and is_fresh:
                window.append(key)


def test_the_id_window_holds_a_million():
    assert dedupe.PAGE * dedupe.PAGES >= 1_000_000


@given(st.integers(0, 70), st.integers(0, 3))
def test_dot_at_any_length_and_alignment(length, skipped):
    left, right = np.random.default_rng(length).normal(size=(2, 80)).astype(np.float32)[:, skipped:]
    assert kernels.dot(left[:length], right) == pytest.approx(
        left[:length] @ right[:length], abs=1e-5
    )
