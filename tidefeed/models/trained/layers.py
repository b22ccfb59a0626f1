"""Steps of training whose stock versions took most of the time on a CPU."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from tidefeed.models.trained.curriculum import Curriculum

# A CPU compiles a bfloat16 product anew for each shape, so sizes are rounded up to few values.
SIZE_STEP = 64


def pad_rows(rows: Tensor, value: float = 0) -> Tensor:
    """Append rows of `value`, up to a multiple of `SIZE_STEP`."""
    return functional.pad(
        rows, (0, 0) * (rows.dim() - 1) + (0, -len(rows) % SIZE_STEP), value=value
    )


def dropout(values: Tensor, share: float, training: bool) -> Tensor:
    """Dropout that spends one random byte on each value, in place of a whole draw."""
    if not training:
        return values
    words = values.new_empty(-(-values.numel() // 8), dtype=torch.int64).random_(-(2**63), None)
    draws = words.view(torch.uint8)[: values.numel()].view(values.shape)
    cut = round(256 * share)
    return values * draws.float().ge_(cut).mul_(256 / (256 - cut))


def softmax_loss(
    queries: Tensor,
    rivals: Tensor,
    bias: Tensor,
    targets: Tensor,
    hidden: tuple[Tensor, Tensor],
    curriculum: Curriculum | None = None,
) -> Tensor:
    """Mean cross-entropy of `queries @ rivals.T + bias`, without the (row, column)s `hidden`.

    A zero vector competes too. An unknown item scores 0, and without it every known item's
    score would be free to drift under that.
    """
    rivals, bias = functional.pad(rivals, (0, 0, 0, 1)), functional.pad(bias, (0, 1))
    loss: Tensor = _SoftmaxLoss.apply(
        pad_rows(queries), pad_rows(rivals), pad_rows(bias, -torch.inf), targets, hidden, curriculum
    )
    return loss


class _SoftmaxLoss(torch.autograd.Function):
    """Takes both gradients while the probabilities are at hand, and keeps no large matrix."""

    @staticmethod
    def forward(
        context: Any,
        queries: Tensor,
        rivals: Tensor,
        bias: Tensor,
        targets: Tensor,
        hidden: tuple[Tensor, Tensor],
        curriculum: Curriculum | None,
    ) -> Tensor:
        count = len(targets)
        right = torch.arange(count, device=targets.device), targets
        logits = torch.addmm(bias, queries, rivals.T)
        logits[hidden] = -torch.inf
        errors = logits.softmax(dim=1)
        losses = -errors[right].float().clamp(min=1e-30).log()
        errors[right] -= 1
        errors[count:] = 0
        if curriculum and curriculum.focus:
            weights = curriculum.weights(errors[right])
            losses *= weights
            errors[:count] *= weights[:, None]
        context.gradients = (errors @ rivals).float() / count, (errors.T @ queries).float() / count
        return losses.mean()

    @staticmethod
    def backward(context: Any, *outer: Tensor) -> tuple[Tensor | None, ...]:
        return *(gradient * outer[0] for gradient in context.gradients), None, None, None, None
