"""The one training loop: stages of gradient steps, kept while held-out rows agree."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor

from tidefeed.errors import TrainingError
from tidefeed.models.trained.corpus import Array
from tidefeed.models.trained.model import Learner, Stage
from tidefeed.models.trained.plan import Clock
from tidefeed.models.trained.tables import RowOptimiser, Table

RATE = 0.003
ROW_RATE = 0.03
WARM_UP_STEPS = 20
# A check follows the first pass to end after the fewest steps, or else the most.
FEWEST_STEPS, MOST_STEPS = 25, 400


def device() -> str:
    return "cuda" if torch.cuda.is_available() else "cpu"


def _has_fast_bfloat16() -> bool:
    if device() == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Build and train a learner within this. The caller's generator is left as it was."""
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        yield


def train(learner: Learner, clock: Clock, warm: bool = False) -> dict[str, Array]:
    """Return the best weights, and leave the learner with them, on the device and in eval mode.

    With `warm`, the weights that it starts from count too. If it has no batch, no step is taken.
    """
    run = _Run(learner.to(device()).train(), clock)
    if warm:
        run.keep_if_better()
    for stage in learner.stages():
        run.train(stage)
    learner.eval()
    return run.best


class _Run:
    def __init__(self, learner: Learner, clock: Clock) -> None:
        self.best: dict[str, Array] = {}
        self._best_gain: float | None = None
        self._learner, self._clock, self._device = learner, clock, device()
        self._mixed = _has_fast_bfloat16() and (learner.has_few_shapes or device() == "cuda")
        self._rng = np.random.default_rng(learner.options.seed)
        dense = [one for one in learner.parameters() if not isinstance(one, Table)]
        self._adam = torch.optim.AdamW([{"params": dense}], betas=(0.9, 0.98), fused=True)
        self._rows = RowOptimiser(one for one in learner.parameters() if isinstance(one, Table))
        self._began = 0, 0.0  # the steps and seconds before the stage

    def train(self, stage: Stage) -> None:
        self._began, misses = (self._clock.steps, self._clock.seconds), 0
        if not (self._clock.steps and self._is_over(stage)):
            for loss in self._stretches(stage):
                misses = 0 if self.keep_if_better() else misses + 1
                self._clock.report(loss, self._best_gain)
                if misses == stage.patience or self._is_over(stage):
                    break
        self._learner.restore(self.best)

    def keep_if_better(self) -> bool:
        """With no held-out row the latest weights are kept, and a stage lasts its patience."""
        with torch.no_grad():
            gain = self._learner.eval().validate()
        self._learner.train()
        gained = gain is not None and (self._best_gain is None or gain > self._best_gain)
        if gained or gain is None:
            self.best, self._best_gain = self._learner.export(), gain
        return gained

    def _is_over(self, stage: Stage) -> bool:
        return self._progress(stage) >= 1

    def _progress(self, stage: Stage) -> float:
        """Time counts in whole tenths, so that it changes nothing unless it is short."""
        clock, (steps, seconds) = self._clock, self._began
        most_steps = min(stage.steps, stage.until * clock.budget.steps - steps)
        most_seconds = stage.until * clock.budget.seconds - seconds
        if min(most_steps, most_seconds) <= 0:
            return 1.0
        tenths = math.floor(10 * (clock.seconds - seconds) / most_seconds)
        return max((clock.steps - steps) / most_steps, tenths / 10)

    def _stretches(self, stage: Stage) -> Iterator[float]:
        """Take steps without end, and yield the mean loss whenever a check is due."""
        losses: list[Tensor] = []
        while True:
            steps_before = self._clock.steps
            for loss in self._one_pass(stage):
                losses.append(loss)
                if len(losses) == MOST_STEPS or self._is_over(stage):
                    yield _drain(losses)
            self._learner.curriculum.advance()
            if len(losses) >= FEWEST_STEPS:
                yield _drain(losses)
            if self._clock.steps == steps_before:
                return

    def _one_pass(self, stage: Stage) -> Iterator[Tensor]:
        batches = self._learner.losses(stage, self._rng)
        while True:
            self._learner.progress = self._progress(stage)
            with torch.autocast(self._device, torch.bfloat16, enabled=self._mixed):
                loss = next(batches, None)
            if loss is None:
                return
            self._step(loss, stage.rate * self._learner.options.rate)
            yield loss.detach()

    def _step(self, loss: Tensor, rate: float) -> None:
        self._clock.steps += 1
        rate *= min(self._clock.steps / WARM_UP_STEPS, 1)
        torch.autograd.backward(loss)
        self._adam.param_groups[0]["lr"] = rate * RATE
        self._adam.step()
        self._adam.zero_grad()
        self._rows.step(rate * ROW_RATE)


def _drain(losses: list[Tensor]) -> float:
    mean = float(torch.stack(losses).mean())
    losses.clear()
    if not math.isfinite(mean):
        raise TrainingError("training diverged: the loss is not finite")
    return mean
