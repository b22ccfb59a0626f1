"""The kernels by which trained models read a request and add to its shortlist."""

from tidefeed.models.kernels import Array, Row, dot, kernel
from tidefeed.models.online import blend, past, retrieval
from tidefeed.models.online import pool as p
from tidefeed.models.online.pool import Reach
from tidefeed.models.online.tables import Tables
from tidefeed.models.rerank import explore

NEWEST = 20_000  # items that are searched for newcomers


@kernel
def recall(work: Array, asker: Array, ties: Array, pasts: Array) -> None:
    past.recall(pasts[0], work[0].pool.query, asker[0], ties)


@kernel
def by_vectors(
    work: Array,
    reach: Reach,
    vectors: Array,
    familiarity: Array,
    query: Array,
    items: Array,
    most: int,
) -> None:
    """Shortlist the best `most` for `query` among the `items` that may be shown."""
    pool, size = work[0].pool, 0
    best, logits = pool.chosen, pool.promise[0]
    for item in items:
        logit = dot(query, vectors[item])
        is_better = size < most or logit > logits[0]
        if is_better and blend.knows(familiarity, item) and _may_show(pool, reach, item):
            size = retrieval.keep_best(best, logits, size, most, item, logit)
    for item in best[:size]:
        p.shortlist(pool, p.slot_of(pool, reach, item))


@kernel
def in_order(work: Array, reach: Reach, items: Array, most: int) -> None:
    """Shortlist the first `most` of the `items` that may be shown."""
    pool = work[0].pool
    for item in items:
        if most > 0 and _may_show(pool, reach, item):
            p.shortlist(pool, p.slot_of(pool, reach, item))
            most -= 1


@kernel
def newcomers(
    tables: Tables,
    work: Array,
    reach: Reach,
    vectors: Array,
    familiarity: Array,
    query: Array,
    found: Array,
) -> int:
    """Fill `found` with the little-known items whose content suits `query`. Returns how many."""
    pool, size, last = work[0].pool, 0, min(tables.totals[0].items, len(familiarity) - 1)
    logits = pool.promise[0]
    for item in range(max(last - NEWEST, 0) + 1, last + 1):
        if familiarity[item] == 0:
            logit = dot(query, vectors[item])
            is_better = size < len(found) or logit > logits[0]
            if is_better and explore.is_little_known(tables, item) and _may_show(pool, reach, item):
                size = retrieval.keep_best(found, logits, size, len(found), item, logit)
    return size


@kernel
def _may_show(pool: Row, reach: Reach, item: int) -> bool:
    return reach.marks[item] != pool.base + p.BARRED and p.eligible(pool.query, reach, item)
