"""Long work on the event loop, done a step at a time so that requests never wait long for it."""

import asyncio
import time
from collections import deque
from collections.abc import Callable, Generator
from typing import Any, TypeVar

TURN_SECONDS = 0.0005
# From its bytes arriving to its reply, a call takes this many passes of the loop.
PASSES = 3
Result = TypeVar("Result")
Steps = Generator[None, None, Result]


class Turns:
    """Jobs take steps in rotation. When requests keep the loop busy, jobs get half of its time."""

    def __init__(self) -> None:
        self._jobs: deque[tuple[Steps[Any], asyncio.Future[Any]]] = deque()
        self._is_scheduled = False

    def run(self, steps: Steps[Result]) -> asyncio.Future[Result]:
        """A job that is cancelled takes no further step."""
        loop = asyncio.get_running_loop()
        self._jobs.append((steps, done := loop.create_future()))
        if not self._is_scheduled:
            self._is_scheduled = True
            loop.call_soon(self._take_turn, TURN_SECONDS)
        return done

    def call(self, function: Callable[[], Result]) -> asyncio.Future[Result]:
        def one_step() -> Steps[Result]:
            yield from ()
            return function()

        return self.run(one_step())

    def _take_turn(self, seconds: float) -> None:
        ends = time.monotonic() + seconds
        while self._jobs and time.monotonic() < ends:
            steps, done = self._jobs.popleft()
            if done.cancelled():
                continue
            try:
                next(steps)
                self._jobs.append((steps, done))
            except StopIteration as end:
                done.set_result(end.value)
            except Exception as error:
                done.set_exception(error)
        self._give_way(PASSES + 1, time.monotonic())

    def _give_way(self, passes: int, since: float) -> None:
        if passes:
            asyncio.get_running_loop().call_soon(self._give_way, passes - 1, since)
        elif self._jobs:
            self._take_turn(max(TURN_SECONDS, time.monotonic() - since))
        else:
            self._is_scheduled = False
