"""The kernels behind the stages of a request. They write to scratch space only."""

import math

import numpy as np

from tidefeed.config.training import MODEL_NAMES
from tidefeed.models.kernels import Array, Row, copy, dot, kernel, scramble, u64
from tidefeed.models.online import (
    blend,
    counters,
    factors,
    features,
    neighbours,
    ranker,
    retrieval,
    users,
)
from tidefeed.models.online import pool as p
from tidefeed.models.online.pool import Reach
from tidefeed.models.online.tables import Tables

DISLIKE_PENALTY = 6.0
INPUTS = ranker.FEATURES + ranker.SITUATION
# Bits that say why an item is in a list.
FOLLOWS, NEAR, SESSIONS, TASTE, GROUP, CONTEXT, ALIKE, OWN, TRENDING, POPULAR = (
    1 << bit for bit in range(10)
)
TRAINED: dict[str, int] = {name: POPULAR << number for number, name in enumerate(MODEL_NAMES, 1)}
PERSONAL = FOLLOWS | NEAR | SESSIONS | TASTE | GROUP | ALIKE | OWN | sum(TRAINED.values())


@kernel
def begin(
    tables: Tables,
    work: Array,
    reach: Reach,
    asker: Array,
    earlier: Array,
    now: float,
    barred: Array,
    muted: int,
    oldest: float,
) -> None:
    """Start a query. Its randomness depends on the user and on how far the state has come."""
    scratch, totals, user = work[0], tables.totals[0], asker[0]
    pool = scratch.pool
    session = users.session_of(earlier, 0, now, scratch.rules.idle_seconds)
    retrieval.set_query(pool.query, totals, user, earlier, now, session)
    pool.query.muted, pool.query.oldest = muted, oldest
    pool.random[0] = scramble(pool.random[0] ^ scramble(totals.clock)) + u64(user.rows)
    p.reset(pool)
    scratch.mixing.heard = 0
    for item in barred:
        p.bar(pool, reach, item)


