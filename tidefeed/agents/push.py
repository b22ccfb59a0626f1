"""Push mode: a user who acts gets a fresh slate on the recommendations topic, unasked."""

import asyncio
import logging
import time
from collections import OrderedDict, deque
from collections.abc import Awaitable, Iterable

from tidefeed.agents.outbox import Keyed, Outbox
from tidefeed.agents.slates import SLATES_PER_TURN, Slates, TopicRequest
from tidefeed.config import Kafka
from tidefeed.errors import InputError
from tidefeed.streams.events import Forget, Merge
from tidefeed.streams.records import Activity, Record, Served, hash_id

logger = logging.getLogger(__name__)

PLACEMENT = "push"
MAX_UNCONFIRMED = 256
# Past this many waiting users, the one who has waited longest gets no slate.
MAX_DUE_USERS = 1_000_000


class Pusher:
    """Every worker learns every event, so users are divided among them.

    A user's share is a hash of the id, and it goes with that partition of the requests topic.
    """

    def __init__(self, settings: Kafka, shares: int, slates: Slates, outbox: Outbox) -> None:
        self._slates, self._outbox = slates, outbox
        self._k, self._shares = settings.push_k, shares
        # A dead worker keeps its share for a session, and a rebalance may take another.
        self._memory_seconds = 2 * settings.session_seconds
        self._owned: set[int] = set()
        # Users who have acted, and when: this worker's, and those whom no other has served yet.
        self._due: OrderedDict[str, float] = OrderedDict()
        self._others: OrderedDict[str, float] = OrderedDict()
        self._has_due = asyncio.Event()

    def own(self, shares: set[int]) -> None:
        """Take over `shares`, with the users whom their last owner left unserved."""
        self._owned, unserved, self._others = shares, self._others, OrderedDict()
        for user, when in unserved.items():
            self._acted([user], when)

    def notice(self, record: Record) -> None:
        now = time.monotonic()
        for part in record.parts:
            match part:
                case Served(placement=placement) if placement == PLACEMENT:
                    self._others.pop(part.user_id, None)
                case Activity(rows=rows):
                    codes = dict.fromkeys(rows["user"][rows["position"] == 0].tolist())
                    self._acted((part.users[code] for code in codes), now)
                case Merge():
                    self._acted([str(part.user_id)], now)
                case Forget():  # recording a slate would bring the user back
                    self._due.pop(str(part.user_id), None)
                    self._others.pop(str(part.user_id), None)
        while next(iter(self._others.values()), now) < now - self._memory_seconds:
            self._others.popitem(last=False)
        while len(self._due) > MAX_DUE_USERS:
            self._due.popitem(last=False)

    async def push(self) -> None:
        """However often a user acts while waiting, one slate reflects it all."""
        unconfirmed: deque[Awaitable[object]] = deque()
        while True:
            await self._has_due.wait()
            unconfirmed += await self._outbox.queue_slates(self._next_slates())
            while len(unconfirmed) > MAX_UNCONFIRMED:
                await unconfirmed.popleft()
            await asyncio.sleep(0)

    def _next_slates(self) -> list[Keyed]:
        slates: list[Keyed] = []
        while self._due and len(slates) < SLATES_PER_TURN:
            user, _ = self._due.popitem(last=False)
            request = TopicRequest(user_id=user, k=self._k, placement=PLACEMENT)
            try:
                slates.append(self._slates.recommendation(request))
            except InputError as error:
                logger.warning("a slate was not pushed: %s", error)
        if not self._due:
            self._has_due.clear()
        return slates

    def _acted(self, users: Iterable[str], when: float) -> None:
        for user in users:
            is_mine = hash_id(user) % self._shares in self._owned
            (self._due if is_mine else self._others).setdefault(user, when)
        if self._due:
            self._has_due.set()
