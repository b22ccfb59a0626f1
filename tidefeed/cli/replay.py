"""The command that measures the engine on a log."""

import re
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from tidefeed.cli import file_options as reading
from tidefeed.cli import topics, variants
from tidefeed.cli.common import JsonOption, notices, print_json, print_table, printable, results
from tidefeed.config import load_config
from tidefeed.config.placements import DEFAULT_PLACEMENT
from tidefeed.errors import InputError

if TYPE_CHECKING:
    from tidefeed.replay.report import Report
    from tidefeed.streams.files import FileOptions

DROPPED = 3  # the exit status; 1 is an error, and 2 a misused option
_SECONDS = {"": 1, "ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}


@reading.reads_files
def replay(
    options: "FileOptions",
    files: Annotated[
        list[Path] | None, typer.Argument(help="Files of events, in any order.")
    ] = None,
    config: variants.ConfigsOption = None,
    tries: variants.TryOption = None,
    ablate: Annotated[
        bool, typer.Option("--ablate", help="Also run the first config without each source.")
    ] = False,
    delay: Annotated[
        str, typer.Option(metavar="SPAN", help="Learn each event this late, as in 90s or 2h.")
    ] = "0",
    train: Annotated[
        Literal["never", "once", "scheduled"],
        typer.Option(help="Train once after the warm-up, or also whenever a server would."),
    ] = "never",
    placement: variants.PlacementOption = DEFAULT_PLACEMENT,
    k: variants.LengthOption = 10,
    probes: Annotated[int, typer.Option(help="The most events to test on.")] = 5000,
    seed: Annotated[
        int | None, typer.Option(help="Draw the probes at random, instead of evenly spaced.")
    ] = None,
    page: Annotated[
        Path | None, typer.Option("--report", help="Write an HTML page with charts.")
    ] = None,
    baseline: Annotated[
        Path | None,
        typer.Option(help=f"Earlier --json output. Exit with {DROPPED} on a significant drop."),
    ] = None,
    kafka: topics.KafkaOption = None,
    topic: Annotated[
        str | None, typer.Option(help="A topic to replay: events, or one of `kafka.sources`.")
    ] = None,
    until: Annotated[
        str | None, typer.Option(metavar="TIME", help="Skip a topic's records from this time on.")
    ] = None,
    as_json: JsonOption = False,
    items: reading.ItemsOption = None,
) -> None:
    """Measure how well the engine foresees a log, under one config or several."""
    from tidefeed.importer import ROWS_PER_RECORD
    from tidefeed.replay import run
    from tidefeed.replay.plan import Plan, Source
    from tidefeed.replay.report import read_baseline
    from tidefeed.replay.timeline import entries_of

    configs = variants.named_configs(config, tries)
    plan = Plan(
        k, probes, seed=seed, delay=_seconds(delay), train=train, placement=placement, ablate=ablate
    )
    if bool(files) == bool(topic or kafka) or (files and until):
        raise InputError("name files of events, or a --topic; only a topic takes --until")
    if page:
        _require_place(page, [*(files or ()), *(config or ()), items, baseline])
    earlier = read_baseline(baseline) if baseline else None
    log_name = ", ".join(path.name for path in files or ()) or f"the topic {topic or 'events'}"
    with ExitStack() as stack:
        if not files:
            end = reading.instant(until, options.timezone, "--until") if until else None
            brokers = load_config(next(iter(configs.values())), kafka={"brokers": kafka}).kafka
            dump = topics.topic_as_file(brokers, topic or "events", options.since, end)
            files, options = [stack.enter_context(dump)], reading.file_options()
        log, catalogue = stack.enter_context(reading.opened_log(files, items, options))
        entries = entries_of(record for record, _ in log.records(ROWS_PER_RECORD))
        label = "Replaying (a first run compiles for a minute)"
        with reading.progress_bar(label, log.total + len(catalogue)) as advance:
            source = Source(log.total, entries, catalogue)
            report = run.replay(source, configs, plan, earlier, advance, notices.print)
    print_json(report) if as_json else _print_report(report)
    if page:
        _write_page(report, printable(log_name), page)
    _judge(report)


def _seconds(span: str) -> float:
    if not (match := re.fullmatch(r"(\d+\.?\d*) ?(ms|s|m|h|d|)", span)):
        raise InputError(f"--delay takes a span such as 500ms, 90s, 5m, 2h or 1d, not {span!r}")
    return float(match[1]) * _SECONDS[match[2]]


def _require_place(page: Path, inputs: list[Path | None]) -> None:
    """Checked first, so that a long run is not wasted."""
    if page.is_dir() or not page.parent.is_dir():
        raise InputError(f"--report needs the name of a file in an existing folder, not {page}")
    if any(path and path.resolve() == page.resolve() for path in inputs):
        raise InputError(f"--report would overwrite {page}, which this replay reads")


def _print_report(report: "Report") -> None:
    from tidefeed.replay import wording

    results.print(wording.summary(report))
    for header, *rows in (
        wording.accuracy(report.systems, report.k),
        wording.by_segment(report),
        wording.spread(report.systems),
        wording.latency(report.systems),
    ):
        results.print()
        print_table(header, rows)
    results.print("", *map(printable, wording.notes(report)), sep="\n")


def _write_page(report: "Report", log_name: str, path: Path) -> None:
    from tidefeed.replay.page import render

    try:
        path.write_text(render(report, log_name), "utf-8", "backslashreplace")
    except OSError as error:
        raise InputError(f"cannot write the report: {error}") from None
    notices.print(f"Wrote {printable(path)}.", soft_wrap=True)


def _judge(report: "Report") -> None:
    from tidefeed.replay import wording

    for verdict in wording.verdicts(report):
        notices.print(printable(verdict), soft_wrap=True)
    if any(result.has_dropped for result in report.systems.values()):
        raise typer.Exit(DROPPED)
