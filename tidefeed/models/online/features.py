"""The ranker's inputs: what every model says of each candidate, and the user's situation."""

import math
from typing import Any

import numpy as np

from tidefeed.models.kernels import (
    Array,
    Row,
    add_scaled,
    clear,
    dot,
    f32,
    kernel,
    quick_log,
)
from tidefeed.models.online import bandit, cohorts, counters, factors, neighbours, ranker
from tidefeed.models.online import pool as p
from tidefeed.models.online.counters import LASTING, VISITORS
from tidefeed.models.online.tables import Tables

# Features 0 to 15 are the pool's evidence. All before LOGGED are taken as logarithms.
VOTES_SHARE, NEAR_SHARE, REWARD_RATE, GROUP_LIFT, PUBLISHED_AGO = range(16, 21)
CENTRED = POPULARITY = 21  # POPULARITY takes a row for each half-life
SINCE_FIRST, SINCE_LAST, BIRTH_GAP, LOGGED = range(26, 30)
INTENT, TASTE, MOOD, LAST_CUE, UNCENTRED = range(LOGGED, LOGGED + 5)
LEADS_TO_LAST, LIKE_LAST, RATING, CATEGORY, CONTENT, POPULARITY_GAP, AGE_GAP = range(33, 40)
# The situation, after its constant.
IDLE, ACTIVITY, DEPTH, UNKNOWN, LAST_POPULARITY, LAST_TREND, NICHE, BEST_VOTES, BEST_NEAR = range(
    1, ranker.SITUATION
)
COLD_CONTENT = p.NEAR_DISLIKED  # that row is free once it has been moved to `aversion`
# What only some sites send.
OPTIONAL = [p.IN_GROUP, p.IN_CONTEXT, p.OWN, REWARD_RATE, GROUP_LIFT, PUBLISHED_AGO]
OPTIONAL += [RATING, CATEGORY, CONTENT, COLD_CONTENT]
THEME = 8  # recent items that the comparisons with the history read

# Evidence x enters as log(1 + x × its scale).
_SCALES = np.full(16, 4, np.float32)
_SCALES[[p.NEAR_RECENT, p.NEAR_OLD, p.NEAR_DISLIKED]] = 100, 500, 30
_SCALES[[p.IN_GROUP, p.IN_CONTEXT, p.OWN]] = 200, 200, 30
_SCALES[[p.VOTES, p.VOTES_NEXT, p.VOTES_FRESH]] = 10
# The source behind each feature. The pool's evidence needs none: a muted source leaves it at zero.
_SOURCES = np.zeros(ranker.FEATURES, np.uint8)
_SOURCES[INTENT : RATING + 1] = p.FACTORS
_SOURCES[[*range(POPULARITY, LOGGED), POPULARITY_GAP, AGE_GAP]] = p.TRENDING
_SOURCES[[CATEGORY, CONTENT, COLD_CONTENT]] = p.CONTENT
_SOURCES[GROUP_LIFT], _SOURCES[REWARD_RATE] = p.COHORTS, p.BANDIT


def first_weights() -> Array:
    """The linear weights before any training: follow the session, and then what is popular."""
    weights = np.zeros(ranker.FEATURES, np.float32)
    weights[[p.AFTER_LAST, p.NEAR_RECENT, p.NEAR_OLD, p.VOTES]] = 0.5, 0.8, 0.4, 0.5
    weights[[p.IN_GROUP, p.IN_CONTEXT, GROUP_LIFT, REWARD_RATE]] = 0.8, 0.5, 0.5, 1.0
    weights[POPULARITY + counters.TREND], weights[POPULARITY + counters.STEADY] = 0.7, 0.5
    weights[[INTENT, TASTE, RATING, CATEGORY, CONTENT]] = 0.3, 0.3, 0.5, 1.0, 1.0
    weights[COLD_CONTENT] = 16.0
    return weights


