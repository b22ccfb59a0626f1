"""What is kept of one user: a short history, and a tie to each item they touched or were shown.

The ties cap what one user can add to any item statistic, and they are what `exclude_seen` reads.
"""

import numpy as np

from tidefeed.models.kernels import Array, Row, add_scaled, kernel, row_type, scale, scramble

HISTORY = 16
FACTORS = 32
RATING_FACTORS = 8
TRAITS = 8
MOST_TIES = 65_536
# A tie's allowance is renewed after this many counted events, so a loyal buyer counts again.
RENEWAL = 1_000_000
SHOWINGS_PER_EVENT = 40  # a day's allowance of items shown, against that of events
SEEN, DISLIKED, SKIPPED, REWARDED, UNCLAIMED, BOUGHT = 1, 2, 4, 8, 16, 32

VISIT = np.dtype(
    [
        ("time", "f8"),
        ("item", "i4"),
        ("weight", "f4"),
        ("session", "u2"),
        ("action", "u1"),
        ("pairings", "u1"),  # later visits that it has been the context of
        ("basket", "u4"),  # the kNN basket that holds it; 0 if the visit was capped
    ]
)
USER = row_type(
    ("group", "u2"),  # a cohort, or 0
    ("serial", "u4"),  # 0 until the user's first row
    ("generation", "u4"),  # in which the user was last active
    ("sweeps", "u4"),  # of items, that the ties and history have caught up with
    ("traits", "u2", TRAITS),  # tokens of the group and attributes, for the trained models
    ("rows", "u4"),
    ("events", "u4"),
    ("day", "i4"),
    ("day_events", "i4"),
    ("day_showings", "i4"),
    ("day_clock", "u4"),  # the clock when the day began, plus the user's own events since
    ("ties", "i4"),
    ("visits", "i4"),
    ("taste_energy", "f4"),
    ("taste", "f4", FACTORS),
    ("rating_bias", "f4"),
    ("rating_taste", "f4", RATING_FACTORS),
    ("history", VISIT, HISTORY),  # newest first; the last field, so that storage can cut it short
)
TIE = np.dtype(
    [
        ("item", "i4"),
        ("since", "u4"),  # the clock when the allowance began
        ("strongest", "f4"),
        ("shown_at", "u4"),
        ("acted_at", "u4"),
        ("shown_slate", "u2"),
        ("acted_slate", "u2"),
        ("placement", "u2"),
        ("showings", "u1"),
        ("ignored", "u1"),  # showings since the user last acted on it
        ("touches", "u1"),
        ("actions", "u1"),  # a bit for each action already counted
        ("flags", "u1"),
        ("deed", "u1"),  # the latest action and rating, as `past` packs them
    ],
    align=True,
)
# One interaction as the models see it, after the caps.
STEP = np.dtype(
    [
        ("clock", "i8"),
        ("item", "i4"),
        ("action", "i4"),
        ("weight", "f4"),
        ("visitors", "f4"),  # 1 for a user's first touch of the item, ½ for the second, then 0
        ("worth", "f4"),  # the rise in (visitors so far × strongest weight so far)
        ("rating", "f4"),  # from 0 to 1, or NaN
        ("new_action", "?"),
    ],
    align=True,
)


@kernel
def tie_to(user: Row, ties: Array, item: int, clock: int) -> Row:
    """The user's tie to `item`, made if need be. `ties` has room for one more or is at its most."""
    place = user.ties - 1
    while place >= 0 and ties[place].item != item:
        place -= 1
    if place < 0:
        if user.ties == MOST_TIES:
            _shed_ties(user, ties)
        place = user.ties
        user.ties += 1
        ties[place : place + 1].view(np.uint8).fill(0)
        ties[place].item, ties[place].since = item, clock
    tie = ties[place]
    if np.uint32(clock - tie.since) >= RENEWAL:
        tie.since, tie.strongest, tie.showings, tie.touches, tie.actions = clock, 0, 0, 0, 0
        tie.flags &= ~REWARDED
    return tie


