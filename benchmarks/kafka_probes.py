"""Latency probes. They are sent on a schedule, so a stall counts against all that it delays."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import count
from queue import SimpleQueue

from cluster import as_bytes
from confluent_kafka import Consumer, TopicPartition
from processes import PATIENCE, click

SPACING_SECONDS = 0.01
POLL_SECONDS = 0.001
UNCOUNTED = 25  # the first ones wait while the prober reads what came before them


def latencies(probes, go_on):
    """For each probe, the seconds from every `produce` call to its result."""
    with ThreadPoolExecutor() as pool:
        results = [pool.submit(probe.collect) for probe in probes]
        for number in count():
            for probe in probes:
                time.sleep(SPACING_SECONDS)
                probe.send(f"probe-{number}")
            if not go_on():
                break
        for probe in probes:
            probe.sent.put(None)
        return [result.result()[UNCOUNTED:] for result in results]


class Probe:
    def __init__(self, cluster, topic):
        self._producer, self._topic = cluster.broker.producer(linger_ms=0), cluster.topic(topic)
        self._produce("first")  # connects
        self._producer.flush(PATIENCE)
        self.sent = SimpleQueue()

    def send(self, user):
        self.sent.put((user, time.perf_counter()))
        self._produce(user)

    def collect(self):
        with closing(self.client):
            return [self.arrival(user) - started for user, started in iter(self.sent.get, None)]

    def _produce(self, user):
        self._producer.produce(self._topic, as_bytes(click(user, "probe")), user)
        self._producer.poll(0)


class TopicProbe(Probe):
    def __init__(self, cluster, there, back):
        super().__init__(cluster, there)
        # By default librdkafka rests for a second once it holds many unread records.
        options = {"group.id": "-", "enable.auto.commit": False, "fetch.queue.backoff.ms": 0}
        self.client = Consumer(cluster.broker.client | options)
        numbers = cluster.broker.topics()[cluster.topic(back)].partitions
        self.client.assign([TopicPartition(cluster.topic(back), n, 0) for n in numbers])
        self._arrivals = {}
        self.arrival("first")

    def arrival(self, user):
        while user.encode() not in self._arrivals:
            key = self.client.poll(PATIENCE).key()
            self._arrivals[key] = time.perf_counter()
        return self._arrivals[user.encode()]


class Hop(TopicProbe):
    def __init__(self, cluster):
        cluster.broker.create(cluster.topic("hop"))
        super().__init__(cluster, "hop", "hop")


class PushProbe(TopicProbe):
    def __init__(self, cluster, worker):
        super().__init__(cluster, "events", "recommendations")


class HttpProbe(Probe):
    """Asks again and again for a category of one item, until the click has taken that item out."""

    def __init__(self, cluster, worker):
        super().__init__(cluster, "events")
        worker.ok("/v1/events", {"kind": "item", "item_id": "probe", "categories": ["probe"]})
        assert worker.items("nobody", filter={"category": "probe"}) == ["probe"]
        self.client = worker.connect()

    def arrival(self, user):
        body = as_bytes({"user_id": user, "filter": {"category": "probe"}, "record": False})
        while True:
            self.client.request("POST", "/v1/recommend", body)
            if not json.load(self.client.getresponse())["items"]:
                return time.perf_counter()
            time.sleep(POLL_SECONDS)
