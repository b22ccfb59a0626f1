"""Serving on one machine: the agents run on in-memory channels, over the local log."""

import asyncio
import time
from collections.abc import Sequence
from typing import Any

from tidefeed.agents import trainer
from tidefeed.agents.app import App, begin_serving, run_until_signal, running, until_crash
from tidefeed.agents.committer import Committer
from tidefeed.config import Config
from tidefeed.recommender import Recommender
from tidefeed.serving.http import listening
from tidefeed.serving.messages import AnyRequest, IngestResult, Slate
from tidefeed.streams.events import Event
from tidefeed.streams.records import Activation, Record, pack


class LocalBackend:
    def __init__(self, app: App, recommender: Recommender) -> None:
        self.started = False
        self._recommender = recommender
        self._committer = Committer(app, self._commit)

    def unready(self) -> str | None:
        return None if self.started else "starting: the kernels are being compiled"

    async def ingest(self, events: Sequence[Event]) -> IngestResult:
        return await self._committer.submit(pack(events, time.time()))

    async def answer(self, request: AnyRequest) -> Slate:
        return self._recommender.answer(request)

    def stats(self) -> dict[str, Any]:
        return self._recommender.stats()

    async def activate(self, version: Activation) -> None:
        await self._committer.submit(Record(time.time(), [version]))

    async def _commit(self, records: Sequence[Record]) -> list[IngestResult]:
        return self._recommender.commit(records)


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
