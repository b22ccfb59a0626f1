"""A trainer of its own: a replica that follows the log, takes no partitions and serves nothing."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

from tidefeed.agents import trainer
from tidefeed.agents.app import App, run_until_signal, running, unless_crash, until_crash
from tidefeed.agents.learner import Learner, open_learner
from tidefeed.agents.outbox import open_outbox
from tidefeed.agents.replica import Replica
from tidefeed.agents.writer import LogWriter
from tidefeed.config import Config
from tidefeed.engine import Engine
from tidefeed.errors import TrainingError
from tidefeed.streams.kafka.clients import broker_errors
from tidefeed.streams.kafka.topics import Topics, ensure_topics
from tidefeed.training.refresh import Progress
from tidefeed.training.results import TrainResult

logger = logging.getLogger(__name__)

HEARTBEAT = "heartbeat"  # a file in the data folder, for health checks
HEARTBEAT_SECONDS = 1.0


class _Follower(NamedTuple):
    app: App
    engine: Engine
    learner: Learner
    activate: trainer.Activate


def train_once(
    folder: Path, config: Config, progress: Progress, only: Sequence[str]
) -> TrainResult:
    """Catch up with the log, refresh, and return once any new versions are in the log."""

    async def train() -> TrainResult:
        async with _following(folder, config) as (app, engine, _, activate):
            return await unless_crash(
                app, trainer.refresh(engine, config.training, activate, progress, only)
            )

    with broker_errors():
        result = run_until_signal(train())
    if result is None:
        raise TrainingError("training was interrupted")
    return result


def keep_training(folder: Path, config: Config) -> None:
    """Refresh whenever one is due, until SIGINT or SIGTERM."""

    async def follow() -> None:
        async with _following(folder, config) as (app, engine, learner, activate):
            app.add_future(trainer.keep_fresh(engine, config.training, activate, lambda: True))
            app.add_future(trainer.adopt_proposals(engine, activate))
            app.add_future(_beat(folder / HEARTBEAT, learner, config.kafka.stall_seconds))
            logger.info("following %s, and training when due", Topics.of(config.kafka).log)
            await until_crash(app)

    with broker_errors():
        run_until_signal(follow())


@asynccontextmanager
async def _following(folder: Path, config: Config) -> AsyncIterator[_Follower]:
    """Unlike a worker, it logs no learning settings: it takes those of the cluster."""
    described = await asyncio.to_thread(ensure_topics, config)
    replica = Replica(folder, config, described[Topics.of(config.kafka).log].id)
    async with (
        replica.joined(),
        open_outbox(config.kafka) as outbox,
        open_learner(replica.engine, replica.models, config.kafka) as learner,
    ):
        await asyncio.to_thread(replica.engine.warm)
        await learner.catch_up()
        app = App("tidefeed-trainer")
        writer = LogWriter(app, learner, outbox)
        async with running(app):
            app.add_future(learner.follow())
            app.add_future(replica.models.keep_complete())
            yield _Follower(app, replica.engine, learner, partial(writer.activate, replica.models))


async def _beat(file: Path, learner: Learner, stall_seconds: float) -> None:
    try:
        while True:
            if time.time() - learner.current_at < stall_seconds:
                file.touch()
            await asyncio.sleep(HEARTBEAT_SECONDS)
    finally:
        file.unlink(missing_ok=True)
