"""What the trainer needs from a model. A new one is a subclass and a line in `MODELS`."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from tidefeed.models.trained.corpus import Array
from tidefeed.models.trained.curriculum import Curriculum
from tidefeed.models.trained.histories import Histories
from tidefeed.models.trained.options import GradientOptions
from tidefeed.models.trained.ranking import Holdout, Score, Scorer


class Stage(NamedTuple):
    """A stretch of training. It starts from the best weights so far, and is undone if no better."""

    rate: float  # times the trainer's learning rates
    until: float  # the share of the budget by which it ends
    patience: float  # how many checks in a row may bring no gain
    recent: float = 1.0  # the share of the training rows, from the newest, that it learns from
    final: bool = False  # for a model whose objective changes towards the end
    steps: float = math.inf  # the most that it takes


class Learner(nn.Module, ABC):
    """Anything that learns by gradient steps, from rows of any kind.

    Parameters made by `new_table` are updated row by row, and the others by AdamW.
    """

    # A CPU compiles a bfloat16 product anew for each shape, so it pays only if they are few.
    has_few_shapes = True

    def __init__(self, options: GradientOptions) -> None:
        super().__init__()
        self.options, self.curriculum = options, Curriculum(options)
        self.progress = 0.0  # the share of the stage that is done, by its steps or the budget

    def stages(self) -> Iterator[Stage]:
        yield Stage(rate=1.0, until=0.75, patience=3)
        yield Stage(rate=0.25, until=1.0, patience=2, final=True)

    @abstractmethod
    def losses(self, stage: Stage, rng: np.random.Generator) -> Iterator[Tensor]:
        """Each batch's loss in one pass. Take the mean over its rows with `curriculum.mean`."""

    @abstractmethod
    def validate(self) -> float | None:
        """How good the weights are on held-out rows, the higher the better. None with no rows."""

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


class Model(Learner):
    """A learner of users' histories. It trains on the first `events` rows of their corpus."""

    def __init__(self, histories: Histories, events: int, options: GradientOptions) -> None:
        super().__init__(options)
        self.histories, self.events = histories, events

    @cached_property
    def holdout(self) -> Holdout:
        return Holdout(self.histories, self.events)

    @cached_property
    def pool(self) -> Array:
        """Negatives are items with events, or a model would learn to bury new ones."""
        return np.flatnonzero(np.bincount(self.histories.corpus.items[: self.events]))

    def stages(self) -> Iterator[Stage]:
        yield Stage(rate=1.0, until=0.65, patience=3)
        yield Stage(rate=0.25, until=0.85, patience=2, final=True)
        yield from self.recent_stages()

    def recent_stages(self) -> Iterator[Stage]:
        """These pay where tastes drift, as with news. Only held-out events can tell."""
        if len(self.holdout.places):
            yield Stage(rate=0.25, until=0.95, patience=2, recent=0.15, final=True)
            yield Stage(rate=0.25, until=1.0, patience=2, recent=0.02, final=True)

    def chosen(self, stage: Stage) -> Array:
        """The events that a stage learns from, as a mask by place."""
        rows = self.histories.rows
        return (rows < self.events) & (rows >= self.events * (1 - stage.recent))

    def validate(self) -> float | None:
        return self.rank().gain if len(self.holdout.places) else None

    def rank(self) -> Score:
        return self.holdout.score(self.scorer(self.holdout.candidates))

    @abstractmethod
    def scorer(self, candidates: Array) -> Scorer:
        """Score from what precedes a place alone, with the weights as they now are."""

    def publish(self) -> dict[str, Array]:
        """What a reader needs besides the parameters."""
        return {}
