"""Every array that the online models own, and the scratch space that they work in."""

from typing import NamedTuple

import numpy as np

from tidefeed.models import dedupe
from tidefeed.models.kernels import Array, row_type
from tidefeed.models.online import (
    bandit,
    blend,
    cohorts,
    counters,
    factors,
    neighbours,
    pool,
    ranker,
    ratings,
    sessions,
    shelf,
    trail,
)

TOTALS = row_type(
    ("restricted", "?"),  # whether the catalogue has ever limited an item's availability
    ("described", "?"),  # whether it has ever given an item content
    ("clock", "i8"),  # counted interactions
    ("interactions", "i8"),
    ("impressions", "i8"),
    ("reported_at", "i8"),  # the clock at the latest impression that a site reported
    ("event_ids", "i8"),
    ("items", "i8"),  # the highest number in use
    ("newest", "i8"),  # the number that was taken last
    ("users", "i8"),
    ("serials", "i8"),
    ("baskets", "i8"),
    ("slates", "i8"),
    ("fallback_slates", "i8"),
    ("shown_items", "i8"),
    ("clicks", "i8"),  # actions that were joined to a showing
    ("footsteps", "i8"),
    ("lessons", "i8"),
    ("quizzes", "i8"),  # examples of new items, whether or not the shortlist had them
    ("hits", "i8"),  # those that the ranker had in its first ten
    ("ratings", "i8", len(ratings.SCALES)),
    ("latest", "f8"),  # the latest time of a counted interaction
    ("example_credit", "f8"),
    ("short_pause", "f8"),  # log(1 + seconds): the lower quartile of the gaps between visits
)
RULES = np.dtype(
    [
        ("weights", "f8", 8),
        ("idle_seconds", "f8"),
        ("attribution_seconds", "f8"),
        ("lowest_rating", "f8"),
        ("highest_rating", "f8"),
        ("daily_events", "i8"),
        ("rating_action", "i8"),
        ("purchase_action", "i8"),
        ("bandit_per_group", "?"),
    ],
    align=True,
)
SCRATCH = np.dtype(
    [
        ("sheet", ranker.SHEET),
        ("pool", pool.POOL),
        ("matches", sessions.MATCHES),
        ("vectors", factors.VECTORS),
        ("mixing", blend.MIXING),
        ("rules", RULES),
    ],
    align=True,
)


class Tables(NamedTuple):
    totals: Array
    event_ids: Array
    shelf: Array
    content: Array
    counters: Array
    boards: Array
    cohorts: Array
    arms: Array
    group_arms: Array
    neighbours: Array
    baskets: Array
    postings: Array
    factors: Array
    shared_factors: Array
    ranker: Array
    trail: Array
    lessons: Array


PER_ITEM = 0
LAYOUT: dict[str, tuple[np.dtype[np.void], int]] = {
    "totals": (TOTALS, 1),
    "event_ids": (dedupe.ID_PAGE, dedupe.PAGES),
    "shelf": (shelf.SHELF, PER_ITEM),
    "content": (shelf.CONTENT, PER_ITEM),
    "counters": (counters.COUNTERS, PER_ITEM),
    "boards": (counters.BOARD, len(counters.BOARD_PACES)),
    "cohorts": (cohorts.COHORT, cohorts.COHORTS),
    "arms": (bandit.ARM, PER_ITEM),
    "group_arms": (bandit.ARM, bandit.GROUP_ARMS),
    "neighbours": (neighbours.NEIGHBOURS, PER_ITEM),
    "baskets": (sessions.BASKET, sessions.BASKETS),
    "postings": (sessions.POSTINGS, PER_ITEM),
    "factors": (factors.ITEM_FACTORS, PER_ITEM),
    "shared_factors": (factors.SHARED_FACTORS, 1),
    "ranker": (ranker.RANKER, 1),
    "trail": (trail.FOOTSTEP, trail.STEPS),
    "lessons": (blend.LESSON, blend.LESSONS),
}
