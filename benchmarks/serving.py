"""`tidefeed serve` on one core: requests a second, latency under load, and open feeds.

usage: python benchmarks/serving.py LOG [--only PART...] [--keep FOLDER]

LOG is a file of timed interactions. It needs Linux, two cores and the extra `bench`.
"""

import argparse
import gc
import os
import shutil
import sys
from contextlib import ExitStack, contextmanager
from itertools import cycle
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp

sys.path.append(str(Path(__file__).parent.parent / "tests"))

import numpy as np
import psutil
from processes import Process, Server, click, free_ports, tidefeed
from serving_load import BARE_SERVER, closed_loop, on_schedule, post

from tidefeed import Recommender
from tidefeed.streams.files import EventFiles

PARTS = ("throughput", "latency", "feeds")
EVENTS_PER_SECOND, EVENTS_PER_POST = 10_000, 100
RECENT_EVENTS = 200_000  # their users ask for lists, and they are posted again as the live load
CONNECTIONS = 32
CORES = sorted(os.sched_getaffinity(0))
CHECKPOINT_ROWS = 200_000  # under the default, so that a short run has several
FEEDS, ROUNDS = 1000, 20


def show(what, figure):
    print(f"{what:<68}{figure}", flush=True)


def milliseconds(times):
    return "p50 {:.2f} ms, p99 {:.2f} ms, max {:.0f} ms".format(
        *np.percentile(times, [50, 99, 100]) * 1e3
    )


@contextmanager
def on_the_other_core():
    """What starts here keeps to the first core. Afterwards this process keeps to the last."""
    os.sched_setaffinity(0, CORES[:1])
    yield
    os.sched_setaffinity(0, CORES[-1:])


def click_rounds(server, users, next_lists):
    """Each user clicks the top of their list. Counts the next lists that lack it."""
    lists, reached, sizes = next_lists(), 0, []
    for _ in range(ROUNDS):
        firsts = [items[0] for items in lists]
        server.ok("/v1/events", list(map(click, users, firsts)))
        lists = next_lists()
        reached += sum(first not in items for first, items in zip(firsts, lists, strict=True))
        sizes.append(psutil.Process(server.child.pid).memory_info().rss / 2**20)
    return reached, ", ".join(f"{size:.0f}" for size in sizes[4::5])


