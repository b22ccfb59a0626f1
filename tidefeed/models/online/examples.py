"""Training the ranker in the stream: ask for the list that would have been served, then learn."""

import numpy as np

from tidefeed.models.kernels import Array, Row, kernel
from tidefeed.models.online import blend, features, ranker, retrieval, users
from tidefeed.models.online import pool as p
from tidefeed.models.online.pool import Reach
from tidefeed.models.online.tables import Tables

# An example costs as much as a request, so after the first events they thin out.
DENSE_EVENTS, LEAST_RATE = 50_000, 1 / 64
FIRST_VISIT_RATE = 0.1
HIT_RANK = 10


@kernel
def is_due(totals: Row, pool: Row, tie: Row) -> bool:
    """Whether the event that is about to be learned is to be an example.

    One in eight is taken with repeats allowed, whatever came next, so that the ranker learns how
    likely they are. The others are of new items only.
    """
    pool.query.exclude_seen = pool.random[0] % np.uint64(8) != 0
    if pool.query.exclude_seen and tie.flags & users.SEEN:
        return False
    rate = max(min(1.0, (DENSE_EVENTS / (totals.clock + 1)) ** 2), LEAST_RATE)
    totals.example_credit += rate * (1.0 if pool.query.recents > 0 else FIRST_VISIT_RATE)
    if totals.example_credit < 1:
        return False
    totals.example_credit -= 1
    return True


@kernel
def learn(tables: Tables, scratch: Row, reach: Reach, user: Row, ties: Array) -> None:
    totals, pool, sheet = tables.totals[0], scratch.pool, scratch.sheet
    p.reset(pool)
    retrieval.gather(tables, scratch, reach, ties, 1)
    totals.quizzes += pool.query.exclude_seen
    target = p.column_of(pool, pool.step.item)
    if target < 0 or pool.candidates < 2:
        return
    features.describe(tables, scratch, user)
    ranker.learn(tables.ranker[0], sheet, pool.candidates, target, pool.random)
    if pool.query.exclude_seen and pool.candidates <= blend.LESSON_SIZE:
        lesson = tables.lessons[totals.lessons % blend.LESSONS]
        totals.lessons += 1
        blend.keep(lesson, pool, sheet.scores, target, user, ties, totals.footsteps)
        better = 0
        for score in sheet.scores[: pool.candidates]:
            better += score > sheet.scores[target]
        totals.hits += better < HIT_RANK
