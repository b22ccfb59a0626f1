"""The command that measures a retrained model on a log."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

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
from tidefeed.config import Config, load_config
from tidefeed.errors import InputError

if TYPE_CHECKING:
    from tidefeed.models.trained import Progress
    from tidefeed.replay.dataset import Dataset
    from tidefeed.replay.evaluation import Evaluation
    from tidefeed.streams.files import FileOptions


@reading.reads_files
def evaluate(
    file_options: "FileOptions",
    files: Annotated[list[Path], typer.Argument(help="Files of events, in any order.")],
    model: Annotated[str, typer.Option(help="sasrec, bert4rec or popular.")] = "sasrec",
    split: Annotated[
        Literal["last", "time"],
        typer.Option(help="Test on each user's last item, or on the last fifth of the log."),
    ] = "last",
    predictions: Annotated[
        Path | None, typer.Option(help="Write each test's top ten here, as JSON Lines.")
    ] = None,
    two_tower: Annotated[
        bool, typer.Option("--two-tower", help="Read user features, and put an MLP over items'.")
    ] = False,
    length: Annotated[int, typer.Option(max=200, help="Distinct items in a context.")] = 16,
    width: Annotated[int, typer.Option(max=1024, help="The size of a vector.")] = 64,
    blocks: Annotated[int, typer.Option(max=16, help="Transformer blocks.")] = 2,
    seed: Annotated[int, typer.Option(help="Of the first weights and the batches.")] = 0,
    config: ConfigOption = None,
    as_json: JsonOption = False,
    items: reading.ItemsOption = None,
) -> None:
    """Train a model to convergence and test it on held-out events, beside a popular list."""
    from tidefeed.models.trained import Options
    from tidefeed.replay import evaluation

    evaluation.require_model(model)
    options = Options(length, width, blocks, two_tower=two_tower, seed=seed)
    dataset = _read(files, items, file_options, load_config(config))
    if predictions:
        if predictions.resolve() in (path.resolve() for path in (*files, items) if path):
            raise InputError(f"--predictions would overwrite the input {predictions}")
        _write(predictions, b"")  # so that a bad path fails before the training
    with _training_status(model) as show:
        report, lists = evaluation.evaluate(dataset, model, split, options, show)
    if predictions:
        _write(predictions, msgspec.json.Encoder().encode_lines(lists))
    return print_json(report) if as_json else _print_report(report)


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


def _print_report(report: "Evaluation") -> None:
    if report.steps:
        results.print(f"Took {report.steps:,} steps in {report.seconds:.0f} s on {report.device}.")
    results.print(f"Ranked {report.items:,} items for each of {report.tests:,} tests.\n")
    rows = (
        (name, f"{one.hit_rate:.4f}", with_error(one.ndcg, one.ndcg_stderr))
        for name, one in {report.model: report, "popular": report.popular}.items()
    )
    print_table(("model", "hit@10", "NDCG@10"), rows)
    results.print("\n± is one standard error.")
