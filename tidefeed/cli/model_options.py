"""Which models a command is to train, and in what form."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import msgspec

from tidefeed.config import Config
from tidefeed.config.ranker import RANKER_NAMES
from tidefeed.errors import InputError

if TYPE_CHECKING:
    from tidefeed.models.trained import ModelOptions


def model_names(flags: Sequence[str]) -> list[str]:
    from tidefeed.models.trained import MODELS
    from tidefeed.replay.evaluation import BASELINE

    names: list[str] = []
    for name in map(str.strip, ",".join(flags).split(",")):
        if name not in (known := [*MODELS, *RANKER_NAMES, BASELINE, "all"]):
            raise InputError(f"--model: {name!r} is no model. The models: {', '.join(known)}")
        names += MODELS if name == "all" else [name]
    return list(dict.fromkeys(names))


def model_options(
    names: Sequence[str], flags: Sequence[str], settings: Config
) -> dict[str, "ModelOptions | None"]:
    """The settings' options under those of `--option`. A baseline has none."""
    from tidefeed.models.trained import MODELS
    from tidefeed.models.trained.rankers.options import RANKERS
    from tidefeed.models.trained.registry import checked_options, option_names, require_extra

    kinds = MODELS | RANKERS
    given: dict[str, dict[str, Any]] = {
        name: {**settings.training.options_of(name)} for name in names if name in kinds
    }
    if settings.ranker.model in given:
        given[settings.ranker.model] |= settings.ranker.options
    for flag in flags:
        target, equals, value = flag.partition("=")
        owner, _, key = target.rpartition(".")
        if not equals:
            raise InputError(f"--option takes KEY=VALUE or MODEL.KEY=VALUE, and got {flag!r}")
        meant = [name for name in given if owner in ("", name)]
        if not meant:
            raise InputError(f"--option {flag!r} is for none of the models: {', '.join(names)}")
        # A key that no model has goes to the first, whose error lists the keys.
        for name in [name for name in meant if key in option_names(kinds[name].options)] or meant[
            :1
        ]:
            given[name][key] = _parsed(value)
    for name in given:
        require_extra(name, kinds[name].library)
    options = {name: checked_options(name, kinds[name].options, given[name]) for name in given}
    return {name: options.get(name) for name in names}


def _parsed(value: str) -> object:
    """A number, true or false, or else the text itself."""
    try:
        return msgspec.json.decode(value, type=bool | int | float)
    except msgspec.DecodeError:
        return value
