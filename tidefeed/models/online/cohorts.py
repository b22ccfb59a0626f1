"""Decayed counts by cohort: a user group, a context value such as device=phone, or a category.

Each cohort has a total and bounded lists of its leading items and categories. Cohorts are hashed
into a fixed table, so any number of context values takes the same memory.
"""

from xxhash import xxh32_intdigest

from tidefeed.models.kernels import Array, Row, claim, decay, f32, find, kernel, row_type, scale
from tidefeed.models.online import pool as p
from tidefeed.models.online.pool import Reach, slot_of

SIZE = 64
HALF_LIFE = 2_000.0  # in the cohort's own events, so that a small one is not forgotten
AUDIENCES = 4096  # groups and contexts take the rows below this, and categories those above
COHORTS = 2 * AUDIENCES
EVERYONE = 0
ITEMS, CATEGORIES = 0, 1
PRIOR_EVENTS = 10.0
FOOTHOLD = 0.05  # of a visit

COHORT = row_type(
    ("elapsed", "f4"),  # since the counts were last decayed
    ("total", "f4"),
    ("ids", "i4", (2, SIZE)),
    ("priorities", "f4", (2, SIZE)),
    ("counts", "f4", (2, SIZE)),
)


def audience(field: str, value: str) -> int:
    return 1 + xxh32_intdigest(f"{field}={value}".encode()) % (AUDIENCES - 1)


@kernel
def of_category(cohorts: Array, category: int) -> Row:
    return cohorts[AUDIENCES + category % AUDIENCES]


@kernel
def learn(cohorts: Array, query: Row, step: Row, categories: Array) -> None:
    if categories[0] != 0:
        _count(cohorts[EVERYONE], step, categories)
    if query.group != 0:
        _count(cohorts[query.group], step, categories)
    for context in query.contexts:
        if context != 0:
            _count(cohorts[context], step, categories)
    for category in categories:
        if category != 0:
            _count(of_category(cohorts, category), step, categories[:0])


@kernel
def introduce(cohorts: Array, item: int, category: int) -> None:
    """Give an item a foothold in its category's list, so that it can be found before any visit."""
    cohort = of_category(cohorts, category)
    _add(cohort, ITEMS, item, FOOTHOLD)
    cohort.dirty = 1


@kernel
def _count(cohort: Row, step: Row, categories: Array) -> None:
    cohort.elapsed += step.visitors
    if cohort.elapsed >= HALF_LIFE / 16:
        kept = decay(cohort.elapsed, HALF_LIFE)
        cohort.total, cohort.elapsed = cohort.total * kept, 0
        for kind in (ITEMS, CATEGORIES):
            scale(cohort.priorities[kind], kept)
            scale(cohort.counts[kind], kept)
    cohort.total, cohort.dirty = cohort.total + step.visitors, 1
    _add(cohort, ITEMS, step.item, step.visitors)
    for category in categories:
        if category != 0:
            _add(cohort, CATEGORIES, category, step.visitors)


@kernel
def _add(cohort: Row, kind: int, key: int, amount: float) -> None:
    place, is_new = claim(cohort.ids[kind], cohort.priorities[kind], key, amount)
    cohort.counts[kind, place] = amount + (0 if is_new else cohort.counts[kind, place])


@kernel
def retrieve(cohorts: Array, pool: Row, reach: Reach) -> None:
    """Gather the leading items of the user's group, the context and the latest categories."""
    query = pool.query
    if query.group != 0:
        _offer(cohorts[query.group], pool, reach, p.IN_GROUP, 1.0)
    for context in query.contexts:
        if context != 0:
            _offer(cohorts[context], pool, reach, p.IN_CONTEXT, 0.5)
    for age in range(min(query.recents, 2)):
        category = reach.shelf[query.recent[age]].categories[0]
        if category != 0:
            _offer(of_category(cohorts, category), pool, reach, -1, 1 / (1 + age))


@kernel
def _offer(cohort: Row, pool: Row, reach: Reach, column: int, weight: float) -> None:
    for place in range(SIZE):
        if cohort.ids[ITEMS, place] == 0:
            break
        slot = slot_of(pool, reach, cohort.ids[ITEMS, place])
        share = f32(weight * cohort.counts[ITEMS, place] / (cohort.total + PRIOR_EVENTS))
        pool.promise[p.BY_COHORTS, slot] += share
        if column >= 0:
            pool.evidence[slot, column] += share


@kernel
def category_share(cohort: Row, category: int) -> float:
    place = find(cohort.ids[CATEGORIES], category) if category != 0 else -1
    if place < 0:
        return 0.0
    return float(cohort.counts[CATEGORIES, place] / (cohort.total + PRIOR_EVENTS))
