"""Every change to the internals of Faust's Kafka driver and of aiokafka. Both are pinned.

Faust still runs the group, the subscriptions and the agents. What changes is that an agent gets a
whole fetch as one value, and that nothing counts as read until the agent has finished with it.
"""

import asyncio
import logging
import math
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from typing import Any, cast

import faust
import msgspec
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer
from aiokafka.consumer.fetcher import PartitionRecords
from aiokafka.errors import KafkaError
from faust.transport.drivers import aiokafka as driver
from faust.types import TP
from faust.types.tuples import ConsumerMessage
from mode.utils.futures import maybe_async

from tidefeed.agents.app import App
from tidefeed.config import Kafka
from tidefeed.streams.kafka.batches import Fetch, Partition
from tidefeed.streams.kafka.clients import connection

logger = logging.getLogger(__name__)

# They bound how long one batch keeps the event loop from HTTP calls.
FETCH_BYTES_PER_PARTITION = 128 * 2**10
FETCH_RECORDS = 10_000
HANDOVER_SECONDS = 1.0
SETTLE_SECONDS = 3.0

# Where to read a partition from; None leaves it to the group's committed offset.
StartOf = Callable[[Partition], int | None]


class _LightRecord(msgspec.Struct, gc=False):
    topic: str
    partition: int
    offset: int
    timestamp: int
    key: bytes | None
    value: bytes | None


def _light_record(_: object, tp: Partition, raw: Any) -> _LightRecord:
    return _LightRecord(tp.topic, tp.partition, raw.offset, raw.timestamp, raw.key, raw.value)


# aiokafka's own record, with its headers, sizes and checksum, took a tenth of a worker's time.
PartitionRecords._consumer_record = _light_record


class Batch:
    """One fetch on its way to an agent."""

    def __init__(self, fetch: Fetch) -> None:
        self.fetch = fetch
        self.taken = self.withdrawn = False
        self.finished: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    def as_message(self, generation: int) -> tuple[TP, ConsumerMessage]:
        """Faust routes it by any one of its partitions."""
        first, value = next(iter(self.fetch)), cast(bytes, self)
        tp = TP(first.topic, first.partition)
        message = ConsumerMessage(*tp, 0, 0.0, 0, None, None, value, None, 0, 0, tp)
        message.generation_id = generation
        return tp, message

    async def see_through(self) -> bool:
        """Wait until an agent has finished with it. False if none took it."""
        await asyncio.wait([self.finished], timeout=HANDOVER_SECONDS)
        self.withdrawn = not self.taken
        if self.taken:
            await self.finished
        return self.taken