@kernel
def _shed_ties(user: Row, ties: Array) -> None:
    """Drop an eighth: the oldest of the items only shown, and then the oldest of the rest."""
    only_shown = 0
    for tie in ties[: user.ties]:
        only_shown += not tie.flags & SEEN
    shown_to_drop = min(only_shown, user.ties // 8)
    seen_to_drop = user.ties // 8 - shown_to_drop
    kept = 0
    for place in range(user.ties):
        if ties[place].flags & SEEN and seen_to_drop > 0:
            seen_to_drop -= 1
        elif not ties[place].flags & SEEN and shown_to_drop > 0:
            shown_to_drop -= 1
        else:
            ties[kept] = ties[place]
            kept += 1
    user.ties = kept


@kernel
def turn_day(user: Row, time: float, clock: int) -> None:
    """A new day renews the daily allowances, but only by half of what others did in the last.

    Timestamps are the sender's to choose, so a change of day alone proves nothing.
    """
    day = int(time // 86_400)
    if day != user.day:
        renewed = (np.int64(np.uint32(clock - user.day_clock)) + 1) // 2
        user.day_events = max(user.day_events - renewed, 0)
        user.day_showings = max(user.day_showings - renewed * SHOWINGS_PER_EVENT, 0)
        user.day, user.day_clock = day, clock


@kernel
def spend_allowance(user: Row, tie: Row, step: Row, daily_events: int) -> bool:
    """Whether the item statistics may count this interaction. If so, fills in `step`'s shares."""
    step.new_action = not tie.actions & (1 << step.action)
    may_repeat = step.weight > 0 and tie.touches < 2 and np.isnan(step.rating)
    if step.weight == 0 or user.day_events >= daily_events or not (step.new_action or may_repeat):
        return False
    user.day_events += 1
    user.day_clock += 1
    tie.actions |= 1 << step.action
    step.visitors, step.worth = 0, 0
    if step.weight > 0:
        visitors, strongest = _visitors(tie.touches), tie.strongest
        tie.touches = min(tie.touches + 1, 2)
        tie.strongest = max(strongest, step.weight)
        step.visitors = _visitors(tie.touches) - visitors
        step.worth = _visitors(tie.touches) * tie.strongest - visitors * strongest
    return True


@kernel
def _visitors(touches: int) -> float:
    return 0.0 if touches == 0 else 0.5 + touches / 2


@kernel
def note_opinion(tie: Row, weight: float, time: float, is_purchase: bool) -> None:
    """A dislike stands until a stronger action than a click says otherwise."""
    tie.flags |= SEEN | BOUGHT * is_purchase
    tie.acted_at, tie.ignored = max(tie.acted_at, time), 0
    if weight < 0:
        tie.flags |= DISLIKED if weight <= -1 else SKIPPED
    elif weight > 0:
        tie.flags &= ~(DISLIKED | SKIPPED) if weight >= 2 else ~SKIPPED


@kernel
def is_liked(tie: Row) -> bool:
    return bool(tie.flags & (SEEN | DISLIKED | SKIPPED) == SEEN)


@kernel
def sample_liked(ties: Array, newest_skipped: int, items: Array) -> int:
    """Fill `items` with liked items evenly spaced over the user's past. Returns how many."""
    liked = -newest_skipped
    for tie in ties:
        liked += is_liked(tie)
    wanted, count, passed = min(liked, len(items)), 0, 0
    for tie in ties:
        passed += is_liked(tie)
        if count < wanted and passed * wanted > (count + 0.5) * liked:
            items[count] = tie.item
            count += 1
    return count


@kernel
def visits_after(user: Row, time: float) -> int:
    """How much of the history follows `time`. A late event's context is the rest."""
    first = 0
    while first < user.visits and user.history[first].time > time:
        first += 1
    return first


@kernel
def session_of(earlier: Array, session_id: int, time: float, idle_seconds: float) -> int:
    """A key for the session: from its id, or else carried on until the user has been idle."""
    if session_id != 0:
        return int(np.uint16(session_id))
    if len(earlier) > 0 and time - earlier[0].time <= idle_seconds:
        return int(earlier[0].session)
    return int(np.uint16(scramble(int(time * 1000))))


@kernel
def wear_out(earlier: Array) -> None:
    """Count a use of these visits as context. One kept at the front by any trick stops counting."""
    for visit in earlier:
        visit.pairings = min(visit.pairings + 1, HISTORY)
        if visit.pairings == HISTORY:
            visit.basket = 0


@kernel
def drop_visit(user: Row, item: int) -> None:
    kept = 0
    for place in range(user.visits):
        if user.history[place].item != item:
            user.history[kept] = user.history[place]
            kept += 1
    user.visits = kept


@kernel
def add_visit(user: Row, deed: Row, time: float, session: int, basket: int) -> None:
    """Put a visit in its place by time. The history holds each item once, at its latest visit.

    `deed` is a step or a visit, for its item, action and weight.
    """
    item, weight = deed.item, deed.weight
    for visit in user.history[: user.visits]:
        if visit.item == item:
            if visit.time > time:
                return
            weight = max(weight, visit.weight)
    drop_visit(user, item)
    place = visits_after(user, time)
    if place == HISTORY:
        return
    user.visits = min(user.visits + 1, HISTORY)
    for later in range(user.visits - 1, place, -1):
        user.history[later] = user.history[later - 1]
    visit = user.history[place]
    visit.item, visit.weight, visit.time = item, weight, time
    visit.session, visit.basket, visit.action = session, basket, deed.action
    visit.pairings = 0


@kernel
def absorb(rows: Array, slot: int, other_slot: int) -> None:
    """Fold one user's history and taste into another's, as at a login."""
    user, other = rows[slot], rows[other_slot]
    for visit in other.history[: other.visits][::-1]:
        add_visit(user, visit, visit.time, visit.session, visit.basket)
    user.events, user.group = user.events + other.events, user.group or other.group
    share = other.events / max(user.events, 1)
    scale(user.taste, 1 - share)
    add_scaled(user.taste, other.taste, share)


def joined_ties(ties: Array, other_ties: Array) -> Array:
    """The ties of two users who turn out to be one."""
    _, mine, theirs = np.intersect1d(ties["item"], other_ties["item"], return_indices=True)
    joined = np.zeros(len(ties) + len(other_ties) - len(theirs), TIE)
    joined[: len(ties)], joined[len(ties) :] = ties, np.delete(other_ties, theirs)
    for field in ("flags", "actions"):
        joined[field][mine] |= other_ties[field][theirs]
    for field in ("strongest", "shown_at", "acted_at", "showings", "ignored", "touches", "deed"):
        joined[field][mine] = np.maximum(joined[field][mine], other_ties[field][theirs])
    return joined[-MOST_TIES:]
