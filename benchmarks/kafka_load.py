"""The load of the Kafka benchmark: one log, repeated with new users for as long as is needed."""

import multiprocessing
import time
from contextlib import contextmanager
from itertools import count, islice

import msgspec
from confluent_kafka import Producer

from tidefeed.streams.files import EventFiles

TICK = 0.001


class Workload:
    def __init__(self, path):
        self.path = path
        with EventFiles([path]) as files:
            self._events = [
                {"user_id": event.user_id, "item_id": event.item_id, "timestamp": event.timestamp}
                | {"event_type": event.event_type or "click"}
                for event in files.events(50_000)
            ]

    def events(self, total):
        """Keys and values. Each lap follows the one before it in time."""
        span = self._events[-1]["timestamp"] - self._events[0]["timestamp"]
        laps = (
            event
            | {"user_id": f"{lap}-{event['user_id']}", "timestamp": event["timestamp"] + lap * span}
            for lap in count()
            for event in self._events
        )
        return [(one["user_id"].encode(), msgspec.json.encode(one)) for one in islice(laps, total)]


def requests_of(events, **arguments):
    """One for the user of each event."""
    requests = ({"request_id": n, "user_id": key.decode()} for n, (key, _) in enumerate(events))
    return [(None, msgspec.json.encode(request | arguments)) for request in requests]


def produce(client, topic, records, per_second=None):
    options = {"queue.buffering.max.messages": 0, "linger.ms": 5, "batch.size": 64 * 2**10}
    producer, started = Producer(client | options), time.perf_counter()
    for number, (key, value) in enumerate(records):
        while per_second and number / per_second > time.perf_counter() - started:
            producer.poll(0)
            time.sleep(TICK)
        producer.produce(topic, value, key)
    assert producer.flush(600) == 0


@contextmanager
def steady(client, topic, records, per_second):
    """Produce from another process. Yields a function that says whether it still runs."""
    arguments = client, topic, records, per_second
    process = multiprocessing.get_context("spawn").Process(target=produce, args=arguments)
    process.start()
    try:
        yield process.is_alive
    finally:
        process.kill()
        process.join()
