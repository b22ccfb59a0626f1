"""Serving on one machine: the agents run on in-memory channels, over the local log."""

import asyncio
import logging
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack
from typing import Any

from tidefeed.agents import trainer
from tidefeed.agents.app import App, begin_serving, run_until_signal, running, until_crash
from tidefeed.agents.backend import EngineBackend
from tidefeed.agents.checkpoints import Checkpoints
from tidefeed.agents.committer import Committer
from tidefeed.config import Config
from tidefeed.errors import StorageError
from tidefeed.recommender import Recommender
from tidefeed.serving.messages import (
    AnyRequest,
    IngestResult,
    RecommendRequest,
    Slate,
    Verdict,
    WhyNotRequest,
)
from tidefeed.serving.turns import Steps
from tidefeed.streams.records import Activation, Record, Served

logger = logging.getLogger(__name__)

# Slates are recorded in runs, which costs much less than one by one.
GATHER_SECONDS, GATHERED_SLATES = 0.02, 16
# Exports search the whole log. In the shared pool they could keep a sync of the log waiting.
_EXPORTER = ThreadPoolExecutor(1)


class LocalBackend(EngineBackend):
    def __init__(self, app: App, recommender: Recommender) -> None:
        super().__init__(recommender.folder, recommender.config)
        self.engine, self._recommender = recommender.engine, recommender
        self._committer = Committer(app, self._sync)
        self._checkpoints = Checkpoints(self.engine, self.turns, recommender.log.sync)
        self._served: dict[str, Served] = {}
        self._unrecorded = 0

    @property
    def checkpoints(self) -> int:
        return self._checkpoints.count

    @property
    def unrecorded_slates(self) -> int:
        return self._unrecorded

    def unready(self) -> str | None:
        return None if self.started else "starting: the kernels are being compiled"

    async def ingest(self, records: Sequence[Record]) -> list[IngestResult]:
        """Lists may reflect the records a moment before the disk has them. The caller waits."""
        await self._checkpoints.keep_up()
        results = await self.turns.run(self._learn(records))
        await self._committer.submit([])
        return results

    def answer(self, request: AnyRequest) -> Slate:
        if isinstance(request, RecommendRequest) and request.user_id in self._served:
            self.record_slates()
        slate, served = self.engine.answer(request)
        if served is not None:
            self._served[served.user_id] = served
            if len(self._served) == 1:
                asyncio.get_running_loop().call_later(GATHER_SECONDS, self.record_slates)
            elif len(self._served) >= GATHERED_SLATES:
                self.record_slates()
        return slate

    async def settle(self) -> None:
        self.record_slates()

    def why_not(self, request: WhyNotRequest) -> Verdict:
        self.record_slates()
        return super().why_not(request)

    async def export(self, user_id: str) -> dict[str, Any]:
        self.record_slates()
        held, loop = await super().export(user_id), asyncio.get_running_loop()
        return await loop.run_in_executor(_EXPORTER, self._recommender.with_log, held)

    def stats(self) -> dict[str, Any]:
        self.record_slates()
        return self.engine.stats()

    def record_slates(self) -> None:
        """With a full disk, lists are still served."""
        slates, self._served = self._served, {}
        try:
            if slates:
                self._commit(Record(time.time(), [*slates.values()]))
        except StorageError as error:
            if not self._unrecorded:
                logger.error("slates are going unrecorded: %s", error)
            self._unrecorded += len(slates)

    async def activate(self, version: Activation) -> None:
        await self.ingest([Record(time.time(), [version])])

    async def keep_saving(self) -> None:
        while True:
            await self._checkpoints.when_due()
            await asyncio.to_thread(self._recommender.trim_log)

    def _learn(self, records: Sequence[Record]) -> Steps[list[IngestResult]]:
        results: list[IngestResult] = []
        for record in records:
            if results:
                yield
            self.record_slates()  # first, since the events may be clicks on them, or a `forget`
            results.append(self._commit(record))
        return results

    def _commit(self, record: Record) -> IngestResult:
        (result,) = self._recommender.commit([record], sync=False, checkpoint=False)
        self.announce(record)
        return result

    async def _sync(self, _: Sequence[Record]) -> list[IngestResult]:
        await asyncio.to_thread(self._recommender.log.sync)
        return []


def serve(
    recommender: Recommender, config: Config, on_ready: Callable[[str], None] = lambda _: None
) -> None:
    """Print the URL and serve until SIGINT or SIGTERM. The caller closes `recommender`."""
    run_until_signal(_serve(recommender, config, on_ready))


async def _serve(recommender: Recommender, config: Config, on_ready: Callable[[str], None]) -> None:
    app = App("tidefeed")
    backend = LocalBackend(app, recommender)
    async with running(app), AsyncExitStack() as stack:
        stack.push_async_callback(backend.settle)
        url = await stack.enter_async_context(backend.listening())
        await asyncio.to_thread(recommender.engine.warm)
        engine = recommender.engine
        app.add_future(trainer.keep_fresh(engine, config.training, backend.activate, lambda: True))
        app.add_future(trainer.adopt_proposals(engine, backend.activate))
        app.add_future(backend.keep_saving())
        backend.started = True
        begin_serving(url)
        on_ready(url)
        await until_crash(app)
