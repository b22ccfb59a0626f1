"""Settings and their defaults: one TOML file, then `TIDEFEED_*` variables, then flags."""

import os
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from tidefeed.config.experiments import Experiment, Randomise, check_together
from tidefeed.config.fields import Section
from tidefeed.config.kafka import Kafka, Source
from tidefeed.config.learning import Action, Learning, Weights
from tidefeed.config.placements import DEFAULT_PLACEMENT, Diversity, Explore, Placement, layered
from tidefeed.config.ranker import Ranker
from tidefeed.config.retention import Retention
from tidefeed.config.server import Server
from tidefeed.config.storage import Storage
from tidefeed.config.training import Training
from tidefeed.errors import ConfigError

__all__ = [
    "Action",
    "Config",
    "ConfigSource",
    "Diversity",
    "Explore",
    "Kafka",
    "Learning",
    "Placement",
    "Ranker",
    "Retention",
    "Server",
    "Source",
    "Storage",
    "Training",
    "Weights",
    "load_config",
    "varied",
]

ENV_PREFIX = "TIDEFEED_"
Checked = TypeVar("Checked", bound=Section)


class Config(Section, frozen=True):
    weights: Weights = Weights()
    learning: Learning = Learning()
    explore: Explore = Explore()
    diversity: Diversity = Diversity()
    placements: dict[str, Placement] = {}
    experiments: dict[str, Experiment] = {}
    randomise: Randomise = Randomise()
    training: Training = Training()
    ranker: Ranker = Ranker()
    storage: Storage = Storage()
    retention: Retention = Retention()
    server: Server = Server()
    kafka: Kafka = Kafka()

    @property
    def models(self) -> tuple[str, ...]:
        """The trained models that are turned on."""
        return self.training.models + ((self.ranker.model,) if self.ranker.model else ())

    def placement(self, name: str) -> Placement:
        """A name with no settings of its own has those of the default placement."""
        named = self.placements.get(name) or self.placements.get(DEFAULT_PLACEMENT)
        return named or Placement(diversity=self.diversity, explore=self.explore)


ConfigSource = Config | Mapping[str, Any] | str | os.PathLike[str] | None


def load_config(source: ConfigSource = None, **flags: Mapping[str, Any]) -> Config:
    """Layer `TIDEFEED_SECTION_KEY` variables and then `flags` over a TOML file or a mapping.

    `flags` are by section, as in `server={"port": 9000}`; a value of None is a flag not given.
    A `Config` is already complete, so variables do not apply to it.
    """
    if isinstance(source, Config):
        layers = [msgspec.to_builtins(source)]
    else:
        given = _read_toml(source) if isinstance(source, str | os.PathLike) else source or {}
        layers = [given, _from_environment()]
    for section, values in flags.items():
        layers.append({section: {key: value for key, value in values.items() if value is not None}})
    merged: dict[str, Any] = {}
    for layer in layers:
        for section, values in layer.items():
            if not isinstance(values, Mapping):
                raise ConfigError(f"bad setting: `{section}` must be inside a [section]")
            merged[section] = {**merged.get(section, {}), **values}
    given_placements = merged.pop("placements", {})
    experiments = {
        name: _checked(values, Experiment, f"experiments.{name}")
        for name, values in merged.pop("experiments", {}).items()
    }
    config = _checked(merged, Config)
    check_together(experiments, config.randomise)
    placements = _inherited(given_placements, config.placement(DEFAULT_PLACEMENT))
    return msgspec.structs.replace(config, placements=placements, experiments=experiments)


def varied(placement: Placement, changes: Mapping[str, Any], key: str) -> Placement:
    """The placement with `changes` laid over it. An error names them by `key`."""
    return _checked(layered(msgspec.to_builtins(placement), changes), Placement, key)


def _inherited(given: Mapping[str, Any], base: Placement) -> dict[str, Placement]:
    """The default placement is laid over `base`, and each of the others over that."""
    placements = {}
    for name in sorted(given, key=lambda name: name != DEFAULT_PLACEMENT):
        if not isinstance(given[name], Mapping):
            raise ConfigError(f"bad setting: `{name}` must be inside a [placements.NAME] section")
        placements[name] = varied(base, given[name], f"placements.{name}")
        base = placements.get(DEFAULT_PLACEMENT, base)
    return placements


def _checked(values: Mapping[str, Any], kind: type[Checked], key: str = "") -> Checked:
    try:
        return msgspec.convert(values, kind, strict=False)
    except msgspec.ValidationError as error:
        cause, _, path = str(error).partition(" - at `$")
        where = f"{key}{path}".strip(".`")
        raise ConfigError(f"bad setting: {cause}" + (f" - at `{where}`" if where else "")) from None


def _read_toml(path: str | os.PathLike[str]) -> dict[str, Any]:
    try:
        return tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise ConfigError(f"cannot read the settings in {path}: {error}") from None


def _from_environment() -> dict[str, dict[str, Any]]:
    sections = {field.name: field.type for field in msgspec.structs.fields(Config)}
    layer: dict[str, dict[str, Any]] = {}
    for name, value in os.environ.items():
        if name.startswith(ENV_PREFIX):
            section, _, key = name.removeprefix(ENV_PREFIX).lower().partition("_")
            if key not in getattr(sections.get(section), "__struct_fields__", ()):
                raise ConfigError(f"bad setting: the variable {name} names no setting")
            is_list = isinstance(getattr(sections[section](), key), tuple)
            parsed = value.replace(",", " ").split() if is_list else value
            layer.setdefault(section, {})[key] = parsed
    return layer
