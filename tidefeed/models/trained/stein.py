"""Cold start: one content encoder for every item, tied to the collaborative vectors.

A warm item has a collaborative vector V and a content vector W, and a cold one only the latter, C.
The loss is that of V, plus `tie` × |W − V|², plus `pull` × the Stein path from C to W. The last is
all that can teach the encoder a token that no warm item has, such as a new category.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from tidefeed.models.trained import stein_path
from tidefeed.models.trained.collaborative.pooled import Bags, Pooled
from tidefeed.models.trained.content import VOCABULARY, token_shares
from tidefeed.models.trained.corpus import Array, Corpus
from tidefeed.models.trained.histories import Histories
from tidefeed.models.trained.item_tower import FIRST_SPREAD, ItemTower
from tidefeed.models.trained.model import Stage
from tidefeed.models.trained.options import SteinOptions
from tidefeed.models.trained.stein_reader import WORDS, has_content
from tidefeed.models.trained.tables import sum_tokens

PARTICLES = 512
# A token that fewer items have would serve as their id, and spare the others from learning.
LEAST_HOLDERS = 3
_PATHS = {"full": stein_path.path_loss, "proxy": stein_path.proxy_path_loss}


class ContentEncoder(ItemTower):
    """An item tower whose one id row all items share, so that `item_vectors` computes it too."""

    def __init__(self, corpus: Corpus, is_warm: Array, width: int) -> None:
        tokens = corpus.item_tokens
        held = np.zeros((len(is_warm), 0), np.uint16) if tokens is None else tokens
        words = np.bincount(held.ravel(), minlength=VOCABULARY) >= LEAST_HOLDERS
        kept = replace(corpus, item_tokens=None if tokens is None else tokens * words[tokens])
        super().__init__(kept, width, mlp=True)
        self.ids = nn.Parameter(FIRST_SPREAD * torch.randn(1, width))  # type: ignore[assignment]
        self.words, self._is_aligning = words, False
        self._is_new = np.bincount(held[is_warm].ravel(), minlength=VOCABULARY) == 0

    def for_alignment(self, items: Array) -> Tensor:
        """Given tokens, only the new ones get a gradient, since events teach the rest better."""
        shared = nn.ModuleList([self.up, self.down]).requires_grad_(self._tokens is None)
        self._is_aligning = True
        vectors = self.forward(items)
        self._is_aligning = False
        shared.requires_grad_(True)
        return vectors

    def parts(self, items: Array) -> tuple[Tensor, Tensor]:
        described = torch.stack(self._content(items)).sum(dim=0)
        if not self._is_aligning or self._tokens is None:
            return self.ids, described
        tokens = self._tokens[items]
        new = tokens * self._is_new[tokens]
        shares = self._tensor(token_shares(tokens) / token_shares(new))[:, None]
        part = sum_tokens(self.tokens, new) * shares
        return self.ids.detach(), (described - part).detach() + part


class Stein(Pooled):
    options: SteinOptions
    reads_content = True

    def __init__(self, histories: Histories, events: int, options: SteinOptions) -> None:
        super().__init__(histories, events, options)
        corpus = histories.corpus
        described = has_content(len(self.known), corpus.item_tokens, corpus.item_embeddings)
        self._is_warm = np.isin(np.arange(len(self.known)), self.pool)
        self._cold = np.flatnonzero(described & ~self._is_warm)
        self._tied = np.flatnonzero(described & self._is_warm)
        if not len(self._tied):  # with nothing to learn content from, it is collaborative alone
            self.known &= self._is_warm
        self.warm = ItemTower(
            replace(corpus, item_tokens=None, item_embeddings=None), options.width
        )
        self.items = ContentEncoder(corpus, self._is_warm, options.width)
        self.turn = nn.Linear(options.width, options.width)
        nn.init.zeros_(self.turn.weight)
        visits = np.bincount(corpus.items[:events], minlength=1)[self._tied] ** 0.5
        self._shares = visits.cumsum() / visits.sum()  # a vector is the surer, the more visits

    def vectors(self, items: Array) -> Tensor:
        vectors: Tensor = self.warm(items)
        if self.training or self._is_warm[items].all() or not len(self._tied):
            return vectors
        return torch.where(self.tensor(self._is_warm[items, None]), vectors, self.items(items))

    def queries(self, bags: Bags) -> Tensor:
        distinct = self.distinct(bags)
        pooled = self.weigh(bags, distinct, self.vectors(distinct.ids)) + self.traits(bags)
        queries: Tensor = self.options.gain * (pooled + self.turn(pooled))
        return queries

    def losses(self, stage: Stage, rng: np.random.Generator) -> Iterator[Tensor]:
        for loss in super().losses(stage, rng):
            with torch.autocast(loss.device.type, enabled=False):  # distances need the precision
                total = loss + self._content_loss(rng) if len(self._tied) else loss
            yield total

    def publish(self) -> dict[str, Array]:
        words = {WORDS: self.items.words.astype(np.float32)} if len(self._tied) else {}
        return super().publish() | words

    def _content_loss(self, rng: np.random.Generator) -> Tensor:
        options = self.options
        drawn = self._tied[np.searchsorted(self._shares[:-1], rng.random(PARTICLES))]
        warm: Tensor = self.items(drawn)
        loss: Tensor = options.tie * (warm - self.warm(drawn)).square().sum(dim=1).mean()
        if options.alignment == "none" or not len(self._cold):
            return loss
        cold = rng.choice(self._cold, min(PARTICLES, len(self._cold)), replace=False)
        return loss + options.pull * _PATHS[options.alignment](self.items.for_alignment(cold), warm)
