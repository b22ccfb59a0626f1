"""Two workers on the real broker, driven by confluent-kafka and kafka-python."""

import json
import uuid

import pytest
from cluster import Cluster, as_bytes, wait_for_events
from kafka import KafkaConsumer, KafkaProducer
from processes import PATIENCE, click, item_ids, two_tastes, wait_for


@pytest.fixture(scope="module")
def cluster(broker, tmp_path_factory):
    with Cluster(broker, tmp_path_factory.mktemp("workers"), kafka_push=True) as cluster:
        cluster.workers = cluster.start("a", "b")
        cluster.workers[0].ok("/v1/events", two_tastes())
        yield cluster
        assert len(set(cluster.final_digests(cluster.workers))) == 1
        assert not any("Traceback" in worker.output for worker in cluster.workers)


def slates_of(reader, count, **wanted):
    def matching(slates):
        return [slate for slate in slates if wanted.items() <= slate.items()]

    return matching(reader.until(lambda slates: len(matching(slates)) >= count))


def wait_for_type(cluster, event_type, count):
    """Every worker must count exactly this many."""
    for worker in cluster.workers:
        wait_for(lambda: worker.stats()["event_types"].get(event_type, 0) >= count)  # noqa: B023
        assert worker.stats()["event_types"][event_type] == count


def test_a_request_from_kafka_python_gets_a_slate_that_reflects_the_click(cluster):
    with KafkaProducer(bootstrap_servers=cluster.address) as producer:
        producer.send(cluster.topic("events"), as_bytes(click("ann", "tea-0", event_type="tap")))
        wait_for_type(cluster, "tap", 1)
        request = {"request_id": "r-1", "user_id": "ann", "k": 2}
        producer.send(cluster.topic("requests"), as_bytes(request), key=b"any").get()
    with KafkaConsumer(
        cluster.topic("recommendations"),
        bootstrap_servers=cluster.address,
        auto_offset_reset="earliest",
        consumer_timeout_ms=PATIENCE * 1000,
    ) as consumer:
        answer = next(one for one in consumer if json.loads(one.value).get("request_id") == "r-1")
    slate = json.loads(answer.value)
    assert (answer.key, slate["user_id"]) == (b"ann", "ann")
    assert [item[:3] for item in item_ids(slate)] == ["tea", "tea"]
    assert "tea-0" not in item_ids(slate)


def test_pages_follow_one_another_across_workers(cluster):
    reader, pages, after = cluster.reader("recommendations"), [], None
    for page in range(4):
        request = {"request_id": f"page-{page}", "user_id": "reader", "k": 2, "after": after}
        cluster.produce("requests", [request], partition=page)
        (slate,) = slates_of(reader, 1, request_id=request["request_id"])
        pages, after = pages + item_ids(slate), slate["slate_id"]
    pages += cluster.workers[0].items("reader", k=2, after=after)
    assert len(set(pages)) == 10


def test_http_events_are_learned_before_the_reply_and_reach_the_other_worker(cluster):
    a, b = cluster.workers
    event = click("bob", "saw-0", event_id="bob-1", event_type="posted")
    assert a.ok("/v1/events", [event, 5])["accepted"] == 1
    assert [item[:3] for item in a.items("bob", k=2)] == ["saw", "saw"]
    assert b.ok("/v1/events", event) == {"accepted": 0, "duplicates": 1, "rejected": []}
    wait_for_type(cluster, "posted", 1)


def test_a_feed_follows_clicks_through_any_worker_or_topic(cluster):
    a, b = cluster.workers
    with a.feed(user_id="fay", k=2, token=b.ok("/v1/tokens", {"user_id": "fay"})["token"]) as feed:
        feed.items()
        b.ok("/v1/events", click("fay", "saw-0"))
        first, _ = feed.items()
        assert first.startswith("saw")
        cluster.produce("events", [click("fay", first)])
        assert first not in feed.items()
    assert "saw-0" in json.dumps(a.ok("/v1/export", {"user_id": "fay"}))
    assert a.metrics()["tidefeed_partitions"] == len(a.stats()["kafka"]["partitions"])


def test_a_user_who_acts_gets_one_slate_from_one_worker(cluster):
    users = [f"push-{number}" for number in range(20)]
    cluster.produce("events", [click(user, "saw-1") for user in users])
    reader = cluster.reader("recommendations")
    for user in users:
        (slate,) = slates_of(reader, 1, user_id=user)
        assert set(slate) == {"user_id", "slate_id", "items"}
        assert item_ids(slate)[0][:3] == "saw"
        assert "saw-1" not in item_ids(slate)
    cluster.wait_until_idle(cluster.workers)
    assert sum(slate["user_id"] in users for slate in reader.to_the_end()) == len(users)


