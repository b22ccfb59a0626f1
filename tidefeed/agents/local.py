"""Serving on one machine: the agents run on in-memory channels, over the local log."""

import asyncio
import time
from collections.abc import Sequence
from typing import Any

from tidefeed.agents import trainer
from tidefeed.agents.app import App, begin_serving, run_until_signal, running, until_crash
from tidefeed.agents.backend import EngineBackend
from tidefeed.agents.committer import Committer
from tidefeed.config import Config
from tidefeed.recommender import Recommender
from tidefeed.serving.http.server import listening
from tidefeed.serving.messages import AnyRequest, IngestResult, Slate
from tidefeed.serving.turns import Steps
from tidefeed.streams.records import Activation, Record


class LocalBackend(EngineBackend):
    def __init__(self, app: App, recommender: Recommender) -> None:
        super().__init__()
        self.engine, self._recommender = recommender.engine, recommender
        self._committer = Committer(app, self._sync)

    def unready(self) -> str | None:
        return None if self.started else "starting: the kernels are being compiled"

    async def ingest(self, records: Sequence[Record]) -> list[IngestResult]:
        """Lists may reflect the records a moment before the disk has them. The caller waits."""
        results = await self.turns.run(self._learn(records))
        await self._committer.submit([])
        return results

    def answer(self, request: AnyRequest) -> Slate:
        return self._recommender.answer(request)

    async def settle(self) -> None:
        pass

    def stats(self) -> dict[str, Any]:
        return self._recommender.stats()

    async def activate(self, version: Activation) -> None:
        await self.ingest([Record(time.time(), [version])])

    def _learn(self, records: Sequence[Record]) -> Steps[list[IngestResult]]:
        results: list[IngestResult] = []
        for record in records:
            if results:
                yield
            results += self._recommender.commit([record], sync=False)
            self.announce(record)
        return results

    async def _sync(self, _: Sequence[Record]) -> list[IngestResult]:
        await asyncio.to_thread(self._recommender.log.sync)
        return []


def serve(recommender: Recommender, config: Config) -> None:
    """Print the URL and serve until SIGINT or SIGTERM. The caller closes `recommender`."""
    run_until_signal(_serve(recommender, config))


async def _serve(recommender: Recommender, config: Config) -> None:
    app = App("tidefeed")
    backend = LocalBackend(app, recommender)
    async with running(app), listening(backend, config.server) as url:
        await asyncio.to_thread(recommender.engine.warm)
        engine = recommender.engine
        app.add_future(trainer.keep_fresh(engine, config.training, backend.activate, lambda: True))
        app.add_future(trainer.adopt_proposals(engine, backend.activate))
        backend.started = True
        begin_serving(url)
        await until_crash(app)
