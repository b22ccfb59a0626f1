"""What the HTTP interface serves: one machine's recommender, or a worker of a cluster."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

from tidefeed.config import Config
from tidefeed.serving.messages import AnyRequest, IngestResult, Slate, Verdict, WhyNotRequest
from tidefeed.serving.turns import Turns
from tidefeed.state.memory import Memory
from tidefeed.streams.records import Record


class Backend(Protocol):
    started: bool  # whether the state is loaded; until then no method but `unready` is called
    config: Config
    turns: Turns
    listeners: list[Callable[[Record], None]]  # are told of each record once it is learned

    @property
    def memory(self) -> Memory:
        """The state, to be read only."""

    def unready(self) -> str | None:
        """Why traffic should go elsewhere, if it should."""

    async def ingest(self, records: Sequence[Record]) -> list[IngestResult]:
        """Return once the records are durable and learned."""

    def answer(self, request: AnyRequest) -> Slate:
        """A slate that is to be recorded reaches the log a little later."""

    async def settle(self) -> None:
        """Wait for the slates that have just been served to be learned."""

    def why_not(self, request: WhyNotRequest) -> Verdict: ...

    async def export(self, user_id: str) -> dict[str, Any]: ...

    def stats(self) -> dict[str, Any]: ...

    @property
    def checkpoints(self) -> int:
        """How many have been taken since the start."""

    @property
    def unrecorded_slates(self) -> int:
        """How many were served while the log could not be written."""
