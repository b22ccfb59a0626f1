"""Early fusion (He et al. 2017): an MLP over the user's and the item's embeddings, concatenated.

Its first layer splits into a user's half and an item's half, which are the query and the vector.
"""

from functools import cached_property

import numpy as np
import torch
from torch import Tensor, nn

from tidefeed.models.trained.collaborative.pooled import Bags, Pooled
from tidefeed.models.trained.corpus import Array
from tidefeed.models.trained.histories import Histories
from tidefeed.models.trained.options import PooledOptions
from tidefeed.models.trained.ranking import Holdout

NEGATIVES = 24  # of each kind: by popularity, and uniform
CHECKED = 1000  # probes and rivals. Each pair of them costs a pass through the MLP.


class EarlyFusion(Pooled):
    batch = 512

    def __init__(self, histories: Histories, events: int, options: PooledOptions) -> None:
        super().__init__(histories, events, options)
        width = options.width
        self.inputs = self.item_table()
        self.user_half, self.item_half = nn.Linear(width, width), nn.Linear(width, width, False)
        # It starts as minus a distance between the two, which an MLP is slow to find by itself.
        self.user_half.weight.data, self.item_half.weight.data = -torch.eye(width), torch.eye(width)
        self.output = nn.Parameter(torch.full((width,), 0.0 if options.explicit else -0.5))

    @cached_property
    def holdout(self) -> Holdout:
        return Holdout(self.histories, self.events, CHECKED, CHECKED)

    def vectors(self, items: Array) -> Tensor:
        vectors: Tensor = self.item_half(self.rows(self.inputs, items))
        return vectors

    def queries(self, bags: Bags) -> Tensor:
        queries: Tensor = self.user_half(self.pooled(bags, self.inputs))
        return queries

    def match_pairs(self, queries: Tensor, vectors: Tensor) -> Tensor:
        return (queries + vectors).relu_() @ self.output

    def match(self, queries: Tensor, vectors: Tensor) -> Tensor:
        parts = torch.split(queries, max(2**15 // len(vectors), 1))
        return torch.cat([self.match_pairs(part[:, None], vectors) for part in parts])

    def ranking_loss(self, places: Array, rng: np.random.Generator) -> Tensor:
        bags, wanted = self.bags(places), self.histories.items[places]
        rivals, log_q = self.negatives.few(rng, NEGATIVES)
        queries = self.queries(bags)
        own = self.match_pairs(queries, self.vectors(wanted)) - self.tensor(log_q(wanted))
        others = self.match(queries, self.vectors(rivals)) - self.tensor(log_q(rivals))
        others = others.masked_fill(self.tensor(self.touched(bags, wanted, rivals)), -torch.inf)
        return self.curriculum.mean(torch.cat([own[:, None], others], 1).logsumexp(1) - own)

    def publish(self) -> dict[str, Array]:
        arrays = super().publish()
        vectors = arrays["vectors"][self.known]
        return arrays | {"centre": vectors.mean(axis=0), "spread": vectors.std(axis=0) + 1e-6}
