"""A user's past as the trained models read it: distinct items, each with an action and a rating."""

import numpy as np

from tidefeed.models.kernels import Array, Row, clear, copy, find, kernel
from tidefeed.models.online.users import DISLIKED, SEEN, SKIPPED, TRAITS
from tidefeed.models.trained.corpus import NEGATIVE_ACTIONS

LENGTH = 256
SKIP, DISLIKE = NEGATIVE_ACTIONS
# A deed is one byte: an action in the high three bits, and in the rest 0, or a rating's grade.
_GRADE_BITS, _GRADE_MASK, _STEPS = 5, 31, 24
_GRADES = np.arange(256) & _GRADE_MASK
RATINGS = np.where(_GRADES > 0, (_GRADES - 1) / _STEPS, np.nan).astype(np.float32)  # by deed
ACTIONS = (np.arange(256) >> _GRADE_BITS).astype(np.uint8)  # by deed

FIELDS = (
    ("start", "i4"),  # of what the next two hold, oldest first
    ("recent", "i4", LENGTH),
    ("deeds", "u1", LENGTH),
    ("traits", "u2", TRAITS),
)


@kernel
def deed_of(step: Row) -> int:
    """Whatever counts against an item, such as one star, is a skip or a dislike."""
    action = step.action if step.weight >= 0 else DISLIKE if step.weight <= -1 else SKIP
    grade = 0 if np.isnan(step.rating) else int(1.5 + step.rating * _STEPS)
    return int(action << _GRADE_BITS | grade)


@kernel
def note(tie: Row, step: Row) -> None:
    """A rating stands until the next one."""
    deed = deed_of(step)
    tie.deed = deed if deed & _GRADE_MASK else deed | tie.deed & _GRADE_MASK


@kernel
def recall(past: Row, query: Row, user: Row, ties: Array) -> None:
    """The query's visits come last. Before them stand the user's other items, as first met."""
    recent, start = query.recent[: query.recents], LENGTH - query.recents
    for age, item in enumerate(recent):
        past.recent[LENGTH - 1 - age] = item
        past.deeds[LENGTH - 1 - age] = query.actions[age] << _GRADE_BITS
    for tie in ties[::-1]:
        if start == 0:
            break
        if not tie.flags & SEEN:
            continue
        found = find(recent, tie.item)
        if found >= 0:
            past.deeds[LENGTH - 1 - found] |= tie.deed & _GRADE_MASK
            continue
        start -= 1
        past.recent[start], past.deeds[start] = tie.item, tie.deed
        if tie.flags & (DISLIKED | SKIPPED):
            action = DISLIKE if tie.flags & DISLIKED else SKIP
            past.deeds[start] = action << _GRADE_BITS | tie.deed & _GRADE_MASK
    past.start = start
    clear(past.recent[:start])
    clear(past.deeds[:start])
    copy(past.traits, user.traits)
