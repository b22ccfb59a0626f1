"""Live feeds: server-sent events that carry a new slate whenever their user acts."""

import asyncio
import math
import random
import socket
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import partial

import msgspec
from aiohttp import web

from tidefeed.config import Server
from tidefeed.errors import TidefeedError
from tidefeed.serving.http.access import Grant
from tidefeed.serving.http.backend import Backend
from tidefeed.serving.http.replies import Error, Overloaded, Unavailable
from tidefeed.serving.messages import RecommendRequest, Slate
from tidefeed.streams.events import Forget, Item, Merge, User
from tidefeed.streams.records import Activity, Record

FEEDS_PER_TOKEN_USER = 16
REST_SECONDS = 0.05  # after a slate; the actions that come meanwhile share the next
SWEEP_SECONDS = 0.5
SEND_BUFFER_BYTES = 32 * 2**10
_HEADERS = {
    "Content-Type": "text/event-stream",
    "Cache-Control": "no-store",
    "X-Accel-Buffering": "no",  # for nginx
}


class FeedRequest(RecommendRequest, kw_only=True):
    after: None = None  # a feed is always the first page


class _Feed:
    def __init__(self, request: FeedRequest, grant: Grant, transport: asyncio.Transport) -> None:
        self.request, self.grant, self.transport = request, grant, transport
        self.names: list[str] = []  # every id of its user
        self.shown: list[str] = []
        self.shown_until = math.inf  # when the first of them expires
        self.is_stale = self.is_forgotten = False
        self.written_at = time.monotonic()
        self.wake = asyncio.Event()


