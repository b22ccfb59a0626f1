"""The scale that a site's ratings are on. Unless it is set, it is told from the ratings so far."""

import numpy as np

from tidefeed.models.kernels import Array, Row, kernel

SCALES = ((0.0, 1.0), (1.0, 5.0), (1.0, 10.0), (0.0, 100.0))
STARS = 1  # the scale until there are enough ratings to tell
ENOUGH = 20
# A wider scale needs this share of ratings beyond the narrower one, so outliers do not move it.
BEYOND = 0.3


@kernel
def note(counts: Array, value: float) -> None:
    """Count the value under the narrowest scale that holds it."""
    scale = 0
    while scale < len(SCALES) - 1 and value > SCALES[scale][1]:
        scale += 1
    counts[scale] += 1


@kernel
def bounds(counts: Array, lowest: float, highest: float) -> tuple[float, float]:
    """`lowest` and `highest` are those of the settings, or NaN."""
    if not np.isnan(highest):
        return lowest, highest
    total, beyond = counts.sum(), 0
    if total < ENOUGH:
        return SCALES[STARS]
    for scale in range(len(SCALES) - 1, 0, -1):
        beyond += counts[scale]
        if beyond >= (BEYOND if scale > STARS else 0.05) * total:
            return SCALES[scale]
    return SCALES[0]


@kernel
def share(counts: Array, rules: Row, value: float) -> float:
    """Where the value lies on the scale, from 0 to 1."""
    lowest, highest = bounds(counts, rules.lowest_rating, rules.highest_rating)
    return min(max((value - lowest) / (highest - lowest), 0.0), 1.0)
