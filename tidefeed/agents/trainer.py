"""The agent that keeps the trained models fresh. The training itself is in a process of its own."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Sequence

import msgspec

from tidefeed.config import Training
from tidefeed.engine import Engine
from tidefeed.errors import TidefeedError
from tidefeed.streams.records import Activation
from tidefeed.training.refresh import Progress, Refresh
from tidefeed.training.results import TrainResult
from tidefeed.training.triggers import Triggers

logger = logging.getLogger(__name__)

POLL_SECONDS = 1.0
Activate = Callable[[Activation], Awaitable[object]]  # returns once the row is logged and learned


async def refresh(
    engine: Engine,
    settings: Training,
    activate: Activate,
    progress: Progress = lambda _: None,
    only: Sequence[str] = (),
) -> TrainResult:
    run = Refresh(engine.memory, settings, only)
    try:
        result, versions = await asyncio.to_thread(run.run, progress)
    finally:
        run.cancel()
    for version in versions:
        await activate(version)
    return result


async def keep_fresh(
    engine: Engine, settings: Training, activate: Activate, is_mine: Callable[[], bool]
) -> None:
    """Refresh whenever one is due and `is_mine`. Serving outlives any failure of training."""
    if not settings.automatic:
        return
    triggers = await asyncio.to_thread(Triggers, settings)
    while True:
        await asyncio.sleep(POLL_SECONDS)
        if (reason := triggers.due(engine.memory, time.time())) and is_mine():
            logger.info("training %s: %s", ", ".join(engine.settings.models), reason)
            footsteps = int(engine.memory.totals["footsteps"])
            try:
                for result in (await refresh(engine, settings, activate)).models.values():
                    logger.info("%s", result.summary)
            except TidefeedError as error:
                logger.error("%s", error)
            triggers.note_attempt(footsteps, time.time())


async def adopt_proposals(engine: Engine, activate: Activate) -> None:
    """Log the versions that `tidefeed train` and `tidefeed models` leave in the data folder."""
    files = engine.memory.models.files
    while True:
        try:
            if proposed := files.proposed():
                for version in proposed:
                    await asyncio.to_thread(files.preload, version)
                    await activate(version)
                    logger.info("serving with %s %s", version.model, version.name)
                files.proposal.unlink(missing_ok=True)
        except (TidefeedError, msgspec.DecodeError) as error:
            logger.error("a proposed version was not put to use: %s", error)
            files.proposal.unlink(missing_ok=True)
        await asyncio.sleep(POLL_SECONDS)
