"""One regression test for each change to Faust's and aiokafka's internals."""

import asyncio
import threading
import time
from contextlib import asynccontextmanager

import msgspec
import pytest
from processes import PATIENCE

from tidefeed.agents.app import running, until_crash
from tidefeed.agents.overrides import KafkaApp, patient_producer
from tidefeed.config import Kafka

VALUES = [b"%d" % number for number in range(300)]


@pytest.fixture
def topic(cluster):
    cluster.broker.create(cluster.topic("input"))
    return cluster.topic("input")


def run(scenario):
    asyncio.run(asyncio.wait_for(scenario, PATIENCE))


async def until(condition):
    while not condition():
        await asyncio.sleep(0.01)


@asynccontextmanager
async def consuming(cluster, handle=None, start=None):
    """Yields the app, whose `fetches` gathers what its agent was given."""

    async def gather(fetch):
        app.fetches.append([message.value for messages in fetch.values() for message in messages])

    settings = Kafka(cluster.address, cluster.prefix)
    app = KafkaApp(settings, lambda partition: start, lambda assigned: None)
    app.fetches = []
    app.batch_agent("gather", [cluster.topic("input")], handle or gather)
    async with running(app):
        yield app


def values_of(app):
    return [value for fetch in app.fetches for value in fetch]


def test_an_agent_gets_whole_fetches_on_one_thread_and_a_restart_goes_on(cluster, topic):
    async def scenario(expected):
        threads = set(threading.enumerate())
        async with consuming(cluster) as app:
            await until(lambda: app.fetches)
            await app.consumer.settle()
            started = {one.name for one in set(threading.enumerate()) - threads}
        assert app.fetches == [expected]
        assert all(name.startswith("asyncio") for name in started)

    for values in (VALUES, [b"later"]):
        cluster.broker.produce(topic, values)
        run(scenario(values))


def test_a_batch_that_faust_drops_is_fetched_again_before_any_later_one(cluster, topic):
    async def scenario():
        async with consuming(cluster) as app:
            deliver = app.topics._tp_to_callback
            ((partition, real),) = deliver.items()

            async def drop_once(message):
                deliver[partition] = real
                cluster.broker.produce(topic, VALUES[100:])

            deliver[partition] = drop_once
            cluster.broker.produce(topic, VALUES[:100])
            await until(lambda: VALUES[-1] in values_of(app))
            assert values_of(app) == VALUES

    run(scenario())


def test_a_failed_agent_stops_the_app_and_its_batch_is_not_committed(cluster, topic):
    async def fail(fetch):
        raise ZeroDivisionError

    async def scenario():
        with pytest.raises(ZeroDivisionError):
            async with consuming(cluster, fail) as app:
                await until_crash(app)
        async with consuming(cluster) as app:
            await until(lambda: app.fetches)
            assert values_of(app) == VALUES

    cluster.broker.produce(topic, VALUES)
    run(scenario())


def test_a_stuck_agent_shows_as_silence(cluster, topic):
    async def scenario():
        entered, released = asyncio.Event(), asyncio.Event()

        async def stick(fetch):
            entered.set()
            await released.wait()

        async with consuming(cluster, stick) as app:
            await entered.wait()
            cluster.broker.produce(topic, VALUES)
            await until(lambda: time.time() - app.consumer.heard_at() > 2)
            silent_since = app.consumer.heard_at()
            released.set()
            await until(lambda: app.consumer.heard_at() > silent_since + 2)

    cluster.broker.produce(topic, VALUES)
    run(scenario())


def test_a_given_start_outranks_the_groups_offset(cluster, topic):
    async def scenario(start):
        async with consuming(cluster, start=start) as app:
            await until(lambda: app.fetches)
            await app.consumer.settle()
            assert values_of(app) == VALUES[start:]
            assert app.consumer.heard_at() == 0

    cluster.broker.produce(topic, VALUES)
    run(scenario(200))
    run(scenario(50))


def test_records_are_light_and_keep_what_the_agents_read(cluster, topic):
    async def scenario():
        fetches = asyncio.Queue()
        async with consuming(cluster, fetches.put):
            ((record,),) = (await fetches.get()).values()
        assert msgspec.structs.astuple(record) == (topic, 0, 0, 1234, b"key", b"value")

    cluster.broker.produce(topic, [b"value"], key=b"key", timestamp=1234)
    run(scenario())


def test_the_producer_keeps_a_batch_however_long_it_has_waited(cluster, topic):
    async def scenario():
        async with patient_producer(Kafka(cluster.address)) as producer:
            acknowledged = await producer.send(topic, b"1")
            ((batch,),) = producer._message_accumulator._batches.values()
            batch._ctime -= 86_400
            assert not batch.expired()
            assert (await acknowledged).offset == 0

    run(scenario())
