"""The HTTP interface. It is the same on one machine and on a worker of a cluster."""

import asyncio
import ipaddress
import logging
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from functools import partial
from typing import Any, Protocol

from aiohttp import web
from aiohttp.http import HttpProcessingError

from tidefeed.config import Server
from tidefeed.errors import ConfigError, InputError
from tidefeed.serving.bodies import MAX_BODY_BYTES, TooLarge, split_events
from tidefeed.serving.guard import Overloaded, Unavailable, guard, reply
from tidefeed.serving.messages import (
    AnyRequest,
    IngestResult,
    RecommendRequest,
    SimilarRequest,
    Slate,
    TopRequest,
    parse_request,
)
from tidefeed.streams.events import Event, Rejection, decode

logger = logging.getLogger(__name__)

# A long body is learned in slices, so that other callers are answered in between.
SLICE_EVENTS = 2000
UPLOAD_SECONDS = 60.0
DRAIN_SECONDS = 10.0
# What a call holds besides its body. It bounds the number of small calls that wait.
CALL_BYTES = 16 * 2**10


class Backend(Protocol):
    """What the HTTP interface serves."""

    @property
    def started(self) -> bool:
        """Whether the state is loaded. Until then only `unready` is called."""

    def unready(self) -> str | None:
        """Why traffic should go elsewhere, if it should."""

    async def ingest(self, events: Sequence[Event]) -> IngestResult:
        """Return once the events are durable and learned."""

    async def answer(self, request: AnyRequest) -> Slate: ...

    def stats(self) -> dict[str, Any]: ...


class Api:
    def __init__(self, backend: Backend, settings: Server) -> None:
        self._backend = backend
        self._room = settings.pending_megabytes * 2**20
        self.app = web.Application(middlewares=[guard([settings.host, *settings.names])])
        self.app.add_routes(
            [
                web.post("/v1/events", self._events),
                web.post("/v1/recommend", partial(self._list, RecommendRequest)),
                web.post("/v1/similar", partial(self._list, SimilarRequest)),
                web.post("/v1/top", partial(self._list, TopRequest)),
                web.get("/v1/stats", self._stats),
                web.get("/healthz", self._health),
                web.get("/readyz", self._readiness),
            ]
        )

    async def _events(self, request: web.Request) -> web.Response:
        backend = self._started()
        body = await self._read(request)
        self._reserve(len(body) + CALL_BYTES)
        try:
            return reply(await _ingest(backend, body))
        finally:
            self._room += len(body) + CALL_BYTES

    async def _list(self, kind: Any, request: web.Request) -> web.Response:
        backend = self._started()
        return reply(await backend.answer(parse_request(await self._read(request) or b"{}", kind)))

    async def _stats(self, request: web.Request) -> web.Response:
        return reply(self._started().stats())

    async def _health(self, request: web.Request) -> web.Response:
        return reply({"status": "alive"})

    async def _readiness(self, request: web.Request) -> web.Response:
        if cause := self._backend.unready():
            raise Unavailable(cause)
        return reply({"status": "ready"})

    def _started(self) -> Backend:
        if not self._backend.started:
            raise Unavailable(self._backend.unready())
        return self._backend

    def _reserve(self, size: int) -> None:
        if size > self._room:
            raise Overloaded("too many events are waiting; none of these was kept, so send again")
        self._room -= size

    async def _read(self, request: web.Request) -> bytes:
        _check_size(request.content_length or 0)
        body = bytearray()
        held = 0
        try:
            # Most bodies have arrived with their headers, and need no timer.
            body += request.content.read_nowait()
            if not request.content.at_eof():
                async with asyncio.timeout(UPLOAD_SECONDS):
                    async for chunk in request.content.iter_any():
                        _check_size(len(body) + len(chunk))
                        self._reserve(len(chunk))
                        held += len(chunk)
                        body += chunk
        except TimeoutError:
            raise web.HTTPRequestTimeout from None
        except (web.RequestPayloadError, HttpProcessingError, ConnectionError):
            raise InputError("the body is cut short, or is not encoded as it says") from None
        finally:
            self._room += held
        return bytes(body)


def _check_size(size: int) -> None:
    if size > MAX_BODY_BYTES:
        raise TooLarge(f"the body is over {MAX_BODY_BYTES >> 20} MiB; send it in parts")


async def _ingest(backend: Backend, body: bytes) -> IngestResult:
    documents = split_events(body)
    total = IngestResult()
    for start in range(0, len(documents), SLICE_EVENTS):
        events, rejected = decode(documents[start : start + SLICE_EVENTS])
        total.rejected += [Rejection(start + one.index, one.error) for one in rejected]
        if events:
            result = await backend.ingest(events)
            total.accepted += result.accepted
            total.duplicates += result.duplicates
    return total


@asynccontextmanager
async def listening(backend: Backend, settings: Server) -> AsyncIterator[str]:
    """Serve, and yield the URL. On the way out, calls in progress get time to finish."""
    runner = web.AppRunner(
        Api(backend, settings).app, access_log=None, shutdown_timeout=DRAIN_SECONDS
    )
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, settings.host, settings.port, backlog=1024).start()
        except OSError as error:
            raise ConfigError(
                f"cannot listen on {settings.host}:{settings.port}; "
                f"choose another --port or --host ({error.strerror})"
            ) from None
        host, port = runner.addresses[0][:2]
        if not ipaddress.ip_address(host).is_loopback:
            logger.warning("anyone who can reach %s can read lists and post events", host)
        yield f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
    finally:
        await runner.cleanup()
