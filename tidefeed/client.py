"""A client for `tidefeed serve`, with the calls of `Recommender`. It loads none of the models."""

import time
import uuid
from collections.abc import Generator, Iterable, Iterator, Mapping
from contextlib import closing, suppress
from typing import Any, Self, TypeVar, Unpack
from urllib.parse import urlencode

import msgspec
import urllib3

from tidefeed.errors import InputError, TidefeedError
from tidefeed.serving.arguments import ListArguments, RecommendArguments, RuledArguments
from tidefeed.serving.messages import Indicator, IngestResult, Slate, Verdict
from tidefeed.streams.events import Rejection, check_size, from_numpy

BATCH_EVENTS, BATCH_BYTES = 10_000, 4 * 2**20
FEED_SILENCE_SECONDS = 60.0  # four heartbeats; then the connection is taken for lost
RECONNECT_SECONDS = 1.0
_KINDS_WITH_IDS = ("interaction", "impression")
_encode = msgspec.json.Encoder(enc_hook=from_numpy).encode
Reply = TypeVar("Reply")


class ServerError(TidefeedError):
    """The server refused a call, or could not be reached, in which case `status` is None."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class Client:
    """`key` is an API key or a token. One client may be shared between threads.

    A call that gets no answer, a 429 or a 503 is tried up to `retries` more times, after the wait
    that the server asks for or else a growing one.
    """

    def __init__(
        self,
        url: str = "http://127.0.0.1:8080",
        key: str | None = None,
        *,
        retries: int = 5,
        timeout: float = 60.0,
    ) -> None:
        self._url, self._timeout = url.rstrip("/"), timeout
        retry = urllib3.Retry(
            retries,
            allowed_methods=None,
            status_forcelist=(408, 429, 502, 503, 504),
            backoff_factor=0.2,
            backoff_jitter=0.2,
            raise_on_status=False,
        )
        headers = {"Content-Type": "application/json"}
        headers |= {"Authorization": f"Bearer {key.strip()}"} if key else {}
        self._pool = urllib3.PoolManager(headers=headers, retries=retry, maxsize=32)

    def ingest(self, events: Iterable[Mapping[str, Any]] | Mapping[str, Any]) -> IngestResult:
        """Post any number of events. One with no `event_id` gets one, so a retry counts once."""
        if isinstance(events, str | bytes) or not isinstance(events, Iterable):
            raise InputError("`events` must be a mapping, or a list of them")
        total = IngestResult()
        for batch in _batches([events] if isinstance(events, Mapping) else events, total.rejected):
            result = self._call("/v1/events", b"[%b]" % b",".join(batch.values()), IngestResult)
            indexes = list(batch)
            total.accepted += result.accepted
            total.duplicates += result.duplicates
            total.rejected += [Rejection(indexes[one.index], one.error) for one in result.rejected]
        total.rejected.sort(key=lambda one: one.index)
        return total

    def recommend(
        self, user_id: str | int, k: int = 10, **arguments: Unpack[RecommendArguments]
    ) -> Slate:
        return self._post("/v1/recommend", Slate, user_id=user_id, k=k, **arguments)

    def similar(
        self, item_id: str | int, k: int = 10, **arguments: Unpack[RuledArguments]
    ) -> Slate:
        return self._post("/v1/similar", Slate, item_id=item_id, k=k, **arguments)

    def top(
        self, by: Indicator = "trending", k: int = 10, **arguments: Unpack[ListArguments]
    ) -> Slate:
        return self._post("/v1/top", Slate, by=by, k=k, **arguments)

    def why_not(
        self,
        user_id: str | int,
        item_id: str | int,
        k: int = 10,
        **arguments: Unpack[RecommendArguments],
    ) -> Verdict:
        ids = {"user_id": user_id, "item_id": item_id}
        return self._post("/v1/why-not", Verdict, k=k, **ids, **arguments)

    def token(self, user_id: str | int, seconds: float | None = None) -> str:
        """A short-lived token with which this user's browser can call the server itself."""
        return str(self._post("/v1/tokens", dict, user_id=user_id, seconds=seconds)["token"])

    def export(self, user_id: str | int) -> dict[str, Any]:
        """All that is held on a user. It needs an admin key."""
        return self._post("/v1/export", dict[str, Any], user_id=user_id)

    def stats(self) -> dict[str, Any]:
        return self._call("/v1/stats", None, dict[str, Any])

    def experiments(self) -> dict[str, Any]:
        return self._call("/v1/experiments", None, dict[str, Any])

    def feed(
        self, user_id: str | int, k: int = 10, **arguments: Unpack[RecommendArguments]
    ) -> Generator[Slate, None, None]:
        """A slate at once, and another whenever the user acts. It reconnects by itself."""
        path = f"/v1/feed?{_query({'user_id': user_id, 'k': k, **arguments})}"
        while True:
            response = self._send(path, None, preload_content=False, timeout=FEED_SILENCE_SECONDS)
            # The next connection begins with the current slate, so a break misses nothing.
            with closing(response), suppress(urllib3.exceptions.HTTPError):
                yield from _slates(response)
            time.sleep(RECONNECT_SECONDS)

    def close(self) -> None:
        self._pool.clear()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _post(self, path: str, kind: type[Reply], /, **arguments: object) -> Reply:
        return self._call(path, _as_json(arguments), kind)

    def _call(self, path: str, body: bytes | None, kind: type[Reply]) -> Reply:
        try:
            return msgspec.json.decode(
                self._send(path, body, timeout=self._timeout).data, type=kind
            )
        except msgspec.DecodeError as error:
            raise ServerError(
                f"{self._url} does not answer as Tidefeed does: {error}", 200
            ) from None

    def _send(self, path: str, body: bytes | None, **options: Any) -> urllib3.BaseHTTPResponse:
        method = "GET" if body is None else "POST"
        try:
            response = self._pool.request(
                method, self._url + path, body=body, redirect=False, **options
            )
            if response.status != 200:
                raise ServerError(_cause(response), response.status)
        except urllib3.exceptions.HTTPError as error:
            cause = getattr(error, "reason", error)
            raise ServerError(f"no answer from {self._url}: {cause}") from None
        return response


