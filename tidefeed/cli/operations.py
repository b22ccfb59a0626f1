"""Commands that look after a data folder."""

import json
import sys
from typing import Annotated

import msgspec
import typer

from tidefeed.cli.common import ConfigOption, DataOption, JsonOption, print_json


def export(
    user: Annotated[str, typer.Argument(help="Any of the user's ids.")],
    data: DataOption,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Print all that is held about a user, as JSON: indented, or with --json on one line."""
    from tidefeed.recommender import Recommender

    with Recommender(data, config, read_only=True) as recommender:
        held = recommender.export(user)
    if as_json:
        return print_json(held)
    lines = msgspec.json.format(msgspec.json.encode(held)).decode().split("\n")
    sys.stdout.writelines(f"{_inert(line)}\n" for line in lines)
    return None


def _inert(line: str) -> str:
    """JSON leaves some characters as they are that a terminal would obey."""
    return "".join(char if char.isprintable() else json.dumps(char)[1:-1] for char in line)
