"""The command that measures retrained models on a log."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import msgspec
import typer

from tidefeed.cli import file_options as reading
from tidefeed.cli.common import (
    ConfigOption,
    JsonOption,
    notices,
    print_json,
    print_table,
    results,
    with_error,
)
from tidefeed.cli.evaluate_rankers import evaluate_rankers, require_fit_for_rankers
from tidefeed.cli.model_options import model_names, model_options
from tidefeed.config import Config, load_config
from tidefeed.config.ranker import RANKER_NAMES
from tidefeed.errors import InputError, TrainingError

if TYPE_CHECKING:
    from tidefeed.models.trained import Progress
    from tidefeed.replay.cold import ColdEvaluation
    from tidefeed.replay.dataset import Dataset
    from tidefeed.replay.evaluation import Accuracy, Evaluation
    from tidefeed.streams.files import FileOptions


@reading.reads_files
def evaluate(
    file_options: "FileOptions",
    files: Annotated[list[Path], typer.Argument(help="Files of events, in any order.")],
    model: Annotated[
        list[str] | None,
        typer.Option(
            help="One of `tidefeed models`, popular or all. Several, with commas, are compared.",
            show_default="sasrec, or stein for --split cold",
        ),
    ] = None,
    split: Annotated[
        Literal["last", "time", "flat", "cold"] | None,
        typer.Option(
            help="Test on each user's last item, on the last fifth of the log, "
            "on late events drawn so that popularity does not help, or on items kept from "
            "training.",
            show_default="last, and time for a ranker",
        ),
    ] = None,
    category: Annotated[
        str | None, typer.Option(help="With --split cold, hold out this whole category.")
    ] = None,
    predictions: Annotated[
        Path | None, typer.Option(help="Write each test's top ten here, as JSON Lines.")
    ] = None,
    option: Annotated[
        list[str] | None,
        typer.Option(help="KEY=VALUE for the models that have it, or MODEL.KEY=VALUE. Repeatable."),
    ] = None,
    conformity: Annotated[
        float, typer.Option(help="The weight of DICE's conformity, beside 1 for interest.")
    ] = 1.0,
    config: ConfigOption = None,
    as_json: JsonOption = False,
    items: reading.ItemsOption = None,
) -> None:
    """Train models to convergence and test them on held-out events, beside a popular list."""
    from tidefeed.replay.cold import ColdTrial
    from tidefeed.replay.evaluation import Trial

    settings, usual = load_config(config), "stein" if split == "cold" else "sasrec"
    chosen = model_options(model_names(model or [usual]), option or [], settings)
    if category is not None and split != "cold":
        raise InputError("--category goes with --split cold")
    if any(name in RANKER_NAMES for name in chosen):
        require_fit_for_rankers(chosen, split, predictions)
        return evaluate_rankers(chosen, files, items, file_options, settings, as_json)
    if not 0 <= conformity <= 100:
        raise InputError(f"--conformity must be from 0 to 100, and is {conformity}")
    if predictions and len(chosen) > 1:
        raise InputError(f"--predictions takes one model, and there are {len(chosen)}")
    dataset = _read(files, items, file_options, settings)
    if predictions:
        if predictions.resolve() in (path.resolve() for path in (*files, items) if path):
            raise InputError(f"--predictions would overwrite the input {predictions}")
        _write(predictions, b"")  # so that a bad path fails before the training
    trial = ColdTrial(dataset, category) if split == "cold" else Trial(dataset, split or "last")
    reports: list[Any] = []
    for number, (name, options) in enumerate(chosen.items(), 1):
        try:
            with _training_status(f"{name} ({number} of {len(chosen)})") as show:
                report, lists = trial.evaluate(name, options, conformity, show)
            reports.append(report)
        except TrainingError as error:
            if not reports and number == len(chosen):
                raise
            notices.print(f"{name} is left out: {error}")
    if predictions:
        _write(predictions, msgspec.json.Encoder().encode_lines(lists))
    if as_json:
        return print_json({"models": reports} if len(chosen) > 1 else report)
    return _print_cold(reports) if split == "cold" else _print_reports(reports)


def _read(
    files: Sequence[Path], items: Path | None, options: "FileOptions", settings: Config
) -> "Dataset":
    from tidefeed.importer import ROWS_PER_RECORD
    from tidefeed.replay.dataset import gather

    with reading.opened_log(files, items, options) as (log, catalogue):
        parts = (part for record, _ in log.records(ROWS_PER_RECORD) for part in record.parts)
        return gather(chain(catalogue, parts), settings.learning.event_types)


def _write(path: Path, content: bytes) -> None:
    try:
        path.write_bytes(content)
    except OSError as error:
        raise InputError(f"--predictions: cannot write {path}: {error.strerror}") from None


@contextmanager
def _training_status(model: str) -> Iterator[Callable[["Progress"], None]]:
    with notices.status(f"Evaluating {model}") as status:
        yield lambda now: status.update(f"Training {model}: step {now.steps:,}")


def _print_reports(reports: Sequence["Evaluation"]) -> None:
    """Best first, with a column of rating errors if any model predicts ratings."""
    first, has_ratings = reports[0], any(one.rmse is not None for one in reports)
    results.print(f"Ranked {first.items:,} items for each of {first.tests:,} tests.\n")
    rows = [
        _row(one.model, one, one.popularity, one.seconds, one.rmse)
        for one in sorted(reports, key=lambda one: -one.ndcg)
        if one.model != "popular"
    ]
    rows.append(_row("popular", first.popular, 1, 0, None))
    if has_ratings:
        rows.append(["item mean", "", "", "", "", f"{first.item_mean_rmse:.4f}"])
    header = ("model", "hit@10", "NDCG@10", "popularity", "seconds", "RMSE")[: 5 + has_ratings]
    print_table(header, (row[: len(header)] for row in rows))
    results.print("\n± is one standard error. Popularity is that of the listed items.")


def _print_cold(reports: Sequence["ColdEvaluation"]) -> None:
    first, shown = reports[0], dict[str, "Accuracy"]()
    for report in reports:
        shown |= {report.model: report, **report.baselines}
    results.print(f"Ranked {first.items:,} held-out items for each of {first.tests:,} tests.\n")
    rows = (
        _row(name, one, 0, 0, None)[:3]
        for name, one in sorted(shown.items(), key=lambda pair: -pair[1].ndcg)
    )
    print_table(("model", "hit@10", "NDCG@10"), rows)
    results.print("\n± is one standard error.")


def _row(
    name: str, one: "Accuracy", popularity: float, seconds: float, rmse: float | None
) -> list[str]:
    figures = f"{one.hit_rate:.4f}", with_error(one.ndcg, one.ndcg_stderr), f"{popularity:.0%}"
    return [name, *figures, f"{seconds:.1f}", "" if rmse is None else f"{rmse:.4f}"]
