"""Session kNN (V-SKNN, with the index of VMIS-kNN): recent sessions like the live one vote.

Sessions are kept as baskets of one cache line each, in a ring. A long session fills several,
which keeps its votes near the items that matched. Each item lists the latest baskets that hold it.
"""

import math

import numpy as np

from tidefeed.models.kernels import (
    Array,
    Row,
    clear,
    decay,
    f32,
    find,
    kernel,
    prefetch,
    row_type,
    strongest,
)
from tidefeed.models.online import pool as p
from tidefeed.models.online.pool import Reach, slot_of

BASKET_SIZE = 13
BASKETS = 2**19
POSTINGS_SIZE = 100
CONTEXT = 8
VOTERS = 100
FRESH_HALF_LIFE = 1_000.0  # in baskets

BASKET = row_type(("size", "u1"), ("number", "u4"), ("owner", "u4"), ("items", "i4", BASKET_SIZE))
POSTINGS = row_type(("added", "i8"), ("baskets", "u4", POSTINGS_SIZE))
_PLACES = 4096  # of the table that sums the matches; over twice CONTEXT × POSTINGS_SIZE
MATCHES = np.dtype(
    [
        ("entry_at", "i2", _PLACES),
        ("number", "u4", _PLACES // 2),
        ("similarity", "f4", _PLACES // 2),
        ("age", "i4", _PLACES // 2),  # of the newest query item in the basket
    ]
)


@kernel
def learn(
    baskets: Array,
    postings: Array,
    totals: Row,
    owner: int,
    item: int,
    earlier: Array,
    session: int,
) -> int:
    """Add `item` to the user's open basket or to a new one, and return that basket's number."""
    for visit in earlier:
        if visit.basket != 0:
            basket = baskets[visit.basket % BASKETS]
            # A lone item can vote for nothing, so it waits for the user's next session.
            is_open = visit.session == session or basket.size == 1
            if basket.number == visit.basket and is_open:
                if find(basket.items, item) >= 0:
                    return int(basket.number)
                if basket.size < BASKET_SIZE:
                    _put(basket, postings, item)
                    return int(basket.number)
            break
    totals.baskets = totals.baskets % (2**32 - 1) + 1
    basket = baskets[totals.baskets % BASKETS]
    basket.number, basket.owner, basket.size = totals.baskets, owner, 0
    clear(basket.items)
    _put(basket, postings, item)
    return int(basket.number)


@kernel
def _put(basket: Row, postings: Array, item: int) -> None:
    basket.items[basket.size] = item
    basket.size, basket.dirty = basket.size + 1, 1
    if basket.size == 2:
        _post(postings[basket.items[0]], basket.number)
    if basket.size >= 2:
        _post(postings[item], basket.number)


@kernel
def _post(row: Row, number: int) -> None:
    row.baskets[row.added % POSTINGS_SIZE] = number
    row.added, row.dirty = row.added + 1, 1


@kernel
def retrieve(
    baskets: Array, postings: Array, totals: Row, matches: Row, pool: Row, reach: Reach
) -> None:
    """Each of the nearest baskets gives its items similarity / √size / (1 + age of its match)."""
    query = pool.query
    count = _match(postings, matches, query)
    voters = strongest(matches.similarity[:count], VOTERS, pool.bands, pool.chosen)
    for entry in pool.chosen[:voters]:
        prefetch(baskets, matches.number[entry] % BASKETS, 1)
    for entry in pool.chosen[:voters]:
        basket = baskets[matches.number[entry] % BASKETS]
        if basket.number != matches.number[entry] or basket.owner == query.serial:
            continue
        age = matches.age[entry]
        vote = f32(matches.similarity[entry] / math.sqrt(max(basket.size, 1)) / (1 + age))
        fresh = vote * decay((totals.baskets - basket.number) % 2**32, FRESH_HALF_LIFE)
        matched = find(basket.items, query.recent[age])
        for place in range(basket.size):
            slot = slot_of(pool, reach, basket.items[place])
            pool.evidence[slot, p.VOTES] += vote
            pool.evidence[slot, p.VOTES_FRESH] += fresh
            if place > matched:
                pool.evidence[slot, p.VOTES_NEXT] += vote / f32(place - matched)
            pool.promise[p.BY_SESSIONS, slot] += vote + fresh


@kernel
def _match(postings: Array, matches: Row, query: Row) -> int:
    """Sum 1 / (1 + age) over the query's items in each basket. Newer baskets are listed first."""
    clear(matches.entry_at)
    count = 0
    for age in range(min(query.recents, CONTEXT)):
        row = postings[query.recent[age]]
        weight = f32(query.emphasis[age] / (1 + age))
        for back in range(min(row.added, POSTINGS_SIZE)):
            number = row.baskets[(row.added - 1 - back) % POSTINGS_SIZE]
            place = (number * 2654435761 >> 16) % _PLACES
            while matches.entry_at[place] and matches.number[matches.entry_at[place] - 1] != number:
                place = (place + 1) % _PLACES
            if matches.entry_at[place] == 0:
                matches.number[count], matches.similarity[count] = number, 0
                matches.age[count] = age
                count += 1
                matches.entry_at[place] = count
            matches.similarity[matches.entry_at[place] - 1] += weight
    return count
