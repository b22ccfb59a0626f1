"""Autoencoders of a user's row: the denoising one, and two variational ones (Liang et al. 2018).

A row is the history as it stood at some event. A step scores the items of its rows and a uniform
draw of the rest, so its cost does not depend on the catalogue.
"""

from collections.abc import Iterator
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from tidefeed.models.trained.collaborative.pooled import Bags, Pooled, with_one
from tidefeed.models.trained.corpus import Array
from tidefeed.models.trained.histories import Histories
from tidefeed.models.trained.model import Stage
from tidefeed.models.trained.options import AutoencoderOptions, VaeOptions
from tidefeed.models.trained.ranking import columns_of

ROWS_PER_EVENT = 0.1  # in a pass, besides each user's latest row
ANNEALING = 0.8  # the share of a run over which β rises
FEWEST_STEPS = 300
USUAL_CAP = 0.2  # with no held-out rows to choose one by


def multinomial_nll(logits: Tensor, log_q: Tensor, own: Tensor, counts: Tensor) -> Tensor:
    """`own` is Σ x × logit over a row's cells, and `counts` is Σ x. `log_q` undoes the sampling."""
    return counts * (logits - log_q).logsumexp(dim=1) - own


def logistic_nll(logits: Tensor, log_q: Tensor, own: Tensor, counts: Tensor) -> Tensor:
    return (functional.softplus(logits) * (-log_q).exp()).sum(dim=1) - own


def divergence(means: Tensor, log_variances: Tensor) -> Tensor:
    """KL from the standard normal, for each row."""
    return (log_variances.exp() + means.square() - 1 - log_variances).sum(dim=1) / 2


class Dae(Pooled):
    options: AutoencoderOptions
    batch, run = 256, 1
    is_logistic: ClassVar[bool] = False

    def __init__(self, histories: Histories, events: int, options: AutoencoderOptions) -> None:
        super().__init__(histories, events, options)
        self.inputs, self.outputs = self.item_table(), self.item_table()
        self.hidden_bias = nn.Parameter(torch.zeros(options.width))
        # A fixed part of each output's bias, so that no steps are spent on learning popularity.
        counts = np.bincount(self.training_items, minlength=len(self.known)) + 1
        self._priors = np.log(counts / counts.sum(), dtype=np.float32) * (not options.explicit)

    def vectors(self, items: Array) -> Tensor:
        priors = functional.pad(self.tensor(self._priors[items, None]), (self.options.width - 1, 0))
        return self.rows(self.outputs, items) + priors

    def queries(self, bags: Bags) -> Tensor:
        return self._code(bags)[0]

    def examples(self, stage: Stage, rng: np.random.Generator) -> Array:
        places = super().examples(stage, rng)
        is_latest = np.diff(self.histories.users[places], append=-1) != 0
        return places.compress(is_latest | (rng.random(len(places)) < ROWS_PER_EVENT))

    def ranking_loss(self, places: Array, rng: np.random.Generator) -> Tensor:
        rows = self._rows_at(places)
        queries, penalties = self._code(self._thinned(rows, rng))
        cells = rows.shares.clip(0) / rows.shares.max(axis=1, keepdims=True).clip(1e-6)
        candidates, log_q = self.negatives.draw(rng, rows.items[cells > 0])
        logits = (queries @ self.vectors(candidates).T).float()
        columns = self.tensor(columns_of(candidates, len(self.known))[rows.items].clip(0)).long()
        own = (logits.gather(1, columns) * self.tensor(cells)).sum(dim=1)
        counts = self.tensor(cells.sum(axis=1))
        nll = (logistic_nll if self.is_logistic else multinomial_nll)(
            logits, self.tensor(log_q), own, counts
        )
        return self.curriculum.mean(nll + penalties, torch.expm1(-nll / counts.clamp(1)))

    def rating_loss(self, places: Array, rng: np.random.Generator) -> Tensor:
        """The squared error on the row's rated cells alone."""
        rows = self._rows_at(places)
        owners, slots = rows.shares.nonzero()
        queries = self.queries(self._thinned(rows, rng))[self.tensor(owners)]
        predicted = self.match_pairs(queries, self.vectors(rows.items[owners, slots]))
        errors = predicted - self.tensor(rows.residuals[owners, slots])
        return self.curriculum.mean(errors.square(), errors) if len(errors) else errors.sum()

    def _rows_at(self, places: Array) -> Bags:
        contexts = self.histories.contexts(places, self.options.length)
        return self.bags_of(places, np.column_stack([contexts[:, 1:], places]))

    def _thinned(self, rows: Bags, rng: np.random.Generator) -> Bags:
        kept = rng.random(rows.shares.shape, np.float32) >= self.options.dropout
        return rows._replace(shares=rows.shares * kept / np.float32(1 - self.options.dropout))

    def _code(self, bags: Bags) -> tuple[Tensor, Tensor | float]:
        """The queries, and what each adds to the loss."""
        return with_one(self._hidden(bags)), 0.0

    def _hidden(self, bags: Bags) -> Tensor:
        return (self.pooled(bags, self.inputs) + self.hidden_bias).tanh()


class MultVae(Dae):
    options: VaeOptions
    beta: Tensor

    def __init__(self, histories: Histories, events: int, options: VaeOptions) -> None:
        super().__init__(histories, events, options)
        self.encoder = nn.Linear(options.width, 2 * options.width)
        self.decoder = nn.Linear(options.width, options.width)
        nn.init.eye_(self.encoder.weight)
        nn.init.eye_(self.decoder.weight)
        self.encoder.bias.data[options.width :] = -4.0
        self.register_buffer("beta", torch.zeros(1))  # saved with the weights of its step
        self.cap = USUAL_CAP if options.beta is None else options.beta
        self._is_annealed = False

    def stages(self) -> Iterator[Stage]:
        """Unless a cap is set: anneal to 1, read β at the best check, and start again with that."""
        rows = len(self.examples(Stage(1, 1, 1), np.random.default_rng(0)))
        steps = max(self.options.passes * -(-rows // self.batch), FEWEST_STEPS)
        if self.options.beta is None and len(self.holdout.places):
            start, self.cap = self.export(), 1.0
            yield Stage(rate=1.0, until=0.42, patience=np.inf, steps=steps)
            self.cap = float(self.beta)
            self.restore(start)
        yield Stage(rate=1.0, until=0.85, patience=np.inf, steps=steps)
        self._is_annealed = True
        yield from self.recent_stages()

    def _code(self, bags: Bags) -> tuple[Tensor, Tensor | float]:
        means, log_variances = self.encoder(self._hidden(bags)).float().chunk(2, dim=1)
        codes = means
        if self.training:
            self.beta.fill_(self.cap * min(self._is_annealed + self.progress / ANNEALING, 1))
            codes = means + torch.randn_like(means) * (log_variances / 2).exp()
        return with_one(self.decoder(codes).tanh()), self.beta * divergence(means, log_variances)


class StandardVae(MultVae):
    is_logistic = True
