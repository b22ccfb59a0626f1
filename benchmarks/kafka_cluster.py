"""Throughput, latency, failover and scale of workers on a real broker, beside two peers.

usage: python benchmarks/kafka_cluster.py LOG [--quick] [--only PART...]

LOG is a file of timed interactions. It needs Java, Maven and the extras `dev` and `bench`.
"""

import argparse
import signal
import sys
import time
from contextlib import closing, contextmanager
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp

HERE = Path(__file__).parent
sys.path.append(str(HERE.parent / "tests"))  # its brokers, workers and failures

import numpy as np  # noqa: E402
import psutil  # noqa: E402
from cluster import Broker, Cluster, wait_for_events  # noqa: E402
from failures import survive_failures  # noqa: E402
from kafka_load import Workload, produce, requests_of, steady  # noqa: E402
from kafka_probes import Hop, HttpProbe, PushProbe, latencies  # noqa: E402
from kafka_stages import ndcg_by_cells, stage_costs  # noqa: E402
from processes import Process  # noqa: E402

PARTS = ("throughput", "latency", "failures", "scale", "stages", "cells")
WARM_UP = 20_000


def show(what, figure):
    print(f"{what:<68}{figure}", flush=True)


def cpu_seconds(processes):
    return sum(sum(psutil.Process(one.child.pid).cpu_times()[:2]) for one in processes)


