"""The trainer's process: a candidate for each model in turn, and then the trust in them all.

It reports through a pipe, one JSON line at a time, and so ends soon after its parent does.
"""

import math
import os
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import msgspec
import numpy as np

from tidefeed.errors import StorageError, TidefeedError
from tidefeed.models.trained import Budget, Weights
from tidefeed.state.live_model import LiveModel
from tidefeed.training import candidates, rankers
from tidefeed.training.calibration import calibrate
from tidefeed.training.material import (
    MATERIAL,
    ORDERS,
    SLATES,
    Advance,
    Finished,
    Material,
    Orders,
    Report,
    Weighed,
    candidate_path,
    takes_steps,
)
from tidefeed.training.results import ModelResult

LEAST_SHARE = 0.25  # of an even share of the time, for a model after others that overran


class Job:
    def __init__(self, folder: Path, report: Callable[[Report], None]) -> None:
        self._folder, self._report = folder, report
        self.orders = msgspec.json.decode((folder / ORDERS).read_bytes(), type=Orders)
        self._material = Material.load(folder / MATERIAL)

    def run(self) -> None:
        """Time that one model leaves unspent is shared among those after it."""
        orders, deadline = self.orders, time.monotonic() + self.orders.seconds
        least = LEAST_SHARE * orders.settings.seconds / len(orders.models)
        for name in orders.models[len(orders.done) :]:
            self._report(Advance(name, 0.0))
            began, waiting = time.monotonic(), len(orders.models) - len(orders.done)
            result = orders.done[name] = self._attempt(
                name, max((deadline - began) / waiting, least)
            )
            result.seconds = time.monotonic() - began
            self._report(Finished(result))
        self._report(Weighed(self._weigh()))

    def _attempt(self, name: str, seconds: float) -> ModelResult:
        try:
            weights, result = self._fit_and_gate(name, seconds)
            if not result.refusal:
                weights.save(candidate_path(self._folder, name))
        except TidefeedError as error:
            return ModelResult(name, str(error))
        except Exception as error:  # a library's own, which is no reason to lose the other models
            return ModelResult(name, f"it failed with {type(error).__name__}: {error}"[:300])
        return result

    def _fit_and_gate(self, name: str, seconds: float) -> tuple[Weights, ModelResult]:
        def progress(spent: float) -> None:
            self._report(Advance(name, min(spent, 1.0)))

        settings, ranker, live = self.orders.settings, self.orders.ranker, self._live(name)
        budget = Budget(settings.steps or math.inf, seconds, settings.megabytes)
        if name != ranker.model:
            given = name, self._material, live, budget, settings, progress
            return candidates.fit_and_gate(*given, warm=name not in self.orders.cold)
        with np.load(self._folder / SLATES) as slates:
            return rankers.fit_and_gate(dict(slates), live, budget, ranker, progress)

    def _live(self, name: str) -> Weights | None:
        with suppress(KeyError, StorageError):
            return Weights.load(Path(self.orders.live[name]))
        return None

    def _weigh(self) -> dict[str, list[float]]:
        """The trust in the models as they will serve: the new versions, and those that stay."""
        orders = self.orders
        new = [name for name, result in orders.done.items() if not result.refusal]
        new = [name for name in new if name != orders.ranker.model]
        if not new:
            return {}
        serving = {name: self._live(name) for name in orders.trust if name not in new}
        serving |= {name: Weights.load(candidate_path(self._folder, name)) for name in new}
        models = {name: LiveModel(weights) for name, weights in serving.items() if weights}
        return calibrate(models, orders.trust, self._material.lessons)


def _send(report: Report) -> None:
    try:
        os.write(int(sys.argv[2]), msgspec.json.encode(report) + b"\n")
    except BrokenPipeError:
        sys.exit("the process that asked for training has ended")


if __name__ == "__main__":
    os.nice(10)  # requests come first
    job = Job(Path(sys.argv[1]), _send)
    if any(map(takes_steps, job.orders.models)):
        import torch

        # A core is left for serving. Threads that have to share one mostly wait for each other.
        torch.set_num_threads(max(torch.get_num_threads() - 1, 1))
    job.run()