@kernel
def retrieve(tables: Tables, work: Array, reach: Reach, ties: Array, length: int) -> None:
    scratch = work[0]
    retrieval.gather(tables, scratch, reach, ties, min(1 + length // 30, 6))
    pool = scratch.pool
    last = pool.query.recent[0] if pool.query.recents > 0 else 0
    is_cold = features.coldness(tables.counters[last]) > 0.3
    if is_cold and tables.shelf[last].has_content and not pool.query.muted & p.CONTENT:
        # With no category to look in, only a search of the catalogue finds its like.
        wanted = pool.candidates + length * (tables.shelf[last].categories[0] == 0)
        retrieval.fill(tables, pool, reach, wanted, True, last)
    _fill_by_popularity(tables, pool, reach, length + min(length, 40))


@kernel
def _fill_by_popularity(tables: Tables, pool: Row, reach: Reach, wanted: int) -> None:
    # Until the last board is full it holds every visited item, and the rest differ in nothing.
    thorough = tables.boards[-1].items[-1] != 0
    retrieval.fill(tables, pool, reach, wanted, thorough, 0)


@kernel
def rank(tables: Tables, work: Array, asker: Array) -> None:
    """Score the shortlist: the log chance of being next, plus rules that no training can undo.

    The ranker learns what comes next, not what it is worth or what the user has turned down.
    """
    pool, sheet = work[0].pool, work[0].sheet
    features.describe(tables, work[0], asker[0])
    ranker.score(tables.ranker[0], ranker.AVERAGE, sheet, pool.candidates)
    blend.add(work[0].mixing, sheet.scores[: pool.candidates])
    everything = tables.counters[counters.EVERYTHING]
    for column in range(pool.candidates):
        row = tables.counters[pool.item[pool.shortlist[column]]]
        sheet.scores[column] += math.log(counters.merit(row, everything))
        sheet.scores[column] -= DISLIKE_PENALTY * sheet.aversion[column]
    total = ranker.softmax_terms(sheet.scores[: pool.candidates], 1.0, sheet.chances)
    for column in range(pool.candidates):
        sheet.chances[column] /= total


@kernel
def directions(tables: Tables, items: Array, vectors: Array) -> None:
    """Write each item's unit vector, or zeros if nothing is known of it."""
    for index, item in enumerate(items):
        visitors = tables.counters[item].counts[counters.VISITORS, counters.LASTING]
        content = tables.content[item].vector
        factors.direction_of(tables.factors[item], content, visitors, vectors[index])


@kernel
def vectors_for(tables: Tables, work: Array, ties: Array, ranked: Array, vectors: Array) -> int:
    """Write the `ranked` columns' vectors, then those of a sample of the user's own items.

    Returns how many there are in all.
    """
    pool, count = work[0].pool, len(ranked)
    for index, column in enumerate(ranked):
        pool.chosen[index] = pool.item[pool.shortlist[column]]
    count += users.sample_liked(ties, 0, pool.chosen[count : len(vectors)])
    directions(tables, pool.chosen[:count], vectors)
    return count


@kernel
def explain(tables: Tables, work: Array, columns: Array, why: Array, inputs: Array) -> None:
    """Write (item, reason bits, anchor item, category), and the ranker's inputs, of `columns`."""
    pool, values = work[0].pool, work[0].sheet.features
    for index, column in enumerate(columns):
        copy(inputs[index, : ranker.FEATURES], values[:, column])
        copy(inputs[index, ranker.FEATURES :], work[0].sheet.situation)
        slot = pool.shortlist[column]
        item, evidence = pool.item[slot], pool.evidence[slot]
        follows = pool.anchor[slot] == pool.query.recent[0] and evidence[p.AFTER_LAST] >= 1
        bits = (FOLLOWS if follows else NEAR) * (pool.anchor[slot] != 0)
        bits |= SESSIONS * (values[features.VOTES_SHARE, column] > 0.8)
        bits |= TASTE * (values[features.INTENT, column] + values[features.TASTE, column] > 1)
        bits |= GROUP * (evidence[p.IN_GROUP] > 0.01) | CONTEXT * (evidence[p.IN_CONTEXT] > 0.01)
        bits |= ALIKE * (values[features.CONTENT, column] > 0.35) | OWN * (evidence[p.OWN] > 0)
        bits |= work[0].mixing.reasons[column] * (work[0].mixing.heard > 0)
        why[index, 0], why[index, 2] = item, pool.anchor[slot]
        if not pool.query.muted & p.TRENDING:
            bits |= _standing(tables, item, pool.query.clock)
        why[index, 1], why[index, 3] = bits, tables.shelf[item].categories[0]


@kernel
def _standing(tables: Tables, item: int, clock: int) -> int:
    row, everything = tables.counters[item], tables.counters[counters.EVERYTHING]
    lately = counters.count_at(row, counters.VISITORS, counters.TREND, clock)
    steady = counters.count_at(row, counters.VISITORS, counters.STEADY, clock)
    totals = everything.counts[counters.VISITORS]
    if lately >= 3 and lately / totals[counters.TREND] > 1.5 * steady / totals[counters.STEADY]:
        return TRENDING
    usual = totals[counters.STEADY] / max(tables.totals[0].items, 1)
    return POPULAR if steady >= max(0.9 * usual, 1.9) else 0


@kernel
def resemble(tables: Tables, work: Array, reach: Reach, item: int, length: int) -> int:
    """Shortlist the items like `item` and score them by cosine, with vectors to break ties."""
    pool, sheet = work[0].pool, work[0].sheet
    neighbours.spread(tables.neighbours, tables.counters, pool, reach, item, p.NEAR_RECENT, 1.0)
    p.shortlist_best(pool, p.BY_NEIGHBOURS, neighbours.SIZE)
    visitors = tables.counters[item].counts[counters.VISITORS, counters.LASTING]
    if tables.shelf[item].has_content and (pool.candidates < 2 * length or visitors < 20):
        retrieval.fill(tables, pool, reach, pool.candidates + length, True, item)
    if pool.candidates < length:
        counters.retrieve(tables.boards[-1], pool, reach, length)
    _fill_by_popularity(tables, pool, reach, length)
    own, other = work[0].vectors.whole, work[0].vectors.pull
    factors.direction_of(tables.factors[item], tables.content[item].vector, visitors, own)
    for column in range(pool.candidates):
        slot = pool.shortlist[column]
        row, content = tables.counters[pool.item[slot]], tables.content[pool.item[slot]].vector
        visitors = row.counts[counters.VISITORS, counters.LASTING]
        factors.direction_of(tables.factors[pool.item[slot]], content, visitors, other)
        cosine = neighbours.cosine(pool.evidence[slot, p.NEAR_RECENT], row)
        sheet.chances[column] = cosine + 0.01 * dot(own, other) + 1e-4 * np.log1p(visitors)
        for feature in (features.VOTES_SHARE, features.INTENT, features.TASTE):
            sheet.features[feature, column] = 0
        sheet.features[features.CONTENT, column] = dot(tables.content[item].vector, content)
    return int(pool.candidates)
