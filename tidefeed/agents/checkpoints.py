"""Checkpoints that hold up no request: they are made in steps, while learning goes on."""

import asyncio
import logging
import time
from collections.abc import Callable
from functools import partial

from tidefeed.engine import Engine
from tidefeed.errors import StorageError
from tidefeed.serving.turns import TURN_SECONDS, Result, Steps, Turns

logger = logging.getLogger(__name__)

POLL_SECONDS, RETRY_SECONDS = 0.1, 10.0
MOST_COPIES = 4
MOST_EVENTS_MEANWHILE = 400_000
WRITES_BETWEEN_RESTS, REST_SECONDS = 16, 0.004
FEW_ROWS = 2000  # after a pass this short, the next can be made in one step


class Checkpoints:
    """Changed rows are copied aside again and again, until few are left. Then one step copies those
    and seals the checkpoint, which is written out afterwards.

    `sync_log` makes the log durable. It is called from the loop and from threads.
    """

    def __init__(self, engine: Engine, turns: Turns, sync_log: Callable[[], None]) -> None:
        self._engine, self._turns, self._sync_log = engine, turns, sync_log
        self._taking = asyncio.Lock()
        self._began_at = 0  # in events
        self.is_wanted = False  # before it is due
        self.count = 0

    async def when_due(self) -> None:
        """Return once one has been due, and is on disk. A torn engine raises, to end the server."""
        while True:
            await asyncio.sleep(POLL_SECONDS)
            self._engine.require_whole()
            try:
                if self.is_wanted or self._engine.checkpoint_due:
                    return await self.take()
            except StorageError as error:  # lists can still be served
                self._engine.require_whole()
                logger.error("no checkpoint was saved: %s", error)
                await asyncio.sleep(RETRY_SECONDS)

    async def take(self) -> None:
        """Return once a checkpoint is on disk."""
        async with self._taking:
            self._began_at = self._events()
            for copy in range(MOST_COPIES):
                # Later passes race with learning, so only the first can take its time.
                run = self._turns.run if copy else self._gently
                if await run(self._copy()) <= FEW_ROWS:
                    break
            await _in_thread(self._sync_log)  # so that the next sync has little to do
            await self._turns.call(self._seal)
            while await self._gently(self._write()):
                await asyncio.sleep(REST_SECONDS)
            await _in_thread(self._engine.memory.store.flush)
            self.count += 1

    async def keep_up(self) -> None:
        """Await this before learning more. A flood would outrun a checkpoint, and fill memory."""
        if self._taking.locked() and self._events() - self._began_at > MOST_EVENTS_MEANWHILE:
            async with self._taking:
                pass

    async def _gently(self, steps: Steps[Result]) -> Result:
        """Rest between turns, unless events flood in: a busy server has little time to spare."""
        while self._events() - self._began_at < MOST_EVENTS_MEANWHILE // 4:
            if ended := await self._turns.call(partial(_one_turn, steps)):
                return ended[0]
            await asyncio.sleep(REST_SECONDS)
        return await self._turns.run(steps)

    def _events(self) -> int:
        totals = self._engine.memory.totals
        return int(totals["interactions"] + totals["impressions"])

    def _copy(self) -> Steps[int]:
        total = 0
        for rows in self._engine.memory.stage_changes():
            total += rows
            yield
        return total

    def _seal(self) -> None:
        self._sync_log()  # the state must never be ahead of the log on disk
        self._engine.seal()
        self.is_wanted = False

    def _write(self) -> Steps[bool]:
        """Returns whether more is left. The store writes nothing while a thread compacts it."""
        for _ in range(WRITES_BETWEEN_RESTS):
            if not self._engine.memory.store.write_some():
                return False
            yield
        return True


def _one_turn(steps: Steps[Result]) -> list[Result]:
    """The result in a list, which is empty while steps are left."""
    ends = time.monotonic() + TURN_SECONDS
    try:
        while time.monotonic() < ends:
            next(steps)
    except StopIteration as end:
        return [end.value]
    return []


async def _in_thread(work: Callable[[], None]) -> None:
    """Even if cancelled, wait for the thread, since the caller goes on to close what it uses."""
    done = asyncio.get_running_loop().run_in_executor(None, work)
    try:
        await asyncio.shield(done)
    finally:
        await asyncio.wait([done])
