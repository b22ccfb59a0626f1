"""One refresh, as the process that holds the engine sees it."""

import os
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

import msgspec

from tidefeed.config import Training
from tidefeed.errors import InputError, TrainingError
from tidefeed.serving.messages import TrainResult
from tidefeed.state.memory import Memory
from tidefeed.streams.records import Activation
from tidefeed.training import material
from tidefeed.training.material import Advance, Material, Orders, Verdict

Progress = Callable[[float], None]  # takes the share of the budget that is spent
_decode: Callable[[bytes], Advance | Verdict] = msgspec.json.Decoder(Advance | Verdict).decode


class Refresh:
    """Making one copies from the engine. `run` then leaves the engine alone, so any thread may."""

    def __init__(self, memory: Memory, settings: Training) -> None:
        self._versions, self._material = memory.versions, Material.of(memory)
        self._footsteps = int(memory.totals["footsteps"])
        self._kept = {version.checksum for version in memory.notes.versions}
        live = memory.model.is_active and self._versions.path(memory.notes.versions[-1].checksum)
        blend = memory.tables.blend["weights"][0].tolist()
        self._orders = Orders(settings, str(live) if live and live.exists() else None, blend)
        self._child: subprocess.Popen[bytes] | None = None
        self._is_cancelled = False

    def run(self, progress: Progress = lambda _: None) -> tuple[TrainResult, Activation | None]:
        """Train and publish. The caller logs the activation, which is what puts it to use."""
        began = time.monotonic()
        with self._versions.workshop() as folder:
            (folder / material.ORDERS).write_bytes(msgspec.json.encode(self._orders))
            self._material.save(folder / material.MATERIAL)
            verdict = self._train(folder, progress)
            version = None if verdict.refusal else self._publish(folder, verdict)
        result = TrainResult(
            activated=version is not None,
            refusal=verdict.refusal,
            model=self._orders.settings.model,
            version=version.name if version else None,
            events=verdict.events,
            ndcg=verdict.ndcg,
            live_ndcg=verdict.live_ndcg,
            device=verdict.device,
            seconds=time.monotonic() - began,
        )
        return result, version

    def cancel(self) -> None:
        self._is_cancelled = True
        if self._child is not None:
            self._child.kill()

    def _train(self, folder: Path, progress: Progress) -> Verdict:
        # The child imports this very copy of Tidefeed, and nothing from the working directory.
        paths = [str(Path(__file__).parents[2]), os.environ.get("PYTHONPATH", "")]
        variables = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, paths))}
        reading, writing = os.pipe()  # not standard output, where any library may print
        command = [sys.executable, "-P", "-m", "tidefeed.training.job", str(folder), str(writing)]
        with open(reading, "rb") as reports:
            with open(writing, "wb"), (folder / "errors").open("wb") as errors:
                self._child = subprocess.Popen(
                    command,
                    stdout=subprocess.DEVNULL,
                    stderr=errors,
                    env=variables,
                    pass_fds=[writing],
                )
            try:
                for line in () if self._is_cancelled else reports:
                    if isinstance(message := _decode(line), Verdict):
                        return message
                    progress(min(message.spent, 1.0))
            finally:
                self._child.kill()
                self._child.wait()
        said = (folder / "errors").read_text(errors="replace").strip().rpartition("\n")[2]
        cause = said or "it was killed, perhaps for lack of memory"
        raise TrainingError(f"the trainer ended with no model, and serving is unchanged: {cause}")

    def _publish(self, folder: Path, verdict: Verdict) -> Activation:
        self._versions.prune(self._kept)
        checksum = self._versions.publish(folder / material.CANDIDATE)
        self._versions.preload(checksum)
        model, ndcg = self._orders.settings.model, verdict.ndcg or 0.0
        return Activation(
            model, checksum, verdict.blend, time.time(), self._footsteps, verdict.events, ndcg
        )


def earlier_version(memory: Memory, name: str | None) -> Activation:
    """The kept version of that name, or with None, the latest trained before the one in use."""
    versions = memory.notes.versions
    if name is None:
        wanted = [one for one in versions if one.trained_at < versions[-1].trained_at]
    else:
        wanted = [one for one in versions if one.name == name]
    if not wanted:
        kept = ", ".join(one.name for one in versions) or "none"
        raise InputError(
            f"there is no {f'version {name}' if name else 'earlier version'}; kept: {kept}"
        )
    return max(wanted, key=lambda one: one.trained_at)
