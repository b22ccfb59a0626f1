"""What a caller asks of the trainer, and what it gets back."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict, dataclass
from time import monotonic
from typing import NamedTuple, TypeVar

from tidefeed.errors import InputError
from tidefeed.models.trained.ranking import Score
from tidefeed.models.trained.weights import Weights

NOTHING_TO_LEARN = "nothing to learn from: no user has two different items in the training rows"
Round = TypeVar("Round")


@dataclass(frozen=True)
class Budget:
    """Training ends at convergence or at the first limit. Only `seconds` makes runs differ."""

    steps: float = math.inf
    seconds: float = 90.0
    megabytes: float = 4096.0  # for tables and events, beyond torch itself and the corpus

    def __post_init__(self) -> None:
        for name, value in asdict(self).items():
            if not value > 0:
                raise InputError(f"{name} must be above 0, and is {value}")


class Progress(NamedTuple):
    steps: int
    seconds: float
    spent: float  # the share of the budget
    loss: float | None = None
    gain: float | None = None  # of the best weights so far, on the held-out rows


class Fitted(NamedTuple):
    weights: Weights
    score: Score  # on the held-out rows
    steps: int
    seconds: float
    events: int  # the training rows that fitted the budget
    warm: bool  # it started from the previous weights
    device: str


class Clock:
    """What one run has spent of its budget. `progress` may raise to end the run."""

    def __init__(self, budget: Budget, progress: Callable[[Progress], None] | None = None) -> None:
        self.budget, self.steps = budget, 0
        self._began, self._progress = monotonic(), progress

    @property
    def seconds(self) -> float:
        return monotonic() - self._began

    @property
    def spent(self) -> float:
        return max(self.steps / self.budget.steps, self.seconds / self.budget.seconds)

    def report(self, loss: float | None = None, gain: float | None = None) -> None:
        if self._progress:
            self._progress(Progress(self.steps, self.seconds, self.spent, loss, gain))

    def rounds(self, rounds: Iterable[Round]) -> Iterator[Round]:
        """A library's work, a step at a time: the first, and as many more as the budget allows."""
        for one in rounds:
            yield one
            self.steps += 1
            self.report()
            if self.spent >= 1:
                return
