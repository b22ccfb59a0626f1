"""Commands that look after a data folder."""

import json
import sys
import time
from pathlib import Path
from typing import Annotated

import msgspec
import typer
from rich import filesize

from tidefeed.cli.common import (
    ConfigOption,
    DataOption,
    JsonOption,
    print_json,
    print_table,
    printable,
    results,
)
from tidefeed.cli.file_options import progress_bar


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


def backup(
    file: Annotated[Path, typer.Argument(help="The zip file to write.")],
    data: DataOption,
    as_json: JsonOption = False,
) -> None:
    """Save the state, the log and the models in one file. The folder may be serving."""
    from tidefeed.backups import back_up

    with progress_bar("Backing up") as advance:
        saved = back_up(data, file, advance)
    if as_json:
        return print_json(saved)
    return results.print(
        printable(f"saved {data} as {file} ({filesize.decimal(file.stat().st_size)})")
    )


def restore(
    file: Annotated[Path, typer.Argument(help="A file that `tidefeed backup` wrote.")],
    data: DataOption,
    replace: Annotated[
        bool, typer.Option("--replace", help="Give up what the folder holds now.")
    ] = False,
    forgets_from: Annotated[
        Path | None, typer.Option(help="Also leave out the users that this folder has forgotten.")
    ] = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Bring a backup back, without the users who have been forgotten since."""
    from tidefeed import backups

    with progress_bar("Restoring") as advance:
        restored = backups.restore(
            file, data, config, replace=replace, forgets_from=forgets_from, advance=advance
        )
    if as_json:
        return print_json(restored)
    taken_at = time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime(restored.taken_at))
    return print_table(
        ("figure", "value"), (msgspec.structs.asdict(restored) | {"taken_at": taken_at}).items()
    )
