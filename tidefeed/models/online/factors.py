"""Online matrix factorisation, in an implicit form and a rating form.

Implicit: score = <taste_u + intent + mood, v_i>. The intent is a decaying sum of the recent items'
cue vectors; the mood sums vectors for how active, how long idle and how deep in a session the user
is. The loss is a softmax over the item and sampled negatives. Most negatives are the items of
recent events: they are the hard ones, and they leave popularity to the counters. Steps are scaled
by AdaGrad, with a ceiling on its sum so that vectors keep moving.

Rating: m + b_u + c_i + <w_u, v_i>, by SGD on the squared loss.
"""

import math

import numpy as np

from tidefeed.models.kernels import (
    Array,
    Row,
    add_scaled,
    below,
    clear,
    dot,
    f32,
    kernel,
    row_type,
    scale,
    uniform,
)
from tidefeed.models.online.users import FACTORS, RATING_FACTORS

CUES = 5
NEGATIVES = 4
ITEM_RATE, USER_RATE, MOOD_RATE, L2 = 0.3, 0.8, 0.05, 0.02
MOST_ENERGY = 50.0
RATING_RATE, RATING_L2 = 0.05, 0.02
YOUNG = 10
ECHOES = 2**14
MOOD_STEPS = 24

ITEM_FACTORS = row_type(
    ("energy", "f4"),  # the sum of squared gradients; 0 until the item is first learned
    ("cue_energy", "f4"),
    ("steps", "i4"),  # counted up to YOUNG
    ("rating_bias", "f4"),
    ("vector", "f4", FACTORS),
    ("cue", "f4", FACTORS),
    ("rating_vector", "f4", RATING_FACTORS),
)
SHARED_FACTORS = row_type(
    ("steps", "i8"),
    ("ratings", "i8"),
    ("mean_rating", "f8"),
    ("moods", "f4", (3 * MOOD_STEPS, FACTORS)),
    ("echoes", "i4", ECHOES),  # the items of the latest steps, in a ring
)
VECTORS = np.dtype(
    [
        ("intent", "f4", FACTORS),
        ("mood", "f4", FACTORS),
        ("whole", "f4", FACTORS),
        ("pull", "f4", FACTORS),
        ("items", "i4", 1 + NEGATIVES),  # the target first
        ("odds", "f4", 1 + NEGATIVES),
    ]
)


@kernel
def start(row: Row, content: Array, random: Array) -> None:
    """Give an item its first vectors: near its content, if it has any."""
    if row.energy == 0:
        for index in range(FACTORS):
            row.vector[index] = 0.1 * (2 * uniform(random) - 1) + 0.5 * content[index]
            row.cue[index] = row.vector[index]
        for index in range(RATING_FACTORS):
            row.rating_vector[index] = 0.2 * (2 * uniform(random) - 1)
        row.energy, row.cue_energy, row.dirty = 1, 1, 1


@kernel
def read_query(factors: Array, shared: Row, query: Row, user: Row, work: Row) -> None:
    """Set `work.intent` and `work.mood`."""
    clear(work.intent)
    for age in range(min(query.recents, CUES)):
        add_scaled(work.intent, factors[query.recent[age]].cue, _cue_weight(query, age))
    clear(work.mood)
    for mood in _moods(query, user):
        add_scaled(work.mood, shared.moods[mood], 1.0)


@kernel
def _cue_weight(query: Row, age: int) -> float:
    return float(query.emphasis[age] / (1 + age / 2))


@kernel
def _moods(query: Row, user: Row) -> tuple[int, int, int]:
    active = min(int(2 * np.log2(f32(1 + user.events))), MOOD_STEPS - 1)
    idle = min(int(np.log2(f32(1 + query.idle))), MOOD_STEPS - 1)
    return active, MOOD_STEPS + idle, 2 * MOOD_STEPS + query.in_session


