"""The ranker's last layer: how far to trust the trained sequence model.

It adds <weights, terms> to each score. The weights must come from events that the model was not
trained on. So the latest training examples are kept as lessons, a new version's first weights are
fitted to the lessons from its held-out events, and the stream refines them from there.
"""

import math

import numpy as np

from tidefeed.models.kernels import Array, Row, clear, copy, dot, f32, kernel, row_type
from tidefeed.models.online import ranker, transformer
from tidefeed.models.online.pool import MOST_CANDIDATES
from tidefeed.models.online.transformer import Transformer
from tidefeed.models.online.users import HISTORY, TRAITS

TERMS = 5
# The lift is the model's logit less that for its usual query. That takes out popularity, which goes
# stale while the counters' does not. SCORE lets the rest of the ranker give way.
LIFT, BY_DEPTH, BY_FAMILIARITY, IF_LAST_UNKNOWN, SCORE = range(TERMS)
RATE = 0.001
RIDGE, LEAST_USERS, FOLDS = 5.0, 15, 3
LESSONS, LESSON_SIZE = 2048, 200

BLEND = row_type(("weights", "f4", TERMS))
LESSON = row_type(
    ("owner", "u4"),
    ("footstep", "i8"),  # where its event stands in the trail
    ("recents", "i4"),
    ("recent", "i4", HISTORY),
    ("actions", "u1", HISTORY),
    ("traits", "u2", TRAITS),
    ("candidates", "i4"),
    ("target", "i4"),
    ("items", "i4", LESSON_SIZE),
    ("scores", "f4", LESSON_SIZE),
)
MIXING = np.dtype(
    [
        ("activations", transformer.ACTIVATIONS),
        ("terms", "f4", (MOST_CANDIDATES, TERMS)),
        ("items", "i4", MOST_CANDIDATES),
        ("is_encoded", "i4"),
    ]
)


@kernel
def keep(lesson: Row, pool: Row, scores: Array, target: int, user: Row, footstep: int) -> None:
    query = pool.query
    lesson.owner, lesson.footstep, lesson.dirty = user.serial, footstep, 1
    lesson.recents, lesson.candidates, lesson.target = query.recents, pool.candidates, target
    copy(lesson.traits, user.traits)
    clear(lesson.recent)
    clear(lesson.actions)
    copy(lesson.recent[: query.recents], query.recent)
    copy(lesson.actions[: query.recents], query.actions)
    for column in range(LESSON_SIZE):
        is_used = column < pool.candidates
        lesson.items[column] = pool.item[pool.shortlist[column]] if is_used else 0
        lesson.scores[column] = scores[column] if is_used else 0


@kernel
def fill_terms(model: Transformer, work: Row, items: Array, scores: Array, terms: Array) -> None:
    """Write each candidate's terms, for the query that `work` holds."""
    depth, lifts, known = f32(math.log1p(work.known) - 1.5), f32(0), f32(1e-6)
    for column, item in enumerate(items):
        row = terms[column]
        clear(row)
        if transformer.knows(model, item):
            vector = model.vectors[item]
            row[LIFT] = dot(work.query, vector) - dot(model.network[0].usual_query, vector)
            lifts, known = lifts + row[LIFT], known + f32(1)
    for column, item in enumerate(items):
        row = terms[column]
        row[SCORE] = scores[column] * known / len(items)
        if transformer.knows(model, item):
            lift = row[LIFT] - lifts / known
            row[LIFT], row[BY_DEPTH], row[IF_LAST_UNKNOWN] = (
                lift,
                lift * depth,
                lift * (1 - work.knows_last),
            )
            row[BY_FAMILIARITY] = lift * (model.familiarity[item] / 3 - 1)


@kernel
def add(blend: Row, terms: Array, scores: Array) -> None:
    for column in range(len(scores)):
        scores[column] += dot(blend.weights, terms[column])


@kernel
def recall(model: Transformer, work: Row, lesson: Row, terms: Array) -> bool:
    """Write a lesson's terms. False if the model has nothing to say of it."""
    recent, count = lesson.recent[: lesson.recents], lesson.candidates
    if not transformer.encode(model, work, recent, lesson.actions, lesson.traits):
        return False
    fill_terms(model, work, lesson.items[:count], lesson.scores, terms)
    return True