@kernel
def describe(tables: Tables, scratch: Row, user: Row) -> None:
    """Fill the sheet for the pool's shortlist: one row a feature, one column a candidate."""
    pool, sheet = scratch.pool, scratch.sheet
    features, count = sheet.features, pool.candidates
    _from_sources(tables.counters, pool, sheet)
    _from_counters(tables.counters, pool, features)
    _from_bandit(tables, pool, features, scratch.rules.bandit_per_group)
    _from_factors(tables, pool, features, user, scratch.vectors)
    _from_catalogue(tables, pool, features, scratch.vectors.pull)
    for index in range(LOGGED):
        values = features[index]
        for column in range(ranker.padded(count)):
            values[column] = _half_log(values[column])
    cold = coldness(tables.counters[_last_item(pool.query)])
    for column in range(count):
        # Kept from the ranker, which could learn to cancel the rule that uses it.
        sheet.aversion[column] = features[p.NEAR_DISLIKED, column]
        features[COLD_CONTENT, column] = cold * max(features[CONTENT, column], 0)
    _from_history(tables.counters, pool, sheet)
    for index in range(CENTRED, UNCENTRED):
        # These drift as the log grows. Their differences within a list do not.
        mean = _mean(features[index, :count])
        for column in range(count):
            features[index, column] -= mean
    _situation(pool.query, user, sheet)
    for index in range(ranker.FEATURES * (pool.query.muted != 0)):
        if pool.query.muted & _SOURCES[index]:
            clear(features[index, :count])


@kernel
def coldness(row: Row) -> float:
    """Near 1 for an item that only one user has visited, so that its content is all there is."""
    return float(1 / (1 + (row.counts[VISITORS, LASTING] / 3) ** 2))


@kernel
def _half_log(value: float) -> Any:
    return f32(0.5) * quick_log(value)


@kernel
def _mean(values: Array) -> Any:
    total = f32(0)
    for index in range(len(values)):
        total += values[index]
    return total / f32(len(values))


@kernel
def _from_sources(rows: Array, pool: Row, sheet: Row) -> None:
    features = sheet.features
    best_votes, best_near = f32(1e-9), f32(1e-9)
    for column in range(pool.candidates):
        slot = pool.shortlist[column]
        evidence, to_cosine = pool.evidence[slot], neighbours.cosine(1.0, rows[pool.item[slot]])
        for index in range(16):
            is_near = p.NEAR_RECENT <= index <= p.NEAR_DISLIKED
            scaled = evidence[index] * _SCALES[index] * f32(to_cosine if is_near else 1)
            features[index, column] = f32(1) + scaled
        best_votes = max(best_votes, evidence[p.VOTES])
        best_near = max(best_near, evidence[p.NEAR_RECENT])
    for column in range(pool.candidates):
        evidence = pool.evidence[pool.shortlist[column]]
        features[VOTES_SHARE, column] = f32(1) + f32(20) * evidence[p.VOTES] / best_votes
        features[NEAR_SHARE, column] = f32(1) + f32(20) * evidence[p.NEAR_RECENT] / best_near
    sheet.situation[BEST_VOTES] = 0.3 * math.log1p(best_votes)
    sheet.situation[BEST_NEAR] = 0.3 * math.log1p(best_near)


@kernel
def _from_counters(rows: Array, pool: Row, features: Array) -> None:
    clock, last = pool.query.clock, rows[_last_item(pool.query)]
    for column in range(pool.candidates):
        row = rows[pool.item[pool.shortlist[column]]]
        for pace in range(len(counters.HALF_LIVES)):
            visitors = counters.count_at(row, VISITORS, pace, clock)
            features[POPULARITY + pace, column] = f32(0.1) + visitors
        features[SINCE_FIRST, column] = _age(row, clock)
        features[SINCE_LAST, column] = 10 + clock - row.last
        features[BIRTH_GAP, column] = 50 + abs(row.first - last.first) * (pool.query.recents > 0)


@kernel
def _last_item(query: Row) -> int:
    return int(query.recent[0]) if query.recents > 0 else 0


@kernel
def _age(row: Row, clock: int) -> float:
    return 100.0 + (clock - row.first if row.first else 0)


@kernel
def _from_bandit(tables: Tables, pool: Row, features: Array, per_group: bool) -> None:
    query, usual = pool.query, bandit.usual_rate(tables.arms)
    for column in range(pool.candidates):
        features[REWARD_RATE, column] = 1
        if tables.arms[bandit.EVERYTHING].exposure > 0:
            item, group = pool.item[pool.shortlist[column]], query.group * per_group
            wins, losses = bandit.belief(tables.arms, tables.group_arms, group, item, query.clock)
            features[REWARD_RATE, column] = wins / (wins + losses) / usual


