"""The life of the HTTP server, and what every call goes through on its way to its handler."""

import asyncio
import logging
import resource
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import Any

from aiohttp import web

from tidefeed.config import Server
from tidefeed.errors import ConfigError, TidefeedError
from tidefeed.serving.http import bodies
from tidefeed.serving.http.access import NO_GRANT, Grant
from tidefeed.serving.http.backend import Backend
from tidefeed.serving.http.calls import Call, Route, Service, parse_query
from tidefeed.serving.http.origins import PREFLIGHT, Origins
from tidefeed.serving.http.replies import (
    Forbidden,
    NotFound,
    Unavailable,
    WrongMethod,
    refusal,
    reply,
    status_of,
)
from tidefeed.serving.messages import parse_request
from tidefeed.streams.events import Event

logger = logging.getLogger(__name__)

DRAIN_SECONDS = 10.0
IDLE_SECONDS = 620.0  # longer than load balancers keep a connection, so that they close it first
SPARE_FILES = 4096  # besides the feeds: other connections, and RocksDB's files
_INTERNAL = "internal error; the server's log has the details"


class Dispatcher:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._origins = Origins(service.settings, service.access.has_keys)
        self._routes = {route.path: route for route in service.routes}
        self._pass_began: float | None = None

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        started, route = time.perf_counter(), self._routes.get(request.path)
        headers = {"X-Content-Type-Options": "nosniff"}
        try:
            headers |= self._origins.admit(request, route is not None and route.scope is None)
            response = await self._answer(request, route, headers)
        except TidefeedError as error:
            response = refusal(status_of(error), str(error))
        except Exception:
            logger.exception("%s %r failed", request.method, request.path)
            if request.writer.output_size:
                raise ConnectionResetError from None
            response = refusal(500, _INTERNAL)
        if not response.prepared:
            response.headers.update(headers)
        seconds = None if response.prepared else time.perf_counter() - started
        self._note(request, route.path if route else "other", response.status, seconds)
        return response

    async def _answer(
        self, request: web.BaseRequest, route: Route | None, headers: dict[str, str]
    ) -> web.StreamResponse:
        if route is None:
            raise NotFound(f"there is no call {request.path[:100]}; /openapi.json lists them")
        if request.method != route.method:
            if request.method == "OPTIONS" and "Access-Control-Allow-Origin" in headers:
                return web.Response(status=204, headers=PREFLIGHT)
            if request.method != "HEAD" or route.scope is not None:
                headers["Allow"] = route.method
                raise WrongMethod(f"{request.method} {route.path} is no call; use {route.method}")
        grant = self._grant(request, route)
        if route.needs_state and not self._service.backend.started:
            raise Unavailable(self._service.backend.unready())
        if route.needs_state and route.scope == "read":
            self._shed_load()
        arguments = await self._arguments(request, route, grant)
        if grant.user_id is not None:
            grant.require_user(getattr(arguments, "user_id", grant.user_id))
        result = await route.handle(Call(self._service, request, grant, arguments, headers))
        return result if isinstance(result, web.StreamResponse) else reply(result)

    def _grant(self, request: web.BaseRequest, route: Route) -> Grant:
        if route.scope is None:
            return NO_GRANT
        token = request.query.get("token") if request.query_string else None
        grant = self._service.access.grant(request.headers.get("Authorization"), token)
        if grant.user_id is not None and not route.for_tokens:
            raise Forbidden(f"{route.path} needs a key, not a token")
        grant.require(route.scope)
        return grant

    def _shed_load(self) -> None:
        """The calls that have arrived are answered in one pass of the loop, so that is the queue.

        It is timed by CPU, since a pause of the whole process says nothing of the load.
        """
        if self._pass_began is None:
            self._pass_began = time.thread_time()
            asyncio.get_running_loop().call_soon(setattr, self, "_pass_began", None)
        elif time.thread_time() - self._pass_began > self._service.settings.busy_seconds:
            raise Unavailable("the server is overloaded: too many calls were ahead of this one")

    async def _arguments(self, request: web.BaseRequest, route: Route, grant: Grant) -> Any:
        if route.method == "GET":
            return route.takes and parse_query(request, route.takes)
        limit = bodies.MAX_EVENTS_BYTES if route.takes is Event else bodies.MAX_ARGUMENTS_BYTES
        limit = limit if grant.user_id is None else bodies.MAX_TOKEN_BYTES
        body = await self._service.bodies.read(request, limit)
        # Events are checked one by one, so that a bad one is rejected alone.
        return body if route.takes is Event else parse_request(body or b"{}", route.takes)

    def _note(self, request: web.BaseRequest, path: str, status: int, took: float | None) -> None:
        self._service.metrics.count_call(path, status, took)
        if self._service.settings.log_calls:
            # Never the URL, which may hold a token or a user's id.
            fields = {"route": path, "status": status, "seconds": took and round(took, 6)}
            logger.info("call", extra={"fields": fields | {"from": request.remote}})


class _Connection(web.RequestHandler):
    def handle_error(
        self,
        request: web.BaseRequest,
        status: int = 500,
        exc: BaseException | None = None,
        message: str | None = None,
    ) -> web.StreamResponse:
        """For what is not HTTP. aiohttp would log and echo the line, with any key that it holds."""
        if request.writer.output_size:
            raise ConnectionError("the reply has begun")
        response = refusal(400, "the request is not valid HTTP, or has a line of over 8,190 bytes")
        response.force_close()
        return response


class _Server(web.Server):
    def __call__(self) -> web.RequestHandler:
        loop = asyncio.get_running_loop()
        unlogged: Any = None
        return _Connection(self, loop=loop, access_log=unlogged, keepalive_timeout=IDLE_SECONDS)


@asynccontextmanager
async def listening(
    backend: Backend, settings: Server, routes: Sequence[Route]
) -> AsyncIterator[str]:
    """Serve, and yield the URL. On the way out feeds end, and other calls get time to finish."""
    service = Service(backend, settings, routes)
    _allow_files(settings.open_feeds + SPARE_FILES)
    runner = web.ServerRunner(_Server(Dispatcher(service).handle), shutdown_timeout=DRAIN_SECONDS)
    await runner.setup()
    chores = asyncio.gather(service.feeds.sweep(), service.metrics.probe_loop())
    try:
        try:
            await web.TCPSite(runner, settings.host, settings.port, backlog=1024).start()
        except OSError as error:
            raise ConfigError(
                f"cannot listen on {settings.host}:{settings.port}; "
                f"choose another --port or --host ({error.strerror})"
            ) from None
        host, port = runner.addresses[0][:2]
        yield f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
    finally:
        chores.cancel()
        service.feeds.close()
        await runner.cleanup()
        await asyncio.gather(chores, return_exceptions=True)


def _allow_files(wanted: int) -> None:
    """Many systems start a process with room for 1,024, or even 256."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= hard < wanted:
        logger.warning("the system allows only %d open files; lower `server.open_feeds`", hard)
        wanted = hard
    if 0 <= soft < wanted:
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
