"""The dashboard's files and calls. They serve the page alone, so the API description omits them."""

import secrets
import time
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from aiohttp import web
from msgspec import Meta, Struct

from tidefeed.config.placements import DEFAULT_PLACEMENT
from tidefeed.serving.dashboard import items
from tidefeed.serving.http.calls import Call, Route
from tidefeed.state.export import recent_visits

PAGE = Path(__file__).parent / "page"
_MEDIA_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'"
)
_HEADERS = {
    "Content-Security-Policy": _POLICY,
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-cache",
}
_TOTALS = ("events", "slates", "fallback_slates", "shown_items", "clicks")
_LEVELS = ("users", "items", "log_lag")
_PROCESS = secrets.token_hex(8)
Text = Annotated[str, Meta(min_length=1, max_length=256)]


class Setup(Struct):
    placements: list[str]
    scopes: list[str]


class Pulse(Struct):
    """Running totals, of which the page charts the changes."""

    time: float
    process: str  # tells apart the workers behind one address, and one before and after a restart
    totals: dict[str, float]
    levels: dict[str, float | None]
    sources: dict[str, float]
    latency: dict[str, float]  # by a bound in seconds, how many took no longer
    lag: dict[str, float]


class Items(Struct, forbid_unknown_fields=True):
    item_ids: Annotated[list[Text], Meta(max_length=100)]


class Search(Struct, forbid_unknown_fields=True):
    text: Text


class User(Struct, forbid_unknown_fields=True):
    user_id: Text


async def setup(call: Call[None]) -> Setup:
    placements = {DEFAULT_PLACEMENT: None, **call.service.backend.config.placements}
    return Setup(list(placements), sorted(call.grant.scopes))


async def pulse(call: Call[None]) -> Pulse:
    figures = call.service.metrics.figures()
    return Pulse(
        time.time(),
        _PROCESS,
        {name: figures[f"tidefeed_{name}_total"] for name in _TOTALS},
        {name: figures.get(f"tidefeed_{name}") for name in _LEVELS},
        _under(figures, "tidefeed_source_items_total|"),
        _under(figures, "tidefeed_call_seconds_bucket|/v1/recommend|"),
        _under(figures, "tidefeed_lag_seconds_bucket|"),
    )


async def cards(call: Call[Items]) -> list[items.Card]:
    catalogue = call.service.backend.memory.catalogue
    return [items.card(catalogue, item_id) for item_id in call.arguments.item_ids]


async def search(call: Call[Search]) -> list[items.Card]:
    backend = call.service.backend
    return await backend.turns.run(items.search(backend.memory.catalogue, call.arguments.text))


async def session(call: Call[User]) -> list[dict[str, Any]]:
    return recent_visits(call.service.backend.memory, call.arguments.user_id)


async def models(call: Call[None]) -> list[dict[str, Any]]:
    return call.service.backend.memory.models.described()


def _under(figures: Mapping[str, float], prefix: str) -> dict[str, float]:
    return {key[len(prefix) :]: value for key, value in figures.items() if key.startswith(prefix)}


async def _send(body: bytes, media_type: str, call: Call[None]) -> web.Response:
    return web.Response(body=body, content_type=media_type, charset="utf-8", headers=_HEADERS)


def _file_route(file: Path) -> Route:
    """The files hold no data, so they need no key."""
    path = "/" if file.name == "index.html" else f"/dashboard/{file.name}"
    send = partial(_send, file.read_bytes(), _MEDIA_TYPES[file.suffix])
    return Route("GET", path, send, None, needs_state=False)


ROUTES = [
    *(_file_route(file) for file in sorted(PAGE.iterdir()) if file.suffix in _MEDIA_TYPES),
    Route("GET", "/dashboard/setup", setup, "read"),
    Route("GET", "/dashboard/pulse", pulse, "read"),
    Route("GET", "/dashboard/models", models, "read"),
    Route("POST", "/dashboard/cards", cards, "read", Items),
    Route("POST", "/dashboard/search", search, "read", Search),
    Route("POST", "/dashboard/session", session, "admin", User),
]