class _InLoop(driver.AIOKafkaConsumerThread):
    """Faust's consumer thread without the thread, whose every fetch would wait for the GIL."""

    app: "KafkaApp"

    def _create_consumer(self, loop: asyncio.AbstractEventLoop) -> AIOKafkaConsumer:
        settings = self.app.kafka
        return AIOKafkaConsumer(
            **connection(settings),
            group_id=settings.prefix,
            enable_auto_commit=False,
            auto_offset_reset="earliest",
            isolation_level="read_committed",  # Faust would learn from aborted transactions
            max_partition_fetch_bytes=FETCH_BYTES_PER_PARTITION,
            max_poll_records=FETCH_RECORDS,
            session_timeout_ms=int(settings.session_seconds * 1000),
            heartbeat_interval_ms=int(settings.session_seconds * 100),
            request_timeout_ms=int(settings.session_seconds * 1000) + 30_000,
            # A worker that stops reading leaves the group, and others take its partitions.
            max_poll_interval_ms=int(settings.stall_seconds * 1000),
        )

    async def start(self) -> None:
        await self.on_start()

    async def stop(self) -> None:
        if self._consumer is not None:
            await self._consumer.stop()

    async def call_thread(self, fun: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        return await maybe_async(fun(*args, **kwargs))

    def close(self) -> None:
        """Faust would drop the connection here, and the group would wait out the session."""

    def verify_event_path(self, now: float, tp: TP) -> None:
        """Faust's check needs its own acknowledgements. `heard_at` takes its place."""


class BatchConsumer(driver.Consumer):
    """Hands over one fetch at a time, while aiokafka fetches the next.

    During a rebalance Faust drops values on their way to an agent. A later batch must never
    overtake a dropped one, or its watermark would cover rows that are not in the log. So after
    each rebalance, and after any batch that no agent took, the partitions are sought afresh.
    """

    app: "KafkaApp"
    logger = App.logger

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._generation: int | None = None  # None during a rebalance
        self._sought: int | None = None  # the generation in which the positions were set
        self._uncommitted: dict[Partition, int] = {}
        self._busy = asyncio.Lock()

    @property
    def client(self) -> Any:
        return self._thread._ensure_consumer()

    def heard_at(self) -> float:
        return 0.0 if self._generation is None else last_fetched(self.client)

    async def settle(self) -> None:
        """Hand over nothing more, and let the agents finish, so that no work is done twice."""
        self._generation = self._sought = None
        with suppress(TimeoutError):
            async with asyncio.timeout(SETTLE_SECONDS), self._busy:
                pass

    def _new_consumer_thread(self) -> _InLoop:
        return _InLoop(self, loop=self.loop, thread_loop=self.loop, beacon=self.beacon)

    async def on_partitions_revoked(self, revoked: set[TP]) -> None:
        await self.settle()
        await super().on_partitions_revoked(revoked)

    async def on_partitions_assigned(self, assigned: set[TP], generation_id: int = 0) -> None:
        self._uncommitted = {}  # others may have committed later offsets since
        await super().on_partitions_assigned(assigned, generation_id)
        self._generation = generation_id
        self.app.assigned(assigned)

    async def perform_seek(self) -> None:
        """`_fetch` seeks instead, where no other fetch can slip in between."""

    async def getmany(self, timeout: float) -> AsyncIterator[tuple[TP, ConsumerMessage]]:
        batches = [Batch(share) for share in self._by_agent(await self._fetch(timeout))]
        uncommitted = self._uncommitted
        async with self._busy:
            for batch in batches:
                yield batch.as_message(self.app.consumer_generation_id)
            for batch in batches:
                if await batch.see_through():
                    uncommitted |= {one: last[-1].offset + 1 for one, last in batch.fetch.items()}
                else:
                    self._sought = None

    async def _fetch(self, timeout: float) -> Fetch:
        generation = None if self.app.rebalancing else self._generation
        if generation is not None and self._sought != generation:
            await self._seek_all(generation)
        # Polling goes on through a rebalance, since that is where aiokafka raises its errors.
        wait = 0.02 if generation is None else timeout
        fetch: Fetch = await self.client.getmany(timeout_ms=wait * 1000)
        if generation is None or self._sought != generation or self.app.rebalancing:
            self._sought = None
            return {}
        return fetch

    def _by_agent(self, fetch: Fetch) -> list[Fetch]:
        shares: dict[str, dict[Partition, Any]] = {}
        for partition, messages in fetch.items():
            shares.setdefault(self.app.agent_of[partition.topic], {})[partition] = messages
        return list(shares.values())

    async def _seek_all(self, generation: int) -> None:
        starts = {}
        for partition in self.client.assignment():
            start = self.app.start_of(partition)
            if start is None:
                start = await self.client.committed(partition) or 0
            starts[partition] = max(start, self._uncommitted.get(partition, 0))
        if self._generation == generation:
            # An offset that retention has deleted is reset to the earliest one.
            for partition, start in starts.items():
                self.client.seek(partition, start)
            self._sought = generation

    async def commit(self, topics: Any = None, start_new_transaction: bool = True) -> bool:
        """Faust calls this every second, before a rebalance, and when it stops."""
        uncommitted, offsets = self._uncommitted, dict(self._uncommitted)
        if not offsets:
            return True
        try:
            await asyncio.wait_for(self.client.commit(offsets), SETTLE_SECONDS)
        except (KafkaError, TimeoutError) as error:
            # Faust would crash. At worst, some requests are answered twice.
            logger.debug("the offsets were not committed: %r", error)
            return False
        for partition, _ in offsets.items() & uncommitted.items():
            del uncommitted[partition]
        return True


class KafkaApp(App):
    consumer: BatchConsumer

    class BootStrategy(App.BootStrategy):
        enable_kafka_consumer = True  # Faust's producer stays off: it cannot be idempotent

    def __init__(
        self, settings: Kafka, start_of: StartOf, assigned: Callable[[set[TP]], None]
    ) -> None:
        self.kafka, self.start_of, self.assigned = settings, start_of, assigned
        self.agent_of: dict[str, str] = {}
        super().__init__(
            settings.prefix,
            broker_commit_interval=1.0,
            table_standby_replicas=0,
            topic_allow_declare=False,
            topic_disable_leader=True,
        )

    def batch_agent(
        self, name: str, topics: list[str], handle: Callable[[Fetch], Awaitable[None]]
    ) -> None:
        """Add an agent. A fetch counts as read once `handle` has returned."""

        async def take_batches(batches: faust.StreamT[Batch]) -> None:
            async for batch in batches:
                if not batch.withdrawn:
                    batch.taken = True
                    await handle(batch.fetch)
                    if not batch.finished.cancelled():
                        batch.finished.set_result(None)

        self.agent_of |= dict.fromkeys(topics, name)
        self.agent(self.topic(*topics, value_serializer="raw", acks=False), name=name)(take_batches)

    def _new_transport(self) -> driver.Transport:
        transport = driver.Transport(self.conf.broker_consumer, self)
        transport.Consumer = BatchConsumer  # type: ignore[misc]
        return transport


def last_fetched(consumer: AIOKafkaConsumer) -> float:
    """When the partition that has waited longest got a reply, even an empty one.

    aiokafka stops fetching a partition whose records are not taken, so this also shows an agent
    that is stuck.
    """
    stamps = (consumer.last_poll_timestamp(one) or 0 for one in consumer.assignment())
    return min((stamp / 1000 for stamp in stamps), default=time.time())


def patient_producer(settings: Kafka) -> AIOKafkaProducer:
    """An idempotent producer that waits out any outage."""
    options = connection(settings)
    producer = AIOKafkaProducer(**options, enable_idempotence=True, max_batch_size=256 * 2**10)
    # A batch that expires still uses up its sequence number, and the broker refuses all later ones.
    producer._message_accumulator._batch_ttl = math.inf
    return producer
