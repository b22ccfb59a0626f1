"""What a caller asks of the trainer, and what it gets back."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from tidefeed.errors import InputError
from tidefeed.models.trained.ranking import Score
from tidefeed.models.trained.weights import Weights

# Each model's module in this package and its class. They are named, since they import torch.
MODELS = {
    "sasrec": ("sequence", "SasRec"),
    "bert4rec": ("sequence", "Bert4Rec"),
}


@dataclass(frozen=True)
class Options:
    """The form of a model. The defaults are those of a refresh."""

    length: int = 16  # distinct items in a context
    width: int = 64
    blocks: int = 2
    heads: int = 2
    two_tower: bool = False
    seed: int = 0

    def __post_init__(self) -> None:
        _require_positive(self, "length", "width", "blocks", "heads")
        if self.width % self.heads:
            raise InputError(f"width must be a multiple of the {self.heads} attention heads")
        if not 0 <= self.seed < 2**63:
            raise InputError(f"seed must be from 0 to {2**63 - 1}")


@dataclass(frozen=True)
class Budget:
    """Training ends at convergence or at the first limit. Only `seconds` makes runs differ."""

    steps: float = math.inf
    seconds: float = 90.0
    megabytes: float = 4096.0  # for tables and events, beyond torch itself and the corpus

    def __post_init__(self) -> None:
        _require_positive(self, "steps", "seconds", "megabytes")


class Progress(NamedTuple):
    steps: int
    seconds: float
    spent: float  # the share of the budget
    loss: float
    score: Score  # of the best weights so far


class Fitted(NamedTuple):
    weights: Weights
    score: Score  # on the held-out rows
    steps: int
    seconds: float
    events: int  # the training rows that fitted the budget
    warm: bool  # it started from the previous weights
    device: str


def _require_positive(settings: object, *names: str) -> None:
    for name in names:
        if not (value := getattr(settings, name)) > 0:
            raise InputError(f"{name} must be above 0, and is {value}")