@kernel
def learn(blend: Row, model: Transformer, mixing: Row, sheet: Row, lesson: Row) -> None:
    """One SGD step on the listwise loss. The sheet holds the lesson's scores, and is spent."""
    if recall(model, mixing.activations, lesson, mixing.terms):
        scores = sheet.scores[: lesson.candidates]
        add(blend, mixing.terms, scores)
        total = ranker.softmax_terms(scores, 1.0, sheet.chances)
        for term in range(TERMS):
            slope = mixing.terms[lesson.target, term]
            for column in range(len(scores)):
                slope -= sheet.chances[column] / total * mixing.terms[column, term]
            blend.weights[term] += RATE * min(max(slope, -5.0), 5.0)
        blend.dirty = 1


@kernel
def _recall_all(
    model: Transformer, works: Array, lessons: Array, terms: Array, queries: Array
) -> None:
    for number, lesson in enumerate(lessons):
        if recall(model, works[0], lesson, terms[number]):
            copy(queries[number], works[0].query)


def _recalled(model: Transformer, lessons: Array) -> tuple[Array, Array, Array]:
    """The lessons that the model can read, with their terms and queries."""
    works = np.zeros(1, transformer.ACTIVATIONS)
    terms = np.zeros((len(lessons), LESSON_SIZE, TERMS), np.float32)
    queries = np.zeros((len(lessons), transformer.WIDTH), np.float32)
    _recall_all(model, works, lessons, terms, queries)
    read = queries.any(axis=1)
    return lessons[read], terms[read], queries[read]


def queries_of(model: Transformer, lessons: Array) -> Array:
    return _recalled(model, lessons)[2]


def calibrate(model: Transformer, lessons: Array) -> Array | None:
    """The weights that best explain `lessons`, or None unless they carry over to other users.

    One user's lessons are much alike, so it is users that count as evidence.
    """
    lessons, terms, _ = _recalled(model, lessons)
    scores = np.where(lessons["items"] > 0, lessons["scores"], -np.inf)
    given = terms.astype(float), scores, lessons["target"]
    owners, owner_of = np.unique(lessons["owner"], return_inverse=True)
    if len(owners) < LEAST_USERS:
        return None
    gains, trust = np.zeros(len(lessons)), len(owners) / (len(owners) + LEAST_USERS)
    for fold in range(FOLDS):
        left_out = owner_of % FOLDS == fold
        weights, rest = (
            trust * fit(*(one[~left_out] for one in given)),
            [one[left_out] for one in given],
        )
        gains[left_out] = _log_chances(weights, *rest) - _log_chances(0 * weights, *rest)
    by_user = np.bincount(owner_of, gains)
    is_proven = by_user.mean() > by_user.std() / math.sqrt(len(by_user))
    return trust * fit(*given) if is_proven else None


def _log_chances(weights: Array, terms: Array, scores: Array, targets: Array) -> Array:
    blended = scores + terms @ weights
    chosen: Array = blended[np.arange(len(targets)), targets]
    chosen -= np.logaddexp.reduce(blended, axis=1)
    return chosen


def fit(terms: Array, scores: Array, targets: Array) -> Array:
    """Damped Newton steps on the ridged listwise loss, which is convex."""
    weights, wanted = np.zeros(TERMS), terms[np.arange(len(targets)), targets]
    for _ in range(20):
        blended = scores + terms @ weights
        chances = np.exp(blended - blended.max(axis=1, keepdims=True))
        chances /= chances.sum(axis=1, keepdims=True)
        expected = np.einsum("lc,lct->lt", chances, terms)
        spread = ((terms - expected[:, None]) * np.sqrt(chances)[..., None]).reshape(-1, TERMS)
        slope = (wanted - expected).sum(axis=0) - RIDGE * weights
        step = np.linalg.solve(spread.T @ spread + RIDGE * np.eye(TERMS), slope)
        weights += step / max(1.0, 4 * np.abs(step).max())
    return weights
