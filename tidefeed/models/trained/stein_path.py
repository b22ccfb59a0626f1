"""Stein path alignment (Liu et al. 2021): how far cold items are from where warm ones lie.

Stein variational gradient descent carries particles towards a distribution, and the loss is the
squared length of their paths. The target's score comes from a Gaussian kernel density estimate.
"""

from collections.abc import Callable

import torch
from torch import Tensor

STEPS, STRIDE = 6, 1.0
PROXIES, SOFTNESS, ROUNDS = 16, 0.1, 2
_TINY = 1e-8


@torch.no_grad()
def transport(
    particles: Tensor, score: Callable[[Tensor], Tensor], steps: int, rate: float | Tensor
) -> Tensor:
    """x_i += rate / N × Σ_j k(x_j, x_i) × [score(x_j) + (x_i − x_j) / h²], `steps` times.

    k is the RBF kernel exp(−d² / 2h²), and 2h² is the median d² between particles.
    """
    for _ in range(steps):
        squares = _squared_distances(particles, particles)
        h2 = squares.median() / 2 + _TINY
        kernel = torch.exp(squares / (-2 * h2))
        repulsion = (kernel.sum(dim=1, keepdim=True) * particles - kernel @ particles) / h2
        particles = particles + rate / len(particles) * (kernel @ score(particles) + repulsion)
    return particles


def path_loss(cold: Tensor, warm: Tensor) -> Tensor:
    """The mean squared path from `cold` towards `warm`. No gradient passes through the ends."""
    warm = warm.detach()
    count, width = warm.shape
    b2 = warm.var(dim=0, correction=0).mean() * count ** (-2 / (width + 4)) + _TINY  # Scott's rule

    def score(points: Tensor) -> Tensor:
        shares = torch.softmax(_squared_distances(points, warm) / (-2 * b2), dim=1)
        slopes: Tensor = (shares @ warm - points) / b2
        return slopes

    # Particles that nearly coincide repel without bound, so a path is no longer than two radii.
    path = (transport(cold.detach(), score, STEPS, STRIDE * b2) - cold.detach()).renorm(2, 0, 2.0)
    return (cold - (cold.detach() + path)).square().sum(dim=1).mean()


def proxy_path_loss(cold: Tensor, warm: Tensor) -> Tensor:
    """The same for a few soft centroids of `cold`, at a cost that is linear in its length."""
    with torch.no_grad():
        centres, heat = cold[:PROXIES], SOFTNESS * cold.var(dim=0, correction=0).sum() + _TINY
        for _ in range(ROUNDS):
            shares = torch.softmax(_squared_distances(centres, cold) / -heat, dim=0)
            shares /= shares.sum(dim=1, keepdim=True) + _TINY
            centres = shares @ cold
    return path_loss(shares @ cold, warm)


def _squared_distances(left: Tensor, right: Tensor) -> Tensor:
    sizes = left.square().sum(dim=1, keepdim=True) + right.square().sum(dim=1)
    return torch.addmm(sizes, left, right.T, alpha=-2).clamp_(min=0)