def _cause(response: urllib3.BaseHTTPResponse) -> str:
    try:
        return msgspec.json.decode(response.data, type=dict[str, str])["error"]
    except (msgspec.DecodeError, KeyError):  # from a proxy
        return f"{response.status} {response.reason}"


def _as_json(value: object) -> bytes:
    try:
        return _encode(value)
    except (TypeError, ValueError, OverflowError, RecursionError) as error:
        raise InputError(str(error)) from None


def _batches(events: Iterable[Any], rejected: list[Rejection]) -> Iterator[dict[int, bytes]]:
    """JSON documents by their index. Events that cannot be sent are added to `rejected`."""
    prefix, batch, size = uuid.uuid4().hex, dict[int, bytes](), 0
    for index, event in enumerate(events):
        if isinstance(event, Mapping):
            event = dict(event)
            if (
                event.get("event_id") is None
                and event.get("kind", "interaction") in _KINDS_WITH_IDS
            ):
                event["event_id"] = f"{prefix}-{index}"
        try:
            check_size(document := _as_json(event))
        except ValueError as error:
            rejected.append(Rejection(index, str(error)))
            continue
        batch[index], size = document, size + len(document)
        if len(batch) == BATCH_EVENTS or size >= BATCH_BYTES:
            yield batch
            batch, size = {}, 0
    if batch:
        yield batch


def _query(arguments: Mapping[str, object]) -> str:
    """A list of ids repeats its name. What is neither that nor text is written as JSON."""
    pairs = []
    for name, value in msgspec.json.decode(_as_json(arguments)).items():
        is_ids = isinstance(value, list) and not any(isinstance(one, dict) for one in value)
        for one in value if is_ids else [] if value is None else [value]:
            pairs.append((name, one if isinstance(one, str) else _encode(one)))
    return urlencode(pairs)


def _slates(response: urllib3.BaseHTTPResponse) -> Iterator[Slate]:
    rest = b""
    for chunk in response.stream(None):
        *messages, rest = (rest + chunk).split(b"\n\n")
        for message in messages:
            fields = dict(line.partition(b": ")[::2] for line in message.split(b"\n"))
            if b"data" in fields and b"event" not in fields:
                yield msgspec.json.decode(fields[b"data"], type=Slate)
