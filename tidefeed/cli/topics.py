"""Commands that write to and read from a cluster's topics."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Annotated

import msgspec
import typer

from tidefeed.cli import file_options as reading
from tidefeed.cli.common import ConfigOption, JsonOption, notices, print_json, printable, results
from tidefeed.config import Kafka, load_config
from tidefeed.errors import InputError

if TYPE_CHECKING:
    from tidefeed.streams.files import FileOptions
    from tidefeed.streams.kafka.batches import Message

KafkaOption = Annotated[
    str | None, typer.Option("--kafka", metavar="HOST:PORT", help="Brokers, with commas between.")
]
EVENTS_PER_READ = 10_000
SHOWN_CHARACTERS = 400


@reading.reads_files
def send(
    options: "FileOptions",
    files: Annotated[list[Path] | None, typer.Argument(metavar="FILE...")] = None,
    kafka: KafkaOption = None,
    speed: Annotated[
        float | None,
        typer.Option(min=1e-6, help="Pace by event time: 1 is real time, 60 a minute a second."),
    ] = None,
    items: reading.ItemsOption = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Produce files of events to the events topic, in time order."""
    if not files and not items:
        raise InputError("name a file of events, or a catalogue with --items")
    from tidefeed.streams.kafka.sending import paced, send_events

    settings = load_config(config, kafka={"brokers": kafka})
    with reading.opened_log(files or (), items, options) as (log, catalogue):
        if not (total := len(catalogue) + log.total):
            raise InputError("there is no good row to send")
        events = chain(catalogue, log.events(EVENTS_PER_READ))
        with reading.progress_bar("Sending", total) as advance:
            send_events(settings, paced(events, speed) if speed else events, advance)
    if as_json:
        return print_json({"sent": total})
    return results.print(f"Sent {total:,} event{'s' * (total != 1)}.")


def tail(
    topic: Annotated[
        str, typer.Argument(help="recommendations, dead-letters, events, requests, or a full name.")
    ] = "recommendations",
    kafka: KafkaOption = None,
    from_start: Annotated[bool, typer.Option("--from-start", help="Old records too.")] = False,
    user: Annotated[str | None, typer.Option(help="Only records with this key.")] = None,
    count: Annotated[int | None, typer.Option(min=0, help="Stop after this many.")] = None,
    config: ConfigOption = None,
) -> None:
    """Print a topic's records as they arrive, one a line. No consumer group is touched."""
    from tidefeed.streams.kafka.clients import broker_errors, open_reader
    from tidefeed.streams.kafka.reading import ENDLESS, read_ranges, time_ranges
    from tidefeed.streams.kafka.topics import Topics

    settings = load_config(config, kafka={"brokers": kafka}).kafka
    name = Topics.of(settings).full_name(topic)
    with broker_errors(), open_reader(settings) as reader:
        ranges = {
            partition: range(held.start if from_start else held.stop, ENDLESS)
            for partition, held in time_ranges(reader, name).items()
        }
        notices.print(f"Reading {printable(name)} (Ctrl-C stops it)")
        messages = (m for fetch in read_ranges(reader, ranges) for m in chain(*fetch.values()))
        for message in islice((m for m in messages if not user or m.key == user.encode()), count):
            line = _one_line(message)
            print(printable(line) if sys.stdout.isatty() else line, flush=True)


def _one_line(message: "Message") -> str:
    text = (message.value or b"").decode(errors="backslashreplace")
    return text.replace("\r", " ").replace("\n", " ")


def print_preview(settings: Kafka) -> None:
    from tidefeed.streams.events import Rejection
    from tidefeed.streams.kafka.sources import preview
    from tidefeed.streams.kafka.topics import Topics

    for topic in [source.topic for source in settings.sources] or [Topics.of(settings).events]:
        outcomes = list(preview(settings, topic))
        results.print(f"{topic}: {len(outcomes)} of its latest records")
        for message, outcome in outcomes:
            if isinstance(outcome, Rejection):
                verdict = f"dead letter: {outcome.error}" if outcome.error else "filtered out"
            else:
                verdict = msgspec.json.encode(outcome).decode()
            origin = f"{message.partition}:{message.offset} {_one_line(message)}"
            for line in (f"  {origin}", f"    -> {verdict}"):
                results.print(printable(line[:SHOWN_CHARACTERS]), soft_wrap=True)


@contextmanager
def topic_as_file(
    settings: Kafka, topic: str, since: float | None, until: float | None
) -> Iterator[Path]:
    """The events of a range of record times, in a temporary file. Bad records are reported."""
    from tidefeed.streams.files import Problems
    from tidefeed.streams.kafka.sources import export
    from tidefeed.streams.kafka.topics import Topics

    name, problems = Topics.of(settings).full_name(topic), Problems()
    with TemporaryDirectory(prefix="tidefeed-") as folder:
        path = Path(folder, "events.jsonl")
        with reading.progress_bar(f"Reading {name}"), path.open("wb") as out:
            for letter in export(settings, name, since, until, out):
                problems.add(Path(f"{name}:{letter.partition}"), letter.offset, letter.error)
        reading.print_problems(problems)
        if not path.stat().st_size:
            raise InputError(f"{name} has no events in that range of time")
        yield path