@kernel
def _from_factors(tables: Tables, pool: Row, features: Array, user: Row, work: Row) -> None:
    shared, half = tables.shared_factors[0], f32(0.5)
    factors.read_query(tables.factors, shared, pool.query, user, work)
    last = tables.factors[_last_item(pool.query)]
    last_size = dot(last.vector, last.vector)
    for column in range(pool.candidates):
        row = tables.factors[pool.item[pool.shortlist[column]]]
        features[INTENT, column] = half * dot(work.intent, row.vector)
        features[TASTE, column] = half * dot(user.taste, row.vector)
        features[MOOD, column] = half * dot(work.mood, row.vector)
        features[LAST_CUE, column] = half * dot(last.cue, row.vector)
        features[LEADS_TO_LAST, column] = half * dot(row.cue, last.vector)
        sizes = np.sqrt(f32(1e-3) + last_size * dot(row.vector, row.vector))
        features[LIKE_LAST, column] = dot(row.vector, last.vector) / sizes
        features[RATING, column] = 0
        if shared.ratings > 0:
            usual = shared.mean_rating + user.rating_bias
            features[RATING, column] = 4 * (factors.predict_rating(shared, user, row) - usual)


@kernel
def _from_catalogue(tables: Tables, pool: Row, features: Array, theme: Array) -> None:
    """Likeness to the recent items by category and content, and the group's taste in categories."""
    query, totals = pool.query, tables.totals[0]
    for column in range(pool.candidates):
        features[CATEGORY, column], features[CONTENT, column] = 0, 0
        features[GROUP_LIFT, column], features[PUBLISHED_AGO, column] = 1, 1
    if not totals.described and not totals.restricted:
        return
    recents = min(query.recents, THEME)
    clear(theme)
    for age in range(recents):
        add_scaled(theme, tables.content[query.recent[age]].vector, _theme_weight(query, age))
    for column in range(pool.candidates):
        item = pool.item[pool.shortlist[column]]
        category, published = tables.shelf[item].categories[0], tables.shelf[item].published
        features[CONTENT, column] = dot(theme, tables.content[item].vector)
        if published > 0:
            features[PUBLISHED_AGO, column] = min(query.now - published, 3e8) / 6e5 + 1e-3
        for age in range(recents * (category != 0)):
            if tables.shelf[query.recent[age]].categories[0] == category:
                features[CATEGORY, column] += _theme_weight(query, age)
        if query.group != 0:
            in_group = cohorts.category_share(tables.cohorts[query.group], category)
            overall = cohorts.category_share(tables.cohorts[cohorts.EVERYONE], category)
            features[GROUP_LIFT, column] = (in_group + 0.01) / (overall + 0.01)


@kernel
def _theme_weight(query: Row, age: int) -> float:
    return float(0.5 * query.emphasis[age] / (1 + age))


@kernel
def _from_history(rows: Array, pool: Row, sheet: Row) -> None:
    """How far each candidate is from the recent items in popularity and in age."""
    query, features, known = pool.query, sheet.features, f32(pool.query.recents > 0)
    popularity, age, total = 0.0, 0.0, 1e-9
    for back in range(min(query.recents, THEME)):
        row, weight = rows[query.recent[back]], _theme_weight(query, back)
        popularity += weight * _half_log(f32(0.1) + row.counts[VISITORS, LASTING])
        age += weight * _half_log(f32(_age(row, query.clock)))
        total += weight
    popularities, ages = features[POPULARITY + LASTING, : pool.candidates], features[SINCE_FIRST]
    for column in range(pool.candidates):
        features[POPULARITY_GAP, column] = known * abs(
            popularities[column] - f32(popularity / total)
        )
        features[AGE_GAP, column] = known * abs(ages[column] - f32(age / total))
    last = rows[_last_item(query)]
    trend = counters.count_at(last, VISITORS, counters.TREND, query.clock)
    sheet.situation[LAST_POPULARITY] = known * 0.25 * math.log1p(last.counts[VISITORS, LASTING])
    sheet.situation[LAST_TREND] = known * 0.3 * math.log1p(trend)
    sheet.situation[NICHE] = known * (popularity / total - _mean(popularities))


@kernel
def _situation(query: Row, user: Row, sheet: Row) -> None:
    sheet.situation[0] = 1
    sheet.situation[IDLE] = 0.25 * math.log1p(min(query.idle, 3e6)) - 1
    sheet.situation[ACTIVITY] = 0.4 * math.log1p(min(user.events, 2000)) - 0.5
    sheet.situation[DEPTH] = 0.5 * math.log1p(query.in_session) - 0.5
    sheet.situation[UNKNOWN] = query.recents == 0
    sheet.tags[0], sheet.tags[1] = query.placement % ranker.TAGS, query.group % ranker.TAGS
    for index in range(p.CONTEXTS):
        sheet.tags[2 + index] = query.contexts[index] % ranker.TAGS
