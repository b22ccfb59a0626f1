"""Decayed counts for each item, the trending boards, and indicators with lower confidence bounds.

Half-lives are in counted events, not hours: they fit any rate of traffic, and a gap of years
between an imported log and live clicks erases nothing.
"""

import math

import numpy as np

from tidefeed.models.kernels import Array, Row, decay, find, kernel, row_type
from tidefeed.models.online.pool import BARRED, Reach, shortlist, slot_of

HALF_LIVES = (200.0, 2_000.0, 20_000.0, 200_000.0, 2_000_000.0)
BURST, TREND, RECENT, STEADY, LASTING = range(len(HALF_LIVES))
# Columns of `counts`. From ACTIONS on, each counts the users who took one action.
VISITORS, WORTH, BLAME, RATED, RATING_SUM, ACTIONS = range(6)
COLUMNS = ACTIONS + 8
EVERYTHING = 0  # the row that sums all items

COUNTERS = row_type(
    ("first", "i8"),  # the clock at its first counted event
    ("last", "i8"),  # the clock at its latest, to which `counts` are decayed
    ("counts", "f4", (COLUMNS, len(HALF_LIVES))),
)
BOARD_SIZE = 256
BOARD_PACES = (BURST, TREND, STEADY)
# Items by falling log2(visitors) + clock / half-life, a key that decay leaves unchanged.
BOARD = row_type(("items", "i4", BOARD_SIZE), ("keys", "f8", BOARD_SIZE))

CONFIDENCE = 1.645  # one-sided 95%
PRIOR_VISITORS = 3.0


@kernel
def learn(counters: Array, boards: Array, step: Row) -> None:
    _count(counters[EVERYTHING], step)
    _count(counters[step.item], step)
    if step.visitors > 0:
        for number, pace in enumerate(BOARD_PACES):
            if pace != STEADY and not has_a_following(counters[step.item]):
                continue
            key = math.log2(counters[step.item].counts[VISITORS, pace])
            _promote(boards[number], step.item, key + step.clock / HALF_LIVES[pace])


@kernel
def has_a_following(row: Row) -> bool:
    """Whether it has more visitors than one user can add. Without, it cannot be trending."""
    return bool(row.counts[VISITORS, LASTING] > 1.5)


@kernel
def _count(row: Row, step: Row) -> None:
    for pace, half_life in enumerate(HALF_LIVES):
        kept = decay(step.clock - row.last, half_life)
        for column in range(COLUMNS):
            left = row.counts[column, pace] * kept
            row.counts[column, pace] = left if left > 1e-12 else 0
        row.counts[VISITORS, pace] += step.visitors
        row.counts[WORTH, pace] += step.worth
        row.counts[BLAME, pace] += max(-step.weight, 0)
        row.counts[ACTIONS + step.action, pace] += step.new_action
        if not np.isnan(step.rating):
            row.counts[RATED, pace] += 1
            row.counts[RATING_SUM, pace] += step.rating
    row.first, row.last, row.dirty = row.first or step.clock, step.clock, 1


@kernel
def _promote(board: Row, item: int, key: float) -> None:
    if key <= board.keys[BOARD_SIZE - 1]:
        return
    place = find(board.items, item)
    if place < 0:
        place = BOARD_SIZE - 1
    while place > 0 and board.keys[place - 1] < key:
        board.items[place], board.keys[place] = board.items[place - 1], board.keys[place - 1]
        place -= 1
    board.items[place], board.keys[place], board.dirty = item, key, 1


@kernel
def retrieve(board: Row, pool: Row, reach: Reach, most: int) -> None:
    """Shortlist the board's best `most` among the items that may be shown."""
    for item in board.items:
        if item == 0 or most == 0:
            break
        slot = slot_of(pool, reach, item)
        shortlist(pool, slot)
        most -= slot != BARRED


@kernel
def count_at(row: Row, column: int, pace: int, clock: int) -> float:
    count: float = row.counts[column, pace] * decay(clock - row.last, HALF_LIVES[pace])
    return count


@kernel
def merit(row: Row, everything: Row) -> float:
    """What a visit to this item is worth against the usual, where purchases add and dislikes take.

    A few imagined usual visitors keep one real visitor from moving it far.
    """
    usual = (everything.counts[WORTH, STEADY] + 1e-6) / (everything.counts[VISITORS, STEADY] + 1e-6)
    visitors = row.counts[VISITORS, STEADY] + PRIOR_VISITORS
    worth = row.counts[WORTH, STEADY] + PRIOR_VISITORS * usual
    return float(worth / (usual * visitors + 2 * row.counts[BLAME, STEADY]))


def column_at(counters: Array, items: Array, column: int, pace: int, clock: int) -> Array:
    """One count of each of `items`, decayed to `clock`."""
    counts = np.empty(len(items))
    _gather(counters, items, column, pace, clock, counts)
    return counts


@kernel
def _gather(rows: Array, items: Array, column: int, pace: int, clock: int, counts: Array) -> None:
    for index, item in enumerate(items):
        counts[index] = count_at(rows[item], column, pace, clock)


def count_bound(count: Array) -> Array:
    """The score interval's lower bound for the mean of a Poisson count."""
    root: Array = np.sqrt(count + CONFIDENCE**2 / 4) - CONFIDENCE / 2
    return np.square(root)


def share_bound(successes: Array, trials: Array) -> Array:
    """Wilson's lower bound for a share, and 0 with no trials."""
    trials = np.maximum(trials, successes)
    spread = successes * (trials - successes) / np.maximum(trials, 1e-12) + CONFIDENCE**2 / 4
    bound: Array = successes + CONFIDENCE**2 / 2 - CONFIDENCE * np.sqrt(spread)
    return np.where(successes > 0, bound / (trials + CONFIDENCE**2), 0.0)
