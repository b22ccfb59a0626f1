"""The figures of a running server, for Prometheus and the dashboard."""

from collections.abc import Iterator
from functools import cache

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from tidefeed.serving.http.backend import Backend
from tidefeed.serving.http.bodies import Bodies
from tidefeed.serving.http.feeds import Feeds
from tidefeed.serving.messages import IngestResult

SECONDS = (0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5)


class Metrics:
    """No label takes its value from a caller, so the number of series is bounded."""

    def __init__(self, backend: Backend, feeds: Feeds, bodies: Bodies) -> None:
        self._backend, self._feeds, self._bodies = backend, feeds, bodies
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        registry.register(self)
        calls = Counter("tidefeed_calls", "HTTP calls", ["route", "status"], registry=registry)
        seconds = Histogram(
            "tidefeed_call_seconds",
            "From the start of a call's handler to its reply",
            ["route"],
            buckets=SECONDS,
            registry=registry,
        )
        posted = Counter("tidefeed_posted_events", "By outcome", ["outcome"], registry=registry)
        self._calls, self._seconds = cache(calls.labels), cache(seconds.labels)
        self._posted = [posted.labels(one) for one in ("accepted", "duplicate", "rejected")]

    def count_call(self, route: str, status: int, seconds: float | None) -> None:
        self._calls(route, status).inc()
        if seconds is not None:
            self._seconds(route).observe(seconds)

    def count_posted(self, result: IngestResult) -> None:
        counts = result.accepted, result.duplicates, len(result.rejected)
        for counter, count in zip(self._posted, counts, strict=True):
            counter.inc(count)

    def figures(self) -> dict[str, float]:
        """Every series by its name and label values, as in `tidefeed_calls_total/v1/top/200`."""
        return {
            "|".join([sample.name, *sample.labels.values()]): sample.value
            for family in self.registry.collect()
            for sample in family.samples
        }

    def collect(self) -> Iterator[Metric]:
        yield GaugeMetricFamily("tidefeed_ready", "As /readyz", not self._backend.unready())
        yield GaugeMetricFamily("tidefeed_open_feeds", "Open feeds", len(self._feeds))
        yield CounterMetricFamily("tidefeed_dropped_feeds", "Slow readers", self._feeds.dropped)
        if self._backend.started:
            stats = self._backend.stats()
            yield CounterMetricFamily("tidefeed_events", "Interactions learned", stats["events"])
