"""Lists by a plain indicator. Each sorts by a lower bound, so that thin evidence ranks low."""

from typing import assert_never

import numpy as np

from tidefeed.models.kernels import Array
from tidefeed.models.online import counters, ratings
from tidefeed.models.online.counters import LASTING, STEADY, TREND, count_bound, share_bound
from tidefeed.serving import reasons
from tidefeed.serving.messages import Indicator
from tidefeed.serving.page import Entry
from tidefeed.state.memory import Memory
from tidefeed.streams.actions import ACTIONS

_PURCHASES = counters.ACTIONS + ACTIONS.index("purchase")
_LEAST_SPELL = 1000  # events in stock, under which a sales rate would be noise
PHRASES: dict[Indicator, str] = {
    "trending": "trending",
    "sales": "best seller",
    "conversion": "often bought when viewed",
    "profit": "earns most per visitor",
    "rating": "highly rated",
}


def rating_scale(memory: Memory) -> tuple[float, float]:
    rules = memory.work[0]["rules"]
    return ratings.bounds(memory.totals["ratings"], rules["lowest_rating"], rules["highest_rating"])


def best(by: Indicator, memory: Memory, numbers: Array, length: int) -> list[Entry]:
    values = _indicator(by, memory, numbers)
    if len(numbers) > length > 0:
        kept = values >= np.partition(values, -length)[-length]
        numbers, values = numbers[kept], values[kept]
    order = np.argsort(-values, kind="stable")[:length]
    floor = rating_scale(memory)[0] if by == "rating" else 0
    phrases = [reasons.FILLER[1], PHRASES[by]]
    return [
        Entry(number, memory.catalogue.ids[number], value, [phrases[value > floor]], by, b"")
        for number, value in zip(numbers[order].tolist(), values[order].tolist(), strict=True)
    ]


def _indicator(by: Indicator, memory: Memory, numbers: Array) -> Array:
    clock = int(memory.totals["clock"])

    def count(column: int, pace: int) -> Array:
        return counters.column_at(memory.tables.counters, numbers, column, pace, clock)

    values: Array
    match by:
        case "trending":
            visitors = count(counters.VISITORS, TREND)
            worth = count(counters.WORTH, TREND) - count(counters.BLAME, TREND)
            values = count_bound(visitors) * worth / np.maximum(visitors, 1e-9)
        case "sales":
            shelf = memory.tables.shelf[numbers]
            in_stock = shelf["stocked_for"] + (clock - shelf["stocked_at"]) * ~shelf["withdrawn"]
            # Decay forgets what lies beyond about a half-life / ln 2.
            spell = np.clip(in_stock, _LEAST_SPELL, counters.HALF_LIVES[STEADY] / np.log(2))
            values = count_bound(count(_PURCHASES, STEADY)) * 1000 / spell
        case "conversion":
            values = share_bound(count(_PURCHASES, STEADY), count(counters.VISITORS, STEADY))
        case "profit":
            margins = np.nan_to_num(memory.catalogue.amounts("margin")[numbers])
            values = _indicator("conversion", memory, numbers) * margins
        case "rating":
            lowest, highest = rating_scale(memory)
            share = share_bound(count(counters.RATING_SUM, LASTING), count(counters.RATED, LASTING))
            values = lowest + share * (highest - lowest)
        case _:
            assert_never(by)
    return values
