"""What the experiments in a slate log have shown so far."""

import time
from collections import Counter, defaultdict
from collections.abc import Container, Mapping
from typing import Any, Literal

import numpy as np
from msgspec import Struct

from tidefeed.config.experiments import CONTROL
from tidefeed.experiments.comparisons import (
    Change,
    SampleRatio,
    by_shuffling,
    by_welch,
    sample_ratio,
)
from tidefeed.experiments.slate_log import REWARDS, SlateLog
from tidefeed.experiments.staging import Phase
from tidefeed.intervals import Estimate, estimate, ratio
from tidefeed.serving.assignment import assign

Columns = Mapping[str, Any]  # arrays with one entry for each unit
# Each is a ratio of two sums over a variant's users.
USER_METRICS = {
    "clicks_per_user": ("clicks", "users"),
    "clicks_per_slate": ("clicks", "slates"),
    "slate_purchases_per_user": ("slate_purchases", "users"),
    "purchases_per_user": ("purchases", "users"),
    "session_depth": ("actions", "sessions"),
    "return_rate": ("returned", "users"),
}
PRODUCER_METRICS = ("exposures", "clicks", "purchases")

# A user counts under the variant that they met first, and from that moment on. Slates carry no
# session id, and a holdout may do nothing else, so sessions are told apart by idle time alone.
_USERS = """
WITH own AS (FROM enrolled JOIN slates USING (part) WHERE phase = {phase.number}),
users AS (
    SELECT person, arg_min(variant, part) AS variant, min(time) AS since, count(*) AS slates,
        min(variant) != max(variant) AS switched
    FROM own GROUP BY person
), earned AS (
    SELECT person, count_if(bits & {clicks} != 0) AS clicks,
        count_if(bits & {purchases} != 0) AS slate_purchases
    FROM own JOIN outcomes USING (part) GROUP BY person
), touches AS (
    FROM (
        SELECT person, time, bits FROM deeds WHERE position = 0
        UNION ALL SELECT person, time, 0 FROM slates
    ) JOIN users USING (person) WHERE time BETWEEN since AND {phase.last} + {idle}
), marked AS (
    SELECT person, bits, time - lag(time) OVER earlier > {idle} AS is_back
    FROM touches WINDOW earlier AS (PARTITION BY person ORDER BY time)
), lived AS (
    SELECT person, count_if(bits != 0) AS actions, count_if(bits & {purchases} != 0) AS purchases,
        1 + count(*) FILTER (is_back) AS sessions
    FROM marked GROUP BY person
)
SELECT variant, coalesce(COLUMNS(* EXCLUDE (person, variant, since)), 0)::DOUBLE
FROM (SELECT *, 1 AS users, sessions > 1 AS returned
    FROM users LEFT JOIN earned USING (person) JOIN lived USING (person) ORDER BY person)
"""


class Arm(Struct, frozen=True):
    name: str
    share: float
    units: int
    metrics: dict[str, Estimate]
    changes: dict[str, Change]  # from the control
    incremental_purchases: Change | None = None  # over all of this variant's users


class Producer(Struct):
    producer_id: str
    variant: str
    exposures: int = 0
    clicks: int = 0
    purchases: int = 0
    places_under_control: int = 0
    places_under_treatment: int = 0


class Readout(Struct, frozen=True):
    name: str
    by: Literal["user", "producer"]
    phase: str
    first: float  # the times of its first and last slates
    last: float
    sample_ratio: SampleRatio
    variants: list[Arm]  # the control first
    switched: int = 0  # users who met another variant later, by logging in
    producers: list[Producer] = []  # the most exposed first
    leaks: bool = False  # one arm has taken exposure from the other, so changes are overstated


class Report(Struct, frozen=True):
    as_of: float
    experiments: list[Readout]


