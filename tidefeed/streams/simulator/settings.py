"""The dials of the simulated shop."""

from dataclasses import dataclass

from tidefeed.errors import ConfigError

_RANGES = {
    "items": (1, 1e6),
    "visitors": (1, 1e9),
    "visits_per_hour": (1, 1e6),
    "pages_per_visit": (1, 1000),
    "new_items_per_hour": (0, 1e4),
    "intent_shift": (0, 1),
    "position_bias": (0, 10),
    "search_rate": (0, 1),
    "bounce_rate": (0, 1),
    "lapse_rate": (0, 0.99),  # at 1, a shop could lose every visitor and wait for ever
    "start": (0, 1e10),
}


@dataclass(frozen=True)
class ShopSettings:
    items: int = 540
    visitors: int = 5000
    visits_per_hour: float = 150.0
    pages_per_visit: float = 5.0
    new_items_per_hour: float = 1.0
    intent_shift: float = 0.2
    position_bias: float = 0.7
    search_rate: float = 0.3
    bounce_rate: float = 0.2
    lapse_rate: float = 0.5
    start: float = 1_704_067_200.0  # 2024-01-01, so that a seed fixes the timestamps too

    def __post_init__(self) -> None:
        for name, (least, most) in _RANGES.items():
            if not least <= getattr(self, name) <= most:
                raise ConfigError(
                    f"bad shop setting: `{name}` must be at least {least} and at most {most:,.15g}"
                )
