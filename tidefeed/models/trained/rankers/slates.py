"""What a ranker is trained on: slates, each item's inputs as they stood, and what came of it."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from tidefeed.config.objective import STEPS
from tidefeed.models.trained.corpus import Array

UNIT = 1024  # inputs are in fixed point
# The first inputs. `inputs.py` has the others.
ONLINE_SCORE = 0  # the online ranker's log chance
AVERSION = 1  # closeness to what the user has turned down
IGNORED, LATELY_SHOWN = 2, 3  # how often the user has passed the item over, and how lately
# A slate's `recalled` items, newest first and padded with 0: clicked, then ignored, then disliked.
RECALLED, DISLIKED = 8, 4
ALL_RECALLED = 2 * RECALLED + DISLIKED


class Lists(NamedTuple):
    """Slates of one width, as a ranker reads them."""

    inputs: Array  # [slates, width, inputs]
    items: Array  # [slates, width]
    tags: Array  # [slates, any]: the placement, group and contexts, or 0
    recalled: Array  # [slates, ALL_RECALLED]


@dataclass(frozen=True)
class Slates:
    """Oldest first. The rows of one slate follow each other, in the order shown."""

    sizes: Array
    tags: Array
    recalled: Array
    inputs: Array  # this and the next three have a row for each shown item
    items: Array
    positions: Array  # from 1
    depths: Array  # how many of STEPS the user took
    content: Array  # a vector for each item number

    def __len__(self) -> int:
        return len(self.sizes)

    @cached_property
    def starts(self) -> Array:
        starts: Array = np.cumsum(self.sizes) - self.sizes
        return starts

    @cached_property
    def labels(self) -> Array:
        """[rows, steps]: whether the step was taken."""
        return self.depths[:, None] > np.arange(len(STEPS))

    @cached_property
    def chances(self) -> Array:
        """[rows, steps]: whether the step before it was taken."""
        return self.depths[:, None] >= np.arange(len(STEPS))

    @property
    def online_scores(self) -> Array:
        scores: Array = self.inputs[:, ONLINE_SCORE] / np.float32(UNIT)
        return scores

    @property
    def clicked(self) -> int:
        """How many slates have a click."""
        return len(np.unique(self.spread(np.arange(len(self)))[self.depths > 0]))

    def between(self, first: int, end: int) -> Self:
        slates = slice(first, end)
        rows = slice(int(self.sizes[:first].sum()), int(self.sizes[:end].sum()))
        return replace(
            self,
            sizes=self.sizes[slates],
            tags=self.tags[slates],
            recalled=self.recalled[slates],
            inputs=self.inputs[rows],
            items=self.items[rows],
            positions=self.positions[rows],
            depths=self.depths[rows],
        )

    def padded(self, slates: Array) -> tuple[Lists, Array, Array]:
        """These slates, with the row in each of their places and whether the place is filled."""
        places = np.arange(self.sizes[slates].max())
        filled = places < self.sizes[slates, None]
        rows = self.starts[slates, None] + places * filled
        lists = Lists(self.inputs[rows], self.items[rows], self.tags[slates], self.recalled[slates])
        return lists, rows, filled

    def sums(self, values: Array) -> Array:
        """By slate, from values by row."""
        return np.add.reduceat(values.astype(np.float64), self.starts)

    def log_shares(self, scores: Array) -> Array:
        """Each row's log softmax within its slate."""
        below = scores - self.spread(np.maximum.reduceat(scores, self.starts))
        shares: Array = below - self.spread(np.log(self.sums(np.exp(below))))
        return shares

    def spread(self, values: Array) -> Array:
        """By row, from values by slate."""
        return np.repeat(values, self.sizes, axis=0)


class Residue(NamedTuple):
    """What is left for trees or a network to learn."""

    slates: Slates  # with standardised inputs
    offsets: Array  # [rows, steps]: the linear model's logits, with the effect of position
