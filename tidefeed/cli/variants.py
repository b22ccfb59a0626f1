"""The options that name several configs, for commands that compare them."""

import re
import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

import msgspec
import typer

from tidefeed.config import Config, load_config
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
        pairs = re.split(r"\s+(?=[\w-]+\.[\w.-]+=)", changes.strip())
        sections = tomllib.loads("\n".join(map(_as_toml, pairs)))
        _require_tables(sections)
    except ValueError as error:
        raise ConfigError(
            f"--try takes settings as in explore.share=0.1, not {changes!r}: {error}"
        ) from None
    # In two steps, as a placement inherits from the other sections.
    placements = sections.pop("placements", {})
    config = load_config(path, **_laid_over(msgspec.to_builtins(load_config(path)), sections))
    before = {name: msgspec.to_builtins(config.placement(name)) for name in placements}
    return load_config(config, placements=_laid_over(before, placements))


def _as_toml(pair: str) -> str:
    """Words need no quotes, alone or in a list, since a shell would eat them."""
    key, sign, value = pair.partition("=")
    try:
        tomllib.loads(pair)
    except tomllib.TOMLDecodeError:
        words = [word.strip() for word in value.strip("[]").split(",")]
        return key + sign + msgspec.json.encode(words if value[:1] == "[" else value).decode()
    return pair


def _require_tables(sections: Mapping[str, Any]) -> None:
    for table in (sections, sections.get("placements", {})):
        if not sections or not all(isinstance(one, dict) for one in table.values()):
            raise ValueError("each key must start with its section")


def _laid_over(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """`changes`, with each table filled up from `base` at every depth."""
    tables = {
        key: base[key] | _laid_over(base[key], table)
        for key, table in changes.items()
        if isinstance(table, dict) and isinstance(base.get(key), dict)
    }
    return {**changes, **tables}
