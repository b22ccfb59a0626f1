"""The base of the neural collaborative models: a user is a weighted bag of their latest items.

So training and serving read a user in the same way, and one who is new needs no fitting. A model
learns to predict each event from the bag before it. `pooled_readers` has the same maths in numpy.
"""

from abc import abstractmethod
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from tidefeed.models.trained.collaborative.lists import Tally
from tidefeed.models.trained.collaborative.pooled_readers import rating_shares, visit_shares
from tidefeed.models.trained.collaborative.ratings import Baseline
from tidefeed.models.trained.content import VOCABULARY
from tidefeed.models.trained.corpus import Array
from tidefeed.models.trained.histories import NOWHERE, Histories
from tidefeed.models.trained.layers import softmax_loss
from tidefeed.models.trained.model import Model, Stage
from tidefeed.models.trained.options import PooledOptions
from tidefeed.models.trained.ranking import LAST, Scorer, columns_of
from tidefeed.models.trained.reader import KNOWN, STRENGTHS, VECTORS, recency_weights
from tidefeed.models.trained.samplers import NegativeSampler
from tidefeed.models.trained.tables import Table, look_up, new_table, sum_rows, sum_tokens

FIRST_SPREAD = 0.05
NEGATIVES = 256
MOST_RATINGS_CHECKED = 8000
_ITEMS_AT_ONCE = 2**13
_NONE = np.empty(0)


class Bags(NamedTuple):
    """Histories as [bags, length], oldest first. An empty slot has item 0 and a share of 0."""

    users: Array
    items: Array
    shares: Array  # of unit norm
    offsets: Array = _NONE  # these two are of the explicit form, as `Baseline.split` gives them
    residuals: Array = _NONE


