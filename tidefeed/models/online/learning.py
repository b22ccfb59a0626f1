"""The hot path: one pass over a batch's rows that updates every model.

Rows are learned strictly one after another, and each one's randomness is seeded from the clock,
so the state cannot depend on where the batches were cut.
"""

from typing import NamedTuple

import numpy as np

from tidefeed.models.kernels import Array, Row, kernel, prefetch, scramble
from tidefeed.models.online import (
    bandit,
    cohorts,
    counters,
    examples,
    factors,
    neighbours,
    past,
    ratings,
    retrieval,
    sessions,
    shelf,
    trail,
    users,
)
from tidefeed.models.online import pool as p
from tidefeed.models.online.crowd import Crowd
from tidefeed.models.online.pool import Reach
from tidefeed.models.online.tables import Tables

# Served slates stand in for impressions once a site has reported none for this many events.
REPORTING_LAPSE = 100_000


class Batch(NamedTuple):
    """An Activity's rows, with what its codes stand for."""

    rows: Array
    user_slots: Array
    items: Array
    actions: Array
    contexts: Array  # cohorts, one row for each context
    served_at: int  # the placement's tag if the rows are a served slate, else 0


@kernel
def learn_batch(tables: Tables, work: Array, reach: Reach, crowd: Crowd, batch: Batch) -> None:
    scratch = work[0]
    for number, row in enumerate(batch.rows):
        if number + 2 < len(batch.rows):
            _look_ahead(tables, crowd, batch, batch.rows[number + 1], batch.rows[number + 2])
        slot, item = batch.user_slots[row.user], batch.items[row.item]
        user = crowd.users[slot]
        ties = crowd.ties[crowd.starts[slot] : crowd.starts[slot] + crowd.rooms[slot]]
        enrol(tables.totals, crowd.users, slot)
        user.rows += 1
        users.turn_day(user, row.time, tables.totals[0].clock)
        stock(tables.totals, tables.shelf, item)
        if row.position > 0:
            _learn_showing(tables, scratch.rules, user, ties, row, item, batch.served_at)
        else:
            step = scratch.pool.step
            step.item, step.action = item, batch.actions[row.event_type]
            for index in range(p.CONTEXTS):
                scratch.pool.query.contexts[index] = batch.contexts[row.context, index]
            _learn_interaction(tables, scratch, reach, user, ties, row)


@kernel
def _look_ahead(tables: Tables, crowd: Crowd, batch: Batch, following: Row, then: Row) -> None:
    """Learning mostly waits for memory, so the next rows' parts are fetched during this one."""
    slot, item = batch.user_slots[then.user], batch.items[then.item]
    prefetch(crowd.users, slot, 384)
    prefetch(crowd.starts, slot, 1)
    prefetch(crowd.rooms, slot, 1)
    prefetch(tables.counters, item, tables.counters.itemsize)
    prefetch(tables.factors, item, tables.factors.itemsize)
    prefetch(tables.postings, item, 1)
    prefetch(tables.neighbours, item, 256)
    slot = batch.user_slots[following.user]
    user = crowd.users[slot]
    prefetch(crowd.ties, crowd.starts[slot] + max(user.ties - 8, 0), 256)
    prefetch(tables.baskets, user.history[0].basket % sessions.BASKETS, 1)
    for visit in user.history[: min(user.visits, neighbours.WINDOW)]:
        prefetch(tables.neighbours, visit.item, 256)
        prefetch(tables.factors, visit.item, tables.factors.itemsize)


@kernel
def stock(all_totals: Array, rows: Array, item: int) -> None:
    """Items are numbered a batch ahead, but one exists only from its first row on."""
    totals = all_totals[0]
    if item > totals.items or (totals.restricted and rows[item].vacant):
        totals.items, totals.newest = max(totals.items, item), item
        rows[item].stocked_at, rows[item].vacant, rows[item].dirty = totals.clock, False, 1


@kernel
def enrol(all_totals: Array, rows: Array, slot: int) -> None:
    totals, user = all_totals[0], rows[slot]
    if user.serial == 0:
        totals.users += 1
        totals.serials += 1
        user.serial = totals.serials % (2**32 - 1) + 1
    user.dirty = 1


