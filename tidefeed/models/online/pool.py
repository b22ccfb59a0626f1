"""The scratch space of one query: who asks, what each source found, and the shortlist.

Requests and the ranker's training examples go through the same pool, so they see the same features.
"""

from typing import NamedTuple

import numpy as np

from tidefeed.models.kernels import STRENGTH_BANDS, Array, Row, clear, kernel, strongest
from tidefeed.models.online.shelf import is_older, on_offer
from tidefeed.models.online.users import HISTORY, SEEN, STEP

MOST_FOUND = 8192
MOST_CANDIDATES = 1552  # room for the longest list; no power of two, which would alias in cache
CONTEXTS = 8
BARRED = 0  # the slot of every item that may not be shown, so that sources need not check

# What the sources say of an item: columns of `evidence`.
(
    AFTER_LAST,
    LATELY_AFTER_LAST,
    BEFORE_LAST,
    AFTER_SECOND,
    AFTER_RECENT,
    BEFORE_RECENT,
    LATELY_AFTER_RECENT,
    NEAR_RECENT,
    NEAR_OLD,
    NEAR_DISLIKED,
    VOTES,
    VOTES_NEXT,
    VOTES_FRESH,
    IN_GROUP,
    IN_CONTEXT,
    OWN,
) = range(16)
# The ways onto the shortlist: rows of `promise`.
BY_NEIGHBOURS, BY_SESSIONS, BY_COHORTS = range(3)
# The bits of `muted`, in the order of `config.placements.ONLINE_SOURCES`.
NEIGHBOURS, SESSIONS, FACTORS, TRENDING, COHORTS, CONTENT, BANDIT = (1 << bit for bit in range(7))

QUERY = np.dtype(
    [
        ("now", "f8"),
        ("clock", "i8"),
        ("exclude_seen", "?"),
        ("restricted", "?"),  # whether any item can be off offer
        ("muted", "u1"),  # a bit for each source that is switched off
        ("oldest", "f8"),  # the time before which an item is too old to show, or 0
        ("serial", "u4"),
        ("group", "i4"),
        ("placement", "i4"),
        ("contexts", "i4", CONTEXTS),
        ("idle", "f4"),  # seconds since the user's last visit
        ("in_session", "i4"),
        ("recents", "i4"),
        ("recent", "i4", HISTORY),  # newest first
        ("actions", "u1", HISTORY),
        ("emphasis", "f4", HISTORY),  # about 1; more for a strong action, less for an old session
        ("counted", "u1", HISTORY),  # whether the visit was within the user's caps
    ],
    align=True,
)
POOL = np.dtype(
    [
        ("evidence", "f4", (MOST_FOUND, 16)),
        ("promise", "f4", (3, MOST_FOUND + 16)),
        ("item", "i4", MOST_FOUND),
        ("anchor", "i4", MOST_FOUND),  # the user's item that says most for this one
        ("anchor_strength", "f4", MOST_FOUND),
        ("listed", "u1", MOST_FOUND),
        ("found", "i8"),
        ("base", "i8"),
        ("shortlist", "i4", MOST_CANDIDATES),  # slots
        ("candidates", "i8"),
        ("bands", "i4", STRENGTH_BANDS + 8),
        ("chosen", "i4", MOST_CANDIDATES + HISTORY),
        ("random", "u8", 1),
        ("query", QUERY),
        ("step", STEP),
    ],
    align=True,
)


class Reach(NamedTuple):
    """Per-item arrays that say which items a query may use, and which it has met."""

    marks: Array  # int64: the pool's base plus the item's slot; anything lower is stale
    allowed: Array  # bool; empty without a filter
    shelf: Array


@kernel
def unmark(pool: Row) -> None:
    pool.base += MOST_FOUND


@kernel
def reset(pool: Row) -> None:
    unmark(pool)
    pool.found, pool.candidates = 1, 0
    pool.listed[BARRED] = True
    clear(pool.evidence[BARRED])


@kernel
def bar(pool: Row, reach: Reach, item: int) -> None:
    reach.marks[item] = pool.base + BARRED


@kernel
def bar_seen(pool: Row, reach: Reach, ties: Array) -> None:
    for tie in ties:
        if tie.flags & SEEN:
            bar(pool, reach, tie.item)


@kernel
def slot_of(pool: Row, reach: Reach, item: int) -> int:
    """The item's slot, or BARRED. Every item on every path is checked here."""
    slot: int = reach.marks[item] - pool.base
    if slot >= 0:
        return slot
    slot = int(pool.found)
    if slot == MOST_FOUND or not eligible(pool.query, reach, item):
        return BARRED
    pool.found += 1
    reach.marks[item] = pool.base + slot
    pool.item[slot], pool.anchor[slot], pool.anchor_strength[slot] = item, 0, 0
    pool.listed[slot] = False
    for column in range(16):
        pool.evidence[slot, column] = 0
    for way in range(3):
        pool.promise[way, slot] = 0
    return slot


@kernel
def eligible(query: Row, reach: Reach, item: int) -> bool:
    if len(reach.allowed) > 0 and not reach.allowed[item]:
        return False
    if query.oldest != 0 and is_older(reach.shelf[item], query.oldest):
        return False
    return not query.restricted or on_offer(reach.shelf[item], query.now)


@kernel
def shortlist(pool: Row, slot: int) -> None:
    if not pool.listed[slot] and pool.candidates < MOST_CANDIDATES:
        pool.listed[slot] = True
        pool.shortlist[pool.candidates] = slot
        pool.candidates += 1


@kernel
def column_of(pool: Row, item: int) -> int:
    """The item's place on the shortlist, or −1."""
    for column in range(pool.candidates):
        if pool.item[pool.shortlist[column]] == item:
            return column
    return -1


@kernel
def shortlist_best(pool: Row, way: int, most: int) -> None:
    pool.promise[way, BARRED] = 0
    count = strongest(pool.promise[way, : pool.found], most, pool.bands, pool.chosen)
    for slot in pool.chosen[:count]:
        shortlist(pool, slot)
