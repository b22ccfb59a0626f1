"""Exploration: a few places go to items little is known of, or from categories new to the user."""

import numpy as np

from tidefeed.models.kernels import Array, Row, below, dot, kernel, uniform
from tidefeed.models.online import bandit, cohorts
from tidefeed.models.online import pool as p
from tidefeed.models.online.counters import LASTING, VISITORS, has_a_following
from tidefeed.models.online.pool import Reach
from tidefeed.models.online.retrieval import keep_best
from tidefeed.models.online.tables import Tables

PROTECTED = 3  # the first positions, which exploration leaves alone
DRAWS = 24
ROAMING = 0.1  # the share of trials that take no heed of the session
KINSHIP = 3.0  # how far likeness to the user's latest item counts, as a trial that fits costs less
SPARE_NOMINEES = 2  # since one may be on the page already
WELL_KNOWN = 30.0  # visitors plus exposure
LITTLE_KNOWN, UNUSUAL_CATEGORY, SUGGESTED = 1, 2, 3
NOMINEE = np.dtype([("column", "i8"), ("why", "i4"), ("appeal", "f4")])


@kernel
def places(random: Array, share: float, length: int, positions: Array) -> int:
    """Write the rising positions that go to exploration, on average `share` × `length` of them.

    They are late in the list, where they push the fewest good items down.
    """
    wanted = count = min(int(share * length + uniform(random)), max(length - PROTECTED, 0))
    for position in range(max(PROTECTED, length - 3 * count), length):
        if uniform(random) * (length - position) < wanted:
            positions[count - wanted] = position
            wanted -= 1
    return count


@kernel
def nominate(
    tables: Tables,
    work: Array,
    reach: Reach,
    policy: int,
    epsilon: float,
    suggested: Array,
    nominees: Array,
) -> int:
    """Shortlist the bandit's choices among the latest item's category and a random draw.

    Any items that a model has `suggested` contend too, as if they were just like that item.

    Fills the first rows of `nominees`, in no order, and returns how many.
    """
    pool, totals, count = work[0].pool, tables.totals[0], 0
    query = pool.query
    group = query.group * work[0].rules.bandit_per_group
    wander, roam = uniform(pool.random) < epsilon, uniform(pool.random) < ROAMING
    last = query.recent[0] if query.recents > 0 and not roam else 0
    category = tables.shelf[last].categories[0]
    nearby = cohorts.of_category(tables.cohorts, category).ids[cohorts.ITEMS]
    for draw in range(-cohorts.SIZE * (category != 0), len(suggested) + DRAWS + 2 * len(nominees)):
        item = nearby[draw] if draw < 0 else _draw(pool, totals, draw % 2)
        item = suggested[draw] if 0 <= draw < len(suggested) else item
        why = _why(tables, query, item) if item != 0 else 0
        slot = p.slot_of(pool, reach, item) if why != 0 else p.BARRED
        unwanted = slot == p.BARRED or pool.evidence[slot, p.NEAR_DISLIKED] > 0
        if unwanted or _among(pool.chosen[:count], item):
            continue
        wins, losses = bandit.belief(tables.arms, tables.group_arms, group, item, query.clock)
        appeal = bandit.appeal(policy, wins, losses, wander, pool.random)
        if not roam:
            likeness = dot(tables.content[last].vector, tables.content[item].vector)
            likeness = 1.0 if _among(suggested, item) else likeness
            appeal *= _doubt(tables, item) * np.exp(KINSHIP * likeness)
        count = keep_best(pool.chosen, pool.promise[0], count, len(nominees), item, appeal)
    for index in range(count):
        nominee, item = nominees[index], pool.chosen[index]
        p.shortlist(pool, p.slot_of(pool, reach, item))
        nominee.column, nominee.appeal = p.column_of(pool, item), pool.promise[0, index]
        nominee.why = SUGGESTED if _among(suggested, item) else _why(tables, query, item)
    return count


@kernel
def _draw(pool: Row, totals: Row, leans_to_new: int) -> int:
    items = totals.items
    newer = (
        int((items + 1) ** uniform(pool.random)) - 1 if leans_to_new else below(pool.random, items)
    )
    # Freed numbers are taken in rising order, so the newest items lie below the last one taken.
    return int(1 + (totals.newest - 1 - newer) % max(items, 1))


@kernel
def _doubt(tables: Tables, item: int) -> float:
    """From 1 for a new item. One that has long been on offer with few visitors is no secret."""
    totals = tables.totals[0]
    usual_visitors = (totals.clock - tables.shelf[item].stocked_at) / max(totals.items, 1)
    return float(1 / np.sqrt(1 + usual_visitors))


@kernel
def is_little_known(tables: Tables, item: int) -> bool:
    visitors = tables.counters[item].counts[VISITORS, LASTING]
    return bool(visitors + tables.arms[item].exposure < WELL_KNOWN)


@kernel
def _among(items: Array, wanted: int) -> bool:
    found = False
    for item in items:
        found |= item == wanted
    return found


@kernel
def _why(tables: Tables, query: Row, item: int) -> int:
    row = tables.counters[item]
    # Anyone can make up an item id. Where there is a catalogue, one visitor does not vouch for it.
    is_vouched = row.counts[VISITORS, LASTING] > 0 and not tables.totals[0].described
    if not (tables.shelf[item].listed or is_vouched or has_a_following(row)):
        return 0
    if is_little_known(tables, item):
        return LITTLE_KNOWN
    category = tables.shelf[item].categories[0]
    for recent in query.recent[: query.recents]:
        if tables.shelf[recent].categories[0] == category:
            return 0
    return UNUSUAL_CATEGORY if category != 0 and query.recents > 0 else 0
