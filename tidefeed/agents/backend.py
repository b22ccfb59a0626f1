"""What one machine's server and a cluster's worker do alike for the HTTP interface."""

from collections.abc import Callable
from typing import Any

from tidefeed.config import Config
from tidefeed.engine import Engine
from tidefeed.serving.messages import Verdict, WhyNotRequest
from tidefeed.serving.turns import Turns
from tidefeed.state.memory import Memory
from tidefeed.streams.records import Record


class EngineBackend:
    engine: Engine

    def __init__(self, config: Config) -> None:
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

    def announce(self, record: Record) -> None:
        for listener in self.listeners:
            listener(record)
