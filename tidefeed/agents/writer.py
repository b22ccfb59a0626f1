"""A worker's own additions to the log: posted events, settings, and the slates that it served."""

import asyncio
import time
from collections.abc import Sequence
from itertools import chain

from tidefeed.agents.app import App
from tidefeed.agents.committer import Committer
from tidefeed.agents.learner import Learner
from tidefeed.agents.model_files import ModelFiles
from tidefeed.agents.outbox import Outbox
from tidefeed.serving.messages import IngestResult
from tidefeed.streams.kafka.entries import plain_entries
from tidefeed.streams.records import Activation, Record, Served

GATHER_SECONDS = 0.02
# While Kafka is down, lists are still served. Past this many, they go unrecorded.
MAX_WAITING_SLATES = 50_000


class LogWriter:
    def __init__(self, app: App, learner: Learner, outbox: Outbox) -> None:
        self._learner, self._outbox = learner, outbox
        self._served: list[Served] = []
        self._has_served = asyncio.Event()
        self.unrecorded_slates = 0
        self.submit = Committer(app, self._commit).submit
        learner.listeners.append(self._drop_forgotten)

    def record_soon(self, served: Served) -> None:
        if len(self._served) < MAX_WAITING_SLATES:
            self._served.append(served)
            self._has_served.set()
        else:
            self.unrecorded_slates += 1

    async def record_slates(self) -> None:
        while True:
            await self._has_served.wait()
            await asyncio.sleep(GATHER_SECONDS)
            self._has_served.clear()
            await self.flush()

    async def flush(self) -> None:
        """Return once every slate served so far has been learned."""
        await self.submit([])

    async def activate(self, models: ModelFiles, version: Activation) -> None:
        """The file goes first, since every replica fetches it on reading the row."""
        await models.publish(version)
        await self.submit([Record(time.time(), [version])])
        await models.share_kept()

    def _drop_forgotten(self, _: Record) -> None:
        """Recording such a slate would bring the user back."""
        if forgotten := set(chain.from_iterable(self._learner.forgotten)):
            self._served = [one for one in self._served if one.user_id not in forgotten]

    async def _commit(self, records: Sequence[Record]) -> list[IngestResult]:
        """Slates go first, since the events may be clicks on them."""
        slates, self._served = Record(time.time(), [*self._served]), []
        split = [list(plain_entries(one)) if one.parts else [] for one in (slates, *records)]
        learned = iter(await self._append([entry for entries in split for entry in entries]))
        totals = [IngestResult() for _ in split]
        for total, entries in zip(totals, split, strict=True):
            for _, result in zip(entries, learned, strict=False):
                total.accepted += result.accepted
                total.duplicates += result.duplicates
        return totals[1:]

    async def _append(self, entries: Sequence[bytes]) -> list[IngestResult]:
        """Return once Kafka has the entries and this worker has learned them."""
        tickets = [self._learner.expect() for _ in entries]
        await self._outbox.append(zip((key for key, _ in tickets), entries, strict=True))
        return [await learned for _, learned in tickets]
