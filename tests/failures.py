"""Every kind of failure in turn, under load. The test and the benchmark both run this."""

import random
import shutil
import signal
import threading
from collections import Counter
from typing import NamedTuple

from cluster import as_bytes, wait_for_events, wait_until_balanced
from processes import PATIENCE

PARTITIONS = 16  # of events and requests together
TICK = 0.02


class Load(threading.Thread):
    """Events with no id, and requests, both with no key. Each event type is a counter."""

    def __init__(self, cluster, events_per_second):
        super().__init__(daemon=True)
        self._cluster, self._per_tick = cluster, round(events_per_second * TICK)
        self._producer = cluster.broker.producer(
            sticky_partitioning_linger_ms=0, queue_buffering_max_messages=0, linger_ms=2
        )
        self._random, self._stopping = random.Random(7), threading.Event()
        self.counts, self.requests = Counter(), 0

    def run(self):
        while not self._stopping.wait(TICK):
            for _ in range(self._per_tick):
                user, item, kind = (self._random.randrange(n) for n in (5000, 500, 200))
                event = {"user_id": f"u{user}", "item_id": f"i{item}", "event_type": f"t{kind}"}
                self._producer.produce(self._cluster.topic("events"), as_bytes(event))
                self.counts[event["event_type"]] += 1
            request = {"request_id": self.requests, "user_id": event["user_id"]}
            self._producer.produce(self._cluster.topic("requests"), as_bytes(request))
            self.requests += 1

    def finish(self):
        self._stopping.set()
        self.join()
        assert self._producer.flush(PATIENCE) == 0


class Outcome(NamedTuple):
    sent: dict[str, int]
    counted: list[dict[str, int]]  # by each worker
    digests: list[str]
    requests: int
    answers: Counter


def survive_failures(cluster, events_per_second):
    a, b = cluster.start("a", "b")
    load = Load(cluster, events_per_second)
    load.start()
    try:
        workers = _inflict_failures(cluster, load, a, b)
    finally:
        load.finish()
    wait_for_events(workers, load.counts.total())
    reader = cluster.reader("recommendations")
    reader.until(lambda slates: len({one["request_id"] for one in slates}) == load.requests)
    cluster.wait_until_idle(workers)
    counted = [worker.stats()["event_types"] for worker in workers]
    answers = Counter(slate["request_id"] for slate in reader.to_the_end())
    return Outcome(load.counts, counted, cluster.final_digests(workers), load.requests, answers)


def _inflict_failures(cluster, load, a, b):
    def recover(*workers):
        wait_until_balanced(workers)
        wait_for_events(workers, load.counts.total() + 1)

    def take_over(worker):
        worker.wait_for(lambda: len(worker.stats()["kafka"]["partitions"]) == PARTITIONS)
        recover(worker)

    recover(a, b)
    a.stop(signal.SIGKILL)
    take_over(b)
    recover(a := cluster.launch("a").ready(), b)

    b.stop(signal.SIGKILL)
    shutil.rmtree(b.data)
    recover(a, b := cluster.launch("b").ready())

    a.child.send_signal(signal.SIGSTOP)
    take_over(b)
    a.child.send_signal(signal.SIGCONT)
    recover(a, b)

    recover(a, b, c := cluster.launch("c").ready())

    cluster.broker.process.stop(signal.SIGKILL)
    cluster.broker.start()
    recover(a, b, c)
    return [a, b, c]
