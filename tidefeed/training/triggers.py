"""When a server refreshes the trained models unasked."""

from importlib import import_module

from tidefeed.config import Training
from tidefeed.state.memory import Memory

QUIZZES_PER_READING = 20


class Triggers:
    def __init__(self, settings: Training) -> None:
        self._settings = settings
        self._drift = import_module("river.drift").ADWIN(clock=4)
        self._read: tuple[int, int] | None = None  # quizzes and hits at the latest reading
        self._has_dropped = False
        self._tried_at, self._tried_footsteps = 0.0, 0

    def due(self, memory: Memory, now: float) -> str | None:
        """Why to refresh now, or None. Call it often, as it also watches the hit rate."""
        settings, roster = self._settings, memory.models.roster
        self._watch(int(memory.totals["quizzes"]), int(memory.totals["hits"]))
        if not roster.wanted:
            return None
        # A model that has just been turned on does not wait for the others' next turn.
        versions = roster.versions if len(memory.models.active()) == len(roster.wanted) else []
        last_at = max([self._tried_at, *(one.trained_at for one in versions)])
        known = max([self._tried_footsteps, *(one.footsteps for one in versions)])
        new_events, minutes = int(memory.totals["footsteps"]) - known, (now - last_at) / 60
        if new_events < settings.least_events or minutes < settings.rest_minutes:
            return None
        if self._has_dropped:
            return "the hit rate has dropped"
        if new_events >= settings.every_events:
            return f"{new_events:,} new events have come"
        return "it is time" if minutes >= settings.every_minutes else None

    def note_attempt(self, footsteps: int, now: float) -> None:
        """A run that failed or was refused counts too, or it would be repeated at once."""
        self._tried_at, self._tried_footsteps, self._has_dropped = now, footsteps, False

    def _watch(self, quizzes: int, hits: int) -> None:
        self._read = self._read or (quizzes, hits)
        if quizzes - self._read[0] >= QUIZZES_PER_READING:
            before = self._drift.estimation
            self._drift.update((hits - self._read[1]) / (quizzes - self._read[0]))
            self._has_dropped |= self._drift.drift_detected and self._drift.estimation < before
            self._read = quizzes, hits
