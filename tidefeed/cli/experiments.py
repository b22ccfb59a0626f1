"""Commands that read the slate log. They change nothing, and work while it is being written."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from tidefeed.cli import findings
from tidefeed.cli.common import ConfigOption, DataOption, JsonOption, print_json, results
from tidefeed.cli.file_options import ColumnOption, progress_bar
from tidefeed.cli.topics import KafkaOption
from tidefeed.config import Config, load_config
from tidefeed.errors import InputError

if TYPE_CHECKING:
    from tidefeed.experiments.origin import Origin
    from tidefeed.experiments.slate_log import SlateLog
    from tidefeed.experiments.understudy import Understudy
    from tidefeed.streams.records import Record

LogOption = Annotated[Path | None, typer.Option("--data", help="The folder that holds the log.")]


def slates(
    data: LogOption = None,
    out: Annotated[
        Path | None, typer.Option(help="A .parquet or .jsonl file. By default, stdout.")
    ] = None,
    kafka: KafkaOption = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Export what was served and shown, and what users did with it: a row for each item."""
    from tidefeed.experiments import export

    if out is not None and out.suffix.lower() not in (".parquet", ".jsonl", ".ndjson"):
        raise InputError(f"--out takes a name that ends in .parquet or .jsonl, not {out.name!r}")
    with _opened(data, load_config(config, kafka={"brokers": kafka})) as (_, log):
        if out is None:
            export.write_lines(log, sys.stdout.buffer)
            return None
        with progress_bar("Writing"):
            count, rows = export.write_file(log, out)
    if as_json:
        return print_json({"slates": count, "rows": rows})
    return results.print(f"Wrote {rows:,} rows of {count:,} slates.")


def experiments(
    data: LogOption = None,
    every_phase: Annotated[
        bool, typer.Option("--all", help="Also the phases before an experiment's settings changed.")
    ] = False,
    producers: Annotated[
        typer.FileText | None,
        typer.Option(
            encoding="utf-8-sig",
            errors="replace",
            help="Only the producers in this file, one a line.",
        ),
    ] = None,
    kafka: KafkaOption = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Report on the A/B tests in the log, by user and by producer."""
    from tidefeed.experiments.readouts import report

    with _opened(data, load_config(config, kafka={"brokers": kafka})) as (_, log):
        group = set(producers.read().splitlines()) if producers else None
        made = report(log, every_phase, group)
    return print_json(made) if as_json else findings.print_report(made)


def off_policy(
    new: Annotated[Path, typer.Argument(help="The TOML file of the config to judge.")],
    data: DataOption,
    reward: Annotated[
        Literal["clicks", "carts", "purchases"], typer.Option(help="What to count.")
    ] = "clicks",
    kafka: KafkaOption = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Estimate what a new config would earn, from the slates that the log has randomised."""
    from tidefeed.experiments.off_policy import judge, randomised

    settings, target = load_config(config, kafka={"brokers": kafka}), load_config(new)
    with _opened(data, settings) as (origin, log):
        drawn = randomised(log, reward)
        with _replayed(data, origin, target) as (understudy, records):
            verdict = judge(drawn, understudy, records)
    return print_json(verdict) if as_json else findings.print_verdict(verdict, reward)


def off_policy_file(
    file: Annotated[Path, typer.Argument(help="Impressions, as CSV, JSON Lines or Parquet.")],
    uniform: Annotated[
        bool, typer.Option("--uniform", help="The target draws evenly from the file's items.")
    ] = False,
    where: Annotated[
        list[str] | None, typer.Option(metavar="COLUMN=VALUE", help="Only these rows. Repeatable.")
    ] = None,
    column: ColumnOption = None,
    as_json: JsonOption = False,
) -> None:
    """Estimate what a policy would earn, from any file of impressions with propensities."""
    from tidefeed.experiments.estimators import evaluate
    from tidefeed.experiments.impressions import read_impressions

    with progress_bar("Reading"):
        sample = read_impressions(
            file, _pairs("--column", column), _pairs("--where", where), uniform
        )
    evaluation = evaluate(sample)
    return print_json(evaluation) if as_json else findings.print_evaluation(evaluation, "reward")


def fit_dpp(
    data: DataOption,
    shown: Annotated[
        int, typer.Option(min=2, max=20, help="Use this many items from the top of each slate.")
    ] = 6,
    placement: Annotated[str | None, typer.Option(help="Only this placement's slates.")] = None,
    model: Annotated[str | None, typer.Option(help="Only slates of this model version.")] = None,
    kafka: KafkaOption = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Fit the diversity kernel's α and σ to the logged slates, and print them as settings."""
    from tidefeed.experiments.kernel_fit import fit_kernel, shown_slates

    settings = load_config(config, kafka={"brokers": kafka})
    with _opened(data, settings) as (origin, log):
        rows = shown_slates(log, shown, placement, model)
        with _replayed(data, origin, None) as (understudy, records):
            found = fit_kernel(rows, understudy, records)
    return print_json(found) if as_json else findings.print_kernel(found, placement)


@contextmanager
def _opened(data: Path | None, config: Config) -> Iterator[tuple["Origin", "SlateLog"]]:
    from tidefeed.experiments.origin import open_origin
    from tidefeed.experiments.slate_log import open_slate_log

    with open_origin(data, config) as origin, ExitStack() as stack:
        with progress_bar("Reading the log", origin.length) as advance:
            log = stack.enter_context(open_slate_log(origin.records(advance), config))
        yield origin, log


@contextmanager
def _replayed(
    data: Path, origin: "Origin", config: Config | None
) -> Iterator[tuple["Understudy", Iterator["Record"]]]:
    from tidefeed.experiments.understudy import open_understudy
    from tidefeed.recommender import Recommender

    with (
        Recommender(data, Config(), read_only=True) as live,
        open_understudy(config, live.engine.memory, origin.is_whole) as understudy,
        progress_bar("Replaying the log", origin.length) as advance,
    ):
        yield understudy, origin.records(advance)


def _pairs(flag: str, given: list[str] | None) -> dict[str, str]:
    for pair in given or ():
        if "=" not in pair:
            raise InputError(f"{flag} takes two parts with = between them, not {pair!r}")
    return dict(pair.split("=", 1) for pair in given or ())
