"""`tidefeed evaluate` for the rankers, which are tested on slates and not on next items."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, cast

from msgspec.structs import replace

from tidefeed.cli import file_options as reading
from tidefeed.cli.common import notices, print_json, print_table, results, with_error
from tidefeed.config import Config
from tidefeed.config.ranker import RANKER_NAMES, RankerName
from tidefeed.errors import InputError

if TYPE_CHECKING:
    from tidefeed.models.trained import ModelOptions
    from tidefeed.replay.slates import RankerEvaluation
    from tidefeed.state.impressions.labels import Labelled
    from tidefeed.streams.files import FileOptions
    from tidefeed.streams.records import Record

ROWS_PER_RECORD = 2000  # an impression costs as much as a request, and the bar should move


def require_fit_for_rankers(
    names: Iterable[str], split: str | None, predictions: Path | None
) -> None:
    if others := [name for name in names if name not in RANKER_NAMES]:
        raise InputError(
            f"--model: {others[0]} is tested on next items, so evaluate it apart from the rankers"
        )
    if split not in (None, "time") or predictions:
        raise InputError(
            "a ranker orders given slates and not the catalogue, so it takes only --split time, "
            "and no --predictions"
        )


def evaluate_rankers(
    chosen: Mapping[str, "ModelOptions | None"],
    files: Sequence[Path],
    items: Path | None,
    file_options: "FileOptions",
    settings: Config,
    as_json: bool,
) -> None:
    from tidefeed.replay.slates import evaluate

    ranker = replace(settings.ranker, model=cast(RankerName, next(iter(chosen))), options={})
    table, reports = _read(files, items, file_options, replace(settings, ranker=ranker)), []
    if table.late:
        notices.print(f"Left out {table.late:,} impressions that came after their users' next act.")
    for name, options in chosen.items():
        assert options is not None
        with notices.status(f"Training {name}"):
            reports.append(evaluate(table, name, options))
    if as_json:
        return print_json({"models": reports} if len(reports) > 1 else reports[0])
    return _print_reports(reports)


def _read(
    files: Sequence[Path], items: Path | None, options: "FileOptions", settings: Config
) -> "Labelled":
    from tidefeed.replay.slates import table_of
    from tidefeed.streams.records import pack

    with (
        reading.opened_log(files, items, options) as (log, catalogue),
        reading.progress_bar("Learning", log.total) as advance,
    ):

        def records() -> Iterator["Record"]:
            yield pack(catalogue, 0.0)
            for record, rows in log.records(ROWS_PER_RECORD):
                yield record
                advance(rows)

        return table_of(records(), settings)


def _print_reports(reports: Sequence["RankerEvaluation"]) -> None:
    first = reports[0]
    lists = "lists of a next item and sampled rivals" if first.organic else "slates"
    results.print(f"Trained on {first.trained_on:,} {lists}, and tested on {first.tests:,}.\n")
    orders = {name: one for report in reports for name, one in report.orders.items()}
    print_table(
        ("order by", "AUC", "NDCG@10", "MRR"),
        (
            (name, _figure(one.auc), _figure(one.ndcg), with_error(one.mrr, one.mrr_stderr))
            for name, one in orders.items()
        ),
    )
    results.print()
    print_table(
        ("model", "action", "happened", "predicted", "calibration error", "AUC"),
        (
            (
                report.model,
                step,
                one.happened,
                round(one.predicted),
                *map(_figure, (one.error, one.auc)),
            )
            for report in reports
            for step, one in report.calibration.items()
            if one.happened
        ),
    )
    results.print()
    for report in reports:
        experts = f", at most {report.active_experts} experts a gate" * bool(report.active_experts)
        results.print(f"{report.model}: log loss {report.log_loss:.4f} a slate{experts}.")
    results.print("± is one standard error.")


def _figure(value: float | None) -> str:
    return "-" if value is None else f"{value:.4f}"
