"""The options that name several configs, for commands that compare them."""

import shlex
import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import msgspec
import typer

from tidefeed.config import Config, load_config
from tidefeed.config.placements import layered
from tidefeed.errors import ConfigError

ConfigsOption = Annotated[
    list[Path] | None,
    typer.Option("--config", help="A TOML file of settings. Repeat it to compare with the first."),
]
TryOption = Annotated[
    list[str] | None,
    typer.Option(
        "--try",
        metavar="KEY=VALUE",
        help="Also run the first config with this change, as in explore.share=0.1. Repeatable.",
    ),
]
PlacementOption = Annotated[str, typer.Option(help="The placement to ask for.")]
LengthOption = Annotated[int, typer.Option("--k", "-k", help="How many items in each list.")]


def named_configs(paths: Sequence[Path] | None, tries: Sequence[str] | None) -> dict[str, Config]:
    """A lone file is `tidefeed`, like the defaults. Several go by their names."""
    paths = paths or []
    first = paths[0] if paths else None
    if len(paths) < 2:
        configs = {"tidefeed": load_config(first)}
    else:
        are_distinct = len({path.stem for path in paths}) == len(paths)
        configs = {path.stem if are_distinct else str(path): load_config(path) for path in paths}
    return configs | {changes: _changed(first, changes) for changes in tries or ()}


def _changed(path: Path | None, changes: str) -> Config:
    """`changes` are pairs such as `a.b=1`, with spaces between them."""
    try:
        sections = tomllib.loads("\n".join(map(_as_toml, shlex.split(changes))))
        placements = sections.get("placements", {})
        if not sections or any(
            type(one) is not dict for one in [*sections.values(), *placements.values()]
        ):
            raise ValueError("a key starts with its section")
    except (ValueError, AttributeError) as error:
        raise ConfigError(
            f"--try takes settings as in explore.share=0.1, not {changes!r}: {error}"
        ) from None
    config = load_config(
        path, **{name: sections[name] for name in sections if name != "placements"}
    )
    changed: dict[str, Any] = {
        name: layered(msgspec.to_builtins(config.placement(name)), table)
        for name, table in placements.items()
    }
    return load_config(config, placements=changed)


def _as_toml(pair: str) -> str:
    """A word needs no quotes."""
    key, sign, value = pair.partition("=")
    try:
        tomllib.loads(pair)
    except tomllib.TOMLDecodeError:
        return f"{key}{sign}{msgspec.json.encode(value).decode()}"
    return pair
