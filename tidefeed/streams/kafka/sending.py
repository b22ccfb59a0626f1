"""Producing events to the events topic, at full speed or at the pace of their times."""

import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import msgspec

from tidefeed.config import Config
from tidefeed.streams.events import Event, Item
from tidefeed.streams.kafka.clients import broker_errors, open_producer
from tidefeed.streams.kafka.topics import Topics, ensure_topics

# kafka-python's buffer has no limit of its own.
EVENTS_PER_FLUSH = 10_000


def paced(events: Iterable[Event], speed: float) -> Iterator[Event]:
    """Hold each event until its time has come, with time running `speed` times as fast."""
    started, first = time.monotonic(), None
    for event in events:
        if (stated := getattr(event, "timestamp", None)) is not None:
            first = stated if first is None else first
            time.sleep(max(0.0, started + (stated - first) / speed - time.monotonic()))
        yield event


def send_events(config: Config, events: Iterable[Event], advance: Callable[[int], None]) -> None:
    """Return once Kafka has them all. Keys keep each user's and each item's events in order."""
    topic, encode = Topics.of(config.kafka).events, msgspec.json.Encoder().encode
    ensure_topics(config, only=topic)
    with broker_errors(), open_producer(config.kafka, linger_ms=5, batch_size=2**17) as producer:
        unconfirmed = []
        for event in events:
            key = event.item_id if isinstance(event, Item) else event.user_id
            unconfirmed.append(producer.send(topic, encode(event), str(key).encode()))
            advance(1)
            if len(unconfirmed) == EVENTS_PER_FLUSH:
                _confirm(unconfirmed)
        _confirm(unconfirmed)


def _confirm(futures: list[Any]) -> None:
    for future in futures:
        future.get()
    futures.clear()