def test_a_burst_of_clicks_is_coalesced(cluster):
    burst = [click("busy", f"tea-{number % 4}") for number in range(100)]
    cluster.workers[0].ok("/v1/events", burst)
    reader = cluster.reader("recommendations")
    slates_of(reader, 1, user_id="busy")
    cluster.wait_until_idle(cluster.workers)
    (slate,) = [slate for slate in reader.to_the_end() if slate["user_id"] == "busy"]
    assert [item for item in item_ids(slate) if item[:3] == "tea"] == ["tea-4"]


@pytest.mark.parametrize("codec", ["gzip", "snappy", "lz4", "zstd"])
def test_keys_partitions_and_compression_do_not_matter(cluster, codec):
    producer = cluster.broker.producer(compression_type=codec, linger_ms=50)
    for number in range(240):
        key = [None, b"\xff", str(number)][number % 3]
        event = as_bytes(click(f"{codec}-{number % 5}", "tea-1", event_type=codec))
        producer.produce(cluster.topic("events"), event, key, partition=number % 8)
    producer.flush(PATIENCE)
    wait_for_type(cluster, codec, 240)


def test_aborted_transactions_are_not_learned(cluster):
    producer = cluster.broker.producer(transactional_id=uuid.uuid4().hex)
    producer.init_transactions(PATIENCE)
    for name, end in ("aborted", producer.abort_transaction), ("kept", producer.commit_transaction):
        producer.begin_transaction()
        event = as_bytes(click("cy", "tea-1", event_type=name))
        producer.produce(cluster.topic("events"), event, partition=0)
        producer.flush(PATIENCE)
        end(PATIENCE)
    wait_for_type(cluster, "kept", 1)
    assert "aborted" not in cluster.workers[0].stats()["event_types"]


def test_bad_records_become_dead_letters_and_stop_nothing(cluster):
    oversized = as_bytes(click("u", "tea-1", padding="x" * 900_000))
    bad_events = {
        b"{oops": "malformed",
        b'{"user_id": "\xff", "item_id": "a"}': "UTF-8",
        b"[" * 10_000: "",
        None: "no value",
        b'{"user_id": "u"}': "item_id",
        as_bytes(click("u", "a", timestamp="2099-01-01")): "ahead of the clock",
        oversized: "too large",
    }
    bad_requests = {b'{"user_id": "u", "k": -1}': "`k`", b'{"user_id": "u", "after": "x"}': "after"}
    cluster.produce("log", [b"not from a worker"])
    cluster.produce("events", [*bad_events, click("u", "tea-1", event_type="next")], partition=3)
    cluster.produce("requests", [*bad_requests, {"user_id": "u", "request_id": 7}], partition=3)
    wait_for_type(cluster, "next", 1)
    slates_of(cluster.reader("recommendations"), 1, request_id=7)

    letters = cluster.reader("dead-letters").take(9)
    letters.sort(key=lambda letter: (letter["topic"], letter["offset"]))
    for letter, (value, cause) in zip(letters, (bad_events | bad_requests).items(), strict=True):
        assert cause in letter["error"]
        assert letter["topic"] == cluster.topic("events" if value in bad_events else "requests")
        assert (letter["partition"], letter["size"]) == (3, len(value or b""))
    assert letters[0]["value"] == "{oops"
    assert letters[6]["offset"] - letters[0]["offset"] == 6

    shown = cluster.run("tail", "dead-letters", "--from-start", "--count", 9).stdout.splitlines()
    assert sorted(map(str, map(json.loads, shown))) == sorted(map(str, letters))


def test_batches_larger_than_a_kafka_record_are_split(cluster):
    shown = [{"kind": "impression", "user_id": "wide", "items": [*range(1000)]}] * 40
    before = cluster.workers[0].stats()
    assert cluster.workers[0].ok("/v1/events", shown)["accepted"] == 40
    cluster.produce("events", [*shown, click("u", "tea-1", event_type="end")], partition=0)
    wait_for_type(cluster, "end", 1)
    wait_for_events(cluster.workers, before["events"] + 1)
    assert cluster.workers[1].stats()["impressions"] == before["impressions"] + 80
