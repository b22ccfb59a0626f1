"""What stands before every HTTP handler: the checks on web pages, and the one error format."""

import ipaddress
import logging
from collections.abc import Collection
from functools import lru_cache
from urllib.parse import urlsplit

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

from tidefeed.errors import InputError, TidefeedError
from tidefeed.serving.bodies import TooLarge

logger = logging.getLogger(__name__)
_encode = msgspec.json.Encoder().encode


class Forbidden(TidefeedError):
    """The request may come from a web page of another site."""


class Overloaded(TidefeedError):
    """Too much is waiting. Nothing of the request was kept."""


class Unavailable(TidefeedError):
    """The service cannot do this now."""


# The first match counts. What is left, such as a full disk, is no fault of the caller.
_STATUS = ((TooLarge, 413), (InputError, 400), (Forbidden, 403), (Overloaded, 429))


def reply(content: object, status: int = 200) -> web.Response:
    return web.Response(body=_encode(content), status=status, content_type="application/json")


def guard(names: Collection[str]) -> Middleware:
    """`names` are the host names under which the server is reached, besides `localhost`."""
    known = frozenset({"localhost", *map(str.lower, names)})

    @web.middleware
    async def guarded(request: web.Request, handler: Handler) -> web.StreamResponse:
        try:
            _check_caller(request.headers.get("Host"), request.headers.get("Origin"), known)
            return await handler(request)
        except TidefeedError as error:
            status = next((code for kind, code in _STATUS if isinstance(error, kind)), 503)
            return _refusal(status, str(error))
        except web.HTTPError as error:
            refusal = _refusal(error.status, f"{error.reason}: {request.method} {request.path}")
            if "Allow" in error.headers:
                refusal.headers["Allow"] = error.headers["Allow"]
            return refusal
        except Exception:
            logger.exception("%s %r failed", request.method, request.path)
            return _refusal(500, "internal error; the server's log has the details")

    return guarded


def _refusal(status: int, cause: str) -> web.Response:
    response = reply({"error": cause.encode(errors="replace").decode()}, status)
    if status in (429, 503):
        response.headers["Retry-After"] = "1"
    return response


@lru_cache(maxsize=64)
def _check_caller(host: str | None, origin: str | None, names: frozenset[str]) -> None:
    if origin is not None and origin not in (f"http://{host}", f"https://{host}"):
        raise Forbidden(f"web pages from {origin[:100]!r} may not call this server")
    # A page can point its own name at this machine, and so pass for the same origin.
    if host is not None and not _is_own(host, names):
        raise Forbidden(f"the host {host[:100]!r} is not among the setting `server.names`")


def _is_own(host: str, names: frozenset[str]) -> bool:
    try:
        name = urlsplit(f"//{host}").hostname or ""
        if name not in names:
            ipaddress.ip_address(name)
    except ValueError:
        return False
    return True
