"""The ranker's last layer: how far to trust each trained model.

A model that has read the user's past is a voice, and adds <weights, terms> to each score. The
weights must come from events that the model was not trained on. So the ranker's latest examples
are kept as lessons: a version's first weights are fitted to those from its held-out events, and
the stream refines them from there.
"""

import math

import numpy as np

from tidefeed.models.kernels import (
    Array,
    Row,
    add_scaled,
    clear,
    copy,
    dot,
    f32,
    kernel,
    row_type,
    scale,
)
from tidefeed.models.online import past, ranker
from tidefeed.models.online.pool import MOST_CANDIDATES
from tidefeed.models.online.users import HISTORY

TERMS = 6
# The lift is the model's score, standardised over the shortlist. With the last two terms the rest
# of the ranker can give way, and the model's own leaning to what was popular can be taken out.
LIFT, BY_DEPTH, BY_FAMILIARITY, IF_LAST_UNKNOWN, SCORE, FAMILIARITY = range(TERMS)
MOST_VOICES = 16
LESSONS, LESSON_SIZE = 2048, 200
BACKING = 0.4  # the least that a model adds to an item's score for a reason to name it

LESSON = row_type(
    ("owner", "u4"),
    ("footstep", "i8"),  # where its event stands in the trail
    *past.FIELDS,
    ("candidates", "i4"),
    ("target", "i4"),
    ("items", "i4", LESSON_SIZE),
    ("scores", "f4", LESSON_SIZE),
)
VOICE = np.dtype(
    [
        ("terms", "f4", (TERMS, MOST_CANDIDATES)),
        ("known", "f4", MOST_CANDIDATES),  # 1 where the model knows the candidate, else 0
        ("weights", "f4", TERMS),
        ("seat", "i4"),  # the model's place among those in use
        ("reason", "i4"),  # its bit
    ]
)
MIXING = np.dtype(
    [
        ("voices", VOICE, MOST_VOICES),
        ("heard", "i4"),
        ("scores", "f4", MOST_CANDIDATES),
        ("chances", "f4", MOST_CANDIDATES),
        ("weighed", "f4", MOST_CANDIDATES),
        ("backing", "f4", MOST_CANDIDATES),
        ("reasons", "i4", MOST_CANDIDATES),  # the bit of the voice that says most for it, or 0
    ]
)


@kernel
def keep(
    lesson: Row, pool: Row, scores: Array, target: int, user: Row, ties: Array, footstep: int
) -> None:
    lesson.owner, lesson.footstep, lesson.dirty = user.serial, footstep, 1
    lesson.candidates, lesson.target = pool.candidates, target
    past.recall(lesson, pool.query, user, ties)
    for column in range(LESSON_SIZE):
        is_used = column < pool.candidates
        lesson.items[column] = pool.item[pool.shortlist[column]] if is_used else 0
        lesson.scores[column] = scores[column] if is_used else 0


@kernel
def knows(familiarity: Array, item: int) -> bool:
    return item < len(familiarity) and familiarity[item] >= 0


@kernel
def dots(vectors: Array, query: Array, items: Array, logits: Array) -> None:
    for column, item in enumerate(items):
        logits[column] = dot(query, vectors[item]) if item < len(vectors) else 0