class Pooled(Model):
    options: PooledOptions
    has_few_shapes = False
    batch = 1024
    run = 8  # examples that are shuffled together. Their bags overlap, which saves work.
    reads_content = False  # of items and users

    def __init__(self, histories: Histories, events: int, options: PooledOptions) -> None:
        super().__init__(histories, events, options)
        corpus = histories.corpus
        self.known = np.zeros(corpus.item_count + 1, bool)
        self.known[self.pool] = True
        if options.explicit:
            self.baseline = Baseline.of(corpus.select(slice(events)))
        self._by_age = recency_weights(options)
        self._user_tokens = corpus.user_tokens if self.reads_content else None
        if self._user_tokens is not None:
            self.user_tokens = new_table(VOCABULARY, options.width)
            # Items' tokens start at 0, and a product of two zeros would stay there.
            used = np.setdiff1d(self._user_tokens[np.unique(corpus.users[:events])], [0])
            self.user_tokens.data[used] = FIRST_SPREAD * torch.randn(len(used), options.width)
        for table in (corpus.item_tokens, corpus.item_embeddings) if self.reads_content else ():
            if table is not None:
                self.known[1:] |= table[1:].any(axis=1)

    @abstractmethod
    def vectors(self, items: Array) -> Tensor: ...

    @abstractmethod
    def queries(self, bags: Bags) -> Tensor: ...

    def match(self, queries: Tensor, vectors: Tensor) -> Tensor:
        """Every query with every vector."""
        return queries @ vectors.T

    def match_pairs(self, queries: Tensor, vectors: Tensor) -> Tensor:
        return (queries * vectors).sum(dim=-1)

    def ranking_loss(self, places: Array, rng: np.random.Generator) -> Tensor:
        """A sampled softmax, which leaves out the items of the user's own bag."""
        bags, wanted = self.bags(places), self.histories.items[places]
        candidates, log_q = self.negatives.draw(rng, wanted)
        columns = columns_of(candidates, len(self.known))
        held = columns[bags.items]
        hidden = self.tensor((held >= 0).nonzero()[0]), self.tensor(held[held >= 0])
        queries, rivals = self.queries(bags), self.vectors(candidates)
        bias, targets = self.tensor(-log_q), self.tensor(columns[wanted])
        return softmax_loss(queries, rivals, bias, targets, hidden, self.curriculum)

    def rating_loss(self, places: Array, rng: np.random.Generator) -> Tensor:
        errors = self._rating_errors(places)
        return self.curriculum.mean(errors.square(), errors)

    def losses(self, stage: Stage, rng: np.random.Generator) -> Iterator[Tensor]:
        places = self.examples(stage, rng)
        runs = (np.arange(len(places)) + rng.integers(self.run)) // self.run
        places = places[np.argsort(rng.random(len(places) + 1)[runs], kind="stable")]
        loss = self.rating_loss if self.options.explicit else self.ranking_loss
        for start in range(0, len(places), self.batch):
            yield loss(places[start : start + self.batch], rng)

    def examples(self, stage: Stage, rng: np.random.Generator) -> Array:
        """The places of one pass."""
        return np.flatnonzero(self.chosen(stage) & self.targets)

    def validate(self) -> float | None:
        if not self.options.explicit:
            return super().validate()
        places = np.flatnonzero(self.targets & (self.histories.rows >= self.events))
        places = places[:: 1 + len(places) // MOST_RATINGS_CHECKED]
        return -float(self._rating_errors(places).square().mean()) if len(places) else None

    def scorer(self, candidates: Array) -> Scorer:
        vectors, is_known = self._all_vectors(candidates), self.known[candidates]

        def score(places: Array) -> Array:
            scores = self.match(self.queries(self.bags(places)), vectors).cpu().numpy()
            if self.options.explicit:
                scores = self.baseline.rate(candidates, scores)
            scores[:, ~is_known] = LAST
            return scores

        return score

    def publish(self) -> dict[str, Array]:
        known = np.flatnonzero(self.known)
        made = self._all_vectors(known).cpu().numpy()
        vectors = np.zeros((len(self.known), made.shape[1]), np.float32)
        vectors[known] = made
        arrays = {KNOWN: self.known.astype(np.float32), VECTORS: vectors}
        return arrays | self.baseline.arrays() if self.options.explicit else arrays

    @cached_property
    def targets(self) -> Array:
        """By place, whether there is something to predict and something to go on."""
        histories = self.histories
        wanted = ~np.isnan(histories.ratings) if self.options.explicit else histories.wanted
        targets: Array = wanted & (histories.has_past | (self._user_tokens is not None))
        return targets

    @cached_property
    def negatives(self) -> NegativeSampler:
        return NegativeSampler(self.pool, self.training_items, NEGATIVES)

    @cached_property
    def training_items(self) -> Array:
        """The item of each training target."""
        items: Array = self.histories.items[self.targets & (self.histories.rows < self.events)]
        return items

    def bags(self, places: Array) -> Bags:
        return self.bags_of(places, self.histories.contexts(places, self.options.length))

    def bags_of(self, places: Array, contexts: Array) -> Bags:
        histories = self.histories
        contexts = contexts[:, np.argmax((contexts != NOWHERE).any(axis=0)) :]
        items = histories.items.take(contexts)
        is_read = (contexts != NOWHERE) & self.known.take(items)
        items *= is_read
        if self.options.explicit:
            ratings = np.where(is_read, histories.ratings.take(contexts), np.float32("nan"))
            offsets, residuals = self.baseline.split(items, ratings)
            return Bags(
                histories.users[places], items, rating_shares(residuals), offsets, residuals
            )
        weights = STRENGTHS.take(histories.actions.take(contexts)) * is_read
        weights *= self._by_age[-items.shape[1] :]
        return Bags(histories.users[places], items, visit_shares(weights))

    def touched(self, bags: Bags, wanted: Array, rivals: Array) -> Array:
        """[bags, rivals]: whether the rival is in the bag, or is its target."""
        own = np.column_stack([bags.items, wanted]).astype(np.int32)
        touched = np.zeros((len(wanted), len(rivals)), bool)
        for column in own.T:
            touched |= column[:, None] == rivals.astype(np.int32)
        return touched

    def distinct(self, bags: Bags) -> Tally:
        """The items of the slots that are in use."""
        return Tally(bags.items[bags.shares != 0], len(self.known))

    def weigh(self, bags: Bags, distinct: Tally, vectors: Tensor) -> Tensor:
        """Each bag's weighted sum, given a vector for each distinct item."""
        is_used = bags.shares != 0
        return sum_rows(vectors, distinct.groups, is_used.sum(axis=1), bags.shares[is_used])

    def pooled(self, bags: Bags, table: Tensor) -> Tensor:
        distinct = self.distinct(bags)
        return self.weigh(bags, distinct, self.rows(table, distinct.ids))

    def traits(self, bags: Bags) -> Tensor | float:
        """The sum of each user's tokens."""
        if self._user_tokens is None:
            return 0.0
        return sum_tokens(self.user_tokens, self._user_tokens[bags.users])

    def rows(self, table: Tensor, items: Array) -> Tensor:
        return look_up(table, self.tensor(items))

    def item_table(self) -> Table:
        table = new_table(len(self.known), self.options.width)
        table.data[1:].normal_(0, FIRST_SPREAD)
        return table

    def _rating_errors(self, places: Array) -> Tensor:
        bags, items = self.bags(places), self.histories.items[places]
        residuals = self.baseline.excess(items, self.histories.ratings[places]) - bags.offsets
        predicted = self.match_pairs(self.queries(bags), self.vectors(items))
        return predicted * self.tensor(self.known[items]) - self.tensor(residuals)

    def _all_vectors(self, items: Array) -> Tensor:
        parts = np.split(items, range(_ITEMS_AT_ONCE, len(items), _ITEMS_AT_ONCE))
        return torch.cat([self.vectors(part) for part in parts])


def with_one(queries: Tensor) -> Tensor:
    """Set the last column to 1, so that the last column of an item's vector is its bias."""
    return functional.pad(queries[:, :-1], (0, 1), value=1.0)
