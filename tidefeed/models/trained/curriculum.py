"""The curriculum of Chen et al. 2021, which any model's loss can pass through."""

import torch
from torch import Tensor

from tidefeed.models.trained.options import GradientOptions


class Curriculum:
    """Weighs rows by exp(−μ (|y − ŷ| − p)²), so training starts on those whose error is near p.

    The options `curriculum`, `curriculum_error` and `curriculum_decay` are μ, p, and the factor
    on μ after each pass. At μ = 0 all rows weigh the same.
    """

    def __init__(self, options: GradientOptions) -> None:
        self.focus, self._options = options.curriculum, options

    def weights(self, errors: Tensor) -> Tensor:
        """They have a mean of 1 and no gradient."""
        distances = errors.detach().float().abs() - self._options.curriculum_error
        return len(errors) * torch.softmax(-self.focus * distances.square(), dim=0)

    def mean(self, losses: Tensor, errors: Tensor | None = None) -> Tensor:
        """The weighted mean of one loss a row. Without `errors`, a loss is taken as −log ŷ."""
        if not self.focus:
            return losses.mean()
        return (losses * self.weights(torch.expm1(-losses) if errors is None else errors)).mean()

    def advance(self) -> None:
        self.focus *= self._options.curriculum_decay
