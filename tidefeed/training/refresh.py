"""One refresh, as the process that holds the engine sees it."""

import os
import subprocess
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import msgspec
import numpy as np
from msgspec.structs import replace

from tidefeed.children import command_and_variables
from tidefeed.config import Training
from tidefeed.config.ranker import RANKER_NAMES
from tidefeed.config.training import MODEL_NAMES
from tidefeed.errors import InputError, TrainingError
from tidefeed.state.impressions import labels
from tidefeed.state.lineup import Lineup
from tidefeed.state.memory import Memory
from tidefeed.streams.records import Activation
from tidefeed.training import material
from tidefeed.training.material import Advance, Finished, Material, Orders, Report
from tidefeed.training.results import ModelResult, TrainResult

Progress = Callable[[float], None]  # takes the share of the work that is done
_decode: Callable[[bytes], Report] = msgspec.json.Decoder(Report).decode


class Refresh:
    """Making one copies from the engine. `run` then leaves the engine alone, so any thread may.

    It trains the models that the log has turned on, or `only` some of them.
    """

    def __init__(self, memory: Memory, settings: Training, only: Sequence[str] = ()) -> None:
        lineup = memory.models
        self._files, self._material = lineup.files, Material.of(memory)
        self._footsteps = int(memory.totals["footsteps"])
        self._sweeps = memory.notes.census.sweeps
        self._kept = {version.checksum for version in lineup.roster.versions}
        live = {
            name: str(self._files.path(version.checksum))
            for name, version in lineup.active().items()
            if name in lineup.in_use
        }
        trust = {name: seat.weights.tolist() for name, seat in lineup.seats.items()}
        # Those that are solved outright go first, as they leave time for the others.
        models = sorted(_chosen(lineup.roster.wanted, only), key=material.takes_steps)
        ranker = memory.notes.settings.ranker
        self._slates = labels.gather(memory) if ranker.model in models else {}
        cold = [name for name, one in lineup.active().items() if one.sweeps != self._sweeps]
        self._orders = Orders(settings, ranker, models, live, trust, settings.seconds, cold)
        self._child: subprocess.Popen[bytes] | None = None
        self._is_cancelled = False

    def run(
        self, progress: Progress = lambda _: None, now: float | None = None
    ) -> tuple[TrainResult, list[Activation]]:
        """Train and publish. The caller logs the activations, which is what puts them to use."""
        began, results, versions = time.monotonic(), self._orders.done, list[Activation]()
        if self._orders.models:
            with self._files.workshop() as folder:
                self._material.save(folder / material.MATERIAL)
                np.savez(folder / material.SLATES, allow_pickle=False, **self._slates)
                trust = self._train(folder, progress)
                self._files.prune(self._kept)
                passed = [result for result in results.values() if not result.refusal]
                at = time.time() if now is None else now
                versions = [self._publish(folder, result, trust, at) for result in passed]
        return TrainResult(bool(versions), results, time.monotonic() - began), versions

    def cancel(self) -> None:
        self._is_cancelled = True
        if self._child is not None:
            self._child.kill()

    def _train(self, folder: Path, progress: Progress) -> dict[str, list[float]]:
        """A model that takes its process down with it is passed over, and another one goes on."""
        orders, deadline, deaths = self._orders, time.monotonic() + self._orders.seconds, 0
        reports: list[Report] = []

        def hear(report: Report) -> None:
            reports[:] = [report]
            if isinstance(report, Finished):
                orders.done[report.result.model] = report.result
            elif isinstance(report, Advance):
                progress((len(orders.done) + report.spent) / len(orders.models))

        while True:
            reports.clear()
            orders.seconds = deadline - time.monotonic()
            (folder / material.ORDERS).write_bytes(msgspec.json.encode(orders))
            self._launch(folder, hear)
            if reports and isinstance(reports[0], material.Weighed):
                return reports[0].trust
            said = (folder / "errors").read_text(errors="replace").strip().rpartition("\n")[2]
            cause, deaths = said or "it was killed, perhaps for lack of memory", deaths + 1
            is_hopeless = self._is_cancelled or deaths == len(orders.models) or not reports
            if is_hopeless or not isinstance(reports[0], Advance):
                raise TrainingError(
                    f"the trainer ended with no model, and serving is unchanged: {cause}"
                )
            name = reports[0].model
            orders.done[name] = ModelResult(name, f"the trainer ended: {cause}")

    def _launch(self, folder: Path, hear: Callable[[Report], None]) -> None:
        reading, writing = os.pipe()  # not standard output, where any library may print
        command, variables = command_and_variables("tidefeed.training.job", folder, writing)
        with open(reading, "rb") as lines:
            with open(writing, "wb"), (folder / "errors").open("wb") as errors:
                self._child = subprocess.Popen(
                    command,
                    stdout=subprocess.DEVNULL,
                    stderr=errors,
                    env=variables,
                    pass_fds=[writing],
                )
            try:
                for line in () if self._is_cancelled else lines:
                    hear(report := _decode(line))
                    if isinstance(report, material.Weighed):
                        break
            finally:
                self._child.kill()
                self._child.wait()

    def _publish(
        self, folder: Path, result: ModelResult, trust: dict[str, list[float]], now: float
    ) -> Activation:
        checksum = self._files.publish(material.candidate_path(folder, result.model))
        version = Activation(
            result.model, checksum, trust, now, self._footsteps, result.events, result.ndcg or 0.0
        )
        version.sweeps = self._sweeps
        self._files.preload(version)
        result.version = version.name
        return version


def _chosen(wanted: Sequence[str], only: Sequence[str]) -> list[str]:
    only = [only] if isinstance(only, str) else only
    for name in only:
        if name not in (names := MODEL_NAMES + RANKER_NAMES):
            raise InputError(f"{name!r} is no model. The models: {', '.join(names)}")
        if name not in wanted:
            raise InputError(
                f"{name} is not turned on; add it to `training.models` where the data is served. "
                f"On now: {', '.join(wanted) or 'none'}"
            )
    return [name for name in wanted if name in only or not only]


def earlier_version(lineup: Lineup, name: str | None) -> Activation:
    """What to log to go back to a kept version. The trust in the other models stays as it is.

    `name` is a version's, or a model's for the one before that in use. None is the only model.
    """
    active, kept = lineup.active(), lineup.roster.versions
    if name is None:
        if len(active) != 1:
            raise InputError(f"name the model to roll back. In use: {', '.join(active) or 'none'}")
        (name,) = active
    if name in active:
        in_use = active[name].trained_at
        found = [one for one in kept if one.model == name and one.trained_at < in_use]
    else:
        found = [one for one in kept if one.name == name]
    if not found:
        wanted = f"earlier version of {name}" if name in active else f"version or model {name}"
        names = ", ".join(f"{one.model} {one.name}" for one in kept) or "none"
        raise InputError(f"there is no {wanted} to go back to; kept: {names}")
    version = max(found, key=lambda one: one.trained_at)
    _chosen(lineup.roster.wanted, [version.model])
    own = {model: weights for model, weights in version.blend.items() if model == version.model}
    return replace(version, blend=own)
