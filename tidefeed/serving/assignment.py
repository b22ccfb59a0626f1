"""Which variant a user or a producer is in. It follows from the id alone, so nothing is stored."""

import math
from collections.abc import Mapping

from xxhash import xxh3_64_intdigest

_OUTSIDE = ""


def assign(unit: str, salt: str, shares: Mapping[str, float]) -> str | None:
    """The unit's variant, or None for the share of units that the variants leave over.

    Each variant draws an exponential time at the rate of its share, and the earliest wins. So
    when shares change, a unit moves only to a variant that has gained on the one it was in.
    """
    rates = {**shares, _OUTSIDE: 1 - math.fsum(shares.values())}
    _, winner = min(
        (-math.log(_uniform(f"{salt}\0{name}\0{unit}")) / rate, name)
        for name, rate in rates.items()
        if rate > 1e-9
    )
    return winner or None


def _uniform(text: str) -> float:
    return (xxh3_64_intdigest(text.encode()) + 1) / 2**64
