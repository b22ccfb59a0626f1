"""The settings of the retrained models."""

from typing import Annotated, Literal

from msgspec import Meta

from tidefeed.config.fields import Count, Positive, Section

ModelName = Literal["sasrec", "bert4rec"]


class Training(Section, frozen=True):
    model: ModelName = "sasrec"
    two_tower: bool = False
    seconds: Positive = 90.0
    steps: Count | None = None
    megabytes: Positive = 4096.0
    automatic: bool = True
    every_minutes: Positive = 60.0
    every_events: Count = 100_000
    least_events: Count = 1000
    rest_minutes: Annotated[float, Meta(ge=0, le=1e9)] = 10.0
