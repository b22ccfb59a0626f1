"""The command that serves."""

import logging
from typing import Annotated

import typer

from tidefeed.cli.common import ConfigOption, DataOption
from tidefeed.config import load_config


def serve(
    data: DataOption,
    port: Annotated[int | None, typer.Option(help="The HTTP port; 0 takes a free one.")] = None,
    host: Annotated[str | None, typer.Option(help="The address to listen on.")] = None,
    config: ConfigOption = None,
) -> None:
    """Take events and answer requests over HTTP."""
    settings = load_config(config, server={"host": host, "port": port})
    logging.basicConfig(format="%(asctime)s %(levelname)s %(name)s: %(message)s")
    logging.getLogger("tidefeed").setLevel(logging.INFO)

    from tidefeed.agents import local
    from tidefeed.recommender import Recommender

    with Recommender(data, settings) as recommender:
        local.serve(recommender, settings)
