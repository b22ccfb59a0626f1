"""The intake agent: it turns each fetch from the input topics into an entry of the log."""

import time
from collections.abc import Mapping

from tidefeed.agents.outbox import Outbox
from tidefeed.config import Kafka
from tidefeed.streams.kafka.batches import Fetch, Partition, decode_fetch
from tidefeed.streams.kafka.clients import broker_errors, open_reader
from tidefeed.streams.kafka.entries import (
    Entry,
    Marks,
    encode_entry,
    packed_entries,
    source_name,
    watermark,
)
from tidefeed.streams.kafka.reading import time_ranges
from tidefeed.streams.kafka.sources import source_decoders
from tidefeed.streams.kafka.topics import Described, Topics
from tidefeed.streams.records import Mark, Record


class Intake:
    """`marks` is the live view of the engine's watermarks."""

    def __init__(
        self, settings: Kafka, described: Mapping[str, Described], outbox: Outbox, marks: Marks
    ) -> None:
        self._settings, self._described = settings, described
        self._outbox, self._marks = outbox, marks
        self._decoders = source_decoders(settings)
        self.topics = [Topics.of(settings).events, *self._decoders]

    async def handle(self, fetch: Fetch) -> None:
        arrived = time.time()
        events, origins, dead_letters = decode_fetch(fetch, self._decoders, arrived)
        # Dead letters go first: once the watermark has passed a record, no one reads it again.
        if dead_letters:
            await self._outbox.bury(dead_letters)
        marks = [Mark(self._name(one), [fetch[one][-1].offset + 1]) for one in fetch]
        for entry in packed_entries(events, origins, marks, arrived):
            await self._outbox.append([(None, entry)])

    def start_of(self, partition: Partition) -> int | None:
        """The log says how far an input has been read. A group's offsets can expire or be reset."""
        if partition.topic not in self.topics:
            return None
        return max(0, watermark(self._marks, self._name(partition)))

    def ends_of_latest_sources(self) -> list[list[Mark]]:
        """Where each source with `start = "latest"` ends now. This blocks."""
        topics = [source.topic for source in self._settings.sources if source.start == "latest"]
        if not topics:
            return []
        with broker_errors(), open_reader(self._settings) as reader:
            ranges = [time_ranges(reader, topic) for topic in topics]
        return [[Mark(self._name(one), [each[one].stop]) for one in each] for each in ranges]

    def skipping_entry(self, ends: list[list[Mark]]) -> bytes | None:
        """An entry that passes over what the sources held before they were first read."""
        unread = (marks for marks in ends if not any(one.source in self._marks for one in marks))
        marks = [mark for marks in unread for mark in marks]
        return encode_entry(Entry(Record(time.time(), []), marks)) if marks else None

    def _name(self, partition: Partition) -> str:
        return source_name(self._described[partition.topic].id, partition.partition)
