"""The ranker: score = <linear, x> + <out, relu(W x + C context + tags)>, for each candidate x.

It is trained in the stream by listwise softmax on the item that came next. The linear part starts
from sensible weights and the network from silence. Lists are served from a running average of the
weights, which is steadier than the latest step.
"""

import math

import numpy as np

from tidefeed.models.kernels import (
    Array,
    Row,
    add_product,
    add_scaled,
    clear,
    f32,
    kernel,
    row_type,
    uniform,
)
from tidefeed.models.online.pool import MOST_CANDIDATES

FEATURES = 40
SITUATION = 10  # inputs that are the same for every candidate; the first is a constant 1
HIDDEN = 32
TAGS = 256
RATE, WEIGHT_DECAY = 0.004, 0.02
SAMPLED = 12  # candidates that stand for the whole list in the gradient

# Rows of the weight matrix, after one for each feature and situation input.
OUT = FEATURES + SITUATION
LINEAR = OUT + 1
ROWS = LINEAR + math.ceil(FEATURES / HIDDEN)
LATEST, AVERAGE = 0, 1

RANKER = row_type(
    ("examples", "i8"),
    ("weights", "f4", (2, ROWS, HIDDEN)),
    ("momentum", "f4", (ROWS, HIDDEN)),
    ("variance", "f4", (ROWS, HIDDEN)),
    ("tags", "f4", (TAGS, HIDDEN)),  # for placements, groups and contexts; row 0 stays zero
)
SHEET = np.dtype(
    [
        ("features", "f4", (FEATURES, MOST_CANDIDATES)),
        ("hidden", "f4", (HIDDEN, MOST_CANDIDATES)),
        ("scores", "f4", MOST_CANDIDATES),
        ("aversion", "f4", MOST_CANDIDATES),  # closeness to what the user has turned down
        ("chances", "f4", MOST_CANDIDATES),
        ("gradient", "f4", (ROWS, HIDDEN)),
        ("offset", "f4", HIDDEN),
        ("slope", "f4", HIDDEN),
        ("situation", "f4", SITUATION),
        ("tags", "i4", 10),
    ]
)


def initialise(ranker: Row, linear: Array, dormant: list[int]) -> None:
    """`dormant` features may be absent for long, so they start with no say in the network."""
    # RandomState's stream is frozen, so every NumPy version starts from the same weights.
    drawn = np.random.RandomState(0).normal(0, 1 / math.sqrt(OUT), (OUT, HIDDEN))
    drawn[dormant] = 0
    ranker["weights"][:, :OUT] = drawn
    ranker["weights"][:, LINEAR:] = np.pad(linear, (0, -FEATURES % HIDDEN)).reshape(-1, HIDDEN)
    ranker["dirty"] = 1


@kernel
def padded(count: int) -> int:
    """Loops run over whole vectors. What they leave in the extra columns is never read."""
    return (count + 15) // 16 * 16


@kernel
def score(ranker: Row, which: int, sheet: Row, count: int) -> None:
    """Fill `sheet.hidden` and `sheet.scores` for `count` candidates."""
    weights, features, hidden = ranker.weights[which], sheet.features, sheet.hidden
    width = padded(count)
    clear(sheet.offset)
    for index in range(SITUATION):
        add_scaled(sheet.offset, weights[FEATURES + index], sheet.situation[index])
    for tag in sheet.tags:
        add_scaled(sheet.offset, ranker.tags[tag], 1.0)
    clear(sheet.scores[:width])
    for index in range(FEATURES):
        linear = weights[LINEAR + index // HIDDEN, index % HIDDEN]
        add_scaled(sheet.scores[:width], features[index], linear)
    for unit in range(HIDDEN):
        for column in range(width):
            hidden[unit, column] = sheet.offset[unit]
        add_product(hidden[unit, :width], weights[:FEATURES, unit], features)
        out = weights[OUT, unit]
        for column in range(width):
            active = hidden[unit, column]
            sheet.scores[column] += out * (active if active > 0 else f32(0))


@kernel
def learn(ranker: Row, sheet: Row, count: int, target: int, random: Array) -> None:
    """One Adam step on −log softmax(scores)[target].

    The gradient's sum over candidates is estimated without bias by systematic sampling.
    """
    score(ranker, LATEST, sheet, count)
    total = softmax_terms(sheet.scores[:count], 1.0, sheet.chances)
    for row in range(ROWS):
        clear(sheet.gradient[row])
    _backpropagate(ranker, sheet, target, sheet.chances[target] / total - 1)
    stride = max(total - sheet.chances[target], 1e-6) / SAMPLED
    passed = uniform(random)
    for column in range(count):
        if column != target:
            passed += sheet.chances[column] / stride
            if passed >= 1:
                _backpropagate(ranker, sheet, column, int(passed) * stride / total)
                passed -= int(passed)
    _step(ranker, sheet)


@kernel
def softmax_terms(scores: Array, temperature: float, terms: Array) -> float:
    """Write exp((score − best) / temperature) to `terms`, and return their sum."""
    best = scores[0]
    for value in scores:
        best = max(best, value)
    total = 0.0
    for column in range(len(scores)):
        terms[column] = np.exp(f32(max((scores[column] - best) / temperature, -40.0)))
        total += terms[column]
    return total


@kernel
def _backpropagate(ranker: Row, sheet: Row, column: int, error: float) -> None:
    gradient = sheet.gradient
    for unit in range(HIDDEN):
        active = sheet.hidden[unit, column]
        gradient[OUT, unit] += error * max(active, 0)
        sheet.slope[unit] = error * ranker.weights[LATEST, OUT, unit] * (active > 0)
    for index in range(FEATURES):
        value = sheet.features[index, column]
        add_scaled(gradient[index], sheet.slope, value)
        gradient[LINEAR + index // HIDDEN, index % HIDDEN] += error * value
    add_scaled(gradient[FEATURES], sheet.slope, 1.0)


@kernel
def _step(ranker: Row, sheet: Row) -> None:
    gradient, weights = sheet.gradient, ranker.weights
    for index in range(1, SITUATION):
        add_scaled(gradient[FEATURES + index], gradient[FEATURES], sheet.situation[index])
    for tag in sheet.tags:
        if tag != 0:
            add_scaled(ranker.tags[tag], gradient[FEATURES], -0.01)
    ranker.examples, ranker.dirty = ranker.examples + 1, 1
    examples = ranker.examples
    # The slow start keeps a handful of events from undoing the first weights.
    rate = f32(RATE * min(examples / 500, 1.0) * max(1 / math.sqrt(1 + examples / 4000), 0.2))
    fresh = f32(max(1 / examples, 0.002))
    follow = f32(max(10 / (examples + 10), 0.002))
    shrink = f32(1 - rate * WEIGHT_DECAY)
    for row in range(ROWS):
        kept = shrink if row < LINEAR else f32(1)
        for unit in range(HIDDEN):
            slope = gradient[row, unit] + f32(1e-12)  # an unused weight never turns subnormal
            momentum = ranker.momentum[row, unit] * f32(0.9) + slope * f32(0.1)
            variance = ranker.variance[row, unit]
            variance += fresh * (slope * slope - variance)
            latest = weights[LATEST, row, unit] * kept - rate * momentum / (
                np.sqrt(variance) + f32(1e-3)
            )
            ranker.momentum[row, unit], ranker.variance[row, unit] = momentum, variance
            weights[LATEST, row, unit] = latest
            weights[AVERAGE, row, unit] += follow * (latest - weights[AVERAGE, row, unit])