@kernel
def learn(factors: Array, shared: Row, work: Row, user: Row, pool: Row, items: int) -> None:
    """One step from the pool's query towards its step's item. Mutates the first four arguments."""
    query = pool.query
    shared.echoes[shared.steps % ECHOES] = work.items[0] = pool.step.item
    shared.steps, shared.dirty = shared.steps + 1, 1
    if query.recents == 0:
        return
    work.items[1] = 1 + below(pool.random, items)
    for number in range(2, 1 + NEGATIVES):
        work.items[number] = shared.echoes[below(pool.random, min(shared.steps, ECHOES))]
    read_query(factors, shared, query, user, work)
    _settle(factors[pool.step.item], work.intent)
    for index in range(FACTORS):
        work.whole[index] = user.taste[index] + work.intent[index] + work.mood[index]
    _contrast(factors, work)
    pull, size = work.pull, dot(work.pull, work.pull)
    user.taste_energy = _climb(user.taste, max(user.taste_energy, 1), pull, size, 1.0, USER_RATE)
    for mood in _moods(query, user):
        add_scaled(shared.moods[mood], pull, MOOD_RATE)
        scale(shared.moods[mood], 1 - MOOD_RATE * L2)
    for age in range(min(query.recents, CUES)):
        if query.counted[age]:
            row, weight = factors[query.recent[age]], _cue_weight(query, age)
            row.cue_energy = _climb(row.cue, row.cue_energy, pull, size, weight, ITEM_RATE)
            row.dirty = 1


@kernel
def _settle(row: Row, intent: Array) -> None:
    """Draw a young item towards the sessions it is met in. Gradients alone need far more visits."""
    if row.steps < YOUNG:
        row.steps += 1
        share = 0.8 / (1 + row.steps)
        for vector in (row.vector, row.cue):
            scale(vector, 1 - share)
            add_scaled(vector, intent, share / math.sqrt(dot(intent, intent) + 1e-6))


@kernel
def _contrast(factors: Array, work: Row) -> None:
    """Step the vectors of `work.items`, and leave the gradient for the query in `work.pull`."""
    total = f32(0)
    for number, item in enumerate(work.items):
        usable = number == 0 or (item != work.items[0] and factors[item].energy > 0)
        logit = min(max(dot(work.whole, factors[item].vector), f32(-30)), f32(30))
        work.odds[number] = np.exp(logit) if usable else 0
        total += work.odds[number]
    clear(work.pull)
    size = dot(work.whole, work.whole)
    for number, item in enumerate(work.items):
        if work.odds[number] > 0:
            row, error = factors[item], (number == 0) - work.odds[number] / total
            add_scaled(work.pull, row.vector, error)
            row.energy = _climb(row.vector, row.energy, work.whole, size, error, ITEM_RATE)
            row.dirty = 1


@kernel
def _climb(vector: Array, energy: float, way: Array, size: float, by: float, rate: float) -> float:
    """Move `vector` along `by` × `way`, whose squared length is `size`. Returns the new energy."""
    energy += by * by * size
    rate /= math.sqrt(energy)
    kept, stride = f32(1 - rate * L2 * abs(by)), f32(rate * by)
    for index in range(FACTORS):
        vector[index] = vector[index] * kept + stride * way[index]
    return min(energy, MOST_ENERGY)


@kernel
def predict_rating(shared: Row, user: Row, item: Row) -> float:
    interaction = dot(user.rating_taste, item.rating_vector)
    return float(shared.mean_rating + user.rating_bias + item.rating_bias + interaction)


@kernel
def learn_rating(shared: Row, user: Row, item: Row, rating: float) -> None:
    shared.ratings += 1
    shared.mean_rating += (rating - shared.mean_rating) / shared.ratings
    slope = 2 * (predict_rating(shared, user, item) - rating)
    user.rating_bias -= RATING_RATE * (slope + RATING_L2 * user.rating_bias)
    item.rating_bias -= RATING_RATE * (slope + RATING_L2 * item.rating_bias)
    for index in range(RATING_FACTORS):
        taste, vector = user.rating_taste[index], item.rating_vector[index]
        user.rating_taste[index] -= RATING_RATE * (slope * vector + RATING_L2 * taste)
        item.rating_vector[index] -= RATING_RATE * (slope * taste + RATING_L2 * vector)
    shared.dirty, item.dirty = 1, 1


@kernel
def direction_of(row: Row, content: Array, visitors: float, vector: Array) -> None:
    """Write the item's unit vector: its content while it is new, and more and more its factors."""
    for index in range(FACTORS):
        vector[index] = row.vector[index] + row.cue[index]
    scale(vector, visitors / math.sqrt(dot(vector, vector) + 1e-12))
    add_scaled(vector, content, 10.0)
    scale(vector, 1 / math.sqrt(dot(vector, vector) + 1e-12))
