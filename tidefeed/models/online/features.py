"""The ranker's inputs: what every model says of each candidate, and the user's situation."""

import math

import numpy as np

from tidefeed.models.kernels import (
    Array,
    Row,
    add_scaled,
    clear,
    decay,
    dot,
    f32,
    kernel,
    quick_log,
)
from tidefeed.models.online import bandit, cohorts, counters, factors, neighbours, ranker
from tidefeed.models.online import pool as p
from tidefeed.models.online.counters import LASTING, VISITORS
from tidefeed.models.online.tables import Tables

# Features 0 to 15 are the pool's evidence. All up to LOGGED are taken as logarithms.
VOTES_SHARE, NEAR_SHARE = 16, 17
POPULARITY = 18  # one for each half-life
SINCE_FIRST, SINCE_LAST, REWARD_RATE, GROUP_LIFT = 23, 24, 25, 26
LOGGED = 27
INTENT, TASTE, RATING, CATEGORY, CONTENT, POPULARITY_GAP, AGE_GAP, LAST_CUE, AGE_GAP_LAST = range(
    LOGGED, 36
)
_CENTRED = (POPULARITY, SINCE_LAST + 1)

# Evidence x enters as log(1 + x × its scale).
_SCALES = np.ones(16, np.float32) * 4
_SCALES[[p.NEAR_RECENT, p.NEAR_OLD, p.NEAR_DISLIKED]] = 100, 500, 30
_SCALES[[p.IN_GROUP, p.IN_CONTEXT, p.OWN]] = 200, 200, 30
_SCALES[[p.VOTES, p.VOTES_NEXT, p.VOTES_FRESH]] = 10


def first_weights() -> Array:
    """The linear weights before any training: follow the session, and then what is popular."""
    weights = np.zeros(ranker.FEATURES, np.float32)
    weights[[p.AFTER_LAST, p.NEAR_RECENT, p.NEAR_OLD, p.VOTES]] = 0.5, 0.8, 0.4, 0.5
    weights[[p.IN_GROUP, p.IN_CONTEXT, GROUP_LIFT, REWARD_RATE]] = 0.8, 0.5, 0.5, 1.0
    weights[POPULARITY + counters.TREND], weights[POPULARITY + counters.STEADY] = 0.7, 0.5
    weights[[INTENT, TASTE, RATING, CATEGORY, CONTENT]] = 0.3, 0.3, 0.5, 1.0, 1.0
    return weights


