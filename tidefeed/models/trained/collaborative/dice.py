"""DICE (Zheng et al. 2021): half of each vector is for interest, and half for conformity."""

from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from tidefeed.models.trained.collaborative.pooled import Bags, Pooled
from tidefeed.models.trained.corpus import Array
from tidefeed.models.trained.histories import Histories
from tidefeed.models.trained.model import Stage
from tidefeed.models.trained.options import DiceOptions
from tidefeed.models.trained.samplers import PopularitySampler

NEGATIVES = 4
COMPARED = 128  # users, and items, of each batch in the discrepancy


def causal_loss(interest: Tensor, conformity: Tensor, is_less_popular: Tensor) -> Tensor:
    """From positive-minus-negative gaps. A less popular positive must have won on interest."""
    won_on_interest = softplus(-interest) + softplus(conformity)
    return torch.where(is_less_popular, won_on_interest, softplus(-conformity))


def distance_correlation(one: Tensor, other: Tensor) -> Tensor:
    left, right = _centred_distances(one), _centred_distances(other)
    variances = left.square().mean() * right.square().mean()
    return ((left * right).mean() / variances.clamp(1e-24).sqrt()).clamp(1e-12).sqrt()


def _centred_distances(rows: Tensor) -> Tensor:
    with torch.autocast(rows.device.type, enabled=False):
        distances = torch.cdist(rows.float(), rows.float())
    return distances - distances.mean(0) - distances.mean(1, keepdim=True) + distances.mean()


DISCREPANCIES: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "dcor": distance_correlation,
    "l1": lambda one, other: -(one - other).abs().mean(),
    "l2": lambda one, other: -(one - other).square().mean(),
}


class Dice(Pooled):
    options: DiceOptions

    def __init__(self, histories: Histories, events: int, options: DiceOptions) -> None:
        super().__init__(histories, events, options)
        self.inputs = self.item_table()
        self.usual = nn.Parameter(torch.zeros(options.width))  # what all users share
        self.sampler = PopularitySampler(self.pool, self.training_items)
        self.alpha, self.margin = options.alpha, options.margin
        cells = histories.users * len(self.known) + histories.items
        self._cells = np.sort(cells[histories.wanted & (histories.rows < events)])

    def vectors(self, items: Array) -> Tensor:
        return self.rows(self.inputs, items)

    def queries(self, bags: Bags) -> Tensor:
        return self.pooled(bags, self.inputs) + self.usual

    def losses(self, stage: Stage, rng: np.random.Generator) -> Iterator[Tensor]:
        yield from super().losses(stage, rng)
        self.alpha, self.margin = self.alpha * self.options.decay, self.margin * self.options.decay

    def ranking_loss(self, places: Array, rng: np.random.Generator) -> Tensor:
        bags, wanted = self.bags(places), self.histories.items[places]
        if self.options.negatives == "pnsm":
            rivals = self.sampler.draw(rng, np.repeat(wanted, NEGATIVES), self.margin)
        else:
            rivals = rng.choice(self.pool, len(wanted) * NEGATIVES)
        rivals = rivals.reshape(-1, NEGATIVES)
        queries, vectors = self.queries(bags), self.vectors(np.column_stack([wanted, rivals]))
        halves = torch.unflatten(queries[:, None] * vectors, 2, (2, -1)).sum(dim=3)
        interest, conformity = (halves[:, :1] - halves[:, 1:]).unbind(dim=2)
        counts = self.sampler.counts
        causal = causal_loss(
            interest, conformity, self.tensor(counts[wanted, None] < counts[rivals])
        )
        clicks = softplus(-interest - conformity)
        is_negative = self.tensor(~self._has_met(bags.users, rivals))
        losses = ((clicks + self.alpha * causal) * is_negative).flatten()
        loss = self.curriculum.mean(losses, torch.expm1(-clicks).flatten())
        if self.options.beta:
            for rows in (queries[:COMPARED], vectors[:COMPARED, 0]):
                apart = DISCREPANCIES[self.options.discrepancy](*rows.chunk(2, dim=1))
                loss = loss + self.options.beta * apart
        return loss

    def _has_met(self, users: Array, items: Array) -> Array:
        """A popular negative is often one that the user wanted at some other time."""
        cells = users[:, None] * len(self.known) + items
        is_met: Array = self._cells.take(np.searchsorted(self._cells, cells), mode="clip") == cells
        return is_met