class Benchmark:
    def __init__(self, broker, folder, workload, size):
        self._broker, self._folder, self._workload, self._size = broker, folder, workload, size
        self._events = workload.events(WARM_UP + int(1_000_000 * size))
        self._warm_up, self._backlog = self._events[:WARM_UP], self._events[WARM_UP:]

    def throughput(self):
        ours = self._ingest_rates[0]
        quix, table = self._peer("quix", 1), self._peer("faust", 20)
        show("events per CPU-second: Tidefeed, every model learning", f"{ours:,.0f}")
        show("  Quix Streams, one counter", f"{quix:,.0f}")
        show("  a stock Faust Table, one counter", f"{table:,.0f}")
        show("  Tidefeed / Quix Streams (bar: 0.5 or more)", f"{ours / quix:.2f}")

    def latency(self):
        self._latency("asked for over HTTP", self._ingest_rates[1] / 2, HttpProbe)
        self._latency("pushed", self._push_peak() / 2, PushProbe, kafka_push=True)

    def failures(self):
        with self._cluster(kafka_session_seconds=4) as cluster:
            outcome = survive_failures(cluster, events_per_second=10_000 * self._size)
        events, twice = sum(outcome.sent.values()), outcome.answers.total() - len(outcome.answers)
        show(f"failures: counters equal {events:,} events", outcome.counted == [outcome.sent] * 3)
        show("  three replicas have one digest", len(set(outcome.digests)) == 1)
        show("  requests answered", f"{len(outcome.answers):,} of {outcome.requests:,}")
        show("  answers beyond the first", twice)

    def scale(self):
        history = self._events[: WARM_UP + int(200_000 * self._size)]
        asking = history[-int(40_000 * self._size) :]
        for size in (1, 2, 4):
            with self._cluster() as cluster:
                workers = cluster.start(*"abcd"[:size])
                self._drain(cluster, workers, "events", history)
                wait_for_events(workers, len(history))
                for record in (True, False):
                    requests = requests_of(asking, record=record)
                    with self._measuring(cluster, workers, "requests", requests) as rates:
                        cluster.wait_until_idle(workers)
                    what = f"requests per CPU-second, {size} workers, record={record}"
                    show(what, f"{rates[0]:,.0f}")

    def stages(self):
        folder = mkdtemp(dir=self._folder)
        costs = stage_costs(self._events, int(20_000 * self._size), folder)
        for stage, cost in costs.items():
            show(f"CPU to {stage}", f"{cost:.1f} µs")
        show("ceiling: events/s that a replica can learn", f"{1e6 / costs['learn an event']:,.0f}")
        show("  or recorded slates/s", f"{1e6 / costs['learn a recorded slate']:,.0f}")

    def cells(self):
        folder = Path(mkdtemp(dir=self._folder))
        ndcg = ndcg_by_cells(self._workload.path, int(5000 * self._size), folder)
        for cells, estimate in ndcg.items():
            change = estimate.mean / ndcg[1].mean - 1
            figure = f"{estimate.mean:.4f} ± {estimate.stderr:.4f} ({change:+.1%})"
            show(f"NDCG@10 with users in {cells} cells", figure)

    def _cluster(self, **settings):
        settings = {"kafka_session_seconds": 30} | settings  # outlasts the pause for a backlog
        return Cluster(self._broker, Path(mkdtemp(dir=self._folder)), **settings)

    @contextmanager
    def _measuring(self, cluster, processes, topic, records):
        """Pause the processes while a backlog builds up, and time them as they work it off.

        After the block, the list holds the records per CPU-second and per second.
        """
        for process in processes:
            process.child.send_signal(signal.SIGSTOP)
        produce(self._broker.client, cluster.topic(topic), records)
        rates, cpu, started = [], cpu_seconds(processes), time.perf_counter()
        for process in processes:
            process.child.send_signal(signal.SIGCONT)
        yield rates
        seconds = time.perf_counter() - started
        cluster.wait_until_committed(topic)
        rates += [len(records) / (cpu_seconds(processes) - cpu), len(records) / seconds]

    def _drain(self, cluster, processes, topic, records):
        with self._measuring(cluster, processes, topic, records) as rates:
            pass
        return rates[0]

    @cached_property
    def _ingest_rates(self):
        with self._cluster() as cluster:
            workers = cluster.start("a")
            self._drain(cluster, workers, "events", self._warm_up)
            with self._measuring(cluster, workers, "events", self._backlog) as rates:
                wait_for_events(workers, len(self._events))
        return rates

    def _peer(self, name, fraction):
        with self._cluster() as cluster:
            self._broker.create(cluster.topic("events"), 8)
            arguments = name, cluster.address, cluster.prefix, cluster.folder / "state"
            command = [sys.executable, HERE / "kafka_peers.py", *arguments]
            with Process(command, cluster.folder / "peer.log") as peer:
                self._drain(cluster, [peer], "events", self._warm_up)
                backlog = self._backlog[: len(self._backlog) // fraction]
                return self._drain(cluster, [peer], "events", backlog)

    def _push_peak(self):
        """Events a second when each gets a slate of its own."""
        firsts = list(dict(self._backlog).items())[: int(30_000 * self._size)]
        with self._cluster(kafka_push=True) as cluster:
            (worker,) = cluster.start("a")
            with self._measuring(cluster, [worker], "events", firsts) as rates:
                worker.wait_for(lambda: worker.stats()["slates"] >= len(firsts))
        return rates[1]

    def _latency(self, how, rate, kind, **settings):
        events = self._workload.events(int(rate * (3 + max(25 * self._size, 5))))
        with self._cluster(**settings) as cluster:
            (worker,) = cluster.start("a")
            probes = [Hop(cluster), kind(cluster, worker)]
            with steady(self._broker.client, cluster.topic("events"), events, rate) as is_loaded:
                wait_for_events([worker], 2 * rate)
                times = latencies(probes, is_loaded)
        hop, slate = (np.percentile(taken, [50, 99]) * 1e3 for taken in times)
        figure = "p50 {:.1f} ms, p99 {:.1f} ms".format
        show(f"click to slate {how}, at {rate:,.0f} events/s", figure(*slate))
        show(f"  one bare hop, {len(times[0]):,} probes in turn with those", figure(*hop))
        show("  p99 / p99 (bar: 6 or less)", f"{slate[1] / hop[1]:.1f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("log", type=Path)
    parser.add_argument("--quick", action="store_true", help="a tenth of the size")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    arguments = parser.parse_args()
    workload, size = Workload(arguments.log), 0.1 if arguments.quick else 1
    with TemporaryDirectory() as folder, closing(Broker(Path(folder))) as broker:
        benchmark = Benchmark(broker.start(), Path(folder), workload, size)
        for part in arguments.only:
            started = time.perf_counter()
            getattr(benchmark, part)()
            show(f"  ({part} took)", f"{time.perf_counter() - started:.0f} s")


if __name__ == "__main__":
    main()
