"""Request bodies: reading them within limits, and the three shapes in which events are posted."""

import asyncio
import codecs
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from itertools import islice

import msgspec
from aiohttp import web
from aiohttp.http import HttpProcessingError

from tidefeed.errors import InputError
from tidefeed.serving.http.replies import Overloaded, TooLarge, TooSlow

MAX_EVENTS = 50_000
MAX_EVENTS_BYTES = 16 * 2**20
MAX_ARGUMENTS_BYTES = 4 * 2**20
MAX_TOKEN_BYTES = 64 * 2**10  # of any body that comes with a token
UPLOAD_SECONDS = 60.0
# What a call holds besides its body. It bounds the number of small calls that wait.
CALL_BYTES = 16 * 2**10

_LINE = re.compile(rb"\S[^\n]*")
_split_array = msgspec.json.Decoder(list[msgspec.Raw]).decode
_check_syntax = msgspec.json.Decoder(msgspec.Raw).decode


class Bodies:
    """The bodies of the calls in progress share `megabytes` of memory."""

    def __init__(self, megabytes: int) -> None:
        self._room, self.held = megabytes * 2**20, 0

    @contextmanager
    def holding(self, body: bytes) -> Iterator[None]:
        self._reserve(len(body) + CALL_BYTES)
        try:
            yield
        finally:
            self.held -= len(body) + CALL_BYTES

    async def read(self, request: web.BaseRequest, limit: int) -> bytes:
        _check_size(request.content_length or 0, limit)
        try:
            # Most bodies have arrived with their headers, and need no timer.
            body = request.content.read_nowait()
            _check_size(len(body), limit)
            return body if request.content.at_eof() else await self._rest(request, body, limit)
        except TimeoutError:
            raise TooSlow(f"the body took over {UPLOAD_SECONDS:g} seconds to arrive") from None
        except (web.RequestPayloadError, HttpProcessingError, ConnectionError):
            raise InputError("the body is cut short, or is not encoded as it says") from None

    async def _rest(self, request: web.BaseRequest, start: bytes, limit: int) -> bytes:
        self._reserve(len(start))
        body = bytearray(start)
        try:
            if request.headers.get("Expect", "").lower() == "100-continue":
                await request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
                request.writer.output_size = 0  # or the reply would count as begun
            async with asyncio.timeout(UPLOAD_SECONDS):
                async for chunk in request.content.iter_any():
                    _check_size(len(body) + len(chunk), limit)
                    self._reserve(len(chunk))
                    body += chunk
        finally:
            self.held -= len(body)
        return bytes(body)

    def _reserve(self, size: int) -> None:
        if self.held + size > self._room:
            raise Overloaded("too many events are waiting; none of these was kept, so send again")
        self.held += size


def _check_size(size: int, limit: int) -> None:
    if size > limit:
        amount = f"{limit >> 20} MiB" if limit >> 20 else f"{limit >> 10} KiB"
        raise TooLarge(f"the body is over {amount}, the limit for this call")


def split_events(body: bytes) -> Sequence[bytes | msgspec.Raw]:
    """Cut one event, an array or NDJSON into one JSON document for each event."""
    body = body.removeprefix(codecs.BOM_UTF8).lstrip()
    documents: Sequence[bytes | msgspec.Raw]
    try:
        documents = _elements(body) if body.startswith(b"[") else [_check_syntax(body)]
    except (msgspec.DecodeError, RecursionError) as error:
        lines = [line.group() for line in islice(_LINE.finditer(body), MAX_EVENTS + 1)]
        # The lines of a broken array or indented object are not events, even those that parse.
        if body.startswith(b"[") or not _has_event_line(lines):
            raise InputError(f"the body is not an event, an array or NDJSON: {error}") from None
        documents = lines
    if len(documents) > MAX_EVENTS:
        raise TooLarge(f"the body has more than {MAX_EVENTS:,} events; send it in parts")
    return documents


def _elements(array: bytes) -> list[msgspec.Raw]:
    if array.count(b",") < 10 * MAX_EVENTS:
        return _split_array(array)
    # Millions of tiny elements would take 30 times the body's size in memory.
    return list(filter(len, msgspec.structs.astuple(msgspec.json.decode(array, type=_head_type()))))


@cache
def _head_type() -> type[msgspec.Struct]:
    """It takes one more element of an array than is allowed, and skips the rest."""
    fields = [(f"at{index}", msgspec.Raw, msgspec.Raw()) for index in range(MAX_EVENTS + 1)]
    return msgspec.defstruct("Head", fields, array_like=True)


def _has_event_line(lines: list[bytes]) -> bool:
    return len(lines) > 1 and any(
        line.startswith(b"{") and line.rstrip().endswith(b"}") for line in lines
    )
