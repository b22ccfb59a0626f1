"""What a served slate records of the experiments that it was in, so the log alone can be read."""

from typing import Literal

from msgspec import Struct


class Design(Struct, frozen=True, array_like=True):
    by: Literal["user", "producer"]
    salt: str
    shares: dict[str, float]
    phase: str  # changes with any of the experiment's settings


class Producers(Struct, frozen=True, array_like=True):
    """Whose item is at each position, and whose would be if one variant ranked them all."""

    shown: list[str]
    under_control: list[str]
    under_treatment: list[str]


class Draws(Struct, frozen=True, array_like=True):
    """Each of the first slots was drawn evenly from its pool, which starts with its usual item."""

    pools: list[list[str]]
    request: bytes  # as JSON, so that another config can be asked the same
