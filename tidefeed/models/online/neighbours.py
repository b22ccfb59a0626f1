"""Item-item neighbours: decayed co-occurrence in both directions, in a bounded list per item.

A visit to b, d places after a visit to a, adds 1 / d to a's `after` count for b and to b's
`before` count for a. Counts are stored as of the row's `stamp`, and later additions are scaled
up instead, so that an update touches one entry.
"""

import math

from tidefeed.models.kernels import Array, Row, claim, clear, decay, f32, kernel, row_type, scale
from tidefeed.models.online import pool as p
from tidefeed.models.online.counters import LASTING, VISITORS
from tidefeed.models.online.pool import Reach, slot_of

SIZE = 192
WINDOW = 5  # earlier visits that each one is paired with
CONTEXT = 6  # recent items whose neighbours a query reads
OTHER_SESSION = 0.5  # what a pair counts for when a break lies between its visits
HALF_LIFE, SHORT_HALF_LIFE = 2_000_000.0, 5_000.0
SHRINKAGE = 3.0
AFTER, BEFORE, LATELY = range(3)
NEIGHBOURS = row_type(
    ("stamp", "i8"),
    ("items", "i4", SIZE),
    ("priorities", "f4", SIZE),
    ("counts", "f4", (SIZE, 3)),
)


@kernel
def learn(neighbours: Array, step: Row, earlier: Array, session: int) -> None:
    distance = 0
    for visit in earlier[:WINDOW]:
        if visit.item == step.item:
            continue
        distance += 1
        # A capped visit pairs with nothing, or a bot could tie one item to all the others.
        if visit.basket != 0:
            amount = step.visitors / distance * (1.0 if visit.session == session else OTHER_SESSION)
            _add(neighbours[visit.item], step.item, AFTER, amount, step.clock)
            _add(neighbours[step.item], visit.item, BEFORE, amount, step.clock)


@kernel
def _add(row: Row, other: int, direction: int, amount: float, clock: int) -> None:
    if clock - row.stamp > 20 * SHORT_HALF_LIFE:
        _restamp(row, clock)
    grown = amount / decay(clock - row.stamp, HALF_LIFE)
    place, is_new = claim(row.items, row.priorities, other, grown)
    if is_new:
        clear(row.counts[place])
    row.counts[place, direction] += grown
    if direction == AFTER:
        row.counts[place, LATELY] += amount / decay(clock - row.stamp, SHORT_HALF_LIFE)
    row.dirty = 1


@kernel
def _restamp(row: Row, clock: int) -> None:
    kept = decay(clock - row.stamp, HALF_LIFE)
    kept_lately = decay(clock - row.stamp, SHORT_HALF_LIFE)
    scale(row.priorities, kept)
    for place in range(SIZE):
        row.counts[place, AFTER] *= kept
        row.counts[place, BEFORE] *= kept
        lately = row.counts[place, LATELY] * kept_lately
        row.counts[place, LATELY] = lately if lately > 1e-9 else 0
    row.stamp = clock


@kernel
def retrieve(neighbours: Array, counters: Array, pool: Row, reach: Reach) -> None:
    """Gather the neighbours of the query's recent items, the latest counting most."""
    query = pool.query
    for age in range(min(query.recents, CONTEXT)):
        item = query.recent[age]
        row = neighbours[item]
        kept = decay(query.clock - row.stamp, HALF_LIFE)
        kept_lately = decay(query.clock - row.stamp, SHORT_HALF_LIFE)
        weight = f32(query.emphasis[age] / (1 + age))
        near = f32(weight * kept / math.sqrt(counters[item].counts[VISITORS, LASTING] + SHRINKAGE))
        for place in range(SIZE):
            if row.items[place] == 0:
                break
            slot = slot_of(pool, reach, row.items[place])
            after, before = row.counts[place, AFTER], row.counts[place, BEFORE]
            lately = row.counts[place, LATELY] * kept_lately
            evidence = pool.evidence[slot]
            if age == 0:
                evidence[p.AFTER_LAST], evidence[p.BEFORE_LAST] = after * kept, before * kept
                evidence[p.LATELY_AFTER_LAST] = lately
            else:
                evidence[p.AFTER_SECOND] += after * kept if age == 1 else f32(0)
                evidence[p.AFTER_RECENT] += after * kept * weight
                evidence[p.BEFORE_RECENT] += before * kept * weight
                evidence[p.LATELY_AFTER_RECENT] += lately * weight
            evidence[p.NEAR_RECENT] += (after + before) * near
            strength = (after + f32(0.5) * before + f32(4) * lately) * near
            _vouch(pool, slot, item, strength)


@kernel
def spread(
    neighbours: Array, counters: Array, pool: Row, reach: Reach, item: int, column: int, by: float
) -> int:
    """Add `by` × co-occurrence / √(visitors of `item`) to one column, for each neighbour.

    Returns the slot of the strongest one that may be shown.
    """
    best_slot, best = p.BARRED, f32(0)
    row = neighbours[item]
    by *= decay(pool.query.clock - row.stamp, HALF_LIFE)
    by /= math.sqrt(counters[item].counts[VISITORS, LASTING] + SHRINKAGE)
    for place in range(SIZE):
        if row.items[place] == 0:
            break
        slot = slot_of(pool, reach, row.items[place])
        strength = f32(by) * (row.counts[place, AFTER] + row.counts[place, BEFORE])
        pool.evidence[slot, column] += strength
        if column != p.NEAR_DISLIKED and slot != p.BARRED:
            _vouch(pool, slot, item, strength)
            if strength > best:
                best_slot, best = slot, strength
    return best_slot


@kernel
def _vouch(pool: Row, slot: int, item: int, strength: float) -> None:
    pool.promise[p.BY_NEIGHBOURS, slot] += strength
    if strength > pool.anchor_strength[slot]:
        pool.anchor[slot], pool.anchor_strength[slot] = item, strength


@kernel
def cosine(near: float, counters_row: Row) -> float:
    """Finish what `spread` began: co-occurrence / √((n_a + shrinkage)(n_b + shrinkage))."""
    return near / math.sqrt(counters_row.counts[VISITORS, LASTING] + SHRINKAGE)
