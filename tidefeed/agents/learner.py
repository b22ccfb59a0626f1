"""The learner: every worker reads the whole log, in no consumer group."""

import asyncio
import itertools
import logging
import time
import uuid
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from contextlib import asynccontextmanager
from typing import Any

from aiokafka import AIOKafkaConsumer, TopicPartition
from aiokafka.errors import OffsetOutOfRangeError

from tidefeed.agents.app import first_of
from tidefeed.agents.checkpoints import Checkpoints
from tidefeed.agents.model_files import ModelFiles
from tidefeed.agents.overrides import last_fetched
from tidefeed.config import Kafka
from tidefeed.engine import Engine
from tidefeed.errors import StorageError
from tidefeed.serving.messages import IngestResult
from tidefeed.serving.turns import Steps, Turns
from tidefeed.streams.kafka.batches import Message
from tidefeed.streams.kafka.clients import connection
from tidefeed.streams.kafka.entries import decode_entry, fresh_record
from tidefeed.streams.kafka.topics import Topics
from tidefeed.streams.records import Activation, Record, Settings

logger = logging.getLogger(__name__)

FETCH_BYTES = 4 * 2**20
CAUGHT_UP_SECONDS = 1.0
Read = tuple[Message, Record]


class Learner:
    def __init__(
        self, engine: Engine, models: ModelFiles, consumer: Any, partition: Any, turns: Turns
    ) -> None:
        self._engine, self._models, self._turns = engine, models, turns
        self.checkpoints = Checkpoints(engine, turns, sync_log=lambda: None)  # Kafka has it
        self._consumer, self._partition = consumer, partition
        self._tickets = map(f"{uuid.uuid4().hex}:{{}}".format, itertools.count())
        self._expected: dict[bytes | None, asyncio.Future[IngestResult]] = {}
        self.current_at = 0.0  # when this worker last knew that it had learned the whole log
        self.bytes_read = 0
        self.listeners: list[Callable[[Record], None]] = []

    @property
    def forgotten(self) -> list[list[str]]:
        """Every id of each user whom the latest record erased."""
        return self._engine.memory.forgotten

    @property
    def lag(self) -> int:
        """In log entries, as of the latest fetch."""
        return max(0, int(self._consumer.highwater(self._partition) or 0) - self._engine.position)

    def expect(self) -> tuple[bytes, asyncio.Future[IngestResult]]:
        """A key for an entry, and the result of learning the entry that has it."""
        key = next(self._tickets).encode()
        self._expected[key] = asyncio.get_running_loop().create_future()
        return key, self._expected[key]

    async def catch_up(self) -> None:
        """Learn to the end of the log, and again until the end has hardly moved meanwhile."""
        while True:
            end = (await self._consumer.end_offsets([self._partition]))[self._partition]
            started = self.current_at = time.time()
            while self._engine.position < end:
                await self._learn_fetch()
                if self._engine.checkpoint_due:
                    self._engine.checkpoint()
            if time.time() - started < CAUGHT_UP_SECONDS:
                return

    async def follow(self) -> None:
        async def learn() -> None:
            while True:
                await self.checkpoints.keep_up()
                await self._learn_fetch()

        async def save() -> None:
            while True:
                await self.checkpoints.when_due()

        await first_of(learn(), save())

    async def _learn_fetch(self) -> None:
        try:
            fetch = await self._consumer.getmany(timeout_ms=250)
        except OffsetOutOfRangeError:
            raise StorageError(
                f"{self._partition.topic} no longer holds offset {self._engine.position}; "
                "start this worker again, and it will restore a snapshot"
            ) from None
        end, fetched_at = self._consumer.highwater(self._partition), last_fetched(self._consumer)
        records = self._records(fetch.get(self._partition, ()))
        while activating := await self._turns.run(self._learn_until_activation(records)):
            await self._models.prepare(activating[1])
            self._learn(*activating)
            self.checkpoints.is_wanted = True  # `tidefeed models` reads the versions from one
        if end is not None and self._engine.position >= end:
            self.current_at = fetched_at

    def _records(self, messages: Iterable[Message]) -> Iterator[Read]:
        """Lazy, since which rows are fresh depends on the messages before."""
        for message in messages:
            if (entry := decode_entry(message.value)) is None:
                logger.warning("no worker wrote offset %d of %s", message.offset, message.topic)
            yield message, fresh_record(entry, self._engine.marks) if entry else Record(0.0, [])

    def _learn_until_activation(self, records: Iterator[Read]) -> Steps[Read | None]:
        for message, record in records:
            if _changes_models(record):
                return message, record
            self._learn(message, record)
            yield
        return None

    def _learn(self, message: Message, record: Record) -> None:
        self._engine.position = message.offset
        result = self._engine.learn(record)
        self.bytes_read += len(message.value or b"")
        if (learned := self._expected.pop(message.key, None)) and not learned.cancelled():
            learned.set_result(result)
        for listener in self.listeners:
            listener(record)


def _changes_models(record: Record) -> bool:
    return any(isinstance(part, Activation | Settings) for part in record.parts)


@asynccontextmanager
async def open_learner(
    engine: Engine, models: ModelFiles, settings: Kafka, turns: Turns | None = None
) -> AsyncIterator[Learner]:
    partition = TopicPartition(Topics.of(settings).log, 0)
    consumer = AIOKafkaConsumer(
        **connection(settings),
        auto_offset_reset="none",  # a gap in the log would set this replica apart
        enable_auto_commit=False,
        max_partition_fetch_bytes=FETCH_BYTES,
    )
    try:
        await consumer.start()
        consumer.assign([partition])
        consumer.seek(partition, engine.position)
        yield Learner(engine, models, consumer, partition, turns or Turns())
    finally:
        await consumer.stop()
