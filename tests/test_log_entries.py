"""Entries of the shared log and the rest of a cluster's logic that needs no broker."""

import asyncio
import json
import random
from contextlib import closing
from typing import NamedTuple

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scenes import START, medley

from tidefeed import ConfigError, StorageError
from tidefeed.agents import app
from tidefeed.agents.push import Pusher
from tidefeed.config import Config, Kafka, Source, load_config
from tidefeed.engine import Engine
from tidefeed.streams.events import Forget, Impression, Interaction, Item, validate
from tidefeed.streams.kafka import entries, sending
from tidefeed.streams.kafka.batches import decode_fetch
from tidefeed.streams.kafka.sources import source_decoders
from tidefeed.streams.records import Activity, Mark, Record, Served, pack

NOW = 1_700_000_000.0


class Partition(NamedTuple):
    topic: str
    partition: int


class Message(NamedTuple):
    value: bytes
    offset: int
    timestamp: int = -1
    topic: str = "events"
    partition: int = 0
    key: bytes | None = None


def message(partition, number):
    """Of every kind in turn, with gaps between the offsets. Each names itself in its items."""
    name = f"{partition}/{number}"
    kinds = [
        {"user_id": "u", "item_id": name},
        {"kind": "impression", "user_id": "u", "items": [name, f"{name}+"]},
        {"kind": "item", "item_id": name},
        {"bad": name},
    ]
    return Message(json.dumps(kinds[number % 4]).encode(), offset=3 * number)


def item_names(record):
    for part in record.parts:
        if isinstance(part, Activity):
            yield from (part.items[code] for code in part.rows["item"])
        elif isinstance(part, Item):
            yield part.item_id


def test_events_produced_before_a_forget_are_dropped_when_they_arrive_after_it():
    marks = {}

    def arrive(partition, *timed):
        fetch = [Message(json.dumps(e).encode(), n, at) for n, (at, e) in enumerate(timed)]
        events, origins, _ = decode_fetch({Partition("events", partition): fetch}, {}, NOW)
        (value,) = entries.packed_entries(events, origins, [Mark(f"{partition}", [9])], NOW)
        record = entries.fresh_record(entries.decode_entry(value), marks)
        marks.update({one.source: one.progress for one in record.parts if isinstance(one, Mark)})
        return record

    def click(user, name):
        return {"user_id": user, "item_id": name}

    arrive(0, (10, click("bob", "x")), (50, {"kind": "forget", "user_id": "ann"}))
    late = [(20, click("ann", "secret")), (30, {"kind": "user", "user_id": "ann", "group": "g"})]
    record = arrive(1, *late, (40, click("bob", "kept")), (60, click("ann", "anew")))
    assert list(item_names(record)) == ["kept", "anew"]
    assert {type(part) for part in record.parts} == {Activity, Mark}


def learn(marks, stretches):
    fetch = {Partition("events", p): [message(p, n) for n in span] for p, span in stretches.items()}
    events, origins, _ = decode_fetch(fetch, {}, NOW)
    ends = [Mark(str(one.partition), [fetch[one][-1].offset + 1]) for one in fetch]
    for value in entries.packed_entries(events, origins, ends, NOW):
        record = entries.fresh_record(entries.decode_entry(value), marks)
        marks.update({part.source: part.progress for part in record.parts if type(part) is Mark})
        yield list(item_names(record))


STEP = st.tuples(st.integers(0, 12), st.integers(1, 12))  # how far back it starts, and its length
FETCH = st.tuples(st.dictionaries(st.integers(0, 2), STEP, min_size=1), st.integers(1, 30))


