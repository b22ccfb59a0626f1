"""A worker's answers: to HTTP callers, to the requests topic, and to users who have just acted."""

import asyncio
import logging
from collections.abc import Sequence
from typing import NamedTuple

import msgspec

from tidefeed.agents.outbox import Keyed, Outbox
from tidefeed.agents.writer import LogWriter
from tidefeed.engine import Engine
from tidefeed.errors import InputError, StorageError
from tidefeed.serving.messages import AnyRequest, RecommendRequest, Slate, SlateItem, parse_request
from tidefeed.streams.events import Id
from tidefeed.streams.kafka.batches import DeadLetter, Fetch, Message
from tidefeed.streams.kafka.topics import MAX_VALUE_BYTES

logger = logging.getLogger(__name__)

SLATES_PER_TURN = 16  # before HTTP calls and the other agents get theirs
# The page before the one asked for may still be on its way through the log, from any worker.
SETTLE_SECONDS = 0.25


class TopicRequest(RecommendRequest, kw_only=True):
    request_id: Id | None = None


class Recommendation(msgspec.Struct, omit_defaults=True):
    user_id: str
    slate_id: str
    items: list[SlateItem]
    request_id: Id | None = None
    variants: dict[str, str] = {}


class _Refused(NamedTuple):
    message: Message
    error: str
    is_next_page: bool


class Slates:
    def __init__(self, engine: Engine, writer: LogWriter, outbox: Outbox) -> None:
        self._engine, self._writer, self._outbox = engine, writer, outbox

    async def handle_requests(self, fetch: Fetch) -> None:
        """The request agent. Offsets are committed after it returns, so none goes unanswered."""
        refused = await self._deliver([one for messages in fetch.values() for one in messages])
        if any(one.is_next_page for one in refused):
            await asyncio.sleep(SETTLE_SECONDS)
            refused = await self._deliver([one.message for one in refused])
        await self._outbox.bury([DeadLetter.of(one.message, one.error) for one in refused])

    def recommendation(self, request: TopicRequest) -> Keyed:
        slate, user_id = self.answer(request), str(request.user_id)
        value = Recommendation(
            user_id, slate.slate_id, slate.items, request.request_id, slate.variants
        )
        if len(encoded := msgspec.json.encode(value)) > MAX_VALUE_BYTES:
            raise InputError("the slate is too large for a Kafka record; lower `k`")
        return user_id.encode(), encoded

    async def _deliver(self, messages: Sequence[Message]) -> list[_Refused]:
        refused, acknowledgements = [], []
        for start in range(0, len(messages), SLATES_PER_TURN):
            outcomes = list(map(self._outcome, messages[start : start + SLATES_PER_TURN]))
            refused += [one for one in outcomes if isinstance(one, _Refused)]
            slates = (one for one in outcomes if not isinstance(one, _Refused))
            acknowledgements += await self._outbox.queue_slates(slates)
            await asyncio.sleep(0)
        for acknowledgement in acknowledgements:
            await acknowledgement
        return refused

    def _outcome(self, message: Message) -> Keyed | _Refused:
        request = None
        try:
            request = parse_request(message.value or b"", TopicRequest)
            return self.recommendation(request)
        except InputError as error:
            return _Refused(message, str(error), _is_next_page(request))
        except StorageError:
            raise  # this worker's own trouble, so another will answer
        except Exception:
            # Raising would stop each worker in turn, as the partition passed from one to the next.
            logger.exception("the request at offset %d failed", message.offset)
            return _Refused(message, "internal error; the worker's log has the details", False)

    def answer(self, request: AnyRequest) -> Slate:
        slate, served = self._engine.answer(request)
        if served is not None:
            self._writer.record_soon(served)
        return slate


def _is_next_page(request: AnyRequest | None) -> bool:
    return isinstance(request, RecommendRequest) and request.after is not None
