"""From an objective's values to a shortlist's scores, which later stages multiply."""

import math

from tidefeed.models.kernels import Array, kernel
from tidefeed.models.stages import DISLIKE_PENALTY

_LEAST, _MOST = 1e-9, 1e12  # of an objective


@kernel
def take_over(work: Array, columns: Array, values: Array, rates: Array) -> None:
    """Give `columns` their `values`. The rest of the shortlist keeps its order, below those."""
    sheet, lowest = work[0].sheet, _MOST
    scores = sheet.chances[: work[0].pool.candidates]
    for index, column in enumerate(columns):
        # The ranker learns what is clicked, and that must not undo what the user has turned down.
        penalty = math.exp(-DISLIKE_PENALTY * min(max(sheet.aversion[column], 0), 4))
        values[index] = _positive(values[index], rates[index, 0]) * penalty
        scores[column], lowest = 0, min(lowest, values[index])
    highest = 1e-20
    for score in scores:
        highest = max(highest, score)
    for column in range(len(scores)):
        scores[column] = max(scores[column] * 0.99 * lowest / highest, 1e-30)
    for index, column in enumerate(columns):
        scores[column] = values[index]


@kernel
def _positive(value: float, click: float) -> float:
    """What is worth nothing, or cannot be worked out, goes by clicks. Losses come below that."""
    if _LEAST < value < math.inf:
        return min(value, _MOST)
    if -math.inf < value < 0:
        return _LEAST * 1e-3 / (1 + math.log1p(-value))
    return _LEAST * (1e-3 + click / 2)
