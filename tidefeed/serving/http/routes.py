"""The calls of the HTTP interface. `agents/backend.py` adds the one for experiments."""

from typing import Annotated, Any

from aiohttp import web
from msgspec import Meta, Struct
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from tidefeed.errors import InputError
from tidefeed.serving.dashboard import routes as dashboard
from tidefeed.serving.http import openapi
from tidefeed.serving.http.calls import Call, Route
from tidefeed.serving.http.feeds import FeedRequest
from tidefeed.serving.http.posts import packed
from tidefeed.serving.http.replies import Forbidden, Unavailable
from tidefeed.serving.messages import (
    AnyRequest,
    IngestResult,
    RecommendRequest,
    SimilarRequest,
    Slate,
    TopRequest,
    Verdict,
    WhyNotRequest,
)
from tidefeed.streams.events import Event, Id, id_text


class UserRequest(Struct, forbid_unknown_fields=True):
    user_id: Id

    def __post_init__(self) -> None:
        self.user_id = id_text(self.user_id)


class TokenRequest(UserRequest):
    seconds: Annotated[float, Meta(gt=0)] | None = None


class Token(Struct):
    token: str
    expires_at: Annotated[int, Meta(description="Epoch seconds.")]


class Status(Struct):
    status: str


async def post_events(call: Call[bytes]) -> IngestResult:
    """Learn from one event, an array of them, or one a line.

    After a 200 the accepted events are durable, and this server's lists reflect them.
    A bad event is rejected alone, so check `rejected`. `forget` needs an admin key.
    """
    backend, body = call.service.backend, call.arguments
    with call.service.bodies.holding(body):
        steps = packed(body, call.grant, backend.memory.catalogue.numbers)
        records, rejected = await backend.turns.run(steps)
        results = await backend.ingest(records) if records else []
    total = IngestResult(
        sum(one.accepted for one in results), sum(one.duplicates for one in results), rejected
    )
    call.service.metrics.count_posted(total)
    return total


async def recommend(call: Call[RecommendRequest]) -> Slate:
    """A list for one user, which reflects all that they have done."""
    try:
        return _answer(call)
    except InputError:
        if call.arguments.after is None:
            raise
    await call.service.backend.settle()  # the page before may still be on its way to the log
    return _answer(call)


async def similar(call: Call[SimilarRequest]) -> Slate:
    """The items most like one item."""
    return _answer(call)


async def top(call: Call[TopRequest]) -> Slate:
    """The same list for everyone, by an indicator."""
    return _answer(call)


async def why_not(call: Call[WhyNotRequest]) -> Verdict:
    """Why an item is not in the list that these arguments would now get."""
    return call.service.backend.why_not(call.arguments)


async def export(call: Call[UserRequest]) -> dict[str, Any]:
    """All that is held on a user, under any of their ids."""
    return await call.service.backend.export(str(call.arguments.user_id))


async def feed(call: Call[FeedRequest]) -> web.StreamResponse:
    """Server-sent events: a slate at once, and a new one whenever the user acts.

    Each message's `data` is a `Slate`. The events `expired` and `failed` carry an `Error`, and end
    the feed.
    """
    _require_the_present(call)
    return await call.service.feeds.stream(call.request, call.arguments, call.grant, call.headers)


async def issue_token(call: Call[TokenRequest]) -> Token:
    """A short-lived token with which a browser acts for one user.

    It can read, and also write if the key that asks for it can.
    """
    user_id, seconds = str(call.arguments.user_id), call.arguments.seconds
    return Token(*call.service.access.issue(call.grant, user_id, seconds))


async def stats(call: Call[None]) -> dict[str, Any]:
    """The figures of `tidefeed stats`."""
    return call.service.backend.stats()


async def metrics(call: Call[None]) -> web.Response:
    """Figures for Prometheus."""
    body = generate_latest(call.service.metrics.registry)
    return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE_LATEST})


async def health(call: Call[None]) -> Status:
    """Whether the process answers."""
    return Status("alive")


async def readiness(call: Call[None]) -> Status:
    """Whether the server can take traffic; a 503 says why not."""
    if cause := call.service.backend.unready():
        raise Unavailable(cause)
    return Status("ready")


async def description(call: Call[None]) -> dict[str, Any]:
    """This description."""
    return openapi.describe(call.service.routes)


def _answer(call: Call[Any]) -> Slate:
    _require_the_present(call)
    request: AnyRequest = call.arguments
    return call.service.backend.answer(request)


def _require_the_present(call: Call[Any]) -> None:
    if call.grant.user_id is not None and call.arguments.now is not None:
        raise Forbidden(
            "a token may not set `now`, which could show items before they are published"
        )


ROUTES = [
    Route("POST", "/v1/events", post_events, "write", Event, IngestResult, for_tokens=True),
    Route("POST", "/v1/recommend", recommend, "read", RecommendRequest, Slate, for_tokens=True),
    Route("POST", "/v1/similar", similar, "read", SimilarRequest, Slate, for_tokens=True),
    Route("POST", "/v1/top", top, "read", TopRequest, Slate),
    Route("GET", "/v1/feed", feed, "read", FeedRequest, str, "text/event-stream", for_tokens=True),
    Route("POST", "/v1/tokens", issue_token, "read", TokenRequest, Token),
    Route("POST", "/v1/why-not", why_not, "read", WhyNotRequest, Verdict),
    Route("POST", "/v1/export", export, "admin", UserRequest, dict[str, Any]),
    Route("GET", "/v1/stats", stats, "read", gives=dict[str, Any]),
    Route("GET", "/metrics", metrics, "read", None, str, "text/plain", needs_state=False),
    Route("GET", "/healthz", health, None, gives=Status, needs_state=False),
    Route("GET", "/readyz", readiness, None, gives=Status, needs_state=False),
    Route("GET", "/openapi.json", description, None, gives=dict[str, Any], needs_state=False),
    *dashboard.ROUTES,
]
