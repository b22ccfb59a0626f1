"""The `tidefeed` command. Commands import their heavy parts when run, so that help is quick."""

import sys

import typer

from tidefeed.cli import (
    demo,
    evaluate,
    experiments,
    import_,
    operations,
    query,
    replay,
    serve,
    simulate,
    topics,
    training,
)
from tidefeed.cli.common import printable
from tidefeed.errors import TidefeedError

app = typer.Typer(
    help="A streaming recommender whose lists reflect the click just made.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.command()(demo.demo)
app.command("import")(import_.import_)
app.command()(query.recommend)
app.command()(query.stats)
app.command()(operations.export)
app.command()(operations.backup)
app.command()(operations.restore)
app.command()(serve.serve)
app.command()(topics.send)
app.command()(topics.tail)
app.command()(replay.replay)
app.command()(simulate.simulate)
app.command()(experiments.experiments)
app.command()(experiments.slates)
app.command()(experiments.off_policy)
app.command()(experiments.off_policy_file)
app.command()(experiments.fit_dpp)
app.command()(training.train)
app.command()(training.models)
app.command()(evaluate.evaluate)


def main() -> None:
    try:
        app(prog_name="tidefeed")
    except TidefeedError as error:
        print("error:", "\n".join(map(printable, str(error).split("\n"))), file=sys.stderr)
        sys.exit(1)
