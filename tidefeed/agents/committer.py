"""The agent that writes to the log in groups: one write serves all callers who are waiting."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from itertools import islice
from typing import NamedTuple

import faust

from tidefeed.agents.app import App, Inbox
from tidefeed.errors import TidefeedError
from tidefeed.serving.messages import IngestResult
from tidefeed.streams.records import Record

Commit = Callable[[Sequence[Record]], Awaitable[list[IngestResult]]]


class Submission(NamedTuple):
    records: Sequence[Record]
    learned: asyncio.Future[list[IngestResult]]


class Committer:
    """`commit` returns once its records are durable and learned."""

    def __init__(self, app: App, commit: Commit) -> None:
        self._commit = commit
        self._inbox = Inbox(app)
        self._group: list[Submission] = []
        app.agent(self._inbox, name="committer")(self._commit_groups)

    async def submit(self, records: Sequence[Record]) -> list[IngestResult]:
        submission = Submission(records, asyncio.get_running_loop().create_future())
        self._group.append(submission)
        if len(self._group) == 1:
            await self._inbox.hand_over(self._group)  # it keeps filling until the agent takes it
        return await submission.learned

    async def _commit_groups(self, groups: faust.StreamT[list[Submission]]) -> None:
        async for group in groups:
            self._group = []
            # A caller who has given up was told that the events may be lost.
            wanted = [one for one in group if not one.learned.cancelled()]
            try:
                results = iter(await self._commit([r for one in wanted for r in one.records]))
            except TidefeedError as error:
                for one in wanted:
                    if not one.learned.cancelled():
                        one.learned.set_exception(error)
                continue
            for one in wanted:
                result = list(islice(results, len(one.records)))
                if not one.learned.cancelled():
                    one.learned.set_result(result)
