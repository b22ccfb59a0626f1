"""What one machine's server and a cluster's worker do alike for the HTTP interface."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any, cast

from aiohttp import web

from tidefeed.config import Config
from tidefeed.engine import Engine
from tidefeed.experiments.readouts import Report
from tidefeed.experiments.watch import Watch
from tidefeed.serving.http import routes
from tidefeed.serving.http.backend import Backend
from tidefeed.serving.http.calls import JSON, Call, Route
from tidefeed.serving.http.server import listening
from tidefeed.serving.messages import Verdict, WhyNotRequest
from tidefeed.serving.turns import Turns
from tidefeed.state.memory import Memory
from tidefeed.streams.records import Record


class EngineBackend(Backend):
    engine: Engine

    def __init__(self, folder: Path, config: Config) -> None:
        self.experiments = Watch(folder, config)
        self.config, self.started = config, False
        self.turns = Turns()
        self.listeners: list[Callable[[Record], None]] = []

    @property
    def memory(self) -> Memory:
        self.engine.require_whole()
        return self.engine.memory

    def why_not(self, request: WhyNotRequest) -> Verdict:
        return self.engine.why_not(request)

    async def export(self, user_id: str) -> dict[str, Any]:
        return self.engine.export(user_id)

    @asynccontextmanager
    async def listening(self) -> AsyncIterator[str]:
        try:
            async with listening(self, self.config.server, ROUTES) as url:
                yield url
        finally:
            await self.experiments.close()

    def announce(self, record: Record) -> None:
        for listener in self.listeners:
            listener(record)


async def experiments(call: Call[None]) -> web.Response:
    """The readout of each experiment, as of `as_of`. It is made again from time to time."""
    report = await cast(EngineBackend, call.service.backend).experiments.report()
    return web.Response(body=report, content_type=JSON)


ROUTES = [*routes.ROUTES, Route("GET", "/v1/experiments", experiments, "read", gives=Report)]
