"""Two towers (DSSM, Huang et al. 2013): an MLP over each side's ids and features, then a dot."""

from torch import Tensor, nn

from tidefeed.models.trained.collaborative.pooled import Bags, Pooled
from tidefeed.models.trained.corpus import Array
from tidefeed.models.trained.histories import Histories
from tidefeed.models.trained.item_tower import ItemTower
from tidefeed.models.trained.layers import dropout
from tidefeed.models.trained.options import TowerOptions


class TwoTower(Pooled):
    """The user's tower reads the history through the item's, so content helps both."""

    options: TowerOptions
    reads_content = True

    def __init__(self, histories: Histories, events: int, options: TowerOptions) -> None:
        super().__init__(histories, events, options)
        self.items = ItemTower(histories.corpus, options.width, mlp=True)
        self.up = nn.Linear(options.width, 2 * options.width)
        self.down = nn.Linear(2 * options.width, options.width)
        nn.init.zeros_(self.down.weight)

    def vectors(self, items: Array) -> Tensor:
        vectors: Tensor = self.items(items)
        return vectors

    def queries(self, bags: Bags) -> Tensor:
        distinct = self.distinct(bags)
        pooled = self.weigh(bags, distinct, self.items(distinct.ids)) + self.traits(bags)
        pooled = dropout(self.options.gain * pooled, self.options.dropout, self.training)
        queries: Tensor = pooled + self.down(self.up(pooled).relu())
        return queries
