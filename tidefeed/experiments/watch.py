"""Readouts for a running server. A process of its own reads the log, so no request waits for it."""

import asyncio
import os
import signal
import sys
import time
from pathlib import Path

import msgspec

from tidefeed.children import command_and_variables
from tidefeed.config import Config
from tidefeed.errors import StorageError, TidefeedError
from tidefeed.experiments.origin import open_origin
from tidefeed.experiments.readouts import Report, report
from tidefeed.experiments.slate_log import open_slate_log

FRESH_SECONDS = 10.0
REST = 10  # times as long as the last reading took, so that a long log does not take a core
MOST_PRODUCERS = 200


class Watch:
    def __init__(self, folder: Path, config: Config) -> None:
        self._folder, self._config = folder, config
        self._reading: asyncio.Task[bytes] | None = None
        self._latest: bytes | None = None
        self._stale_at = 0.0

    async def report(self) -> bytes:
        """A `Report` as JSON. A stale one is given at once, while the next is being made."""
        if not self._config.experiments:
            return msgspec.json.encode(Report(time.time(), []))
        if self._reading is None or (self._reading.done() and time.monotonic() > self._stale_at):
            self._reading = asyncio.create_task(self._read())
            self._reading.add_done_callback(lambda task: task.cancelled() or task.exception())
        return self._latest or await asyncio.shield(self._reading)

    async def close(self) -> None:
        if self._reading is not None:
            self._reading.cancel()
            await asyncio.wait([self._reading])

    async def _read(self) -> bytes:
        started, pipe = time.monotonic(), asyncio.subprocess.PIPE
        command, variables = command_and_variables(__name__, self._folder)
        child = await asyncio.create_subprocess_exec(
            *command, stdin=pipe, stdout=pipe, env=variables
        )
        try:
            # The settings may hold a password, so they do not go on the command line.
            answer, _ = await child.communicate(msgspec.json.encode(self._config))
        except asyncio.CancelledError:
            child.terminate()
            await child.wait()
            raise
        now = time.monotonic()
        self._stale_at = now + max(FRESH_SECONDS, REST * (now - started))
        self._latest = None if child.returncode else answer
        if child.returncode:
            raise StorageError(answer.decode() or "the readout failed; the server's log says why")
        return answer


def _main() -> None:
    os.nice(10)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # so that temporary files are removed
    config = msgspec.json.decode(sys.stdin.buffer.read(), type=Config)
    try:
        with (
            open_origin(Path(sys.argv[1]), config) as origin,
            open_slate_log(origin.records(), config) as log,
        ):
            made = report(log)
    except TidefeedError as error:
        sys.stdout.write(str(error))
        sys.exit(1)
    for readout in made.experiments:
        del readout.producers[MOST_PRODUCERS:]
    sys.stdout.buffer.write(msgspec.json.encode(made))


if __name__ == "__main__":
    _main()
