"""What a new config would have earned in the slots that a log has randomised."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from tidefeed.errors import InputError
from tidefeed.experiments.estimators import Evaluation, Sample, evaluate
from tidefeed.experiments.slate_log import LoggedSlate
from tidefeed.experiments.understudy import Understudy
from tidefeed.streams.records import Record

LEAST_SUPPORT = 0.75
LEAST_EXPRESSED = 0.1  # of the slots that the new config would change
MOST_REORDERED = 0.01


class Drawn(NamedTuple):
    """A slate's randomised slots."""

    person: int
    pools: list[list[str]]
    items: list[str]
    reward: float


class Verdict(Struct, frozen=True):
    """Its baseline is the logged config's usual items. The shares are of the new config's own."""

    evaluation: Evaluation
    in_a_pool: float
    in_the_same_slot: float
    changed_slots: float  # where it picks another item than the logged config
    caveats: list[str]


def randomised(slates: Iterable[LoggedSlate], reward: str) -> dict[str, Drawn]:
    """By slate id. A log that is not what the estimators assume is refused."""
    drawn, total, reordered = {}, 0, 0
    for slate in slates:
        total += 1
        if (draws := slate.served.draws) is not None:
            slots = len(draws.pools)
            earned = sum(slate.rewards(reward)[:slots])
            items = slate.served.items[:slots]
            drawn[slate.served.slate_id] = Drawn(slate.person, draws.pools, items, earned)
            # Items left out above it do not matter to a site that reports as the user scrolls.
            shown = [position for position in slate.shown_at if position]
            reordered += shown != sorted(shown)
    if not drawn:
        raise InputError(
            f"none of the log's {total:,} slates was randomised, so it does not factorise over "
            "slots and supports no other config. Serve with `randomise.share` above 0 first"
        )
    if reordered > MOST_REORDERED * len(drawn):
        raise InputError(
            f"the log does not factorise: {reordered:,} of its {len(drawn):,} randomised slates "
            "were shown in another order than they were served in"
        )
    return drawn


def judge(drawn: Mapping[str, Drawn], understudy: Understudy, records: Iterable[Record]) -> Verdict:
    met = understudy.follow(records, drawn)
    chosen = {served.slate_id: choice for served in met if (choice := understudy.choose(served))}
    slates, wanted = [drawn[slate_id] for slate_id in chosen], list(chosen.values())
    near = exact = changed = differing = 0
    for slate, choice in zip(slates, wanted, strict=True):
        near += len({item for pool in slate.pools for item in pool}.intersection(choice.own))
        exact += sum(own == pick for own, pick in zip(choice.own, choice.picks, strict=False))
        changed += sum(one != pool[0] for one, pool in zip(choice.picks, slate.pools, strict=True))
        differing += sum(one != pool[0] for one, pool in zip(choice.own, slate.pools, strict=False))
    slots = max(sum(len(slate.pools) for slate in slates), 1)
    if near < LEAST_SUPPORT * slots:
        raise InputError(
            f"no support: only {near / slots:.0%} of the items that the new config puts in the "
            f"randomised slots were in any pool, and {LEAST_SUPPORT:.0%} are needed. Log with a "
            "larger `randomise.pool`, or try the config in an A/B test"
        )
    if changed < LEAST_EXPRESSED * differing:
        raise InputError(
            f"no support: the new config changes {differing / slots:.1%} of the randomised slots, "
            f"but choosing within their pools changes {changed / slots:.1%}. It mostly reorders "
            "the top items, which are in different pools. Log with fewer `randomise.slots`, or "
            "try the config in an A/B test"
        )
    target = sample_of(slates, [choice.picks for choice in wanted])
    usual = sample_of(slates, [[pool[0] for pool in slate.pools] for slate in slates])
    shares = near / slots, exact / slots, changed / slots
    return Verdict(evaluate(target, usual), *shares, sorted(understudy.caveats))


def sample_of(slates: list[Drawn], picks: list[list[str]]) -> Sample:
    """For the policy that always takes `picks`, where the log drew evenly from each pool."""
    ratios = np.ones((len(slates), max(map(len, picks))))
    for row, slate, own in zip(ratios, slates, picks, strict=True):
        slots = zip(slate.pools, slate.items, own, strict=True)
        row[: len(own)] = [len(pool) * (item == pick) for pool, item, pick in slots]
    people = np.array([slate.person for slate in slates], np.uint64)
    rewards = np.array([slate.reward for slate in slates], float)
    return Sample(ratios, rewards, np.unique(people, return_inverse=True)[1])