def report(log: SlateLog, every_phase: bool = False, group: Container[str] | None = None) -> Report:
    """By default, each experiment since its settings last changed, and for all producers."""
    phases = sorted(log.phases, key=lambda phase: (phase.name, phase.last))
    if not every_phase:
        phases = list({phase.name: phase for phase in phases}.values())
    readouts = [
        by_user(phase, users_of(log, phase))
        if phase.design.by == "user"
        else by_producer(phase, producers_of(log, phase), group)
        for phase in phases
    ]
    return Report(time.time(), readouts)


def users_of(log: SlateLog, phase: Phase) -> Columns:
    query = _USERS.format(phase=phase, idle=log.learning.session_minutes * 60, **REWARDS)
    with log.workspace.reading("the slate log"):
        columns: Columns = log.workspace.run(query).fetchnumpy()
    return columns


def by_user(phase: Phase, users: Columns) -> Readout:
    shares, arms = phase.design.shares, list[Arm]()
    for name in _control_first(shares):
        own = users["variant"] == list(shares).index(name)
        count = int(own.sum())
        metrics = {
            metric: ratio(users[top][own], users[bottom][own])
            for metric, (top, bottom) in (USER_METRICS.items() if count else ())
        }
        control = arms[0].metrics if arms and count else {}
        changes = {metric: by_welch(metrics[metric], base) for metric, base in control.items()}
        extra = changes["purchases_per_user"].times(count) if changes else None
        arms.append(Arm(name, shares[name], count, metrics, changes, extra))
    return _readout(phase, arms, switched=int(users["switched"].sum()))


def producers_of(log: SlateLog, phase: Phase) -> list[Producer]:
    """Those whom either variant alone would have shown, a set that assignment has no say in."""
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for slate in log:
        reached = slate.served.producers
        if reached is None or slate.served.designs.get(phase.name) != phase.design:
            continue
        counts["places_under_control"].update(reached.under_control)
        counts["places_under_treatment"].update(reached.under_treatment)
        for producer, shown_at, bits in zip(
            reached.shown, slate.shown_at, slate.deeds, strict=True
        ):
            counts["exposures"][producer] += shown_at > 0 or not log.has_impressions
            for reward in ("clicks", "purchases") if bits else ():
                counts[reward][producer] += bool(bits & REWARDS[reward])
    names = sorted(counts["places_under_control"] | counts["places_under_treatment"])
    return [
        Producer(
            name,
            assign(name, phase.design.salt, phase.design.shares) or CONTROL,
            **{figure: counted[name] for figure, counted in counts.items()},
        )
        for name in names
    ]


def by_producer(
    phase: Phase, producers: list[Producer], group: Container[str] | None = None
) -> Readout:
    producers = [one for one in producers if group is None or one.producer_id in group]
    figures = [[getattr(one, metric) for metric in PRODUCER_METRICS] for one in producers]
    outcomes = np.array(figures, float).reshape(-1, len(PRODUCER_METRICS))
    keys, arms = [f"{metric}_per_producer" for metric in PRODUCER_METRICS], list[Arm]()
    for name in _control_first(phase.design.shares):
        own = np.array([one.variant == name for one in producers], bool)
        means = list(map(estimate, outcomes[own].T)) if own.any() else []
        changes = by_shuffling(outcomes, own) if means and arms and arms[0].units else []
        named = dict(zip(keys, means, strict=False)), dict(zip(keys, changes, strict=False))
        arms.append(Arm(name, phase.design.shares[name], int(own.sum()), *named))
    # Lists have as many places under either ranker, so mean exposure should not differ.
    exposure = arms[1].changes.get("exposures_per_producer") if group is None else None
    ranked = sorted(producers, key=lambda one: -one.exposures)
    return _readout(phase, arms, producers=ranked, leaks=bool(exposure and exposure.significant))


def _control_first(shares: Mapping[str, float]) -> list[str]:
    return sorted(shares, key=lambda name: name != CONTROL)


def _readout(phase: Phase, arms: list[Arm], **more: Any) -> Readout:
    design = phase.design
    check = sample_ratio({arm.name: arm.units for arm in arms}, design.shares)
    return Readout(
        phase.name, design.by, design.phase, phase.first, phase.last, check, arms, **more
    )
