"""A route, and what its handler is given. The table of routes is in `routes.py`."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, Generic, Literal, TypeVar

import msgspec
from aiohttp import web
from msgspec import inspect

from tidefeed.config import Server
from tidefeed.errors import InputError
from tidefeed.serving.http.access import Access, Grant, Scope
from tidefeed.serving.http.backend import Backend
from tidefeed.serving.http.bodies import Bodies
from tidefeed.serving.http.feeds import Feeds
from tidefeed.serving.http.metrics import Metrics

JSON = "application/json"
Arguments = TypeVar("Arguments")
Style = Literal["plain", "repeated", "json"]
_WRITTEN_AS_JSON = {inspect.DictType, inspect.VarTupleType, inspect.StructType}


class Service:
    """What the calls of one server share."""

    def __init__(self, backend: Backend, settings: Server, routes: Sequence["Route"]) -> None:
        self.backend, self.settings, self.routes = backend, settings, tuple(routes)
        self.access = Access(settings)
        self.bodies = Bodies(settings.pending_megabytes)
        self.feeds = Feeds(backend, settings)
        self.metrics = Metrics(backend, self.feeds, self.bodies)


@dataclass(slots=True)
class Call(Generic[Arguments]):
    service: Service
    request: web.BaseRequest
    grant: Grant
    arguments: Arguments
    headers: dict[str, str]  # for the reply; a handler that streams must send them itself


@dataclass(frozen=True)
class Route:
    """One row drives routing, access and the API description, which quotes the handler's docstring.

    The handler returns a response, or else a value to be sent as JSON.
    """

    method: Literal["GET", "POST"]
    path: str
    handle: Callable[[Call[Any]], Awaitable[object]]
    scope: Scope | None  # None is open to all
    takes: Any = None  # a Struct: the query of a GET, or the body of a POST
    gives: Any = None  # None leaves the route out of the API description
    media_type: str = JSON
    for_tokens: bool = False  # a `user_id` among the arguments must then be the token's
    needs_state: bool = True  # so it answers 503 while the server starts


@cache
def query_fields(kind: Any) -> dict[str, Style]:
    """How each field of a Struct is written in a URL."""
    described, styles = inspect.type_info(kind), dict[str, Style]()
    assert isinstance(described, inspect.StructType)
    for field in described.fields:
        options = set(map(type, getattr(field.type, "types", [field.type])))
        if options != {inspect.NoneType}:
            is_list, is_json = inspect.ListType in options, options & _WRITTEN_AS_JSON
            styles[field.name] = "repeated" if is_list else "json" if is_json else "plain"
    return styles


def parse_query(request: web.BaseRequest, kind: Any) -> Any:
    styles, query = query_fields(kind), request.query
    given: dict[str, Any] = {}
    for name in query.keys() - {"token"}:
        if name not in styles:
            raise InputError(f"bad request: {name[:64]!r} is not one of {', '.join(styles)}")
        values = query.getall(name)
        if styles[name] != "repeated" and len(values) > 1:
            raise InputError(f"bad request: `{name}` is given twice")
        try:
            plain = values if styles[name] == "repeated" else values[0]
            given[name] = msgspec.json.decode(values[0]) if styles[name] == "json" else plain
        except (msgspec.DecodeError, UnicodeError, RecursionError):
            raise InputError(f"bad request: `{name}` must be written as JSON") from None
    try:
        return msgspec.convert(given, kind, strict=False)
    except (msgspec.ValidationError, UnicodeError, OverflowError) as error:
        raise InputError(f"bad request: {error}".replace("`$.", "`")[:300]) from None
