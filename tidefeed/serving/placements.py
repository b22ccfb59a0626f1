"""What the placements' types cannot check, checked at the start."""

from tidefeed.config import Config, Placement
from tidefeed.errors import ConfigError, InputError
from tidefeed.serving.filters import tests_of
from tidefeed.serving.rescoring import check_objective


def check_placements(config: Config) -> None:
    for name, placement in config.placements.items():
        check_placement(placement, config, f"placements.{name}")


def check_placement(placement: Placement, config: Config, key: str) -> None:
    check_objective(placement, config.ranker, key)
    filters = {f"boosts[{index}].filter": one.filter for index, one in enumerate(placement.boosts)}
    for path, conditions in ({"filter": placement.filter} | filters).items():
        try:
            list(tests_of(conditions))
        except InputError as error:
            raise ConfigError(f"bad setting: {error} - at `{key}.{path}`") from None
