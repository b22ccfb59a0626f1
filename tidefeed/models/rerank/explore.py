"""Exploration: a few places go to items little is known of, or from categories new to the user."""

from tidefeed.models.kernels import Array, Row, below, kernel, uniform
from tidefeed.models.online import bandit
from tidefeed.models.online import pool as p
from tidefeed.models.online.counters import LASTING, VISITORS, has_a_following
from tidefeed.models.online.pool import Reach
from tidefeed.models.online.tables import Tables

PROTECTED = 3  # the first positions, which exploration leaves alone
CONTENDERS = 24
WELL_KNOWN = 30.0  # visitors plus exposure
LITTLE_KNOWN, UNUSUAL_CATEGORY = 1, 2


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
def pick(
    tables: Tables, work: Array, reach: Reach, policy: int, epsilon: float, taken: Array
) -> tuple[int, int]:
    """Let the bandit choose among a random draw of items worth trying. Returns (item, why).

    Half of the draw leans to the newest items. The item is 0 if none qualifies.
    """
    pool, items = work[0].pool, tables.totals[0].items
    query = pool.query
    group = query.group * work[0].rules.bandit_per_group
    wander = uniform(pool.random) < epsilon
    best, best_appeal, best_why = 0, -1.0, 0
    for draw in range(CONTENDERS):
        newer = (
            int((items + 1) ** uniform(pool.random)) - 1 if draw % 2 else below(pool.random, items)
        )
        item = max(items - newer, 1)
        why, slot = _why(tables, query, item), p.slot_of(pool, reach, item)
        unwanted = slot == p.BARRED or pool.evidence[slot, p.NEAR_DISLIKED] > 0
        if why == 0 or unwanted or _among(taken, item):
            continue
        wins, losses = bandit.belief(tables.arms, tables.group_arms, group, item, query.clock)
        appeal = bandit.appeal(policy, wins, losses, wander, pool.random)
        if appeal > best_appeal:
            best, best_appeal, best_why = item, appeal, why
    return best, best_why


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
    if row.counts[VISITORS, LASTING] + tables.arms[item].exposure < WELL_KNOWN:
        return LITTLE_KNOWN
    category = tables.shelf[item].categories[0]
    for recent in query.recent[: query.recents]:
        if tables.shelf[recent].categories[0] == category:
            return 0
    return UNUSUAL_CATEGORY if category != 0 and query.recents > 0 else 0
