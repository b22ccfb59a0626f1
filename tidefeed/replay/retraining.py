"""The live system's refreshes, on the log's clock and with a budget that repeats."""

from collections.abc import Callable
from datetime import UTC, datetime

from msgspec.structs import replace

from tidefeed.config import Training
from tidefeed.replay.report import Retraining
from tidefeed.replay.systems import EngineSystem
from tidefeed.streams.records import Record
from tidefeed.training.refresh import Refresh
from tidefeed.training.triggers import Triggers

STEPS_PER_SECOND = 50  # stands in for a budget of wall time, which no two runs spend alike
NO_HURRY = 1e9


def repeatable(settings: Training) -> Training:
    steps = settings.steps or min(max(round(settings.seconds * STEPS_PER_SECOND), 1), 10**9)
    return replace(settings, steps=steps, seconds=NO_HURRY)


class Retrainer:
    """Trains at the first poll, and if `scheduled`, whenever a server would after that."""

    def __init__(
        self,
        system: EngineSystem,
        settings: Training,
        scheduled: bool,
        announce: Callable[[str], object],
    ) -> None:
        self._settings = repeatable(settings)
        self._triggers = Triggers(settings) if scheduled and settings.automatic else None
        self._system, self._announce = system, announce
        self.history: list[Retraining] = []

    def poll(self) -> None:
        memory, now = self._system.engine.memory, self._system.now
        if not self.history:
            self._refresh("the warm-up is over", now)
        elif self._triggers and (reason := self._triggers.due(memory, now)):
            self._refresh(reason, now)

    def _refresh(self, reason: str, now: float) -> None:
        engine = self._system.engine
        self._announce(f"{datetime.fromtimestamp(now, UTC):%Y-%m-%d %H:%M}: training, as {reason}.")
        result, versions = Refresh(engine.memory, self._settings).run(now=now)
        engine.learn(Record(now, [*versions]))
        if self._triggers:
            self._triggers.note_attempt(int(engine.memory.totals["footsteps"]), now)
        self._announce(result.summary)
        self.history.append(Retraining(now, reason, [version.model for version in versions]))
