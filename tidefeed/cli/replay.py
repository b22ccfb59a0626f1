"""The command that measures the engine on a log."""

from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tidefeed.cli import file_options as reading
from tidefeed.cli import topics
from tidefeed.cli.common import (
    ConfigOption,
    JsonOption,
    print_json,
    print_table,
    results,
    with_error,
)
from tidefeed.config import load_config
from tidefeed.errors import InputError

if TYPE_CHECKING:
    from tidefeed.replay.metrics import Estimate, Figures
    from tidefeed.replay.run import Report
    from tidefeed.streams.files import FileOptions

FEW_PROBES = 100


@reading.reads_files
def replay(
    options: "FileOptions",
    files: Annotated[
        list[Path] | None, typer.Argument(help="Files of events, in any order.")
    ] = None,
    k: Annotated[int, typer.Option("--k", "-k", help="How many items in each list.")] = 10,
    probes: Annotated[int, typer.Option(help="The most events to test on.")] = 5000,
    kafka: topics.KafkaOption = None,
    topic: Annotated[
        str | None, typer.Option(help="A topic to replay: events, or one of `kafka.sources`.")
    ] = None,
    until: Annotated[
        str | None, typer.Option(metavar="TIME", help="Skip a topic's records from this time on.")
    ] = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
    items: reading.ItemsOption = None,
) -> None:
    """Measure how well the engine foresees a log, beside a trending list."""
    from tidefeed.importer import ROWS_PER_RECORD
    from tidefeed.replay import run
    from tidefeed.replay.timeline import Entry

    settings, plan = load_config(config, kafka={"brokers": kafka}), run.Plan(k, probes)
    if bool(files) == bool(topic or kafka) or (files and until):
        raise InputError("name files of events, or a --topic; only a topic takes --until")
    with ExitStack() as stack:
        if not files:
            span = (
                options.since,
                reading.instant(until, options.timezone, "--until") if until else None,
            )
            dump = topics.topic_as_file(settings.kafka, topic or "events", *span)
            files, options = [stack.enter_context(dump)], reading.file_options()
        log, catalogue = stack.enter_context(reading.opened_log(files, items, options))
        parts = (part for record, _ in log.records(ROWS_PER_RECORD) for part in record.parts)
        entries = (part for part in parts if isinstance(part, Entry))
        label = "Replaying (a first run compiles for a minute)"
        with reading.progress_bar(label, log.total + len(catalogue)) as advance:
            source = run.Source(log.total, entries, catalogue)
            report = run.replay(source, settings, plan, advance)
    return print_json(report) if as_json else _print_report(report)


def _print_report(report: "Report") -> None:
    results.print(
        f"Warmed up on {report.warm_up_events:,} of {report.events:,} events, "
        f"then tested on {report.probes:,} of the rest.\n"
    )
    columns = [_describe(figures, report.k) for figures in report.systems.values()]
    rows = ([name, *(column[name] for column in columns)] for name in columns[0])
    print_table(("", *report.systems), rows)
    results.print("\n± is one standard error.")
    if report.probes < FEW_PROBES:
        results.print("So few tests cannot tell the systems apart. Replay a longer log.")


def _describe(figures: "Figures", k: int) -> dict[str, str]:
    return {
        f"hit rate@{k}": _with_error(figures.hit_rate),
        f"NDCG@{k}": _with_error(figures.ndcg),
        f"MRR@{k}": _with_error(figures.mrr),
        "coverage": f"{figures.coverage:.1%} ({figures.items_shown:,} shown)",
        "diversity": "no pairs" if figures.diversity is None else f"{figures.diversity:.2f}",
        "latency p50": f"{figures.p50_ms:.2f} ms",
        "latency p99": f"{figures.p99_ms:.2f} ms",
    }


def _with_error(estimate: "Estimate") -> str:
    return with_error(estimate.mean, estimate.stderr)