@kernel
def hear(
    mixings: Array,
    recent: Array,
    items: Array,
    logits: Array,
    familiarity: Array,
    weights: Array,
    seat: int,
    reason: int,
) -> None:
    """Add a voice: a model's `logits` for `items`, having read `recent`, which is oldest first."""
    voice = mixings[0].voices[mixings[0].heard]
    mixings[0].heard += 1
    voice.seat, voice.reason = seat, reason
    copy(voice.weights, weights)
    count, total, spread = 1e-9, 0.0, 0.0
    for column, item in enumerate(items):
        voice.known[column] = knows(familiarity, item) and math.isfinite(logits[column])
        if voice.known[column]:
            count, total = count + 1, total + logits[column]
    for column in range(len(items)):
        if voice.known[column]:
            spread += (logits[column] - total / count) ** 2
    # The second part keeps mere rounding from passing for a difference.
    unit = math.sqrt(spread / count) + 1e-4 * abs(total / count) + 1e-30
    read = 0
    for item in recent[-HISTORY:]:
        read += knows(familiarity, item)
    depth, is_lost = math.log1p(read) - 1.5, read == 0 or not knows(familiarity, recent[-1])
    terms = voice.terms
    for column, item in enumerate(items):
        lift, familiar = 0.0, 0.0
        if voice.known[column]:
            lift, familiar = (logits[column] - total / count) / unit, familiarity[item]
        terms[LIFT, column], terms[BY_DEPTH, column] = lift, lift * depth
        terms[BY_FAMILIARITY, column] = lift * (familiar / 3 - 1)
        terms[IF_LAST_UNKNOWN, column], terms[FAMILIARITY, column] = lift * is_lost, familiar


@kernel
def add(mixing: Row, scores: Array) -> None:
    """Add every voice's say to the ranker's scores, and note which backs each candidate."""
    count = len(scores)
    clear(mixing.reasons[:count])
    if mixing.heard == 0:
        return
    chances, backing = mixing.chances[:count], mixing.backing[:count]
    _softmax(scores, chances)
    backing[:] = BACKING
    copy(mixing.scores[:count], scores)
    for voice in mixing.voices[: mixing.heard]:
        for column in range(count):
            said = f32(0)
            for term in range(SCORE):
                said += voice.weights[term] * voice.terms[term, column]
            if said > backing[column] and voice.terms[LIFT, column] > 0:
                backing[column], mixing.reasons[column] = said, voice.reason
        copy(voice.terms[SCORE, :count], mixing.scores)
        _centre(voice, chances, mixing.weighed[:count])
        for term in range(TERMS):
            add_scaled(scores, voice.terms[term], voice.weights[term])


@kernel
def _softmax(scores: Array, chances: Array) -> None:
    scale(chances, 1 / ranker.softmax_terms(scores, 1.0, chances))


@kernel
def _centre(voice: Row, chances: Array, weighed: Array) -> None:
    """A voice moves chance among the items that it knows, and neither to nor from the others.

    It fades as they lose the ranker's favour, which is how a model of yesterday's news ages.
    """
    for column in range(len(chances)):
        weighed[column] = chances[column] * voice.known[column]
    share = dot(chances, voice.known)
    for term in range(TERMS):
        values = voice.terms[term]
        mean = dot(weighed, values) / (share + f32(1e-9))
        for column in range(len(chances)):
            values[column] = (values[column] - mean) * share * voice.known[column]


@kernel
def rehearse(mixings: Array, lessons: Array, terms: Array) -> None:
    """Blend the one lesson's scores, and write each seat's terms for it: [seats × TERMS, size]."""
    mixing, count = mixings[0], lessons[0].candidates
    scores = terms[-1, :count]
    copy(scores, lessons[0].scores)
    add(mixing, scores)
    _softmax(scores, mixing.chances[:count])
    for row in range(len(terms)):
        clear(terms[row])
    for voice in mixing.voices[: mixing.heard]:
        for term in range(TERMS):
            copy(terms[voice.seat * TERMS + term, :count], voice.terms[term])


@kernel
def differentiate(
    mixings: Array, lessons: Array, terms: Array, slope: Array, curvature: Array, share: float
) -> None:
    """After `rehearse`: write the slope of the lesson's log chance, and let its curvature make up
    `share` of the running mean. `terms` is spent.
    """
    count = lessons[0].candidates
    chances, weighed = mixings[0].chances[:count], mixings[0].weighed[:count]
    for row in range(len(terms)):
        mean = dot(chances, terms[row])
        for column in range(count):
            terms[row, column] -= mean
            weighed[column] = terms[row, column] * chances[column]
        slope[row] = terms[row, lessons[0].target]
        for other in range(row + 1):
            curvature[row, other] += share * (dot(weighed, terms[other]) - curvature[row, other])
            curvature[other, row] = curvature[row, other]
