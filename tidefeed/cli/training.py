"""Commands for the trained models. They also work on a folder that is being served."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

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
from tidefeed.cli.logs import log_to_stderr
from tidefeed.cli.topics import KafkaOption
from tidefeed.config import Config, Training, load_config
from tidefeed.config.ranker import RANKER_NAMES
from tidefeed.config.training import MODEL_NAMES
from tidefeed.errors import FolderInUse, InputError

if TYPE_CHECKING:
    from tidefeed.recommender import Recommender

ADOPTION_SECONDS = 30.0


def train(
    data: DataOption,
    model: Annotated[
        list[str] | None,
        typer.Option(help="Turn these on, with commas between, and train only them."),
    ] = None,
    seconds: Annotated[float | None, typer.Option(help="The most time to train for.")] = None,
    kafka: KafkaOption = None,
    follow: Annotated[
        bool, typer.Option("--follow", help="Stay with the cluster, and retrain whenever due.")
    ] = False,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Retrain the models now, and put each to use unless it is worse."""
    training = {"seconds": seconds, "automatic": follow or None}
    settings = load_config(config, training=training, kafka={"brokers": kafka})
    only = ",".join(model or ()).replace(",", " ").split()
    if follow and only:
        raise InputError("--follow trains the models that the cluster has on, and takes no --model")
    if follow:
        return _follow(data, settings)
    if settings.kafka.brokers:
        from tidefeed.agents.cluster_trainer import train_once

        with _progress() as show:
            result = train_once(data, settings, show, only)
    else:
        with _opened(data, settings, config is not None, only) as recommender, _progress() as show:
            result = recommender.train(show, only)
        for name in only:
            if name in MODEL_NAMES and name not in settings.training.models:
                notices.print(f"A server keeps {name} on only if its `training.models` has it.")
            elif name in RANKER_NAMES and name != settings.ranker.model:
                notices.print(f"A server keeps {name} on only if that is its `ranker.model`.")
    return print_json(result) if as_json else results.print(result.summary)


def _follow(data: Path, settings: Config) -> None:
    if not settings.kafka.brokers:
        raise InputError("--follow needs --kafka; on one machine, `tidefeed serve` retrains")
    from tidefeed.agents.cluster_trainer import keep_training

    log_to_stderr(settings.server.log_format)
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
        str | None,
        typer.Option(metavar="MODEL", help="Go back to its version before the one in use."),
    ] = None,
    use: Annotated[
        str | None, typer.Option(metavar="VERSION", help="Go to the kept version of this name.")
    ] = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """List the models available and the versions in use, or roll back."""
    if wanted := use or rollback:
        if data is None:
            raise InputError("name the folder that holds the state, with --data")
        with _opened(data, load_config(config), False) as recommender:
            notices.print(f"Going to version {recommender.roll_back(wanted)}.")
    on: Sequence[str] = load_config(config).models
    versions: list[dict[str, object]] = []
    if data is not None:
        on, versions = _versions(data, load_config(config))
    if as_json:
        return print_json({"available": MODEL_NAMES + RANKER_NAMES, "on": on, "versions": versions})
    results.print(f"Models: {', '.join(MODEL_NAMES)}\nRankers: {', '.join(RANKER_NAMES)}")
    results.print(f"Turned on: {', '.join(on) or 'none'}")
    if versions:
        print_table(list(versions[0]), (version.values() for version in versions))
    elif data is not None:
        results.print("No version has been trained. `tidefeed train` trains them.")
    return None


def _versions(data: Path, config: Config) -> tuple[Sequence[str], list[dict[str, object]]]:
    from tidefeed.recommender import Recommender

    with Recommender(data, config, read_only=True) as recommender:
        lineup = recommender.engine.memory.models
    return lineup.roster.wanted, lineup.described()


@contextmanager
def _opened(
    data: Path, config: Config, has_file: bool, more: Sequence[str] = ()
) -> Iterator["Recommender"]:
    """A folder in use is read instead, and its server is left to log the activations."""
    from tidefeed.recommender import Recommender

    with Recommender(data, config, read_only=True) as reader:
        # Training is no reason to change how the folder learns, nor, unasked, what serves it.
        held = reader.engine.settings
    is_asked = has_file or config.training.models != Training().models
    on = config.training.models if is_asked else held.models
    on = tuple(name for name in (*on, *more) if name in MODEL_NAMES)
    config = load_config(config, training={"models": on})
    ranker = config.ranker if has_file or config.ranker.model else held.ranker
    for name in (name for name in RANKER_NAMES if name in more and name != ranker.model):
        ranker = msgspec.structs.replace(ranker, model=name, options={})
    config = msgspec.structs.replace(
        config, weights=held.weights, learning=held.learning, ranker=ranker
    )
    try:
        recommender = Recommender(data, config)
    except FolderInUse:
        recommender = Recommender(data, config, read_only=True)
    with recommender:
        yield recommender
    proposal, deadline = (
        recommender.engine.memory.models.files.proposal,
        time.time() + ADOPTION_SECONDS,
    )
    while proposal.exists() and time.time() < deadline:
        time.sleep(0.1)
    if proposal.exists():
        proposal.unlink(missing_ok=True)  # taken up much later, it could undo a newer version
        raise FolderInUse(
            f"nothing was changed: {data} is open in a process that is not serving it. "
            "Close that one, or call `train()` or `roll_back()` in it"
        )
