"""Fitting the DPP's RBF kernel to the sets of items that users took (Wilhelm et al., 2018).

Over a slate's shown items, P(Y) = det(L_Y) / det(L + I), with L_ii = q_i² and
L_ij = α q_i q_j exp(−D_ij / 2σ²). The scale of q decides how many items are taken, and users
favour the top, so log q² is fitted along with the kernel: a level for each position, a slope on
the log of the ranker's score, and a level for items that have no score.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import chdtrc

from tidefeed.intervals import Estimate, estimate

Floats = NDArray[np.float64]
ALPHA, LOG_SIGMA, SLOPE, UNSCORED, LEVELS = range(5)
MOST_ALPHA = 0.999  # at 1, two items with one vector could never be taken together
SIGMAS = (0.05, 5.0)
_STARTS = (0.15, 0.3, 0.6, 1.2)
_CHUNK = 4096


class Choices(NamedTuple):
    """Slates of one length."""

    distances: NDArray[np.float32]  # cosine distances, as (slates, items, items)
    scores: Floats  # 0 for an item that the ranker did not place
    taken: NDArray[np.bool_]
    clusters: NDArray[np.int64]


class Kernel(NamedTuple):
    alpha: Estimate
    sigma: Estimate
    slope: float
    gain: float  # in log-likelihood, over items that are taken independently
    p_value: float  # of that gain, were they independent


def fit(choices: Choices) -> Kernel:
    slates, length = choices.taken.shape
    bounds = [(0, MOST_ALPHA), tuple(np.log(SIGMAS)), (-5, 5), *[(-20, 10)] * (length + 1)]
    scored = choices.scores > 0
    logs = np.log(choices.scores, out=np.zeros(scored.shape), where=scored)
    logs -= scored * (logs.sum() / max(scored.sum(), 1))

    def measure(point: Floats) -> tuple[float, Floats]:
        parts = [
            _likelihood(
                point, choices.distances[rows], logs[rows], scored[rows], choices.taken[rows]
            )
            for rows in (slice(start, start + _CHUNK) for start in range(0, slates, _CHUNK))
        ]
        return sum(part[0] for part in parts), np.concatenate([part[1] for part in parts])

    def climb(start: Floats, limits: list[tuple[float, ...]]) -> tuple[Floats, float]:
        # The search is in standard errors, so that one tolerance suits every parameter.
        unit = 1 / np.sqrt(np.square(measure(start)[1]).sum(axis=0) + 1)

        def loss(scaled: Floats) -> tuple[float, Floats]:
            value, gradients = measure(scaled * unit)
            return -value, -gradients.sum(axis=0) * unit

        box, stop = np.array(limits) / unit[:, None], {"gtol": 0.01, "maxiter": 200}
        found = minimize(loss, start / unit, jac=True, method="L-BFGS-B", bounds=box, options=stop)
        return found.x * unit, -float(found.fun)

    rates = (choices.taken.sum(axis=0) + 0.5) / (slates + 1)
    start = np.concatenate([np.zeros(LEVELS), np.log(rates / (1 - rates))])
    independent, floor = climb(start, [(0, 0), *bounds[1:]])
    starts = [np.array([0.7, np.log(sigma), *independent[SLOPE:]]) for sigma in _STARTS]
    best, top = climb(max(starts, key=lambda point: measure(point)[0]), bounds)
    gain = max(top - floor, 0.0)
    alpha, sigma = _intervals(best, measure(best)[1], choices.clusters)
    return Kernel(alpha, sigma, float(best[SLOPE]), gain, float(chdtrc(2, 2 * gain)))


def _likelihood(
    point: Floats,
    distances: NDArray[np.float32],
    logs: Floats,
    scored: NDArray[np.bool_],
    taken: NDArray[np.bool_],
) -> tuple[float, Floats]:
    """The log-likelihood of all the slates, and each slate's gradient."""
    identity = np.eye(taken.shape[1])
    quality = np.exp((point[LEVELS:] + point[SLOPE] * logs + point[UNSCORED] * ~scored) / 2)
    reach = distances / (2 * np.exp(2 * point[LOG_SIGMA]))
    near = np.exp(-reach) * (1 - identity)
    # With S the similarities, L + I = Q (S + Q⁻²) Q, and S over the taken items is padded with I.
    both = taken[:, :, None] & taken[:, None, :]
    chosen = point[ALPHA] * near * both + identity
    whole = point[ALPHA] * near + identity * (1 + quality**-2)[:, :, None]
    value = np.linalg.slogdet(chosen)[1].sum() - np.linalg.slogdet(whole)[1].sum()
    value -= 2 * np.log(quality[~taken]).sum()
    inverse = np.linalg.inv(whole)
    by_alpha = (np.linalg.inv(chosen) * both - inverse) * near
    by_level = np.einsum("sii->si", inverse) / quality**2 - ~taken
    gradients = [
        by_alpha.sum(axis=(1, 2)),
        2 * point[ALPHA] * (by_alpha * reach).sum(axis=(1, 2)),
        (by_level * logs).sum(axis=1),
        (by_level * ~scored).sum(axis=1),
        by_level,
    ]
    return float(value), np.column_stack(gradients)


def _intervals(
    point: Floats, gradients: Floats, clusters: NDArray[np.int64]
) -> tuple[Estimate, Estimate]:
    """By each slate's influence on the fit, with Fisher's information taken from the gradients."""
    alpha, sigma = float(point[ALPHA]), float(np.exp(point[LOG_SIGMA]))
    influence = gradients @ np.linalg.pinv(gradients.T @ gradients / len(gradients))
    on_alpha, on_sigma = (estimate(influence[:, one], clusters) for one in (ALPHA, LOG_SIGMA))
    if not (alpha and on_alpha.stderr and on_sigma.stderr):
        return Estimate(alpha), Estimate(sigma)
    return (
        Estimate.around(alpha, on_alpha.stderr, on_alpha.freedom),
        Estimate.around(sigma, sigma * on_sigma.stderr, on_sigma.freedom),
    )
