"""A trained ranker's inputs. One kernel writes them, for serving and for the training table.

They are 16-bit fixed point, so the table is small and holds the very numbers that were served.
"""

import math
from typing import get_args

import numpy as np

from tidefeed.config import Action
from tidefeed.config.ranker import MOST_ATTRIBUTES
from tidefeed.models.kernels import Array, Row, clear, f32, find, kernel, quick_log
from tidefeed.models.online import counters, ranker, users
from tidefeed.models.online.counters import STEADY, VISITORS
from tidefeed.models.trained.rankers.slates import (
    ALL_RECALLED,
    AVERSION,
    DISLIKED,
    IGNORED,
    LATELY_SHOWN,
    ONLINE_SCORE,
    RECALLED,
    UNIT,
)

TOUCHES, LATELY_ACTED, STRONGEST = range(4, 7)  # of the user's own actions on the item
EXPOSURE, CART_RATE, PURCHASE_RATE, BLAME_RATE = range(7, 11)
ATTRIBUTES = 11  # each one's logarithm, and then how far that is from the recent items'
FEATURES = ATTRIBUTES + 2 * MOST_ATTRIBUTES  # the online ranker's, and then its situation
INPUTS = FEATURES + ranker.FEATURES + ranker.SITUATION
# What a slate's items have in common.
SETTING = np.dtype([("tags", "<i4", ranker.SHEET["tags"].shape), ("recalled", "<i4", ALL_RECALLED)])

_CARTS, _PURCHASES = (
    counters.ACTIONS + get_args(Action).index(one) for one in ("cart", "purchase")
)
_PRIOR_VISITORS = 10.0
_LATEST_TIES, _LATEST_SHOWN = 2000, 256
_LONG_AGO = 1e7  # seconds


@kernel
def describe(
    counts: Array,
    arms: Array,
    work: Array,
    ties: Array,
    amounts: tuple[Array, ...],
    columns: Array,
    items: Array,
    rows: Array,
) -> None:
    """Write the `items` and input `rows` of some columns of a shortlist that has been ranked.

    `amounts` has each attribute by item number, or else nothing.
    """
    pool, sheet = work[0].pool, work[0].sheet
    total = _log_total(sheet.scores[: pool.candidates])
    for index, column in enumerate(columns):
        item, row = pool.item[pool.shortlist[column]], rows[index]
        items[index] = item
        clear(row)
        row[ONLINE_SCORE] = _fixed(sheet.scores[column] - total)
        row[AVERSION] = _fixed(sheet.aversion[column])
        row[EXPOSURE] = _fixed(quick_log(1 + arms[item].exposure))
        row[CART_RATE] = _lift(counts, item, _CARTS)
        row[PURCHASE_RATE] = _lift(counts, item, _PURCHASES)
        row[BLAME_RATE] = _lift(counts, item, counters.BLAME)
        for feature in range(ranker.FEATURES):
            row[FEATURES + feature] = _fixed(sheet.features[feature, column])
        for feature in range(ranker.SITUATION):
            row[FEATURES + ranker.FEATURES + feature] = _fixed(sheet.situation[feature])
    for tie in ties[-_LATEST_TIES:]:
        place = find(items, tie.item)
        if place >= 0:
            _describe_tie(tie, pool.query.now, rows[place])
    for number in range(len(amounts)):
        _describe_amounts(amounts[number], pool.query, items, rows[:, ATTRIBUTES + 2 * number :])


@kernel
def describe_setting(work: Array, ties: Array, settings: Array) -> None:
    """Fill one zeroed SETTING."""
    query, tags, recalled = work[0].pool.query, settings[0].tags, settings[0].recalled
    for index in range(len(tags)):
        tags[index] = work[0].sheet.tags[index]
    for age in range(min(query.recents, RECALLED)):
        recalled[age] = query.recent[age]
    disliked = 0
    for tie in ties[-_LATEST_TIES:][::-1]:
        if tie.flags & users.DISLIKED and disliked < DISLIKED:
            recalled[2 * RECALLED + disliked] = tie.item
            disliked += 1
    _recall_ignored(ties[-_LATEST_SHOWN:], recalled[RECALLED : 2 * RECALLED])


@kernel
def _recall_ignored(ties: Array, items: Array) -> None:
    """The latest shown first. Of one slate's, the older tie is mostly the one that was higher."""
    limit = 2**62
    for place in range(len(items)):
        best = 0
        for index, tie in enumerate(ties):
            key = int(np.int64(tie.shown_at)) * _LATEST_SHOWN - index
            if best < key < limit and tie.ignored and not tie.flags & users.SEEN:
                best, items[place] = key, tie.item
        limit = best


@kernel
def _fixed(value: float) -> int:
    scaled = np.rint(f32(value) * f32(UNIT))
    return int(min(max(scaled, f32(-32767)), f32(32767)))


@kernel
def _log_total(scores: Array) -> float:
    best, total = scores[0], f32(0)
    for score in scores:
        best = max(best, score)
    for score in scores:
        total += np.exp(max(score - best, f32(-40)))
    return float(best + math.log(total))


@kernel
def _lift(counts: Array, item: int, column: int) -> int:
    """The logarithm of a count for each visitor, against the usual."""
    own, everything = counts[item].counts, counts[counters.EVERYTHING].counts
    usual = (everything[column, STEADY] + 0.01) / (everything[VISITORS, STEADY] + 1)
    visitors = own[VISITORS, STEADY] + _PRIOR_VISITORS
    return _fixed(quick_log((own[column, STEADY] / usual + _PRIOR_VISITORS) / visitors))


@kernel
def _describe_tie(tie: Row, now: float, row: Array) -> None:
    row[IGNORED], row[TOUCHES] = _fixed(quick_log(1 + tie.ignored)), _fixed(tie.touches)
    row[LATELY_SHOWN], row[LATELY_ACTED] = _lately(tie.shown_at, now), _lately(tie.acted_at, now)
    row[STRONGEST] = _fixed(quick_log(1 + tie.strongest))


@kernel
def _lately(time: float, now: float) -> int:
    return _fixed(quick_log(_LONG_AGO / min(max(now - time, 1), _LONG_AGO))) if time else 0


@kernel
def _describe_amounts(amounts: Array, query: Row, items: Array, rows: Array) -> None:
    total, count = 0.0, 0
    for item in query.recent[: query.recents * (len(amounts) > 0)]:
        if not np.isnan(amounts[item]):
            total, count = total + _size(amounts[item]), count + 1
    for index in range(len(items) * (len(amounts) > 0)):
        if not np.isnan(amounts[items[index]]):
            size = _size(amounts[items[index]])
            rows[index, 0] = _fixed(size)
            rows[index, 1] = _fixed(size - total / count) if count else 0


@kernel
def _size(amount: float) -> float:
    return math.copysign(math.log1p(abs(amount)), amount)
