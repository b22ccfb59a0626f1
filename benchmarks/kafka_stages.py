"""What each stage of a worker costs with no broker, and what cells would cost in accuracy."""

import time
from collections import Counter, namedtuple
from contextlib import ExitStack, closing, contextmanager

import numpy as np
from kafka_load import requests_of

from tidefeed.agents.slates import TopicRequest
from tidefeed.config import Config
from tidefeed.engine import Engine
from tidefeed.replay import run
from tidefeed.replay.plan import Plan, Source
from tidefeed.replay.systems import EngineSystem
from tidefeed.replay.timeline import entries_of
from tidefeed.serving.messages import parse_request
from tidefeed.streams.files import EventFiles
from tidefeed.streams.kafka.batches import decode_fetch
from tidefeed.streams.kafka.entries import decode_entry, fresh_record, packed_entries, plain_entries
from tidefeed.streams.records import Activity, Mark, Record, hash_id

BATCH = 5000
SLATES_PER_ENTRY = 100
Partition = namedtuple("Partition", "topic partition")
Message = namedtuple("Message", "value offset timestamp")


def stage_costs(events, requests, folder):
    """CPU microseconds for one event or one request, checkpoints included."""
    seconds = Counter()

    @contextmanager
    def timed(stage, share):
        started = time.process_time()
        yield
        seconds[stage] += (time.process_time() - started) / share

    def learn(entries):
        for entry in entries:
            engine.learn(fresh_record(decode_entry(entry), engine.marks))
            if engine.checkpoint_due:
                engine.checkpoint()

    with closing(Engine(folder, Config())) as engine:
        engine.warm()
        for start in range(0, len(events), BATCH):
            batch = enumerate(events[start : start + BATCH], start)
            fetch = {Partition("events", 0): [Message(value, n, -1) for n, (_, value) in batch]}
            with timed("decode and pack an event", len(events)):
                decoded, origins, _ = decode_fetch(fetch, {}, time.time())
                entries = list(packed_entries(decoded, origins, [Mark("0", [start + BATCH])], 0.0))
            with timed("learn an event", len(events)):
                learn(entries)
        asked = requests_of(events[-requests:])
        for start in range(0, requests, SLATES_PER_ENTRY):
            with timed("answer a request", requests):
                some = asked[start : start + SLATES_PER_ENTRY]
                served = [engine.answer(parse_request(body, TopicRequest))[1] for _, body in some]
            with timed("learn a recorded slate", requests):
                learn(plain_entries(Record(0.0, served)))
    return {stage: 1e6 * cost for stage, cost in seconds.items()}


class Cells:
    """Independent engines, each of which sees only its own users."""

    def __init__(self, engines):
        self._cells = [EngineSystem(engine) for engine in engines]

    def _cell_of(self, user_id):
        return hash_id(user_id) % len(self._cells)

    def learn(self, entry):
        for number, cell in enumerate(self._cells):
            if not isinstance(entry, Activity):
                cell.learn(entry)
                continue
            cells = np.array([self._cell_of(user) for user in entry.users])
            if (is_own := cells[entry.rows["user"]] == number).any():
                cell.learn(entry.select(is_own))

    def recommend(self, question, k):
        return self._cells[self._cell_of(question.user_id)].recommend(question, k)


def ndcg_by_cells(path, probes, folder):
    with ExitStack() as stack, EventFiles([path]) as files:

        def engine(name):
            return stack.enter_context(closing(Engine(folder / name, Config())))

        systems = {n: Cells([engine(f"{n}-{cell}") for cell in range(n)]) for n in (1, 2, 4)}
        source = Source(files.total, entries_of(record for record, _ in files.records(50_000)))
        with run.prepared(source, Config(), Plan(probes=probes)) as exam:
            report = exam.put_to(systems)
    return {cells: figures.ndcg for cells, figures in report.systems.items()}
