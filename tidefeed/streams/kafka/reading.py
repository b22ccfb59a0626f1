"""Reading a stretch of a topic from outside any consumer group."""

from collections.abc import Iterator, Mapping
from typing import Any

from kafka import TopicPartition

from tidefeed.errors import BrokerError
from tidefeed.streams.kafka.batches import Fetch

Ranges = Mapping[Any, range]  # the offsets to read of each partition
ENDLESS = 2**62


def partitions_of(reader: Any, topic: str) -> list[Any]:
    if topic not in reader.topics():
        raise BrokerError(f"the topic {topic} does not exist, or may not be read")
    return [TopicPartition(topic, number) for number in sorted(reader.partitions_for_topic(topic))]


def time_ranges(
    reader: Any, topic: str, since: float | None = None, until: float | None = None
) -> Ranges:
    """From each partition's first record at or after `since`, up to its first at `until`."""
    partitions = partitions_of(reader, topic)
    ends = reader.end_offsets(partitions)

    def offsets_at(seconds: float) -> dict[Any, int]:
        found = reader.offsets_for_times(dict.fromkeys(partitions, round(seconds * 1000)))
        return {one: found[one].offset if found[one] else ends[one] for one in partitions}

    starts = reader.beginning_offsets(partitions) if since is None else offsets_at(since)
    stops = ends if until is None else offsets_at(until)
    return {one: range(starts[one], stops[one]) for one in partitions}


def read_ranges(reader: Any, ranges: Ranges) -> Iterator[Fetch]:
    unread = {partition: offsets for partition, offsets in ranges.items() if offsets}
    reader.assign(list(unread))
    for partition, offsets in unread.items():
        reader.resume(partition)
        reader.seek(partition, offsets.start)
    while unread:
        polled = reader.poll(timeout_ms=500)
        fetch = {one: [m for m in polled[one] if m.offset < ranges[one].stop] for one in polled}
        if any(fetch.values()):
            yield fetch
        # The last offset may hold no record: compaction and transactions leave gaps.
        for partition in [one for one in unread if reader.position(one) >= unread[one].stop]:
            reader.pause(partition)
            del unread[partition]
