"""Request bodies: their limits, and the three shapes in which events are posted."""

import codecs
import re
from collections.abc import Sequence
from itertools import islice

import msgspec

from tidefeed.errors import InputError

MAX_BODY_BYTES = 16 * 2**20
MAX_EVENTS = 50_000

_LINE = re.compile(rb"\S[^\n]*")
_split_array = msgspec.json.Decoder(list[msgspec.Raw]).decode
_check_syntax = msgspec.json.Decoder(msgspec.Raw).decode


class TooLarge(InputError):
    """A body is over a limit."""


def split_events(body: bytes) -> Sequence[bytes | msgspec.Raw]:
    """Cut one event, an array or NDJSON into one JSON document for each event."""
    body = body.removeprefix(codecs.BOM_UTF8).lstrip()
    documents: Sequence[bytes | msgspec.Raw]
    try:
        documents = _split_array(body) if body.startswith(b"[") else [_check_syntax(body)]
    except (msgspec.DecodeError, RecursionError) as error:
        lines = [line.group() for line in islice(_LINE.finditer(body), MAX_EVENTS + 1)]
        # The lines of a broken array or indented object are not events, even those that parse.
        if body.startswith(b"[") or not _has_event_line(lines):
            raise InputError(f"the body is not an event, an array or NDJSON: {error}") from None
        documents = lines
    if len(documents) > MAX_EVENTS:
        raise TooLarge(f"the body has more than {MAX_EVENTS:,} events; send it in parts")
    return documents


def _has_event_line(lines: list[bytes]) -> bool:
    return len(lines) > 1 and any(
        line.startswith(b"{") and line.rstrip().endswith(b"}") for line in lines
    )
