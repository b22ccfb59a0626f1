"""Test-then-train: a system answers for an event before it learns from it."""

import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory

from msgspec import Struct

from tidefeed.config import Config
from tidefeed.engine import Engine
from tidefeed.errors import InputError
from tidefeed.replay.ledger import Ledger
from tidefeed.replay.metrics import Answer, Figures, summarise
from tidefeed.replay.systems import EngineSystem, System, Trending
from tidefeed.replay.timeline import Entry, Probe, Spool, count_events, split, with_probes
from tidefeed.streams.events import MAX_LIST_LENGTH, Item

Systems = Mapping[str, System]
Advance = Callable[[int], object]


@dataclass(frozen=True)
class Plan:
    k: int = 10
    probes: int = 5000
    warm_share: float = 0.8

    def __post_init__(self) -> None:
        if not 1 <= self.k <= MAX_LIST_LENGTH:
            raise InputError(f"`k` must be from 1 to {MAX_LIST_LENGTH}")
        if self.probes < 1:
            raise InputError("`probes` must be at least 1")
        if not 0 <= self.warm_share < 1:
            raise InputError("the share that warms up must be at least 0 and under 1")


@dataclass(frozen=True)
class Source:
    """A log of `total` events, read once and in order, and a catalogue to learn before it."""

    total: int
    entries: Iterable[Entry]
    items: Sequence[Item] = ()


class Report(Struct, frozen=True):
    events: int
    warm_up_events: int
    items: int
    probes: int
    k: int
    systems: dict[str, Figures]


def _quiet(events: int) -> None:
    pass


def replay(source: Source, config: Config, plan: Plan, advance: Advance = _quiet) -> Report:
    """Compare a fresh engine with a trending list."""
    with (
        TemporaryDirectory(prefix="tidefeed-replay-") as folder,
        closing(Engine(folder, config)) as engine,
    ):
        engine.warm()  # or the first probe's latency would hold the compiler's time
        systems: Systems = {
            "tidefeed": EngineSystem(engine),
            "trending": Trending(engine.seen, config),
        }
        return compare(systems, source, config, plan, advance)


def compare(
    systems: Systems, source: Source, config: Config, plan: Plan, advance: Advance = _quiet
) -> Report:
    """Warm the systems up, then put the same probes to each of them.

    `advance` is told of each count of events learned, those of the catalogue included.
    """
    warm_events = int(source.total * plan.warm_share)
    entries = split(chain(source.items, source.entries), len(source.items) + warm_events)
    with (
        TemporaryDirectory(prefix="tidefeed-replay-") as folder,
        closing(Ledger(Path(folder, "ledger.duckdb"), config)) as ledger,
        closing(Spool(Path(folder, "tested"))) as tested,
    ):
        warm_rows = 0
        for entry, warms_up in entries:
            ledger.add(entry)
            if warms_up:
                _teach(systems, entry, advance)
                warm_rows = ledger.rows
            else:
                tested.add(entry)  # even spacing needs the count of all possible probes
        probe_rows = ledger.pick_probes(warm_rows, plan.probes) - warm_rows
        if not len(probe_rows):
            raise InputError(_why_no_probe(source.total, warm_events))
        answers = _test_then_train(systems, with_probes(tested, probe_rows), plan.k, advance)
        items = ledger.count_items()
        figures = {name: summarise(answers[name], items, ledger.audiences) for name in systems}
    return Report(source.total, warm_events, items, len(probe_rows), plan.k, figures)


def _test_then_train(
    systems: Systems, steps: Iterable[Entry | Probe], k: int, advance: Advance
) -> dict[str, list[Answer]]:
    answers: dict[str, list[Answer]] = {name: [] for name in systems}
    for step in steps:
        if not isinstance(step, Probe):
            _teach(systems, step, advance)
            continue
        for name, system in systems.items():
            started = time.perf_counter()
            items = system.recommend(step.user_id, step.time, k)
            answers[name].append(Answer(step, items[:k], time.perf_counter() - started))
    return answers


def _teach(systems: Systems, entry: Entry, advance: Advance) -> None:
    for system in systems.values():
        system.learn(entry)
    advance(count_events(entry))


def _why_no_probe(events: int, warm_events: int) -> str:
    if not events:
        return "nothing to replay: the log has no events"
    return (
        f"nothing to test on: in the last {events - warm_events:,} of {events:,} events, no user "
        "with an earlier event turns to an item that is new to them. "
        "Replay a longer log, or check that user ids repeat"
    )
