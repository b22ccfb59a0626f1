"""SASRec (Kang and McAuley 2018) and BERT4Rec (Sun et al. 2019), with a sampled softmax."""

from collections.abc import Iterator
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from tidefeed.models.trained.backbone import Backbone
from tidefeed.models.trained.content import VOCABULARY
from tidefeed.models.trained.corpus import Array
from tidefeed.models.trained.histories import Histories
from tidefeed.models.trained.item_tower import ItemTower
from tidefeed.models.trained.layers import softmax_loss
from tidefeed.models.trained.model import Model, Stage
from tidefeed.models.trained.options import SequenceOptions
from tidefeed.models.trained.packing import Form, Packed, pack
from tidefeed.models.trained.ranking import Scorer, columns_of
from tidefeed.models.trained.samplers import NegativeSampler, Windows, WindowSampler
from tidefeed.models.trained.tables import look_up, new_table

BATCH = 768
NEGATIVES = 512
MOST_SEEN = 128
MASKED_SHARE = 0.35
_ITEMS_AT_ONCE = 2**15


class SasRec(Model):
    """Causal attention: every position predicts the item after it."""

    causal: ClassVar[bool] = True
    options: SequenceOptions

    def __init__(self, histories: Histories, events: int, options: SequenceOptions) -> None:
        super().__init__(histories, events, options)
        self._form = Form(options.length, self.causal, options.two_tower)
        self.items = ItemTower(histories.corpus, options.width, options.two_tower)
        self.backbone = Backbone(options)
        if options.two_tower:
            self.user_tokens = new_table(VOCABULARY, options.width)

    def losses(self, stage: Stage, rng: np.random.Generator) -> Iterator[Tensor]:
        histories, chosen = self.histories, self.chosen(stage)
        # A summary token can predict a user's first item, from their features.
        targets = chosen & histories.wanted & (histories.has_past | self.options.two_tower)
        if not targets.any():
            return
        negatives = NegativeSampler(self.pool, histories.items[targets], NEGATIVES)
        sampler = WindowSampler(histories, targets, self.options.length)
        for windows in self._batches(sampler, stage, rng):
            yield self._loss(windows, negatives, rng)

    def scorer(self, candidates: Array) -> Scorer:
        parts = np.split(candidates, range(_ITEMS_AT_ONCE, len(candidates), _ITEMS_AT_ONCE))
        vectors = torch.cat([self.items(part) for part in parts])

        def score(places: Array) -> Array:
            windows = Windows.ending_at(self.histories, places, self.options.length)
            packed = pack(self.histories, windows, self._form)
            queries = self._encode(packed, self.items(self.histories.items[packed.places]))
            return (queries @ vectors.T).cpu().numpy()

        return score

    def _batches(
        self, sampler: WindowSampler, stage: Stage, rng: np.random.Generator
    ) -> Iterator[Windows]:
        return sampler.shared(rng, BATCH)

    def _loss(
        self, windows: Windows, negatives: NegativeSampler, rng: np.random.Generator
    ) -> Tensor:
        histories, asked = self.histories, windows.places[windows.asked]
        packed = pack(histories, windows, self._form)
        candidates, log_q = negatives.draw(rng, histories.items[asked])
        needed = np.r_[candidates, histories.items[packed.places]]
        distinct, indexes = np.unique(needed, return_inverse=True)
        vectors = self.items(distinct).index_select(0, self.tensor(indexes))
        rivals, read = vectors.split([len(candidates), len(packed.places)])
        columns = columns_of(candidates, histories.corpus.item_count)
        targets = self.tensor(columns[histories.items[asked]])
        hidden = self._seen(asked, columns)
        queries = self._encode(packed, read)
        return softmax_loss(queries, rivals, self.tensor(-log_q), targets, hidden, self.curriculum)

    def _seen(self, asked: Array, columns: Array) -> tuple[Tensor, Tensor]:
        """Lists leave seen items out, so no capacity is spent on ranking them low."""
        rows, items = self.histories.seen(asked, MOST_SEEN)
        seen = columns[items]
        return self.tensor(rows[seen >= 0]), self.tensor(seen[seen >= 0])

    def _encode(self, packed: Packed, vectors: Tensor) -> Tensor:
        backbone, (rows, slots, _) = self.backbone, packed.distances.shape
        actions = self.tensor(self.histories.actions[packed.places]).long()
        events = vectors * self.options.width**0.5 + backbone.actions.index_select(0, actions)
        inputs = backbone.marker.expand(rows * slots, -1)
        inputs = inputs.index_copy(0, self.tensor(packed.event_slots), events)
        if len(packed.user_tokens):
            features = look_up(self.user_tokens, self.tensor(packed.user_tokens))
            inputs = inputs.index_copy(0, self.tensor(packed.user_slots), features)
        distances = self.tensor(packed.distances).long()
        queries: Tensor = backbone(inputs, distances, self.tensor(packed.read_slots))
        return queries


class Bert4Rec(SasRec):
    """Attention both ways: it fills in masked items, and in the final stages only the last one."""

    causal = False

    def _batches(
        self, sampler: WindowSampler, stage: Stage, rng: np.random.Generator
    ) -> Iterator[Windows]:
        if stage.final:
            yield from sampler.single(rng, BATCH // 3)
            return
        for places, asked in sampler.shared(rng, 2 * BATCH):
            draws = np.where(asked, rng.random(asked.shape), 1)
            # Every window masks at least one item.
            yield Windows(places, draws <= draws.min(axis=1, keepdims=True).clip(MASKED_SHARE))
