"""From a user and a moment to a shortlist: each source adds what it finds to the pool."""

import math

from tidefeed.models.kernels import Array, Row, dot, kernel
from tidefeed.models.online import cohorts, counters, neighbours, sessions
from tidefeed.models.online import pool as p
from tidefeed.models.online.pool import Reach
from tidefeed.models.online.tables import Tables
from tidefeed.models.online.users import DISLIKED, HISTORY, SEEN, SKIPPED, sample_liked

FROM_NEIGHBOURS, FROM_SESSIONS, FROM_COHORTS, FROM_BOARDS = 50, 40, 20, (15, 35, 20)
OLD_SESSION = 0.5  # what a visit counts for once a newer session has begun
OLD_ITEMS = 6
DISLIKES = 8


@kernel
def set_query(query: Row, totals: Row, user: Row, earlier: Array, now: float, session: int) -> None:
    """Describe the user as of `now`. `earlier` is their history, newest first."""
    query.now, query.clock, query.restricted = now, totals.clock, totals.restricted
    query.serial, query.group, query.muted, query.oldest = user.serial, user.group, 0, 0
    query.recents, query.in_session = min(len(earlier), HISTORY), 0
    # A list is asked for right after a click, but the next click comes a pause later.
    query.idle = max(now - earlier[0].time, math.expm1(totals.short_pause)) if len(earlier) else 0
    usual = 0.0
    for visit in earlier[: query.recents]:
        usual += visit.weight / query.recents
    for age in range(query.recents):
        visit = earlier[age]
        query.recent[age], query.counted[age] = visit.item, visit.basket != 0
        query.actions[age] = visit.action
        query.emphasis[age] = (visit.weight / usual) ** 0.5
        query.emphasis[age] *= 1.0 if visit.session == earlier[0].session else OLD_SESSION
        query.in_session += visit.session == session


@kernel
def note_pause(totals: Row, seconds: float) -> None:
    """Track the lower quartile by stochastic approximation."""
    is_shorter = math.log1p(seconds) < totals.short_pause
    totals.short_pause = max(totals.short_pause + 0.02 * (0.25 - is_shorter), 0.0)


@kernel
def gather(tables: Tables, scratch: Row, reach: Reach, ties: Array, depth: int) -> None:
    """Shortlist candidates for the pool's query. The pool has been reset; `depth` scales quotas."""
    pool = scratch.pool
    if pool.query.exclude_seen:
        p.bar_seen(pool, reach, ties)
    else:
        _offer_own(pool, reach, ties)
    muted = pool.query.muted
    if not muted & p.NEIGHBOURS:
        neighbours.retrieve(tables.neighbours, tables.counters, pool, reach)
    _follow_ties(tables, pool, reach, ties)
    if not muted & p.SESSIONS:
        sessions.retrieve(
            tables.baskets, tables.postings, tables.totals[0], scratch.matches, pool, reach
        )
    if not muted & p.COHORTS:
        cohorts.retrieve(tables.cohorts, pool, reach)
    p.shortlist_best(pool, p.BY_NEIGHBOURS, FROM_NEIGHBOURS * depth)
    p.shortlist_best(pool, p.BY_SESSIONS, FROM_SESSIONS * depth)
    p.shortlist_best(pool, p.BY_COHORTS, FROM_COHORTS * depth)
    for number, most in enumerate(FROM_BOARDS):
        if not muted & p.TRENDING:
            counters.retrieve(tables.boards[number], pool, reach, most * depth)


@kernel
def _offer_own(pool: Row, reach: Reach, ties: Array) -> None:
    """Where repeats are allowed, the user's own items are candidates, and marked as theirs."""
    for age in range(pool.query.recents):
        slot = p.slot_of(pool, reach, pool.query.recent[age])
        pool.evidence[slot, p.OWN] = 1 / (1 + age)
        p.shortlist(pool, slot)
    for tie in ties[-1000:]:
        if tie.flags & SEEN:
            slot = p.slot_of(pool, reach, tie.item)
            pool.evidence[slot, p.OWN] += 0.03 * max(tie.touches, 1)
            pool.evidence[slot, p.NEAR_DISLIKED] += 1e3 * (tie.flags & DISLIKED != 0)


@kernel
def _follow_ties(tables: Tables, pool: Row, reach: Reach, ties: Array) -> None:
    """Spread from the latest dislikes, and from items evenly spaced over the user's whole past."""
    lists, rows, dislikes = tables.neighbours, tables.counters, 0
    for tie in ties[::-1]:
        if tie.flags & (DISLIKED | SKIPPED) and dislikes < DISLIKES:
            dislikes += 1
            by = 1.0 if tie.flags & DISLIKED else 0.2
            neighbours.spread(lists, rows, pool, reach, tie.item, p.NEAR_DISLIKED, by)
    if pool.query.muted & p.NEIGHBOURS:
        return
    old = sample_liked(ties, neighbours.CONTEXT // 2, pool.chosen[:OLD_ITEMS])
    for item in pool.chosen[:old]:
        p.shortlist(pool, neighbours.spread(lists, rows, pool, reach, item, p.NEAR_OLD, 0.1))


@kernel
def fill(tables: Tables, pool: Row, reach: Reach, wanted: int, thorough: bool, like: int) -> None:
    """Bring the shortlist up to `wanted` from the whole catalogue.

    Items are taken by the likeness of their content to the item `like`, or if that is 0, by
    popularity and then newness. Unless `thorough`, only the newest eligible items are looked at.
    """
    room = min(wanted, p.MOST_CANDIDATES) - pool.candidates
    if room <= 0:
        return
    # `chosen` and `promise` hold a min-heap of the best so far.
    items, keys, size, met = pool.chosen, pool.promise[0], 0, 0
    for item in range(tables.totals[0].items, 0, -1):
        slot = reach.marks[item] - pool.base
        if (slot >= 0 and pool.listed[slot]) or not p.eligible(pool.query, reach, item):
            continue
        if like:
            key = dot(tables.content[like].vector, tables.content[item].vector)
        else:
            row = tables.counters[item]
            key = counters.count_at(row, counters.VISITORS, counters.STEADY, pool.query.clock)
        size = keep_best(items, keys, size, room, item, key)
        met += 1
        if met >= 20 * wanted and not thorough:
            break
    for item in items[:size]:
        p.shortlist(pool, p.slot_of(pool, reach, item))


@kernel
def keep_best(items: Array, keys: Array, size: int, room: int, item: int, key: float) -> int:
    if size < room:
        place = size
        while place > 0 and keys[(place - 1) // 2] > key:
            parent = (place - 1) // 2
            items[place], keys[place], place = items[parent], keys[parent], parent
        items[place], keys[place] = item, key
        return size + 1
    if key > keys[0]:
        place = 0
        while 2 * place + 1 < size:
            child = 2 * place + 1
            if child + 1 < size and keys[child + 1] < keys[child]:
                child += 1
            if keys[child] >= key:
                break
            items[place], keys[place], place = items[child], keys[child], child
        items[place], keys[place] = item, key
    return size