class Feeds:
    """A feed holds no queue, only a flag that its slate is out of date."""

    def __init__(self, backend: Backend, settings: Server) -> None:
        self._backend, self._settings = backend, settings
        self._open: set[_Feed] = set()
        self._by_name: dict[str, set[_Feed]] = {}
        self._is_closing = False
        self.dropped = 0
        backend.listeners.append(self._notice)

    def __len__(self) -> int:
        return len(self._open)

    async def stream(
        self, http: web.BaseRequest, request: FeedRequest, grant: Grant, headers: Mapping[str, str]
    ) -> web.StreamResponse:
        if self._is_closing or http.transport is None:
            raise Unavailable("the server is stopping")
        self._require_room(grant)
        feed = _Feed(request, grant, http.transport)
        response = web.StreamResponse(headers={**_HEADERS, **headers})
        response.force_close()
        # By default the system would take megabytes for a reader who has stopped.
        connection = feed.transport.get_extra_info("socket")
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, SEND_BUFFER_BYTES)
        self._open.add(feed)
        try:
            self._index(feed)
            # Before the headers, so that a bad argument still gets its status.
            first = await self._next_slate(feed)
            with suppress(ConnectionError):
                await response.prepare(http)
                # Spread out, or a restart would bring every reader back at once.
                retry = b"retry: %d\n" % random.randint(1000, 3000)
                await self._write(feed, response, retry + first)
                await self._follow(feed, response)
        finally:
            self._open.remove(feed)
            self._unindex(feed)
        return response

    async def sweep(self) -> None:
        """Wake the feeds that are due a slate, a heartbeat or an end. It spares each a timer."""
        while True:
            await asyncio.sleep(SWEEP_SECONDS)
            quiet_since, now = time.monotonic() - self._settings.heartbeat_seconds, time.time()
            for feed in self._open:
                is_over = feed.grant.expires_at <= now or feed.transport.is_closing()
                feed.is_stale |= feed.shown_until <= now
                if is_over or feed.is_stale or feed.written_at <= quiet_since:
                    feed.wake.set()

    def close(self) -> None:
        self._is_closing = True
        for feed in self._open:
            feed.wake.set()
            if feed.transport.get_write_buffer_size():  # its reader would hold up the stop
                feed.transport.abort()

    def _require_room(self, grant: Grant) -> None:
        if len(self._open) >= self._settings.open_feeds:
            raise Overloaded(f"all {self._settings.open_feeds:,} of `server.open_feeds` are open")
        if len(self._by_name.get(grant.user_id or "", ())) >= FEEDS_PER_TOKEN_USER:
            raise Overloaded(f"this user has {FEEDS_PER_TOKEN_USER} feeds open")

    async def _follow(self, feed: _Feed, response: web.StreamResponse) -> None:
        while True:
            await feed.wake.wait()
            feed.wake.clear()
            if self._is_closing or feed.transport.is_closing():
                return
            if feed.grant.expires_at <= time.time():
                await self._write(feed, response, _ending("expired", "the token has expired"))
                return
            if feed.is_stale:
                try:
                    message = await self._next_slate(feed)
                except TidefeedError as error:
                    await self._write(feed, response, _ending("failed", str(error)))
                    return
                await self._write(feed, response, message)
                await asyncio.sleep(REST_SECONDS)
            elif feed.written_at <= time.monotonic() - self._settings.heartbeat_seconds:
                await self._write(feed, response, b": heartbeat\n\n")

    async def _next_slate(self, feed: _Feed) -> bytes:
        slate = await self._backend.turns.call(partial(self._answer, feed))
        return b"id: %b\ndata: %b\n\n" % (slate.slate_id.encode(), msgspec.json.encode(slate))

    def _answer(self, feed: _Feed) -> Slate:
        request, feed.is_stale = feed.request, False
        if feed.is_forgotten:  # recording the slate would bring the user back
            request = msgspec.structs.replace(request, record=False)
        slate = self._backend.answer(request)
        feed.shown = [item.item_id for item in slate.items]
        if request.now is None:
            memory = self._backend.memory
            expiries = memory.tables.shelf["expires"][memory.catalogue.known(feed.shown)]
            feed.shown_until = float(expiries[expiries > 0].min(initial=math.inf))
        return slate

    async def _write(self, feed: _Feed, response: web.StreamResponse, message: bytes) -> None:
        """A reader who leaves the buffers full for as long as a heartbeat takes is dropped."""
        try:
            async with asyncio.timeout(self._settings.heartbeat_seconds):
                await response.write(message)
        except TimeoutError:
            self.dropped += 1
            feed.transport.abort()
            raise ConnectionResetError from None
        feed.written_at = time.monotonic()

    def _notice(self, record: Record) -> None:
        if not self._open:
            return
        changed = set()
        for part in record.parts:
            match part:
                case Activity() if not self._by_name.keys().isdisjoint(part.users):
                    # Not on impressions, since a page reports one for each slate that it gets.
                    codes = part.rows["user"][part.rows["position"] == 0].tolist()
                    self._refresh(self._of(part.users[code] for code in set(codes)), False)
                case User():
                    self._refresh(self._of([part.user_id]), False)
                case Merge():
                    self._regroup([part.user_id, part.from_user_id], False)
                case Forget():
                    self._regroup([part.user_id], True)
                case Item():
                    changed.add(str(part.item_id))
        if changed:
            self._refresh([feed for feed in self._open if not changed.isdisjoint(feed.shown)])

    def _refresh(self, feeds: Iterable[_Feed], is_forgotten: bool | None = None) -> None:
        for feed in feeds:
            feed.is_stale = True
            feed.is_forgotten = feed.is_forgotten if is_forgotten is None else is_forgotten
            feed.wake.set()

    def _regroup(self, names: Iterable[str | int], is_forgotten: bool) -> None:
        for feed in (feeds := self._of(names)):
            self._unindex(feed)
            self._index(feed)
        self._refresh(feeds, is_forgotten)

    def _of(self, names: Iterable[str | int]) -> set[_Feed]:
        return {feed for name in names for feed in self._by_name.get(str(name), ())}

    def _index(self, feed: _Feed) -> None:
        users, user_id = self._backend.memory.users, str(feed.request.user_id)
        owner = users.id_of(users.find(user_id)) or user_id
        feed.names = list({user_id, owner, *users.profile(owner).aliases})
        for name in feed.names:
            self._by_name.setdefault(name, set()).add(feed)

    def _unindex(self, feed: _Feed) -> None:
        for name in feed.names:
            self._by_name[name].remove(feed)
            if not self._by_name[name]:
                del self._by_name[name]


def _ending(event: str, cause: str) -> bytes:
    return b"event: %b\ndata: %b\n\n" % (event.encode(), msgspec.json.encode(Error(cause)))
