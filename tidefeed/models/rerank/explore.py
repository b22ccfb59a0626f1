"""Exploration: a few places go to items little is known of, or from categories new to the user."""

import numpy as np

from tidefeed.models.kernels import Array, Row, below, kernel, uniform
from tidefeed.models.online import bandit
from tidefeed.models.online import pool as p
from tidefeed.models.online.counters import LASTING, VISITORS, has_a_following
from tidefeed.models.online.pool import Reach
from tidefeed.models.online.tables import Tables

PROTECTED = 3  # the first positions, which exploration leaves alone
CONTENDERS = 12
NOMINEES_PER_PLACE = 4
WELL_KNOWN = 30.0  # visitors plus exposure
LITTLE_KNOWN, UNUSUAL_CATEGORY, SUGGESTED = 1, 2, 3
SUGGESTED_SHARE = 0.75
NOMINEE = np.dtype([("item", "i4"), ("column", "i4"), ("why", "i4"), ("appeal", "f4")])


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
    """Shortlist the bandit's choices, each from its own random draw of items worth trying.

    Fills the first rows of `nominees`, and returns how many. Half of a draw leans to new items.
    In most lists, any `suggested` items take the place of the draws.
    """
    pool, items, count = work[0].pool, tables.totals[0].items, 0
    query = pool.query
    group = query.group * work[0].rules.bandit_per_group
    wander = uniform(pool.random) < epsilon
    is_guided = len(suggested) > 0 and uniform(pool.random) < SUGGESTED_SHARE
    for _ in range(len(nominees)):
        best = nominees[count]
        best.item, best.appeal = 0, -1
        for draw in range(len(suggested) if is_guided else CONTENDERS):
            leaning = int((items + 1) ** uniform(pool.random)) - 1
            item = max(items - (leaning if draw % 2 else below(pool.random, items)), 1)
            item = suggested[draw] if is_guided else item
            why, slot = _why(tables, query, item), p.slot_of(pool, reach, item)
            unwanted = slot == p.BARRED or pool.evidence[slot, p.NEAR_DISLIKED] > 0
            if why == 0 or unwanted or _among(nominees[:count], item):
                continue
            wins, losses = bandit.belief(tables.arms, tables.group_arms, group, item, query.clock)
            appeal = bandit.appeal(policy, wins, losses, wander, pool.random)
            if appeal > best.appeal:
                best.item, best.appeal, best.why = item, appeal, SUGGESTED if is_guided else why
        if best.item != 0:
            p.shortlist(pool, p.slot_of(pool, reach, best.item))
            best.column = p.column_of(pool, best.item)
            count += best.column >= 0
    return count


@kernel
def is_little_known(tables: Tables, item: int) -> bool:
    visitors = tables.counters[item].counts[VISITORS, LASTING]
    return bool(visitors + tables.arms[item].exposure < WELL_KNOWN)


@kernel
def _among(nominees: Array, wanted: int) -> bool:
    found = False
    for nominee in nominees:
        found |= nominee.item == wanted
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
