"""Test-then-train: a system answers for an event before it learns from it."""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec
import numpy as np
from msgspec.structs import replace
from xxhash import xxh3_64_hexdigest

from tidefeed.config import Config, ConfigSource, load_config
from tidefeed.errors import InputError
from tidefeed.intervals import estimate
from tidefeed.replay import lineup
from tidefeed.replay.ledger import Ledger
from tidefeed.replay.metrics import Answers, gains, summarise, user_numbers
from tidefeed.replay.plan import Plan, Source
from tidefeed.replay.report import Report
from tidefeed.replay.retraining import Retrainer
from tidefeed.replay.systems import System
from tidefeed.replay.timeline import (
    Entry,
    Probe,
    Spool,
    Stop,
    count_events,
    interleave,
    probes_at,
    rows_within,
)

Advance = Callable[[int], object]  # takes each count of events learned, the catalogue's included


def _quiet(_: object) -> None:
    pass


def replay(
    source: Source,
    configs: Mapping[str, ConfigSource],
    plan: Plan,
    baseline: Report | None = None,
    advance: Advance = _quiet,
    announce: Callable[[str], object] = _quiet,
) -> Report:
    """Compare fresh engines under `configs`, and a trending list, with the first of them.

    The first config also says which events can be probes. `announce` is told of each training.
    """
    loaded = {name: load_config(config) for name, config in configs.items()}
    with (
        lineup.opened(loaded, plan, announce) as (systems, trainers),
        prepared(source, next(iter(loaded.values())), plan) as exam,
    ):
        if baseline is not None:
            exam.require_same_probes(baseline)
        report = exam.put_to(systems, advance, dict.fromkeys(trainers.values()))
    for name in loaded:
        result = report.systems[name]
        result = replace(result, retrainings=trainers[name].history if trainers else [])
        if baseline is not None:
            before = baseline.systems.get(name) or next(iter(baseline.systems.values()))
            change = estimate(gains(result.ranks) - gains(before.ranks), user_numbers(exam.probes))
            result = replace(result, against_baseline=change)
        report.systems[name] = result
    return report


@contextmanager
def prepared(source: Source, config: Config, plan: Plan) -> Iterator["Exam"]:
    with (
        TemporaryDirectory(prefix="tidefeed-replay-") as folder,
        closing(Ledger(Path(folder, "ledger.duckdb"), config)) as ledger,
        closing(Spool(Path(folder, "log"))) as spool,
    ):
        yield Exam(source, plan, ledger, spool)


class Exam:
    """A log that has been read through once, to choose its probes."""

    def __init__(self, source: Source, plan: Plan, ledger: Ledger, spool: Spool) -> None:
        self._plan, self._ledger, self._spool = plan, ledger, spool
        self._events, self._warm_events = source.total, int(source.total * plan.warm_share)
        self._warm_rows, to_warm = 0, len(source.items) + self._warm_events
        for entry in chain(source.items, source.entries):
            ledger.add(entry)
            spool.add(entry)
            self._warm_rows += rows_within(entry, to_warm)
            to_warm -= count_events(entry)
        self._rows = ledger.pick_probes(self._warm_rows, plan.probes, plan.seed)
        self.probes = list(probes_at(spool, self._rows))
        if not self.probes:
            raise InputError(self._why_no_probe())
        if plan.delay > (span := max(self.probes[0].question.time - ledger.first_time(), 0)):
            raise InputError(
                f"the delay leaves nothing to learn from: the first probe comes {span:,.0f} "
                "seconds into the log"
            )
        pairs = [(probe.question.user_id, probe.item_id) for probe in self.probes]
        self._fingerprint = xxh3_64_hexdigest(msgspec.msgpack.encode((plan.k, pairs)))

    def require_same_probes(self, baseline: Report) -> None:
        if (baseline.fingerprint, baseline.probes) != (self._fingerprint, len(self.probes)):
            raise InputError(
                f"the baseline was measured on other probes ({baseline.probes:,} from "
                f"{baseline.events:,} events, with k = {baseline.k}). Use the same log, -k, "
                "--probes and --seed, or save a new baseline"
            )

    def put_to(
        self,
        systems: Mapping[str, System],
        advance: Advance = _quiet,
        trainers: Iterable[Retrainer] = (),
    ) -> Report:
        """Teach each system the log, and ask it each probe on the way."""
        asker = _Asker(systems, self.probes, self._plan.k)
        for step in interleave(self._spool, self._signals()):
            if isinstance(step, Entry):
                for system in systems.values():
                    system.learn(step)
                advance(count_events(step))
                continue
            for trainer in trainers:
                trainer.poll()
            if step is not None:
                asker.ask(step)
        catalogue = self._ledger.catalogue(list(asker.shown))
        segments = self._ledger.segments(self._warm_rows)
        return Report(
            events=self._events,
            warm_up_events=self._warm_events,
            items=catalogue.size,
            probes=len(self.probes),
            users=int(user_numbers(self.probes).max()) + 1,
            k=self._plan.k,
            delay=self._plan.delay,
            fingerprint=self._fingerprint,
            systems=summarise(asker.answers, self.probes, segments, catalogue),
        )

    def _signals(self) -> list[tuple[Stop, int | None]]:
        """None at the end of the warm-up, and then each probe's number."""
        delay = self._plan.delay
        stops = [
            Stop(row, probe.question.time - delay if delay else np.inf)
            for row, probe in zip(self._rows.tolist(), self.probes, strict=True)
        ]
        warmed_up = Stop(self._warm_rows, stops[0].time)
        return [(warmed_up, None), *((stop, number) for number, stop in enumerate(stops))]

    def _why_no_probe(self) -> str:
        if not self._events:
            return "nothing to replay: the log has no events"
        return (
            f"nothing to test on: in the last {self._events - self._warm_events:,} of "
            f"{self._events:,} events, no user with an earlier event turns to an item that is new "
            "to them. Replay a longer log, or check that user ids repeat"
        )


class _Asker:
    def __init__(self, systems: Mapping[str, System], probes: Sequence[Probe], k: int) -> None:
        self._turns, self._probes, self._k = list(systems.items()), probes, k
        self.shown: dict[str, int] = {}  # numbers the items
        count = len(probes)
        self.answers = {
            name: Answers(np.full((count, k), -1, np.int32), np.zeros(count, int), np.zeros(count))
            for name in systems
        }

    def ask(self, number: int) -> None:
        probe, shown = self._probes[number], self.shown
        for name, system in self._turns:
            started = time.perf_counter()
            items = system.recommend(probe.question, self._k)[: self._k]
            lists, ranks, seconds = self.answers[name]
            seconds[number] = time.perf_counter() - started
            lists[number, : len(items)] = [shown.setdefault(item, len(shown)) for item in items]
            ranks[number] = items.index(probe.item_id) + 1 if probe.item_id in items else 0
        self._turns.append(self._turns.pop(0))  # the first to ask meets cold caches
