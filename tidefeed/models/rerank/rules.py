"""The kernels behind a placement's rules. They write to scratch space only."""

from tidefeed.models.kernels import Array, decay, kernel
from tidefeed.models.online import counters, retrieval
from tidefeed.models.online import pool as p
from tidefeed.models.online.pool import Reach


@kernel
def permit(
    work: Array, reach: Reach, barred: Array, ties: Array, items: Array, mask: Array
) -> None:
    """Fill `mask` with whether each of `items` may be shown, trusting no earlier stage.

    No item can be added to the pool after this.
    """
    pool = work[0].pool
    p.unmark(pool)
    for item in barred:
        p.bar(pool, reach, item)
    if pool.query.exclude_seen:
        p.bar_seen(pool, reach, ties)
    for index, item in enumerate(items):
        is_free = item != 0 and reach.marks[item] < pool.base
        mask[index] = is_free and p.eligible(pool.query, reach, item)


@kernel
def enlist(work: Array, reach: Reach, items: Array) -> None:
    """Shortlist those of `items` that may be shown."""
    for item in items:
        p.shortlist(work[0].pool, p.slot_of(work[0].pool, reach, item))


@kernel
def enlist_popular(rows: Array, work: Array, reach: Reach, items: Array, most: int) -> None:
    """Shortlist the `most` visited of those `items` that may be shown and have not been met."""
    pool, size = work[0].pool, 0
    for item in items:
        slot = reach.marks[item] - pool.base
        if (slot < 0 and p.eligible(pool.query, reach, item)) or (
            slot >= 0 and not pool.listed[slot]
        ):
            key = counters.count_at(
                rows[item], counters.VISITORS, counters.STEADY, pool.query.clock
            )
            size = retrieval.keep_best(pool.chosen, pool.promise[0], size, most, item, key)
    enlist(work, reach, pool.chosen[:size])


@kernel
def tire(work: Array, reach: Reach, ties: Array, after: int, by: float, half_life: float) -> None:
    """Lower the chances of items that were shown and ignored more than `after` times."""
    pool = work[0].pool
    for tie in ties:
        slot = reach.marks[tie.item] - pool.base if tie.ignored > after else p.BARRED
        if slot > p.BARRED and pool.listed[slot]:
            excess = (tie.ignored - after) * decay(max(pool.query.now - tie.shown_at, 0), half_life)
            work[0].sheet.chances[p.column_of(pool, tie.item)] *= max(by**excess, 1e-9)
