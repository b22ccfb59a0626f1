"""A factorisation machine (Rendle 2010) over four groups of features.

The user's are `history` and `traits`, and the item's are `item` and `content`. Each feature has a
linear term, and factors that meet those of the groups that `pairs` names.
"""

import torch
from torch import Tensor
from torch.nn import functional

from tidefeed.models.trained.collaborative.pooled import Bags, Pooled
from tidefeed.models.trained.corpus import Array
from tidefeed.models.trained.histories import Histories
from tidefeed.models.trained.item_tower import ItemTower
from tidefeed.models.trained.options import FmOptions


class FactorisationMachine(Pooled):
    """Of a table's last two columns, one is the linear term of user features, and one of items'."""

    options: FmOptions
    reads_content = True

    def __init__(self, histories: Histories, events: int, options: FmOptions) -> None:
        super().__init__(histories, events, options)
        self.inputs = self.item_table()
        self.items = ItemTower(histories.corpus, options.width)

    def queries(self, bags: Bags) -> Tensor:
        history = self.pooled(bags, self.inputs)
        groups = {"history": history, "traits": torch.zeros_like(history) + self.traits(bags)}
        linear = (groups["history"] + groups["traits"])[:, -2:-1]
        blocks = [_factors(groups, names) for names in self.options.blocks]
        return torch.cat([*blocks, functional.pad(linear, (0, 1), value=1.0)], dim=1)

    def vectors(self, items: Array) -> Tensor:
        groups = dict(zip(("item", "content"), self.items.parts(items), strict=True))
        linear = (groups["item"] + groups["content"])[:, -1:]
        blocks = [_factors(groups, names) for names in self.options.blocks.values()]
        return torch.cat([*blocks, functional.pad(linear, (1, 0), value=1.0)], dim=1)


def _factors(groups: dict[str, Tensor], names: tuple[str, ...]) -> Tensor:
    return torch.stack([groups[name][:, :-2] for name in names]).sum(dim=0)
