"""The learner: every worker reads the whole log, in no consumer group."""

import asyncio
import itertools
import logging
import time
import uuid
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any

from aiokafka import AIOKafkaConsumer, TopicPartition
from aiokafka.errors import OffsetOutOfRangeError

from tidefeed.agents.model_files import ModelFiles
from tidefeed.agents.overrides import last_fetched
from tidefeed.config import Kafka
from tidefeed.engine import Engine
from tidefeed.errors import StorageError
from tidefeed.serving.messages import IngestResult
from tidefeed.streams.kafka.batches import Message
from tidefeed.streams.kafka.clients import connection
from tidefeed.streams.kafka.entries import decode_entry, fresh_record
from tidefeed.streams.kafka.topics import Topics
from tidefeed.streams.records import Activation, Record

logger = logging.getLogger(__name__)

FETCH_BYTES = 4 * 2**20
TURN_SECONDS = 0.01  # of learning, before HTTP calls and the other agents get their turn
CAUGHT_UP_SECONDS = 1.0
EARLY_ROWS, EARLY_SECONDS = 10_000, 0.5  # the least between two early checkpoints
BACKLOG_BYTES = 128 * 2**10  # a fetch of this size shows that there is no time to spare


class Learner:
    def __init__(self, engine: Engine, models: ModelFiles, consumer: Any, partition: Any) -> None:
        self._engine, self._models = engine, models
        self._consumer, self._partition = consumer, partition
        self._tickets = map(f"{uuid.uuid4().hex}:{{}}".format, itertools.count())
        self._expected: dict[bytes | None, asyncio.Future[IngestResult]] = {}
        self.current_at = 0.0  # when this worker last knew that it had learned the whole log
        self._next_early = 0.0
        self.bytes_read = 0
        self.listeners: list[Callable[[Record], None]] = []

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
            if time.time() - started < CAUGHT_UP_SECONDS:
                return

    async def follow(self) -> None:
        while True:
            await self._learn_fetch()

    async def _learn_fetch(self) -> None:
        try:
            fetch = await self._consumer.getmany(timeout_ms=250)
        except OffsetOutOfRangeError:
            raise StorageError(
                f"{self._partition.topic} no longer holds offset {self._engine.position}; "
                "start this worker again, and it will restore a snapshot"
            ) from None
        end, fetched_at = self._consumer.highwater(self._partition), last_fetched(self._consumer)
        turn_ends, read_before = time.monotonic() + TURN_SECONDS, self.bytes_read
        for message in fetch.get(self._partition, ()):
            if time.monotonic() > turn_ends:
                await asyncio.sleep(0)
                turn_ends = time.monotonic() + TURN_SECONDS
            await self._learn(message)
        if end is not None and self._engine.position >= end:
            self.current_at = fetched_at
        if self.bytes_read - read_before < BACKLOG_BYTES:
            self._checkpoint_early()

    def _checkpoint_early(self) -> None:
        """A checkpoint holds up every answer. With time to spare, short ones replace a long one."""
        if self._engine.unsaved_rows >= EARLY_ROWS and time.monotonic() >= self._next_early:
            self._engine.checkpoint(to_disk=False)
            self._next_early = time.monotonic() + EARLY_SECONDS

    async def _learn(self, message: Message) -> None:
        if (entry := decode_entry(message.value)) is None:
            logger.warning("no worker wrote offset %d of %s", message.offset, message.topic)
        record = fresh_record(entry, self._engine.marks) if entry else Record(0.0, [])
        activations = [part for part in record.parts if isinstance(part, Activation)]
        for version in activations:
            await self._models.prepare(version)
        self._engine.position = message.offset
        result = self._engine.learn(record)
        self.bytes_read += len(message.value or b"")
        if (learned := self._expected.pop(message.key, None)) and not learned.cancelled():
            learned.set_result(result)
        for listener in self.listeners:
            listener(record)
        # `tidefeed models` reads the versions from the checkpoint.
        if activations or self._engine.checkpoint_due:
            self._engine.checkpoint()


@asynccontextmanager
async def open_learner(
    engine: Engine, models: ModelFiles, settings: Kafka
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
        yield Learner(engine, models, consumer, partition)
    finally:
        await consumer.stop()
