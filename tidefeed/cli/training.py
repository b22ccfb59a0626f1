"""Commands for the sequence model. They also work on a folder that is being served."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, get_args, get_type_hints

import msgspec
import typer

from tidefeed.cli.common import (
    ConfigOption,
    DataOption,
    JsonOption,
    notices,
    print_json,
    print_table,
    results,
)
from tidefeed.cli.file_options import progress_bar
from tidefeed.cli.serve import log_to_stderr
from tidefeed.cli.topics import KafkaOption
from tidefeed.config import Config, Training, load_config
from tidefeed.errors import FolderInUse, InputError

if TYPE_CHECKING:
    from tidefeed.recommender import Recommender

ADOPTION_SECONDS = 30.0


def train(
    data: DataOption,
    model: Annotated[str | None, typer.Option(help="One that `tidefeed models` lists.")] = None,
    seconds: Annotated[float | None, typer.Option(help="The most time to train for.")] = None,
    kafka: KafkaOption = None,
    follow: Annotated[
        bool, typer.Option("--follow", help="Stay with the cluster, and retrain whenever due.")
    ] = False,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Retrain the sequence model now, and put it to use unless it is worse."""
    training = {"model": model, "seconds": seconds, "automatic": follow or None}
    settings = load_config(config, training=training, kafka={"brokers": kafka})
    if follow:
        return _follow(data, settings)
    if settings.kafka.brokers:
        from tidefeed.agents.cluster_trainer import train_once

        with _progress() as show:
            result = train_once(data, settings, show)
    else:
        with _opened(data, settings) as recommender, _progress() as show:
            result = recommender.train(show)
    return print_json(result) if as_json else results.print(result.summary)


def _follow(data: Path, settings: Config) -> None:
    if not settings.kafka.brokers:
        raise InputError("--follow needs --kafka; on one machine, `tidefeed serve` retrains")
    from tidefeed.agents.cluster_trainer import keep_training

    log_to_stderr()
    keep_training(data, settings)


@contextmanager
def _progress() -> Iterator[Callable[[float], None]]:
    with progress_bar("Training", 1000) as advance:
        shown = [0]

        def show(spent: float) -> None:
            shown.append(int(spent * 1000))
            advance(shown[-1] - shown[-2])

        yield show


def models(
    data: Annotated[Path | None, typer.Option(help="List this folder's versions too.")] = None,
    rollback: Annotated[
        bool, typer.Option("--rollback", help="Go back to the version before the one in use.")
    ] = False,
    use: Annotated[str | None, typer.Option(help="Go to the kept version of this name.")] = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """List the models available and the versions in use, or roll back."""
    if (rollback or use) and data is None:
        raise InputError("name the folder that holds the state, with --data")
    if (rollback or use) and data is not None:
        with _opened(data, load_config(config)) as recommender:
            notices.print(f"Going to version {recommender.roll_back(use)}.")
    available = get_args(get_type_hints(Training)["model"])
    versions = [] if data is None else _versions(data, load_config(config))
    if as_json:
        return print_json({"available": available, "versions": versions})
    results.print(f"Models: {', '.join(available)}")
    if versions:
        print_table(list(versions[0]), (version.values() for version in versions))
    elif data is not None:
        results.print("No version has been trained. `tidefeed train` trains one.")
    return None


def _versions(data: Path, config: Config) -> list[dict[str, object]]:
    from tidefeed.recommender import Recommender

    with Recommender(data, config, read_only=True) as recommender:
        in_use = recommender.stats()["model"]
        return [
            {
                "version": version.name,
                "in_use": version.name == in_use,
                "model": version.model,
                "trained": f"{datetime.fromtimestamp(version.trained_at, UTC):%FT%TZ}",
                "events": version.events,
                "ndcg@10": round(version.ndcg, 4),
            }
            for version in sorted(
                recommender.engine.memory.notes.versions, key=lambda v: -v.trained_at
            )
        ]


@contextmanager
def _opened(data: Path, config: Config) -> Iterator["Recommender"]:
    """A folder in use is read instead, and its server is left to log the activation."""
    from tidefeed.recommender import Recommender

    with Recommender(data, config, read_only=True) as reader:
        # Training is no reason to change how the folder learns.
        held = reader.engine.settings
    config = msgspec.structs.replace(config, weights=held.weights, learning=held.learning)
    try:
        recommender = Recommender(data, config)
    except FolderInUse:
        recommender = Recommender(data, config, read_only=True)
    with recommender:
        yield recommender
    proposal, deadline = recommender.engine.memory.versions.proposal, time.time() + ADOPTION_SECONDS
    while proposal.exists() and time.time() < deadline:
        time.sleep(0.1)
    if proposal.exists():
        proposal.unlink(missing_ok=True)  # taken up much later, it could undo a newer version
        raise FolderInUse(
            f"nothing was changed: {data} is open in a process that is not serving it. "
            "Close that one, or call `train()` or `roll_back()` in it"
        )