@kernel
def describe(tables: Tables, scratch: Row, user: Row) -> None:
    """Fill the sheet for the pool's shortlist."""
    pool, sheet = scratch.pool, scratch.sheet
    _from_sources(tables, pool, sheet)
    _from_counters(tables.counters, pool, sheet.features)
    _from_bandit(tables, pool, sheet.features, scratch.rules.bandit_per_group)
    _from_factors(tables, pool, sheet.features, user)
    _from_catalogue(tables, pool, sheet.features, scratch.gradients.pull)
    count = pool.candidates
    for index in range(LOGGED):
        values = sheet.features[index]
        for column in range((count + 15) // 16 * 16):
            values[column] = f32(0.5) * quick_log(values[column])
    _from_history(tables.counters, pool, sheet)
    for index in range(_CENTRED[0], _CENTRED[1]):
        _centre(sheet.features[index, :count])
    _centre(sheet.features[INTENT, :count])
    _centre(sheet.features[TASTE, :count])
    _centre(sheet.features[LAST_CUE, :count])
    _situation(pool.query, user, sheet)


@kernel
def _from_sources(tables: Tables, pool: Row, sheet: Row) -> None:
    features = sheet.features
    best_votes, best_near = f32(1e-9), f32(1e-9)
    for column in range(pool.candidates):
        slot = pool.shortlist[column]
        evidence, row = pool.evidence[slot], tables.counters[pool.item[slot]]
        to_cosine = f32(neighbours.cosine(1.0, row))
        for index in range(16):
            is_near = p.NEAR_RECENT <= index <= p.NEAR_DISLIKED
            scaled = evidence[index] * _SCALES[index] * (to_cosine if is_near else f32(1))
            features[index, column] = f32(1) + scaled
        best_votes = max(best_votes, evidence[p.VOTES])
        best_near = max(best_near, evidence[p.NEAR_RECENT])
    for column in range(pool.candidates):
        evidence = pool.evidence[pool.shortlist[column]]
        features[VOTES_SHARE, column] = f32(1) + f32(20) * evidence[p.VOTES] / best_votes
        features[NEAR_SHARE, column] = f32(1) + f32(20) * evidence[p.NEAR_RECENT] / best_near
    sheet.situation[8] = 0.3 * math.log1p(best_votes)
    sheet.situation[9] = 0.3 * math.log1p(best_near)


@kernel
def _from_counters(rows: Array, pool: Row, features: Array) -> None:
    clock = pool.query.clock
    for column in range(pool.candidates):
        row = rows[pool.item[pool.shortlist[column]]]
        for pace, half_life in enumerate(counters.HALF_LIVES):
            visitors = row.counts[VISITORS, pace] * decay(clock - row.last, half_life)
            features[POPULARITY + pace, column] = pool.tune[32] + visitors
        features[SINCE_FIRST, column] = 100 + (clock - row.first if row.first else 0)
        features[SINCE_LAST, column] = 10 + clock - row.last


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
def _from_factors(tables: Tables, pool: Row, features: Array, user: Row) -> None:
    shared, query = tables.shared_factors[0], pool.query
    factors.sum_cues(tables.factors, query, pool.tune)
    last = tables.factors[query.recent[0] if query.recents else 0]
    for column in range(pool.candidates):
        row = tables.factors[pool.item[pool.shortlist[column]]]
        features[INTENT, column] = f32(0.5) * dot(query.intent, row.vector)
        features[TASTE, column] = f32(0.5) * dot(user.taste, row.vector)
        features[LAST_CUE, column] = f32(0.5) * dot(last.cue, row.vector)
        features[RATING, column] = 0
        if shared.ratings > 0:
            usual = shared.mean_rating + user.rating_bias
            features[RATING, column] = 4 * (factors.predict_rating(shared, user, row) - usual)


@kernel
def _from_catalogue(tables: Tables, pool: Row, features: Array, theme: Array) -> None:
    """Likeness to the recent items by category and content, and the group's taste in categories."""
    query = pool.query
    recents = min(query.recents, 8) * tables.totals[0].described
    clear(theme)
    for age in range(recents):
        add_scaled(theme, tables.content[query.recent[age]].vector, 0.5 / (1 + age))
    for column in range(pool.candidates):
        features[CATEGORY, column], features[CONTENT, column] = 0, 0
        features[GROUP_LIFT, column] = 1
        if not tables.totals[0].described:
            continue
        item = pool.item[pool.shortlist[column]]
        category = tables.shelf[item].categories[0]
        features[CONTENT, column] = dot(theme, tables.content[item].vector)
        for age in range(recents * (category != 0)):
            if tables.shelf[query.recent[age]].categories[0] == category:
                features[CATEGORY, column] += 0.5 / (1 + age)
        if query.group != 0:
            in_group = cohorts.category_share(tables.cohorts[query.group], category)
            overall = cohorts.category_share(tables.cohorts[cohorts.EVERYONE], category)
            features[GROUP_LIFT, column] = (in_group + 0.01) / (overall + 0.01)


@kernel
def _from_history(rows: Array, pool: Row, sheet: Row) -> None:
    """How far each candidate is from the recent items in popularity and in age."""
    query, features = pool.query, sheet.features
    popularity, age, total = 0.0, 0.0, 1e-9
    last_age = 0.0
    sheet.situation[5], sheet.situation[6], sheet.situation[7] = 0, 0, 0
    for back in range(min(query.recents, 8)):
        row, weight = rows[query.recent[back]], 1 / (1 + back)
        popularity += weight * 0.5 * quick_log(pool.tune[32] + row.counts[VISITORS, LASTING])
        age += weight * 0.5 * quick_log(100 + query.clock - row.first)
        total += weight
        if back == 0:
            last_age = row.first
            sheet.situation[5] = popularity * 0.5
            trend = counters.count_at(row, VISITORS, counters.TREND, query.clock)
            sheet.situation[6] = 0.3 * math.log1p(trend)
    known = f32(query.recents > 0)
    mean = 0.0
    for column in range(pool.candidates):
        mean += features[POPULARITY + LASTING, column] / pool.candidates
        gap = features[POPULARITY + LASTING, column] - f32(popularity / total)
        features[POPULARITY_GAP, column] = known * abs(gap)
        features[AGE_GAP, column] = known * abs(features[SINCE_FIRST, column] - f32(age / total))
        first = rows[pool.item[pool.shortlist[column]]].first
        features[AGE_GAP_LAST, column] = (
            known * f32(0.3) * quick_log(1 + abs(first - last_age) / 50)
        )
    _centre(features[AGE_GAP_LAST, : pool.candidates])
    sheet.situation[7] = known * (popularity / total - mean)


@kernel
def _centre(values: Array) -> None:
    total = f32(0)
    for value in values:
        total += value
    for index in range(len(values)):
        values[index] -= total / f32(len(values))


@kernel
def _situation(query: Row, user: Row, sheet: Row) -> None:
    sheet.situation[0] = 1
    sheet.situation[1] = 0.25 * math.log1p(min(query.idle, 3e6)) - 1
    sheet.situation[2] = 0.4 * math.log1p(min(user.events, 2000)) - 0.5
    sheet.situation[3] = 0.5 * math.log1p(query.in_session) - 0.5
    sheet.situation[4] = query.recents == 0
    sheet.tags[0], sheet.tags[1] = query.placement % ranker.TAGS, query.group % ranker.TAGS
    for index in range(p.CONTEXTS):
        sheet.tags[2 + index] = query.contexts[index] % ranker.TAGS
