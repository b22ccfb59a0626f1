"""A worker of a cluster: a full replica of the state, with a share of the input partitions."""

import asyncio
import logging
import time
from collections.abc import Mapping, Sequence
from contextlib import AsyncExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any

from faust.types import TP

from tidefeed.agents import trainer
from tidefeed.agents.app import begin_serving, run_until_signal, running, until_crash
from tidefeed.agents.backend import EngineBackend
from tidefeed.agents.intake import Intake
from tidefeed.agents.learner import open_learner
from tidefeed.agents.outbox import CLOSE_SECONDS, open_outbox
from tidefeed.agents.overrides import KafkaApp
from tidefeed.agents.push import Pusher
from tidefeed.agents.replica import Replica
from tidefeed.agents.slates import SETTLE_SECONDS, Slates
from tidefeed.agents.writer import LogWriter
from tidefeed.config import Config
from tidefeed.serving.http.replies import Unavailable
from tidefeed.serving.messages import AnyRequest, IngestResult, Slate
from tidefeed.streams.kafka.clients import broker_errors
from tidefeed.streams.kafka.entries import plain_entries
from tidefeed.streams.kafka.topics import Described, Topics, ensure_topics
from tidefeed.streams.records import Record

logger = logging.getLogger(__name__)

WATCH_SECONDS = 0.5


class Worker(EngineBackend):
    def __init__(self, folder: Path, config: Config) -> None:
        super().__init__(folder, config)
        self._folder, self._topics = folder, Topics.of(config.kafka)
        self._trouble: str | None = "starting: connecting to Kafka"
        self._assigned: set[TP] = set()
        self._pusher: Pusher | None = None

    def unready(self) -> str | None:
        return self._trouble

    async def ingest(self, records: Sequence[Record]) -> list[IngestResult]:
        try:
            async with asyncio.timeout(self.config.kafka.stall_seconds):
                return await self._writer.submit(records)
        except TimeoutError:
            raise Unavailable(
                "Kafka has not confirmed the events; some may yet be learned, "
                "so send them again with their `event_id`s"
            ) from None

    def answer(self, request: AnyRequest) -> Slate:
        return self._slates.answer(request)

    async def settle(self) -> None:
        await asyncio.sleep(SETTLE_SECONDS)

    @property
    def checkpoints(self) -> int:
        return self._learner.checkpoints.count

    @property
    def unrecorded_slates(self) -> int:
        return self._writer.unrecorded_slates

    def stats(self) -> dict[str, Any]:
        return self.engine.stats() | {
            "kafka": {
                "log_position": self.engine.position,
                "log_lag": self._learner.lag,
                "partitions": sorted(f"{tp.topic}:{tp.partition}" for tp in self._assigned),
                "dead_letters": self._outbox.dead_letters,
                "unrecorded_slates": self.unrecorded_slates,
            }
        }

    async def start(self, stack: AsyncExitStack) -> KafkaApp:
        """Catch up before joining the group, so that no request is answered from an old state."""
        described = await asyncio.to_thread(ensure_topics, self.config)
        self._trouble = "starting: loading the state"
        replica = Replica(self._folder, self.config, described[self._topics.log].id)
        await stack.enter_async_context(replica.joined())
        self.engine, self._models = replica.engine, replica.models
        await asyncio.to_thread(self.engine.warm)
        app = await self._connect(stack, described)
        self._trouble = "starting: catching up with the log"
        await self._catch_up(app)
        self._trouble = "starting: joining the consumer group"
        if self.config.kafka.push:
            shares = described[self._topics.requests].partitions
            self._pusher = Pusher(self.config.kafka, shares, self._slates, self._outbox)
            self._learner.listeners.append(self._pusher.notice)
            app.add_future(self._pusher.push())
        await stack.enter_async_context(running(app))
        stack.push_async_callback(self._flush_slates)
        stack.push_async_callback(app.consumer.settle)
        app.add_future(self._writer.record_slates())
        app.add_future(self._watch(app))
        app.add_future(replica.keep_snapshots(self._leads, self._learner))
        self._keep_model_fresh(app)
        self.started, self._trouble = True, None
        return app

    async def _connect(self, stack: AsyncExitStack, described: Mapping[str, Described]) -> KafkaApp:
        settings = self.config.kafka
        self._outbox = await stack.enter_async_context(open_outbox(settings))
        learning = open_learner(self.engine, self._models, settings, self.turns)
        self._learner = await stack.enter_async_context(learning)
        self._learner.listeners.append(self.announce)
        self._intake = Intake(settings, described, self._outbox, self.engine.marks)
        app = KafkaApp(settings, self._intake.start_of, self._on_assigned)
        self._writer = LogWriter(app, self._learner, self._outbox)
        self._slates = Slates(self.engine, self._writer, self._outbox)
        app.batch_agent("intake", self._intake.topics, self._intake.handle)
        app.batch_agent("requests", [self._topics.requests], self._slates.handle_requests)
        return app

    async def _catch_up(self, app: KafkaApp) -> None:
        # Read first, so that these ends are older than any that another worker has yet to log.
        ends = await asyncio.to_thread(self._intake.ends_of_latest_sources)
        await self._learner.catch_up()
        if entry := self._intake.skipping_entry(ends):
            await self._outbox.append([(None, entry)])
            await self._learner.catch_up()
        if self.engine.settings != self.engine.wanted_settings:
            logger.warning("this worker's learning settings now apply to the whole cluster")
            record = Record(time.time(), [self.engine.wanted_settings])
            await self._outbox.append((None, entry) for entry in plain_entries(record))
            await self._learner.catch_up()
        app.add_future(self._learner.follow())

    def _keep_model_fresh(self, app: KafkaApp) -> None:
        engine, activate = self.engine, partial(self._writer.activate, self._models)
        app.add_future(trainer.keep_fresh(engine, self.config.training, activate, self._leads))
        app.add_future(trainer.adopt_proposals(engine, activate))
        app.add_future(self._models.keep_complete())

    def _on_assigned(self, assigned: set[TP]) -> None:
        self._assigned = assigned
        logger.info("reading %d input partitions", len(assigned))
        if self._pusher:
            self._pusher.own({tp.partition for tp in assigned if tp.topic == self._topics.requests})

    def _leads(self) -> bool:
        return TP(self._topics.requests, 0) in self._assigned and not self._trouble

    async def _watch(self, app: KafkaApp) -> None:
        """A consumer can stall with no error, so only its progress shows that it is well."""
        limit, heard_at = self.config.kafka.stall_seconds, time.time()
        while True:
            await asyncio.sleep(WATCH_SECONDS)
            heard_at, trouble = max(heard_at, app.consumer.heard_at()), None
            if time.time() - self._learner.current_at > limit:
                trouble = f"stalled: not at the end of {self._topics.log} for over {limit:g} s"
            elif time.time() - heard_at > limit:
                trouble = f"stalled: no fetch from the input topics for over {limit:g} s"
            if trouble != self._trouble:
                logger.log(logging.ERROR if trouble else logging.INFO, trouble or "ready again")
            self._trouble = trouble

    async def _flush_slates(self) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(self._writer.flush(), CLOSE_SECONDS)


def serve(folder: Path, config: Config) -> None:
    """Print the URL and work until SIGINT or SIGTERM."""
    with broker_errors():
        run_until_signal(_serve(folder, config))


async def _serve(folder: Path, config: Config) -> None:
    worker = Worker(folder, config)
    # HTTP is up first, to answer probes, and is drained first, while the agents still run.
    async with AsyncExitStack() as stack, worker.listening() as url:
        app = await worker.start(stack)
        begin_serving(url)
        await until_crash(app)
