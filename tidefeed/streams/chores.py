"""Slow work on the data folder, done in a thread so that no request waits for it."""

import logging
import threading
import time
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

logger = logging.getLogger(__name__)

REST = 10  # times the length of the last run, which keeps a chore to a tenth of a core
TURN_SECONDS = 0.0002
Piece = TypeVar("Piece")


class Chore:
    """Runs a method a while after it is asked for, so that one run serves many askers.

    The method's owner is not kept alive, so one that is dropped unclosed lets go of its folder.
    """

    def __init__(self, work: Callable[[], None], delay: float) -> None:
        self._work, self._delay, self._took = weakref.WeakMethod(work), delay, 0.0
        self._lock, self._closing = threading.Lock(), threading.Event()
        self._is_wanted = False
        self._thread: threading.Thread | None = None

    def ask(self) -> None:
        with self._lock:
            self._is_wanted = True
            if self._thread is None and not self._closing.is_set():
                self._thread = threading.Thread(target=self._run, daemon=True)
                self._thread.start()

    def close(self) -> None:
        """Do now what has been asked for."""
        with self._lock:
            self._closing.set()
            thread = self._thread
        if thread is not None:
            thread.join()
        if self._take():
            self._do()

    def _do(self) -> None:
        if work := self._work():
            work()

    def _run(self) -> None:
        while not self._closing.wait(max(self._delay, REST * self._took)) and self._take():
            began = time.monotonic()
            try:
                self._do()
            except Exception as error:
                logger.error("erasure is not complete, and will be tried again: %s", error)
                self.ask()
            self._took = time.monotonic() - began

    def _take(self) -> bool:
        with self._lock:
            is_wanted, self._is_wanted = self._is_wanted, False
            if not is_wanted:
                self._thread = None
            return is_wanted


def paced(pieces: Iterable[Piece]) -> Iterator[Piece]:
    """Hand over the GIL often. Left to Python, a request would wait 5 ms after each kernel."""
    turn_ends = 0.0
    for piece in pieces:
        if time.monotonic() > turn_ends:
            time.sleep(1e-6)
            turn_ends = time.monotonic() + TURN_SECONDS
        yield piece