@kernel
def _learn_showing(
    tables: Tables, rules: Row, user: Row, ties: Array, row: Row, item: int, served_at: int
) -> None:
    totals, reported = tables.totals[0], served_at == 0
    totals.impressions += reported and row.position == 1
    if user.day_showings >= rules.daily_events * users.SHOWINGS_PER_EVENT:
        return
    user.day_showings += 1
    tie = users.tie_to(user, ties, item, totals.clock)
    if reported:
        totals.reported_at = totals.clock
    elif totals.impressions > 0 and totals.clock - totals.reported_at < REPORTING_LAPSE:
        tie.placement = served_at
        return
    slate = bandit.slate_key(row.slate)
    counts = bandit.note_showing(totals, tie, row.time, slate, served_at or tie.placement)
    skew = (
        bandit.CLOCK_SKEW if reported else -1
    )  # what was clicked before it was served is no reward
    reward = bandit.claim_reward(tie, rules.attribution_seconds, skew)
    totals.clicks += reward
    if counts or reward:
        exposure = bandit.exposure_at(row.position, reported) * counts
        group = user.group * rules.bandit_per_group
        bandit.learn(tables.arms, tables.group_arms, group, item, totals.clock, exposure, reward)


@kernel
def _learn_interaction(
    tables: Tables, scratch: Row, reach: Reach, user: Row, ties: Array, row: Row
) -> None:
    totals, rules, pool = tables.totals[0], scratch.rules, scratch.pool
    step = pool.step
    _weigh(totals, rules, step, row.value)
    totals.interactions += 1
    tie = users.tie_to(user, ties, step.item, totals.clock)
    earlier = user.history[users.visits_after(user, row.time) : user.visits]
    session = users.session_of(earlier, row.session, row.time, rules.idle_seconds)
    basket = 0
    if users.spend_allowance(user, tie, step, rules.daily_events):
        pool.random[0] = scramble(totals.clock)
        retrieval.set_query(pool.query, totals, user, earlier, row.time, session)
        pool.query.placement = tie.placement
        if step.weight > 0:
            if examples.is_due(totals, pool, tie):
                examples.learn(tables, scratch, reach, user, ties[: user.ties])
            _reward(tables, rules, user, tie, row)
        trail.learn(tables.trail, totals, user, step)
        if len(earlier) > 0 and not tie.flags & users.SEEN:
            retrieval.note_pause(totals, row.time - earlier[0].time)
        if not np.isnan(step.rating):
            ratings.note(totals.ratings, row.value)
        shelf.note_visit(tables.shelf[step.item], row.time)
        totals.clock, totals.latest = totals.clock + 1, max(totals.latest, row.time)
        step.clock = totals.clock
        basket = _learn_step(tables, scratch, user, earlier, session)
        users.wear_out(earlier[: neighbours.WINDOW])
    user.events += 1
    past.note(tie, step)
    users.note_opinion(tie, step.weight, row.time, step.action == rules.purchase_action)
    if step.weight < 0:
        users.drop_visit(user, step.item)
    elif step.weight > 0 and not tie.flags & users.DISLIKED:
        users.add_visit(user, step, row.time, session, basket)


@kernel
def _weigh(totals: Row, rules: Row, step: Row, value: float) -> None:
    """A rating has its action's weight at 4 of 5 stars, and is negative at 1."""
    step.weight, step.rating = rules.weights[step.action], np.nan
    if step.action == rules.rating_action and not np.isnan(value):
        step.rating = ratings.share(totals.ratings, rules, value)
        step.weight *= (step.rating - 0.2) / 0.55


@kernel
def _reward(tables: Tables, rules: Row, user: Row, tie: Row, row: Row) -> None:
    bandit.note_action(tie, row.time, bandit.slate_key(row.slate))
    if bandit.claim_reward(tie, rules.attribution_seconds, bandit.CLOCK_SKEW):
        tables.totals[0].clicks += 1
        group, clock = user.group * rules.bandit_per_group, tables.totals[0].clock
        bandit.learn(tables.arms, tables.group_arms, group, tie.item, clock, 0.0, True)


@kernel
def _learn_step(tables: Tables, scratch: Row, user: Row, earlier: Array, session: int) -> int:
    """Update the item statistics, and return the basket that took the visit, or 0."""
    totals, pool, shared = tables.totals[0], scratch.pool, tables.shared_factors[0]
    step = pool.step
    counters.learn(tables.counters, tables.boards, step)
    factors.start(tables.factors[step.item], tables.content[step.item].vector, pool.random)
    if not np.isnan(step.rating):
        factors.learn_rating(shared, user, tables.factors[step.item], step.rating)
    if step.visitors == 0:
        return 0
    cohorts.learn(tables.cohorts, pool.query, step, tables.shelf[step.item].categories)
    neighbours.learn(tables.neighbours, step, earlier, session)
    factors.learn(tables.factors, shared, scratch.vectors, user, pool, totals.items)
    return sessions.learn(
        tables.baskets, tables.postings, totals, user.serial, step.item, earlier, session
    )
