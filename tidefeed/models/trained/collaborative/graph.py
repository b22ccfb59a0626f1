"""Two layers of attention over sampled neighbours in the user-item graph, with the BPR loss.

A layer adds to a node the attention-weighted mean of its neighbours in the layer below. Users
have no embedding of their own: at the bottom, a user is the mean of their items.
"""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from tidefeed.models.trained.collaborative.lists import Tally
from tidefeed.models.trained.collaborative.pooled import Bags, Pooled
from tidefeed.models.trained.corpus import Array
from tidefeed.models.trained.histories import Histories
from tidefeed.models.trained.options import GraphOptions
from tidefeed.models.trained.samplers import GraphSampler

NEGATIVES = 128
MESSAGE = 0.5  # the weight of an item's neighbours beside the item


class Graph(Pooled):
    options: GraphOptions
    run = 16

    def __init__(self, histories: Histories, events: int, options: GraphOptions) -> None:
        super().__init__(histories, events, options)
        self.inputs = self.item_table()
        self.attention = nn.Parameter(torch.zeros(2, options.width, options.width))
        edges = histories.wanted & (histories.rows < events)
        self._graph = GraphSampler(histories.users[edges], histories.items[edges], len(self.known))

    def vectors(self, items: Array) -> Tensor:
        return self._item_layers(items)[2]

    def queries(self, bags: Bags) -> Tensor:
        distinct = Tally(bags.items.ravel(), len(self.known))
        return self._user_layers(bags, distinct.groups, self._item_layers(distinct.ids))

    def ranking_loss(self, places: Array, rng: np.random.Generator) -> Tensor:
        bags, wanted = self.bags(places), self.histories.items[places]
        rivals = rng.choice(self.pool, NEGATIVES)
        distinct = Tally(np.r_[wanted, rivals, bags.items.ravel()], len(self.known))
        own, others, held = np.split(distinct.groups, [len(wanted), len(wanted) + len(rivals)])
        layers = self._item_layers(distinct.ids, rng, bags.users)
        queries = self._user_layers(bags, held, layers)
        gaps = self.match(queries, self._take(layers[2], others)).float()
        gaps = gaps - self.match_pairs(queries, self._take(layers[2], own))[:, None]
        losses = softplus(gaps) * self.tensor(~self.touched(bags, wanted, rivals))
        return self.curriculum.mean(losses.mean(dim=1))

    def publish(self) -> dict[str, Array]:
        middle = np.zeros((len(self.known), self.options.width), np.float32)
        for items in np.array_split(self.pool, 1 + len(self.pool) // 2**13):
            middle[items] = self._item_layers(items)[1].cpu().numpy()
        return super().publish() | {"middle": middle}

    def _item_layers(
        self, items: Array, rng: np.random.Generator | None = None, shunned: Array | None = None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The users of a batch are `shunned`, or the edges to be predicted would be on show."""
        users, theirs = self._graph.draw(items, self.options.neighbours, rng, shunned)
        distinct = Tally(np.r_[items, theirs.ravel()], len(self.known))
        table = self.rows(self.inputs, distinct.ids)
        own = self._take(table, distinct.groups[: len(items)])
        keys = self._take(table, distinct.groups[len(items) :].reshape(theirs.shape))
        bottom = keys.mean(dim=1)
        above = bottom + self._attend(0, bottom, keys, torch.ones_like(keys[..., 0]))
        shares, users = self.tensor(users >= 0).float(), users.clip(0)
        middle = own + MESSAGE * self._attend(0, own, self._take(bottom, users), shares)
        top = middle + MESSAGE * self._attend(1, middle, self._take(above, users), shares)
        return own, middle, top

    def _user_layers(self, bags: Bags, rows: Array, layers: tuple[Tensor, ...]) -> Tensor:
        shares, rows = self.tensor(bags.shares), rows.reshape(bags.items.shape)
        bottom, middle = self._take(layers[0], rows), self._take(layers[1], rows)
        user = (shares[..., None] * bottom).sum(dim=1)
        for layer, keys in enumerate((bottom, middle)):
            user = user + self._attend(layer, user, keys, shares)
        return user

    def _attend(self, layer: int, nodes: Tensor, keys: Tensor, shares: Tensor) -> Tensor:
        """The size of a share is the prior of attention, and its sign is that of the message."""
        logits = (keys * (nodes @ self.attention[layer])[:, None]).sum(dim=2)
        odds = (logits + shares.abs().clamp(1e-20).log()).softmax(dim=1)
        return ((odds * shares.sign())[..., None] * keys).sum(dim=1)

    def _take(self, vectors: Tensor, rows: Array) -> Tensor:
        return vectors.index_select(0, self.tensor(rows.ravel())).view(*rows.shape, -1)
