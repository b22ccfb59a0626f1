"""The figures of a running server: one collector for Prometheus and the dashboard."""

import asyncio
import time
from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Histogram,
    ProcessCollector,
    disable_created_metrics,
)
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from tidefeed.serving.http.backend import Backend
from tidefeed.serving.http.bodies import Bodies
from tidefeed.serving.http.feeds import Feeds
from tidefeed.serving.messages import IngestResult
from tidefeed.streams.records import Activity, Record

SECONDS = (0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5, 30, 300)
PROBE_SECONDS = 0.1
# Figures of `stats()`. They come from the log, so every worker of a cluster has the same.
_COUNTS = {
    "events": "Interactions learned",
    "capped_events": "Interactions past their user's daily cap",
    "impressions": "Impressions reported",
    "slates": "Slates recorded",
    "shown_items": "Items in recorded slates and impressions",
    "clicks": "Actions on an item that had been shown",
}
_LEVELS = {"users": "Users known", "items": "Items known"}


class Metrics:
    """No label takes its value from a caller, so the number of series is bounded."""

    def __init__(self, backend: Backend, feeds: Feeds, bodies: Bodies) -> None:
        self._backend, self._feeds, self._bodies = backend, feeds, bodies
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        self.registry.register(self)
        self._calls = cache(self._counter("calls", "HTTP calls", "route", "status").labels)
        self._seconds = cache(self._histogram("call", "Time in a call's handler", "route").labels)
        self._waits = self._histogram("loop_wait", "Time that a call would wait for its handler")
        self._lags = self._histogram("lag", "From the arrival of a batch of events to its learning")
        posted = self._counter("posted_events", "Events posted to this server", "outcome")
        self._posted = [posted.labels(one) for one in ("accepted", "duplicate", "rejected")]
        backend.listeners.append(self._notice)

    def count_call(self, route: str, status: int, seconds: float | None) -> None:
        self._calls(route, status).inc()
        if seconds is not None:
            self._seconds(route).observe(seconds)

    def count_posted(self, result: IngestResult) -> None:
        counts = result.accepted, result.duplicates, len(result.rejected)
        for counter, count in zip(self._posted, counts, strict=True):
            counter.inc(count)

    async def probe_loop(self) -> None:
        while True:
            due = time.monotonic() + PROBE_SECONDS
            await asyncio.sleep(PROBE_SECONDS)
            self._waits.observe(max(time.monotonic() - due, 0))

    def figures(self) -> dict[str, float]:
        """Every series by its name and label values, as in `tidefeed_calls_total|/v1/top|200`."""
        return {
            "|".join([sample.name, *sample.labels.values()]): sample.value
            for family in self.registry.collect()
            for sample in family.samples
        }

    def collect(self) -> Iterator[Metric]:
        yield _level("ready", "Whether /readyz answers 200", not self._backend.unready())
        yield _level("open_feeds", "Feeds open", len(self._feeds))
        yield _count("dropped_feeds", "Feeds whose reader was too slow", self._feeds.dropped)
        yield _level("pending_bytes", "Bodies of the calls in progress", self._bodies.held)
        if self._backend.started:
            yield _count("checkpoints", "Checkpoints taken", self._backend.checkpoints)
            yield _count("unrecorded_slates", "Slates not logged", self._backend.unrecorded_slates)
            yield from self._of_state(self._backend.stats())
            yield from self._of_models()

    def _of_state(self, stats: Mapping[str, Any]) -> Iterator[Metric]:
        yield from (_count(name, what, stats[name]) for name, what in _COUNTS.items())
        yield from (_level(name, what, stats[name]) for name, what in _LEVELS.items())
        fallbacks = int(self._backend.memory.totals["fallback_slates"])
        yield _count("fallback_slates", "Recorded slates with nothing personal", fallbacks)
        sources = CounterMetricFamily(
            "tidefeed_source_items", "Recorded items, by first reason", labels=["source"]
        )
        for source, count in stats["sources"].items():
            sources.add_metric([source], count)
        yield sources
        if kafka := stats.get("kafka"):
            yield _count("dead_letters", "Records refused here", kafka["dead_letters"])
            yield _level("log_lag", "Entries of the log yet to be learned", kafka["log_lag"])
            yield _level("partitions", "Input partitions read here", len(kafka["partitions"]))

    def _of_models(self) -> Iterator[Metric]:
        trained = GaugeMetricFamily(
            "tidefeed_model_trained_timestamp_seconds",
            "When each version in use was trained",
            labels=["model", "version"],
        )
        memory = self._backend.memory
        for version in memory.models.active(memory.models.in_use).values():
            trained.add_metric([version.model, version.name], version.trained_at)
        yield trained

    def _notice(self, record: Record) -> None:
        if self._backend.started and any(isinstance(part, Activity) for part in record.parts):
            self._lags.observe(max(time.time() - record.arrived, 0))

    def _counter(self, name: str, what: str, *labels: str) -> Counter:
        return Counter(f"tidefeed_{name}", what, labels, registry=self.registry)

    def _histogram(self, name: str, what: str, *labels: str) -> Histogram:
        name = f"tidefeed_{name}_seconds"
        return Histogram(name, what, labels, buckets=SECONDS, registry=self.registry)


def _count(name: str, what: str, value: float) -> Metric:
    return CounterMetricFamily(f"tidefeed_{name}", what, value)


def _level(name: str, what: str, value: float) -> Metric:
    return GaugeMetricFamily(f"tidefeed_{name}", what, value)
