"""What a replay found. Saved as JSON, it is the baseline of a later replay."""

from pathlib import Path
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from tidefeed.errors import InputError
from tidefeed.intervals import Estimate


class Figures(Struct, frozen=True):
    """One system on some probes. `changes` are from the first system, on the same probes."""

    probes: int
    hit_rate: Estimate
    ndcg: Estimate
    mrr: Estimate
    coverage: Estimate
    novelty: Estimate | None  # these three need a list that is long enough
    diversity: Estimate | None
    gini: Estimate | None
    items_shown: int
    p50_ms: float
    p99_ms: float
    changes: dict[str, Estimate]


class Period(Struct, frozen=True):
    """A run of consecutive probes."""

    start: float
    end: float
    hit_rate: Estimate
    ndcg: Estimate
    items_shown: int
    p50_ms: float


class Retraining(Struct, frozen=True):
    time: float  # on the log's clock
    reason: str
    activated: list[str]  # the models that passed the gate


class Result(Figures, frozen=True):
    """One system on all the probes."""

    segments: dict[str, Figures]  # those with a probe
    over_time: list[Period]
    ranks: list[Annotated[int, Meta(ge=0, le=10**6)]]  # of each probe's item; 0 for a miss
    retrainings: list[Retraining] = []
    against_baseline: Estimate | None = None  # the change in NDCG

    @property
    def has_dropped(self) -> bool:
        change = self.against_baseline
        return change is not None and change.is_significant and change.mean < 0


class Report(Struct, frozen=True):
    events: int
    warm_up_events: int
    items: int
    probes: int
    users: int  # among the probes
    k: int
    delay: float
    fingerprint: str  # of the probes
    systems: dict[str, Result]


def read_baseline(path: Path) -> Report:
    try:
        report = msgspec.json.decode(path.read_bytes(), type=Report)
        if {len(result.ranks) for result in report.systems.values()} != {report.probes}:
            raise ValueError("its ranks are incomplete")
    except (OSError, ValueError, RecursionError) as error:
        raise InputError(
            f"cannot use {path} as a baseline: {error}. Save one with `tidefeed replay --json`"
        ) from None
    return report
