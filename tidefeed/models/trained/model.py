"""What the trainer needs from a model. A new one is a subclass and a line in `MODELS`."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from tidefeed.models.trained.corpus import Array
from tidefeed.models.trained.histories import Histories
from tidefeed.models.trained.plan import Options
from tidefeed.models.trained.ranking import Scorer


class Stage(NamedTuple):
    """A stretch of training. It starts from the best weights so far, and is undone if no better."""

    rate: float  # times the trainer's learning rates
    recent: float  # the share of the training rows, from the newest, that it learns from
    until: float  # the share of the budget by which it ends
    patience: int  # how many checks in a row may bring no gain
    final: bool = False  # for a model whose objective changes towards the end


class Model(nn.Module, ABC):
    """Parameters made by `new_table` are updated row by row, and the others by AdamW."""

    # The last two pay where tastes drift, as with news, and are undone elsewhere.
    stages: ClassVar[tuple[Stage, ...]] = (
        Stage(rate=1.0, recent=1.0, until=0.65, patience=3),
        Stage(rate=0.25, recent=1.0, until=0.85, patience=2, final=True),
        Stage(rate=0.25, recent=0.15, until=0.95, patience=2, final=True),
        Stage(rate=0.25, recent=0.02, until=1.0, patience=2, final=True),
    )

    def __init__(self, histories: Histories, options: Options) -> None:
        super().__init__()
        self.histories, self.options = histories, options

    @abstractmethod
    def prepare(self, training: Array) -> None:
        """Meet the training events, a mask by place, before the first step."""

    @abstractmethod
    def losses(self, chosen: Array, stage: Stage, rng: np.random.Generator) -> Iterator[Tensor]:
        """Each batch's loss in one pass over the chosen events, a mask by place."""

    @abstractmethod
    def scorer(self, candidates: Array) -> Scorer:
        """Score from what precedes a place alone, with the weights as they now are."""

    def tensor(self, array: Array) -> Tensor:
        return torch.as_tensor(array, device=next(self.parameters()).device)

    def export(self) -> dict[str, Array]:
        return {name: one.to("cpu", copy=True).numpy() for name, one in self.state_dict().items()}

    def restore(self, arrays: dict[str, Array]) -> None:
        """Take the arrays that fit. A table that has grown keeps its new rows as they are."""
        for name, own in self.state_dict().items():
            if name in arrays and arrays[name].shape[1:] == own.shape[1:]:
                rows = min(len(own), len(arrays[name]))
                own[:rows] = torch.from_numpy(np.require(arrays[name][:rows], requirements="W"))
