"""JSON replies, and the one format in which every call is refused."""

import msgspec
from aiohttp import web

from tidefeed.errors import InputError, TidefeedError

_encode = msgspec.json.Encoder().encode


class Error(msgspec.Struct):
    """Why a call was refused."""

    error: str


class Unauthorized(TidefeedError):
    """The key or token is missing, unknown or expired."""


class Forbidden(TidefeedError):
    """The key or token does not allow this, or the call comes from another site's page."""


class NotFound(TidefeedError):
    """There is no such call, or nothing by that name."""


class WrongMethod(TidefeedError):
    """The path takes another method."""


class TooSlow(TidefeedError):
    """The body took too long to arrive."""


class TooLarge(InputError):
    """The body is over a limit."""


class Overloaded(TidefeedError):
    """Too much is waiting or open. Nothing of the call was kept."""


class Unavailable(TidefeedError):
    """The server is starting, stopping or overloaded, or cannot reach its disk or Kafka."""


# The first match counts. What is left, such as a full disk, is no fault of the caller.
STATUSES: dict[type[TidefeedError], int] = {
    TooLarge: 413,
    InputError: 400,
    Unauthorized: 401,
    Forbidden: 403,
    NotFound: 404,
    WrongMethod: 405,
    TooSlow: 408,
    Overloaded: 429,
    TidefeedError: 503,
}


def reply(content: object, status: int = 200) -> web.Response:
    return web.Response(body=_encode(content), status=status, content_type="application/json")


def status_of(error: TidefeedError) -> int:
    return next(status for kind, status in STATUSES.items() if isinstance(error, kind))


def refusal(status: int, cause: str) -> web.Response:
    response = reply(Error(cause.encode(errors="replace").decode()), status)
    if status in (429, 503):
        response.headers["Retry-After"] = "1"
    elif status == 401:
        response.headers["WWW-Authenticate"] = "Bearer"
    return response
