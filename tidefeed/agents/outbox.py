"""What a worker writes to Kafka."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Iterable, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any

import msgspec
from aiokafka.errors import KafkaTimeoutError

from tidefeed.agents.overrides import patient_producer
from tidefeed.config import Kafka
from tidefeed.streams.kafka.batches import DeadLetter
from tidefeed.streams.kafka.topics import Topics

CLOSE_SECONDS = 3.0
Keyed = tuple[bytes | None, bytes]


class Outbox:
    """Writes wait until Kafka has the records, however long that takes."""

    def __init__(self, producer: Any, topics: Topics) -> None:
        self._producer, self._topics = producer, topics
        self.dead_letters = 0

    async def append(self, entries: Iterable[Keyed]) -> None:
        await self._write(self._topics.log, entries)

    async def queue_slates(self, slates: Iterable[Keyed]) -> list[Awaitable[object]]:
        """Returns the acknowledgements, so that the next slates can be made meanwhile."""
        return [await self._queue(self._topics.recommendations, *slate) for slate in slates]

    async def bury(self, letters: Sequence[DeadLetter]) -> None:
        keys = (f"{one.topic}:{one.partition}:{one.offset}".encode() for one in letters)
        values = map(msgspec.json.encode, letters)
        await self._write(self._topics.dead_letters, zip(keys, values, strict=True))
        self.dead_letters += len(letters)

    async def _write(self, topic: str, records: Iterable[Keyed]) -> None:
        for acknowledgement in [await self._queue(topic, *record) for record in records]:
            await acknowledgement

    async def _queue(self, topic: str, key: bytes | None, value: bytes) -> Any:
        while True:
            # This timeout means that there was no room, so the record has not been queued.
            with suppress(KafkaTimeoutError):
                return await self._producer.send(topic, value, key)


@asynccontextmanager
async def open_outbox(settings: Kafka) -> AsyncIterator[Outbox]:
    producer, topics = patient_producer(settings), Topics.of(settings)
    try:
        await producer.start()
        # Looked up now, since a first look-up during an outage would fail.
        for topic in (topics.log, topics.recommendations, topics.dead_letters):
            await producer.partitions_for(topic)
        yield Outbox(producer, topics)
    finally:
        with suppress(TimeoutError):
            await asyncio.wait_for(producer.stop(), CLOSE_SECONDS)
