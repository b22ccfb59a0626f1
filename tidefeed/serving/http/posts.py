"""From a posted body to log records, each small enough to be learned between two requests."""

import time
from collections.abc import Container, Iterator, Sequence
from functools import partial

import msgspec

from tidefeed.serving.http.access import Grant
from tidefeed.serving.http.bodies import split_events
from tidefeed.serving.turns import Steps
from tidefeed.streams.events import (
    Event,
    Impression,
    Interaction,
    Rejection,
    check_each,
    decode,
)
from tidefeed.streams.records import Record, pack

SLICE_EVENTS, SLICE_BYTES = 128, 16 * 2**10


def packed(
    body: bytes, grant: Grant, items: Container[str]
) -> Steps[tuple[list[Record], list[Rejection]]]:
    """`items` are the ids in the catalogue. An event beyond the grant refuses the whole body."""
    documents, arrived = split_events(body), time.time()
    records, rejections = [], []
    for start, stop in _slices(documents):
        if start:
            yield
        events, rejected = decode(documents[start:stop])
        grant.require_events(events)
        if grant.user_id is not None:
            events, rejected = check_each(documents[start:stop], partial(_from_browser, items))
        rejections += [Rejection(start + one.index, one.error) for one in rejected]
        records += [pack(events, arrived)] if events else []
    return records, rejections


def _slices(documents: Sequence[bytes | msgspec.Raw]) -> Iterator[tuple[int, int]]:
    start = 0
    while start < len(documents):
        count = SLICE_EVENTS
        while count > 1 and sum(map(len, documents[start : start + count])) > SLICE_BYTES:
            count //= 2
        yield start, start + count
        start += count


def _from_browser(items: Container[str], document: bytes | msgspec.Raw) -> Event:
    events, rejected = decode([document])
    if rejected:
        raise ValueError(rejected[0].error)
    (event,) = events
    assert isinstance(event, Interaction | Impression)
    # Any event would add its items to the catalogue, and so to other users' lists.
    for item_id in event.items if isinstance(event, Impression) else [event.item_id]:
        if item_id not in items:
            raise ValueError(f"a token cannot add the item {item_id!r} to the catalogue")
    # Or one user could take another's id first, and have that event dropped as a repeat.
    if event.event_id is not None:
        event.event_id = f"{event.user_id}\0{event.event_id}"
    return event
