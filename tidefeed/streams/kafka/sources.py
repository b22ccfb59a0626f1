"""Topics that others own, read as events through the mapping that `import` uses."""

import time
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice
from typing import BinaryIO

import msgspec

from tidefeed.config import Kafka
from tidefeed.streams.events import Event, Rejection, check_each, check_size, decode
from tidefeed.streams.files.documents import JsonMapping
from tidefeed.streams.files.options import source_options
from tidefeed.streams.files.rows import RowError
from tidefeed.streams.kafka.batches import DeadLetter, Decoder, Message, decode_fetch
from tidefeed.streams.kafka.clients import broker_errors, open_reader
from tidefeed.streams.kafka.reading import read_ranges, time_ranges

PREVIEW_RECORDS = 10


def source_decoders(settings: Kafka) -> dict[str, Decoder]:
    mappings = {one.topic: JsonMapping(source_options(one)) for one in settings.sources}
    return {topic: partial(_decode, mapping) for topic, mapping in mappings.items()}


def _decode(mapping: JsonMapping, values: Sequence[bytes]) -> tuple[list[Event], list[Rejection]]:
    def to_event(value: bytes) -> Event:
        try:
            raw = mapping.read(value)
            if mapping.passes(raw):
                check_size(value)
                return mapping.event(raw)
        except RowError as error:
            raise ValueError(error) from None
        raise ValueError("")  # filtered out, which is no error

    return check_each(values, to_event)


def preview(settings: Kafka, topic: str) -> Iterator[tuple[Message, Event | Rejection]]:
    """What becomes of a few of the topic's latest records."""
    decoder = source_decoders(settings).get(topic, decode)
    with broker_errors(), open_reader(settings) as reader:
        latest = {one: span[-PREVIEW_RECORDS:] for one, span in time_ranges(reader, topic).items()}
        fetches = read_ranges(reader, latest)
        messages = (message for fetch in fetches for one in fetch.values() for message in one)
        for message in islice(messages, PREVIEW_RECORDS):
            events, rejected = decoder([message.value or b""])
            yield message, events[0] if events else rejected[0]


def export(
    settings: Kafka, topic: str, since: float | None, until: float | None, out: BinaryIO
) -> Iterator[DeadLetter]:
    """Write the events of a range of record times as JSON Lines, and yield the bad records."""
    decoders, encode_lines = source_decoders(settings), msgspec.json.Encoder().encode_lines
    with broker_errors(), open_reader(settings) as reader:
        for fetch in read_ranges(reader, time_ranges(reader, topic, since, until)):
            events, _, dead_letters = decode_fetch(fetch, decoders, time.time())
            out.write(encode_lines(events))
            yield from dead_letters
