"""Carrying a `forget` from the state through to the local log.

The ids go into the log's ledger at once, which hides their rows from readers. The files are
rewritten only once a checkpoint past the `forget` is on disk, so recovery never misses a row.
"""

from tidefeed.engine import Engine
from tidefeed.streams.chores import Chore
from tidefeed.streams.forgotten import erasures_of
from tidefeed.streams.log import LocalLog
from tidefeed.streams.records import Record


class Eraser:
    def __init__(self, engine: Engine, log: LocalLog, delay: float) -> None:
        self._engine, self._log = engine, log
        self._chore = Chore(self._scrub, delay)
        self.close = self._chore.close
        self._ask_if_pending()

    def note(self, record: Record) -> None:
        """Call this right after the engine has learned `record`."""
        if forgotten := self._engine.memory.forgotten:
            # If this fails, no checkpoint may pass the record: only its replay has the merged ids.
            with self._engine.changing():
                self._log.forget(erasures_of(self._engine.position - 1, record.arrived, forgotten))
            self._chore.ask()

    def _scrub(self) -> None:
        store = self._engine.memory.store
        saved = store.position
        store.flush()
        self._log.scrub(saved)
        self._ask_if_pending()

    def _ask_if_pending(self) -> None:
        if self._log.cuts():
            self._chore.ask()
