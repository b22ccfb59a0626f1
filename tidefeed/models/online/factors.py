"""Online matrix factorisation, in an implicit form and a rating form.

Implicit: score = <taste_u + session, v_i>, where the session vector is a decaying sum of the
recent items' cue vectors. The loss is a softmax over the item and sampled negatives. Most
negatives are items from recent events: they are the hard ones, and they leave popularity to the
counters. Steps are scaled by AdaGrad, with a ceiling on its sum so that vectors keep moving.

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

CUES = 8
NEGATIVES = 4
RATING_RATE, RATING_L2 = 0.05, 0.02
ECHOES = 2**14

ITEM_FACTORS = row_type(
    ("energy", "f4"),  # the sum of squared gradients; 0 until the item is first learned
    ("cue_energy", "f4"),
    ("rating_bias", "f4"),
    ("vector", "f4", FACTORS),
    ("cue", "f4", FACTORS),
    ("rating_vector", "f4", RATING_FACTORS),
)
SHARED_FACTORS = row_type(
    ("steps", "i8"),
    ("ratings", "i8"),
    ("mean_rating", "f8"),
    ("echoes", "i4", ECHOES),  # the items of the latest steps, in a ring
)
GRADIENTS = np.dtype(
    [
        ("query", "f4", FACTORS),
        ("pull", "f4", FACTORS),
        ("items", "i4", 1 + 15),
        ("odds", "f4", 1 + 15),
    ]
)


@kernel
def sum_cues(factors: Array, query: Row, tune: Array) -> None:
    """Set the query's session vector."""
    clear(query.intent)
    for age in range(min(query.recents, int(tune[12]))):
        add_scaled(query.intent, factors[query.recent[age]].cue, _cue_weight(query, age, tune))


@kernel
def _cue_weight(query: Row, age: int, tune: Array) -> float:
    return float(query.emphasis[age] / (1 + age * tune[13]))


@kernel
def start(row: Row, content: Array, random: Array, tune: Array) -> None:
    """Give an item its first vectors: near its content, if it has any."""
    if row.energy == 0:
        for index in range(FACTORS):
            row.vector[index] = tune[14] * (2 * uniform(random) - 1) + 0.5 * content[index]
            row.cue[index] = row.vector[index]
        for index in range(RATING_FACTORS):
            row.rating_vector[index] = 0.2 * (2 * uniform(random) - 1)
        row.energy, row.cue_energy, row.dirty = 1, 1, 1


@kernel
def learn(factors: Array, shared: Row, work: Row, user: Row, pool: Row, items: int) -> None:
    """One step towards the pool's step item from its query. Mutates `factors`, `shared`, `user`."""
    query, target, tune = pool.query, pool.step.item, pool.tune
    shared.echoes[shared.steps % ECHOES] = target
    shared.steps += 1
    shared.dirty = 1
    if query.recents == 0:
        return
    NEGATIVES = int(tune[15])
    work.items[0] = target
    work.items[1] = 1 + below(pool.random, items)
    for number in range(2, 1 + NEGATIVES):
        work.items[number] = shared.echoes[below(pool.random, min(shared.steps, ECHOES))]
    sum_cues(factors, query, tune)
    for index in range(FACTORS):
        work.query[index] = query.intent[index] + user.taste[index]
    total = f32(0)
    for number in range(1 + NEGATIVES):
        item = work.items[number]
        usable = number == 0 or (item != target and factors[item].energy > 0)
        logit = min(max(dot(work.query, factors[item].vector), f32(-30)), f32(30))
        work.odds[number] = np.exp(logit) if usable else 0
        total += work.odds[number]
    clear(work.pull)
    reach = dot(work.query, work.query)
    for number in range(1 + NEGATIVES):
        if work.odds[number] > 0:
            row = factors[work.items[number]]
            error = f32(number == 0) - work.odds[number] / total
            add_scaled(work.pull, row.vector, error)
            row.energy = _descend(row.vector, row.energy, work.query, error, reach, tune[16], tune)
            row.dirty = 1
    reach = dot(work.pull, work.pull)
    user.taste_energy = _descend(
        user.taste, max(user.taste_energy, f32(1)), work.pull, 1.0, reach, tune[17], tune
    )
    for age in range(min(query.recents, int(tune[12]))):
        row = factors[query.recent[age]]
        if query.counted[age]:
            weight = _cue_weight(query, age, tune)
            row.cue_energy = _descend(
                row.cue, row.cue_energy, work.pull, weight, reach, tune[18], tune
            )
            row.dirty = 1


@kernel
def _descend(
    vector: Array,
    energy: float,
    direction: Array,
    by: float,
    reach: float,
    rate: float,
    tune: Array,
) -> float:
    """Move `vector` along `by` × `direction`, whose squared length is `reach`. Returns new energy."""
    energy += by * by * reach
    rate = rate / math.sqrt(energy)
    kept, stride = f32(1 - rate * tune[19] * abs(by)), f32(rate * by)
    for index in range(FACTORS):
        vector[index] = vector[index] * kept + stride * direction[index]
    return min(energy, max(tune[20], energy / 2))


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
