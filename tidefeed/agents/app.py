"""The Faust app, and the life of a serving process from its first request to its last."""

import asyncio
import gc
import logging
import signal
import sys
from collections.abc import AsyncIterator, Coroutine
from contextlib import asynccontextmanager
from functools import cached_property
from typing import Any, NoReturn, TypeVar

import faust
import mode
import uvloop
from faust.app import base
from mode.utils.queues import FlowControlEvent, ThrowableQueue

from tidefeed.state.rocks import yield_to_requests

logger = logging.getLogger(__name__)

STOP_SECONDS = 15.0
Result = TypeVar("Result")


class App(faust.App):
    """A Faust app with no broker, no web server of its own and no files."""

    logger = logging.getLogger("faust")  # its notices are not Tidefeed's

    class BootStrategy(base.BootStrategy):
        enable_kafka = False
        enable_web = False

    def __init__(self, name: str, **settings: Any) -> None:
        # A restarted agent would go on after the batch that it failed on.
        super().__init__(name, agent_supervisor=mode.CrashingSupervisor, **settings)

    def _create_directories(self) -> None:
        """They are for Faust's tables, and would land in the working directory."""


class Inbox(faust.Channel[Any]):
    """An in-memory channel that a rebalance neither pauses nor empties."""

    @cached_property
    def queue(self) -> ThrowableQueue[Any]:
        return ThrowableQueue(flow_control=FlowControlEvent(initially_suspended=False))

    async def hand_over(self, value: Any) -> None:
        """As `send`, without the cost of wrapping the value in a message and an event."""
        await self.put(value)


@asynccontextmanager
async def running(app: App) -> AsyncIterator[None]:
    try:
        await app.start()
        yield
    finally:
        # Stopping has hung soon after a broker restart, and the state is saved only afterwards.
        try:
            await asyncio.wait_for(app.stop(), STOP_SECONDS)
        except TimeoutError:
            logger.warning("the agents did not stop within %g s, and were cancelled", STOP_SECONDS)


async def until_crash(app: App) -> NoReturn:
    """Raise what stops the app. A server must not outlive its agents."""
    await app.wait_until_stopped()
    raise app.crash_reason or RuntimeError("the agents have stopped")


async def unless_crash(app: App, work: Coroutine[Any, Any, Result]) -> Result:
    """Do `work`, which would wait for ever on agents that have crashed."""
    return await first_of(work, until_crash(app))


async def first_of(*works: Coroutine[Any, Any, Result]) -> Result:
    """The outcome of whichever ends first. The others are cancelled."""
    tasks = list(map(asyncio.create_task, works))
    try:
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        return next(task for task in tasks if task.done()).result()
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)


def run_until_signal(main: Coroutine[Any, Any, Result]) -> Result | None:
    """Run `main`. SIGINT or SIGTERM cancels it, and then the result is None."""

    async def supervise() -> Result | None:
        task = asyncio.create_task(main)
        for number in (signal.SIGINT, signal.SIGTERM):
            # A second signal must not cut short the clean-up that the first one began.
            task.get_loop().add_signal_handler(number, lambda: task.cancelling() or task.cancel())
        await asyncio.wait([task])
        return None if task.cancelled() else task.result()

    return uvloop.run(supervise())


def begin_serving(url: str) -> None:
    # Or each full collection would walk all that numba and Faust have loaded, while callers wait.
    gc.freeze()
    yield_to_requests()
    # Each kernel call gives up the GIL, and would wait 5 ms for a busy thread to give it back.
    sys.setswitchinterval(0.0002)
    print(f"Serving on {url} (Ctrl-C stops it)", flush=True)
