"""Bandit statistics: each item's discounted exposure and rewards, and the policies that read them.

Exposure is corrected for position. A reward joins its impression through the user's tie to the
item, in either order of arrival.
"""

import math

import numpy as np

from tidefeed.models.kernels import Array, Row, decay, kernel, row_type, scramble, u64, uniform
from tidefeed.models.online.users import REWARDED, UNCLAIMED

THOMPSON, UCB, EPSILON_GREEDY = range(3)
EVERYTHING = 0  # the row that sums all items
OWN_HALF_LIFE = 1_000.0  # in the arm's exposure, so that a change in its rate shows
IDLE_HALF_LIFE = 200_000.0  # in counted events, so that an arm left alone is tried again
MOST_SHOWINGS = 3  # that count, for one user and item
CLOCK_SKEW = 60  # seconds by which a click may seem to precede its impression
GROUP_ARMS = 2**16

ARM = row_type(("key", "u4"), ("stamp", "i8"), ("exposure", "f4"), ("rewards", "f4"))


@kernel
def exposure_at(position: int, reported: bool) -> float:
    """The chance that a position was looked at. A slate merely served may not have been drawn."""
    seen = 1 / math.log2(1 + position)
    return seen if reported else seen * seen


@kernel
def slate_key(slate: int) -> int:
    """16 bits that are 0 only with no slate id."""
    return 0 if slate == 0 else 1 + int(np.int64(u64(slate) % u64(65_535)))


@kernel
def note_showing(totals: Row, tie: Row, time: float, slate: int, placement: int) -> bool:
    """Whether this showing adds exposure. A slate that is served and then reported adds it once."""
    repeated = slate != 0 and slate == tie.shown_slate
    counts = not repeated and tie.showings < MOST_SHOWINGS
    tie.showings += counts
    if not repeated:
        tie.shown_at, tie.shown_slate, tie.placement = time, slate, placement
        tie.ignored = min(tie.ignored + 1, 255)
        totals.shown_items += 1
    return bool(counts)


@kernel
def note_action(tie: Row, time: float, slate: int) -> None:
    tie.acted_at, tie.acted_slate = time, slate
    tie.flags |= UNCLAIMED


@kernel
def claim_reward(tie: Row, window: float, skew: int) -> bool:
    """Join the latest action to the latest showing, if they belong together and have not yet."""
    if tie.showings == 0 or tie.flags & REWARDED or not tie.flags & UNCLAIMED:
        return False
    delay = np.int64(tie.acted_at) - np.int64(tie.shown_at)
    if tie.acted_slate != 0 and tie.shown_slate != 0:
        # Only the latest slate is kept, so an id that differs may be that of an earlier one.
        joins = abs(delay) <= window and (tie.acted_slate == tie.shown_slate or tie.showings > 1)
    else:
        joins = -skew <= delay <= window
    if joins:
        tie.flags = tie.flags & ~UNCLAIMED | REWARDED
    return bool(joins)


@kernel
def learn(
    arms: Array, group_arms: Array, group: int, item: int, clock: int, exposure: float, reward: bool
) -> None:
    """Add to the item's arm, to the sum of all arms, and to the group's arm unless `group` is 0."""
    _add(arms[EVERYTHING], clock, exposure, reward, 100 * OWN_HALF_LIFE)
    _add(arms[item], clock, exposure, reward, OWN_HALF_LIFE)
    if group != 0:
        place, key = _group_place(group, item)
        arm = group_arms[place]
        if arm.key != key:
            arm.key, arm.exposure, arm.rewards = key, 0, 0
        _add(arm, clock, exposure, reward, OWN_HALF_LIFE)


@kernel
def _group_place(group: int, item: int) -> tuple[int, int]:
    """A row of the hashed table, and a key that tells whether the row is this arm's."""
    mixed = scramble(group << 32 | item)
    return int(np.uint32(mixed)) % GROUP_ARMS, int(np.uint32(mixed >> u64(32)))


@kernel
def _add(arm: Row, clock: int, exposure: float, reward: bool, half_life: float) -> None:
    kept = decay(clock - arm.stamp, IDLE_HALF_LIFE) * decay(exposure, half_life)
    arm.exposure, arm.rewards = arm.exposure * kept + exposure, arm.rewards * kept + reward
    arm.stamp, arm.dirty = clock, 1


@kernel
def usual_rate(arms: Array) -> float:
    return float(min((arms[EVERYTHING].rewards + 1) / (arms[EVERYTHING].exposure + 10), 0.5))


@kernel
def belief(
    arms: Array, group_arms: Array, group: int, item: int, clock: int
) -> tuple[float, float]:
    """The Beta posterior of the item's reward rate.

    Its prior is one reward at the usual rate; a group's prior is one reward at the item's rate.
    """
    wins, losses = _posterior(arms[item], clock, usual_rate(arms))
    if group != 0:
        place, key = _group_place(group, item)
        arm = group_arms[place]
        if arm.key == key:
            return _posterior(arm, clock, min(wins / (wins + losses), 0.5))
    return wins, losses


@kernel
def _posterior(arm: Row, clock: int, prior_rate: float) -> tuple[float, float]:
    kept = decay(clock - arm.stamp, IDLE_HALF_LIFE)
    return 1 + arm.rewards * kept, 1 / prior_rate - 1 + max(arm.exposure - arm.rewards, 0) * kept


@kernel
def appeal(policy: int, wins: float, losses: float, wander: bool, random: Array) -> float:
    """What a policy makes of one arm; the highest is played. `wander` is ε-greedy's coin."""
    mean = wins / (wins + losses)
    if policy == THOMPSON:
        drawn = _gamma(wins, random)
        return drawn / (drawn + _gamma(losses, random))
    if policy == UCB:
        return mean + 3 * math.sqrt(mean * (1 - mean) / (wins + losses + 1))
    return uniform(random) if wander else mean


@kernel
def _gamma(shape: float, random: Array) -> float:
    """Marsaglia and Tsang's method, for a shape of 1 or more."""
    centre = shape - 1 / 3
    while True:
        normal = math.sqrt(-2 * math.log(uniform(random))) * math.cos(math.tau * uniform(random))
        cube = (1 + normal / math.sqrt(9 * centre)) ** 3
        if cube > 0:
            bound = normal**2 / 2 + centre * (1 - cube + math.log(cube))
            if math.log(uniform(random)) < bound:
                return centre * cube
