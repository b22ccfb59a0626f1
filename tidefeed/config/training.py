"""The settings of the retrained models."""

from typing import Annotated, Literal, get_args

from msgspec import Meta
from msgspec.structs import force_setattr

from tidefeed.config.fields import Count, Positive, Section

ModelName = Literal[
    "sasrec",
    "bert4rec",
    "user-knn",
    "item-knn",
    "slim",
    "ials",
    "fm",
    "two-tower",
    "early-fusion",
    "dae",
    "standard-vae",
    "mult-vae",
    "dice",
    "graph",
    "stein",
]
MODEL_NAMES: tuple[ModelName, ...] = get_args(ModelName)


class Training(Section, frozen=True):
    models: tuple[ModelName, ...] = ("sasrec",)
    options: dict[ModelName, dict[str, bool | int | float | str]] = {}
    seconds: Positive = 90.0
    steps: Count | None = None
    megabytes: Positive = 4096.0
    automatic: bool = True
    every_minutes: Positive = 60.0
    every_events: Count = 100_000
    least_events: Count = 1000
    rest_minutes: Annotated[float, Meta(ge=0, le=1e9)] = 10.0

    def __post_init__(self) -> None:
        force_setattr(self, "models", tuple(dict.fromkeys(self.models)))

    def options_of(self, model: str) -> dict[str, bool | int | float | str]:
        return next((given for name, given in self.options.items() if name == model), {})
