"""Users who take items from a slate as a DPP with a known kernel would."""

import numpy as np


def take(distances, quality, alpha, sigma, random):
    """An exact draw for each slate: one item after another, conditioning the marginal kernel."""
    identity = np.eye(quality.shape[1])
    similar = alpha * np.exp(-distances / (2 * sigma**2)) * (1 - identity) + identity
    marginal = identity - np.linalg.inv(identity + quality[:, :, None] * similar * quality[:, None])
    taken = np.zeros(quality.shape, bool)
    for item in range(len(identity)):
        chance, row = marginal[:, item, item], marginal[:, item]
        taken[:, item] = random.random(len(taken)) < chance
        pivot = chance - ~taken[:, item]
        marginal = marginal - row[:, :, None] * row[:, None] / pivot[:, None, None]
    return taken