class Benchmark:
    def __init__(self, log, state, folder, seconds):
        self._state, self._folder, self._seconds = state, folder, seconds
        if not state.exists():
            for command in ("import", log), ("train",):
                tidefeed(*command, "--data", state, training_steps=200).check_returncode()
        with EventFiles([log]) as files:
            recent = [(e.user_id, e.item_id, e.timestamp) for e in files.events(50_000)]
        self._recent, self._now = recent[-RECENT_EVENTS:], recent[-1][2]
        users = np.random.default_rng(0).permutation([user for user, _, _ in self._recent])
        self._users = users.tolist()
        self._requests = cycle([self._request(user, 0) for user in self._users])
        self._peak = None
        gc.disable()  # a pause here would count against the server

    def throughput(self):
        (port,) = free_ports(1)
        with on_the_other_core():
            bare = Process([sys.executable, "-uc", BARE_SERVER, port], self._folder / "bare.log")
        with bare, self._serving() as server:
            bare.wait_for(lambda: "Running" in bare.output)
            rates = [(self._rate(bare, port), self._rate(server, server.port)) for _ in range(3)]
        (bare_rate, bare_cost), (self._peak, cost) = np.median(rates, axis=0)
        show("requests/s: a bare aiohttp JSON handler", f"{bare_rate:,.0f} ({bare_cost:.0f} µs)")
        show("  /v1/recommend, slates recorded", f"{self._peak:,.0f} ({cost:.0f} µs of CPU each)")
        show("  bare / Tidefeed (bar: 12 or less)", f"{bare_rate / self._peak:.1f}")

    def latency(self):
        with self._serving() as server, Recommender(server.data, read_only=True) as reader:
            rate = (self._peak or self._rate(server, server.port)[0]) / 2
            idle = closed_loop(server.port, self._requests, 2, 1)
            memory, before = reader.engine.memory, server.metrics()["tidefeed_checkpoints_total"]
            times = on_schedule(
                server.port,
                self._schedule(rate, 10 * self._seconds),
                lambda: memory.models.files.propose(memory.models.roster.versions[-1:]),
            )
            checkpoints = server.metrics()["tidefeed_checkpoints_total"] - before
            swaps = server.output.count("serving with ")
        show("latency: idle, one call at a time", milliseconds(idle))
        load = f"{rate:,.0f} requests/s and {EVENTS_PER_SECOND:,} events/s"
        show(f"  at {load}", milliseconds(times["request"]))
        show(f"  posts of {EVENTS_PER_POST} events meanwhile", milliseconds(times["events"]))
        show("  checkpoints and model swaps meanwhile", f"{checkpoints:.0f} and {swaps}")
        ratio = np.percentile(times["request"], 99) / np.median(idle)
        show("  loaded p99 / idle p50 (bar: 10 or less)", f"{ratio:.1f}")

    def feeds(self):
        users = list(dict.fromkeys(self._users))[:FEEDS]
        with self._serving() as server, ExitStack() as stack:
            feeds = [stack.enter_context(server.feed(user_id=user)) for user in users]
            reached, sizes = click_rounds(server, users, lambda: [feed.items() for feed in feeds])
        show(f"{FEEDS:,} feeds: clicks that reached theirs", f"{reached:,} of {FEEDS * ROUNDS:,}")
        show("  MiB after every 5 rounds of clicks", sizes)
        # The state's own tables fill as it learns, with feeds or without.
        with self._serving() as server:
            _, sizes = click_rounds(server, users, lambda: list(map(server.items, users)))
        show("  the same with no feed, asking for each list", sizes)

    @contextmanager
    def _serving(self):
        data = shutil.copytree(self._state, Path(mkdtemp(dir=self._folder)) / "data")
        os.sync()
        with on_the_other_core():
            server = Server(data, storage_checkpoint_rows=CHECKPOINT_ROWS)
        with server:
            assert server.ready().stats()["models"], "a trained model should be in use"
            yield server
        shutil.rmtree(data)

    def _request(self, user, second):
        return post("/v1/recommend", {"user_id": user, "now": self._now + second})

    def _rate(self, process, port):
        """Requests a second, and the CPU of each in µs."""
        cpu_times = psutil.Process(process.child.pid).cpu_times
        before = sum(cpu_times()[:2])
        count = len(closed_loop(port, self._requests, self._seconds, CONNECTIONS))
        return count / self._seconds, (sum(cpu_times()[:2]) - before) / count * 1e6

    def _schedule(self, rate, seconds):
        """Evenly spaced requests and posts."""
        users, recent = cycle(self._users), cycle(self._recent)
        dues = np.arange(0, seconds, 1 / rate).tolist()
        schedule = [(due, "request", self._request(next(users), due)) for due in dues]
        for number, due in enumerate(np.arange(0, seconds, EVENTS_PER_POST / EVENTS_PER_SECOND)):
            events = [
                click(*next(recent)[:2], timestamp=self._now + due, event_id=f"{number}-{index}")
                for index in range(EVENTS_PER_POST)
            ]
            schedule.append((float(due), "events", post("/v1/events", events)))
        return schedule


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("log", type=Path)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--keep", type=Path, help="keep the imported state here, for the next run")
    parser.add_argument("--seconds", type=float, default=3, help="of a run; latency takes ten")
    arguments = parser.parse_args()
    with TemporaryDirectory() as name:
        state = arguments.keep or Path(name) / "state"
        benchmark = Benchmark(arguments.log, state, Path(name), arguments.seconds)
        for part in arguments.only:
            getattr(benchmark, part)()


if __name__ == "__main__":
    main()
