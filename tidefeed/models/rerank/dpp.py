"""Diversity by a determinantal point process: greedy MAP with an incremental Cholesky factor.

L_ij = q_i q_j S_ij with S_ii = 1. For the Gram kernel S_ij = <v_i, v_j>; for the RBF kernel of
Wilhelm et al. (2018) S_ij = α exp(−D_ij / 2σ²), with D the cosine distance. Each pick is the item
that multiplies det(L) the most, given the picks in its block or window (Chen et al., 2018).
"""

import math

import numpy as np

from tidefeed.models.kernels import Array, add_scaled, dot, f32, kernel

GRAM, RBF = 0, 1
EXHAUSTED = 1e-5  # a residual under this is zero but for rounding


@kernel
def similarity(
    vectors: Array, item: int, form: int, alpha: float, sigma: float, row: Array
) -> None:
    """Write S[item] to `row`, for unit `vectors`. A zero vector is like no other."""
    for other in range(len(vectors)):
        row[other] = dot(vectors[item], vectors[other])
        if form == RBF:
            row[other] = alpha * np.exp((row[other] - f32(1)) / f32(2 * sigma**2))
    row[item] = 1


@kernel
def select(
    quality: Array,
    vectors: Array,
    shape: tuple[int, float, float],
    window: int,
    sliding: bool,
    factor: Array,
    picks: Array,
) -> None:
    """Fill `picks` with indexes into `quality`, which is sorted from best to worst.

    `shape` is (form, α, σ). A pick is weighed against the `window` − 1 before it if `sliding`,
    or else against the earlier ones in its block of `window`. Once no item adds volume, the rest
    follow by quality. `factor` is float32 scratch space of shape (window + 2, items).
    """
    residual, taken = factor[window], factor[window + 1]
    taken.fill(0)
    held = 0
    for position in range(len(picks)):
        if held == 0:
            residual.fill(1)
        best = _best(quality, residual, taken)
        picks[position], taken[best] = best, 1
        similarity(vectors, best, shape[0], shape[1], shape[2], factor[held])
        _extend(factor, held, best, residual)
        held += 1
        if held == window and sliding:
            _drop_oldest(factor[:window], picks[position + 1 - window : position + 1], residual)
            held -= 1
        elif held == window:
            held = 0


@kernel
def _best(quality: Array, residual: Array, taken: Array) -> int:
    best, best_gain = -1, -1.0
    for item in range(len(quality)):
        if not taken[item]:
            gain = float(quality[item]) ** 2 * residual[item] * (residual[item] > EXHAUSTED)
            if gain > best_gain:
                best, best_gain = item, gain
    return best


@kernel
def _extend(factor: Array, held: int, pick: int, residual: Array) -> None:
    """Turn `factor[held]` from the pick's similarities into its row of the Cholesky factor."""
    row = factor[held]
    for earlier in range(held):
        add_scaled(row, factor[earlier], -factor[earlier, pick])
    inverse = f32(1 / math.sqrt(residual[pick]) if residual[pick] > EXHAUSTED else 0)
    for item in range(len(row)):
        # Rounding, or α over 1, can ask for more than is left. The residual is clipped at zero.
        most = np.sqrt(residual[item])
        row[item] = min(max(row[item] * inverse, -most), most)
        residual[item] = max(residual[item] - row[item] * row[item], f32(0))


@kernel
def _drop_oldest(factor: Array, picks: Array, residual: Array) -> None:
    """Rotate the oldest pick's direction into the last row, and give it back to the residuals."""
    for row in range(len(picks) - 1):
        loose, kept = factor[row, picks[row + 1]], factor[row + 1, picks[row + 1]]
        length = f32(math.hypot(loose, kept))
        cos, sin = (kept / length, loose / length) if length > 0 else (f32(1), f32(0))
        for item in range(len(residual)):
            upper, lower = factor[row, item], factor[row + 1, item]
            factor[row, item] = cos * lower + sin * upper
            factor[row + 1, item] = cos * upper - sin * lower
    for item in range(len(residual)):
        residual[item] += factor[len(picks) - 1, item] ** 2
