"""The log of a data folder or of a cluster, read without disturbing whoever is writing to it."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from tidefeed.config import Config, Kafka
from tidefeed.errors import InputError
from tidefeed.streams.log import LocalLog, held_still
from tidefeed.streams.records import Mark, Record

_STRIDE = 100


class Origin(NamedTuple):
    read: Callable[[], Iterator[Record]]
    length: int
    is_whole: bool  # the state was learned from these records and no others

    def records(self, advance: Callable[[int], object] = lambda count: None) -> Iterator[Record]:
        """The same ones at each call."""
        for number, record in enumerate(self.read(), 1):
            yield record
            if number % _STRIDE == 0:
                advance(_STRIDE)


@contextmanager
def open_origin(folder: Path | None, config: Config) -> Iterator[Origin]:
    """The cluster's log if the config names brokers, and else the folder's."""
    if config.kafka.brokers:
        with _cluster(config.kafka) as origin:
            yield origin
        return
    if folder is None:
        raise InputError(
            "name the folder that holds the log with --data, or a cluster with --kafka"
        )
    if not (folder / "log").is_dir():
        raise InputError(f"{folder} holds no log; for a cluster's, name its brokers with --kafka")
    with held_still(folder / "log"), closing(LocalLog(folder / "log", read_only=True)) as log:
        yield Origin(log.read, log.end - log.start, log.start == 0)


@contextmanager
def _cluster(settings: Kafka) -> Iterator[Origin]:
    from tidefeed.streams.kafka.clients import broker_errors, open_reader
    from tidefeed.streams.kafka.entries import Entry, decode_entry, fresh_record
    from tidefeed.streams.kafka.reading import read_ranges, time_ranges
    from tidefeed.streams.kafka.topics import Topics

    def entries() -> Iterator[Entry]:
        for fetch in read_ranges(reader, ranges):
            values = (message.value for messages in fetch.values() for message in messages)
            yield from filter(None, map(decode_entry, values))

    def records() -> Iterator[Record]:
        marks: dict[str, list[int]] = {}
        for entry in entries():
            yield (record := fresh_record(entry, marks))
            marks |= {one.source: one.progress for one in record.parts if isinstance(one, Mark)}

    with broker_errors(), open_reader(settings) as reader:
        ranges = time_ranges(reader, Topics.of(settings).log)
        (offsets,) = ranges.values()
        is_seeded = any(entry.seed for entry in islice(entries(), 1))
        yield Origin(records, len(offsets), offsets.start == 0 and not is_seeded)
