"""The retrained models by name. Their code is imported on use, since much of it needs torch."""

from collections.abc import Mapping
from dataclasses import fields
from importlib import import_module
from importlib.util import find_spec
from typing import Any, NamedTuple

from tidefeed.errors import ConfigError, InputError
from tidefeed.models.trained import options
from tidefeed.models.trained.options import ModelOptions
from tidefeed.models.trained.reader import Reader
from tidefeed.models.trained.weights import Weights


class Kind(NamedTuple):
    """Code is named as `module.name`, within this package."""

    trainer: str  # a subclass of `Model`, or a function like `ials.solve`
    options: type[ModelOptions]
    reader: str | None = None  # None for the sequence models, which kernels read
    library: str | None = None  # the module that training needs, from the extra of the model's name


def _solved(module: str, form: type[ModelOptions], reader: str, library: str | None = None) -> Kind:
    reader = f"collaborative.matrix_readers.{reader}"
    return Kind(f"collaborative.{module}.solve", form, reader, library)


def _pooled(model: str, form: type[ModelOptions], reader: str) -> Kind:
    return Kind(f"collaborative.{model}", form, f"collaborative.pooled_readers.{reader}")


MODELS = {
    "sasrec": Kind("sequence.SasRec", options.SequenceOptions),
    "bert4rec": Kind("sequence.Bert4Rec", options.SequenceOptions),
    "user-knn": _solved("user_knn", options.UserKnnOptions, "UserKnnReader"),
    "item-knn": _solved("item_knn", options.KnnOptions, "ItemKnnReader"),
    "slim": _solved("slim", options.SlimOptions, "SlimReader", "sklearn"),
    "ials": _solved("ials", options.IalsOptions, "IalsReader", "implicit"),
    "fm": _pooled("fm.FactorisationMachine", options.FmOptions, "FmReader"),
    "two-tower": _pooled("two_tower.TwoTower", options.TowerOptions, "TwoTowerReader"),
    "early-fusion": _pooled("early_fusion.EarlyFusion", options.PooledOptions, "EarlyFusionReader"),
    "dae": _pooled("autoencoders.Dae", options.AutoencoderOptions, "DaeReader"),
    "standard-vae": _pooled("autoencoders.StandardVae", options.VaeOptions, "VaeReader"),
    "mult-vae": _pooled("autoencoders.MultVae", options.VaeOptions, "VaeReader"),
    "dice": _pooled("dice.Dice", options.DiceOptions, "DiceReader"),
    "graph": _pooled("graph.Graph", options.GraphOptions, "GraphReader"),
    "stein": Kind("stein.Stein", options.SteinOptions, "stein_reader.SteinReader"),
}


def kind_of(name: str) -> Kind:
    if name not in MODELS:
        raise InputError(f"{name!r} is no model. The models: {', '.join(MODELS)}")
    return MODELS[name]


def option_names(kind: type[ModelOptions]) -> list[str]:
    return [field.name for field in fields(kind)]


def options_for(name: str, given: Mapping[str, Any] | None = None) -> ModelOptions:
    """The model's defaults, with `given` in place of some."""
    return checked_options(name, kind_of(name).options, given)


def checked_options(
    name: str, kind: type[ModelOptions], given: Mapping[str, Any] | None
) -> ModelOptions:
    known = option_names(kind)
    if unknown := [key for key in given or {} if key not in known]:
        raise InputError(f"{name} has no option {unknown[0]!r}. Its options: {', '.join(known)}")
    try:
        return kind(**given or {})
    except InputError as error:
        raise InputError(f"{name}: {error}") from None


def require_extra(extra: str, library: str | None) -> None:
    """Only training needs an extra. Any install can serve the weights."""
    if library and not find_spec(library):
        raise ConfigError(f"training {extra} needs an extra: pip install 'tidefeed[{extra}]'")


def reader_of(weights: Weights) -> Reader:
    if (name := kind_of(weights.model).reader) is None:
        raise InputError(f"{weights.model} is read by kernels, and has no reader")
    reader: Reader = code(name)(weights.arrays, options_for(weights.model, weights.metadata))
    return reader


def code(name: str) -> Any:
    module, _, attribute = name.rpartition(".")
    return getattr(import_module(f"{__package__}.{module}"), attribute)
