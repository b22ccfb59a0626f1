"""The command that serves."""

from pathlib import Path
from typing import Annotated

import typer

from tidefeed.cli.common import ConfigOption
from tidefeed.cli.logs import log_to_stderr
from tidefeed.cli.topics import KafkaOption, print_preview
from tidefeed.config import Config, load_config
from tidefeed.errors import InputError


def serve(
    data: Annotated[Path | None, typer.Option(help="The folder that holds the state.")] = None,
    port: Annotated[int | None, typer.Option(help="The HTTP port; 0 takes a free one.")] = None,
    host: Annotated[str | None, typer.Option(help="The address to listen on.")] = None,
    kafka: KafkaOption = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Show how the source topics map to events, and stop.")
    ] = False,
    config: ConfigOption = None,
) -> None:
    """Take events and answer requests: over HTTP, and with --kafka as a worker of a cluster."""
    settings = load_config(config, server={"host": host, "port": port}, kafka={"brokers": kafka})
    if dry_run:
        return print_preview(settings.kafka)
    if data is None:
        raise InputError("name the folder that holds the state, with --data")
    from tidefeed.serving.http.access import Access

    Access(settings.server)  # refuses an open address with no keys, before any folder is made
    log_to_stderr(settings.server.log_format)
    if settings.kafka.brokers:
        from tidefeed.agents import worker

        return worker.serve(data, settings)
    return _serve_locally(data, settings)


def _serve_locally(data: Path, settings: Config) -> None:
    from tidefeed.agents import local
    from tidefeed.recommender import Recommender

    with Recommender(data, settings) as recommender:
        local.serve(recommender, settings)