@settings(derandomize=True, deadline=None)
@given(st.lists(FETCH, max_size=12), st.sampled_from([500, 10**6]))
def test_rows_count_once_however_batches_overlap_split_or_break_off(fetches, limit):
    marks, learned = {}, []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(entries, "MAX_VALUE_BYTES", limit)
        for steps, entries_before_a_crash in fetches:
            stretches = {}
            for partition, (back, length) in steps.items():
                start = max(0, (entries.watermark(marks, str(partition)) + 2) // 3 - back)
                stretches[partition] = range(start, start + length)
            for _, names in zip(
                range(entries_before_a_crash), learn(marks, stretches), strict=False
            ):
                learned += names
    for partition in range(3):
        (expected,) = learn({}, {partition: range(200)})
        ours = [name for name in learned if name.startswith(f"{partition}/")]
        reached = entries.watermark(marks, str(partition))
        assert ours == [name for name in expected if 3 * int(name[2:].rstrip("+")) < reached]


def test_partitions_merge_by_record_time_and_each_keeps_its_order():
    def clicks(**times):
        values = {name: json.dumps({"user_id": "u", "item_id": name}).encode() for name in times}
        return [Message(values[name], 0, 1000 * time) for name, time in times.items()]

    fetch = {
        Partition("events", 0): clicks(a=1, d=5, e=2),
        Partition("events", 1): clicks(b=3, c=4),
    }
    fetch[Partition("events", 2)] = clicks(future=int(NOW) + 9, unset=-1)
    assert [(one.item_id, one.timestamp) for one in decode_fetch(fetch, {}, NOW).events] == [
        *zip("abcde", (1, 3, 4, 5, 2), strict=True),
        ("future", NOW),
        ("unset", NOW),
    ]


def test_a_large_record_is_split_in_order():
    shown = [Impression("u", [f"{n}/{i}" for i in range(1000)]) for n in range(40)]
    record = pack([*shown[:20], Item("between"), *shown[20:]], NOW)
    values = list(entries.plain_entries(record))
    assert (len(values), max(map(len, values)) <= 10**6) == (4, True)
    names = [name for value in values for name in item_names(entries.decode_entry(value).record)]
    assert names == list(item_names(record))


def test_an_entry_of_a_newer_format_stops_the_worker():
    with pytest.raises(StorageError, match="upgrade this worker"):
        entries.decode_entry(msgspec.msgpack.encode({"format": 2}))


def test_a_new_owner_pushes_to_those_whom_the_last_one_left_unserved():
    class Sink:
        def recommendation(self, request):
            return request.user_id

        async def queue_slates(self, slates):
            pushed.set_result(slates)
            return []

    async def take_over():
        nonlocal pushed
        pushed, pusher = asyncio.Future(), Pusher(Kafka(), 2, Sink(), Sink())
        events = [Interaction(user, "x") for user in ("served", "asked", "gone", "left", "left")]
        pusher.notice(pack([*events, Impression("shown", ["x"]), Forget("gone")], NOW))
        slates = [Served("served", "s", [], NOW, "push"), Served("asked", "s", [], NOW, "default")]
        pusher.notice(Record(NOW, slates))
        pusher.own({0, 1})
        pushing = asyncio.create_task(pusher.push())
        assert await pushed == ["asked", "left"]
        pushing.cancel()

    pushed = None
    asyncio.run(take_over())


def test_pacing_follows_event_time(monkeypatch):
    clock = [50.0]
    monkeypatch.setattr(sending.time, "monotonic", lambda: clock[-1])
    monkeypatch.setattr(sending.time, "sleep", lambda seconds: clock.append(clock[-1] + seconds))
    events = [Item("x"), *(Interaction("u", "x", timestamp=NOW + t) for t in (0, 60, 60, 300))]
    assert [clock[-1] for _ in sending.paced(events, speed=60)] == [50, 50, 51, 51, 55]


@pytest.mark.parametrize(
    ("kafka", "cause"),
    [
        ({"brokers": "kafka://user:secret@host"}, "kafka.brokers"),
        ({"prefix": "a b"}, "kafka.prefix"),
        ({"sasl_password": "secret"}, "go together"),
        ({"tls_ca_file": "ca.pem"}, "tls = true"),
        ({"sources": [{"topic": "a"}, {"topic": "a"}]}, "twice"),
    ],
)
def test_bad_kafka_settings_name_the_key_and_no_secret(kafka, cause):
    with pytest.raises(ConfigError, match=cause) as error:
        load_config({"kafka": kafka})
    assert "secret" not in str(error.value)


def test_a_mapping_to_an_unknown_field_names_its_source():
    with pytest.raises(ConfigError, match=r"the source clicks.*'userid' is no field"):
        source_decoders(Kafka(sources=(Source("clicks", columns={"userid": "a.b"}),)))


def test_slates_leave_one_state_however_they_are_batched(tmp_path):
    rng = random.Random(0)
    history = pack(validate(medley(400, seed=3))[0], START)
    slates = [
        Served(
            f"u{rng.randrange(40)}",
            f"s{rng.randrange(60)}",
            [f"i{item}" for item in rng.sample(range(60), rng.randrange(5))],
            START + number,
            "home" if rng.random() < 0.9 else "cart",
            after=rng.choice([None, f"s{rng.randrange(60)}"]),
            fallback=rng.random() < 0.2,
        )
        for number in range(1500)
    ]
    slates += [Served("new", "1", ["i1"], START, "a"), Served("new", "2", ["i2"], START, "a", "1")]

    def digest_in_runs_of(size):
        with closing(Engine(tmp_path / str(size), Config())) as engine:
            engine.learn(history)
            for start in range(0, len(slates), size):
                engine.learn(Record(START, slates[start : start + size]))
            assert engine.stats()["slates"] == 1502
            pages = engine.memory.slates.items_through("new", "2")
            assert pages == ["i1", "i2"]
            return engine.digest()

    assert digest_in_runs_of(1) == digest_in_runs_of(7) == digest_in_runs_of(2000)


def test_an_app_that_hangs_in_stopping_is_cancelled(monkeypatch, caplog):
    class Stuck(app.App):
        async def on_stop(self):
            await asyncio.Event().wait()

    async def start_and_stop():
        async with app.running(Stuck("stuck")):
            pass

    monkeypatch.setattr(app, "STOP_SECONDS", 0.1)
    asyncio.run(start_and_stop())
    assert "the agents did not stop" in caplog.text
