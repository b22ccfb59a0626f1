"""How data folders and topics come to belong together, and which are refused."""

import json
import signal

import pytest
from cluster import PASSWORD, USERNAME, Cluster, wait_for_events, wait_until_balanced
from confluent_kafka import TopicPartition
from confluent_kafka.admin import (
    ConfigResource,
    ScramCredentialInfo,
    ScramMechanism,
    UserScramCredentialUpsertion,
)
from processes import click, free_ports, tidefeed, two_tastes, wait_for

from tidefeed import Recommender, StorageError
from tidefeed.config import load_config
from tidefeed.errors import BrokerError
from tidefeed.streams.kafka.stores import open_store
from tidefeed.streams.kafka.topics import ensure_topics


def config_of(cluster, **kafka):
    return load_config({"kafka": {"brokers": cluster.address, "prefix": cluster.prefix, **kafka}})


def refusal(cluster, name, **settings):
    result = cluster.run("serve", "--data", cluster.folder / name, "--port", 0, **settings)
    assert result.returncode == 1
    assert "Traceback" not in result.stderr
    return result.stderr


def truncate_log(cluster, offset):
    partition = TopicPartition(cluster.topic("log"), 0, offset)
    for deleted in cluster.broker.admin.delete_records([partition]).values():
        deleted.result()


def test_a_single_machines_folder_starts_a_cluster_and_no_other_joins(cluster):
    for name, events in ("a", two_tastes()), ("stranger", [click("u", "x")]):
        with Recommender(cluster.folder / name) as alone:
            alone.ingest(events)
    a = cluster.launch("a").ready()
    b = cluster.launch("b").ready()
    b.ok("/v1/events", click("ann", "tea-0"))
    assert [item[:3] for item in b.items("ann", k=2)] == ["tea", "tea"]
    assert "has a log of its own" in refusal(cluster, "stranger")
    assert len(set(cluster.final_digests([a, b]))) == 1

    assert json.loads(tidefeed("stats", "--data", b.data, "--json").stdout)["events"] == 201
    with pytest.raises(StorageError, match="--kafka"):
        Recommender(a.data)
    with Cluster(cluster.broker, cluster.folder) as other:
        assert "belongs to another log" in refusal(other, "b")


def test_empty_and_outdated_folders_join_after_the_log_is_truncated(cluster):
    cluster.settings["kafka_snapshot_minutes"] = 0.01
    a, b = cluster.start("a", "b")
    assert b.stop() == 0
    cluster.produce("events", two_tastes())
    wait_for_events([a], 200)
    end = cluster.log_offsets().stop
    a.wait_for(lambda: f"snapshot at log position {end}\n" in a.output)
    truncate_log(cluster, end)
    cluster.produce("events", [click("ann", "tea-0")])
    workers = [a, *(worker.ready() for worker in [cluster.launch("b"), cluster.launch("c")])]
    wait_for_events(workers, 201)
    assert [worker.stats()["events"] for worker in workers] == [201] * 3
    assert [item[:3] for item in workers[2].items("ann", k=2)] == ["tea", "tea"]
    assert len(set(cluster.final_digests(workers))) == 1

    nowhere = cluster.folder / "no-snapshots"
    assert "no snapshot reaches" in refusal(cluster, "d", kafka_snapshot_folder=nowhere)


def test_the_latest_workers_settings_apply_to_all(cluster):
    (a,) = cluster.start("a")
    b = cluster.launch("b", learning_daily_events_per_user=3).ready()
    wait_until_balanced([a, b])
    a.ok("/v1/events", [click("bot", f"item-{number}") for number in range(10)])
    assert a.stats()["capped_events"] == 7
    assert len(set(cluster.final_digests([a, b]))) == 1


@pytest.mark.parametrize("folder", [None, "{}/snapshots", "memory://snapshots"])
def test_stores_keep_the_named_files_whole(cluster, folder):
    config = config_of(cluster, snapshot_folder=folder and folder.format(cluster.folder))
    ensure_topics(config)
    store, archive = open_store(config.kafka, cluster.prefix, "models"), cluster.folder / "archive"
    assert store.names() == set()
    for position in (9, 10, 11):
        archive.write_bytes(bytes([position]) * 2_500_000)
        store.put(str(position), archive)
    store.prune({"10", "11"})
    assert store.names() == {"10", "11"}
    assert open_store(config.kafka, "another-log", "models").names() == set()
    assert open_store(config.kafka, cluster.prefix, "snapshots").names() == set()
    with pytest.raises(StorageError, match="9"):
        store.get("9", archive)
    store.get("10", archive)
    assert archive.read_bytes() == bytes([10]) * 2_500_000


def test_topics_are_created_as_the_settings_say(cluster):
    found = ensure_topics(config_of(cluster, partitions=3))
    assert {name.removeprefix(cluster.prefix): found[name].partitions for name in found} == {
        ".events": 3,
        ".requests": 3,
        ".recommendations": 3,
        ".dead-letters": 8,
        ".log": 1,
        ".snapshots": 2,
        ".models": 2,
    }
    log = ConfigResource("topic", cluster.topic("log"))
    settings = cluster.broker.admin.describe_configs([log])[log].result()
    assert settings["retention.ms"].value == str(90 * 86_400_000)
    assert settings["retention.bytes"].value == str(10**10)
    assert ensure_topics(config_of(cluster)) == found


@pytest.mark.parametrize(
    ("name", "topic", "cause"),
    [
        ("log", {"partitions": 2}, "has 2 partitions and needs 1"),
        ("log", {"retention_ms": "60000"}, "has retention.ms=60000 and needs 7776000000 or more"),
        ("log", {"max_message_bytes": "5000"}, "has max.message.bytes=5000"),
        ("events", {"partitions": 4, "cleanup_policy": "compact"}, "is compacted"),
        ("requests", {}, "has 1 partitions and needs 4"),
        ("snapshots", {"partitions": 2}, "has retention.ms=604800000 and needs -1"),
    ],
)
def test_a_topic_that_does_not_fit_is_a_clear_error(cluster, name, topic, cause):
    cluster.broker.create(cluster.topic(name), **topic)
    with pytest.raises(BrokerError, match=f"the topic {cluster.topic(name)} {cause}"):
        ensure_topics(config_of(cluster, partitions=4))


def test_no_broker_is_a_clear_error(cluster):
    cluster.address = f"127.0.0.1:{free_ports(1)[0]}"
    cause = refusal(cluster, "a", kafka_connect_seconds=0.5)
    assert f"error: cannot connect to Kafka at {cluster.address}" in cause


def secure(cluster, mechanism):
    cluster.address = cluster.broker.secure_address
    cluster.settings |= {
        "kafka_tls": "true",
        "kafka_tls_ca_file": cluster.broker.certificate,
        "kafka_sasl_mechanism": mechanism,
        "kafka_sasl_username": USERNAME,
        "kafka_sasl_password": PASSWORD,
    }


@pytest.mark.parametrize("mechanism", ["PLAIN", "SCRAM-SHA-512"])
def test_tls_and_sasl_reach_every_client(cluster, mechanism):
    scram = ScramCredentialInfo(ScramMechanism.SCRAM_SHA_512, 4096)
    account = UserScramCredentialUpsertion(USERNAME, scram, PASSWORD.encode())
    cluster.broker.admin.alter_user_scram_credentials([account])[USERNAME].result()
    secure(cluster, mechanism)
    (worker,) = cluster.start("a", kafka_push=True)
    (cluster.folder / "events.csv").write_text("user_id,item_id\nann,tea\n")
    assert cluster.run("send", cluster.folder / "events.csv").stdout == "Sent 1 event.\n"
    assert json.loads(cluster.run("tail", "--from-start", "--count", 1).stdout)["user_id"] == "ann"
    wait_for(lambda: "saved a snapshot" in worker.output)
    assert worker.stop(signal.SIGINT) == 0
    assert PASSWORD not in worker.output + repr(config_of(cluster, **credentials(mechanism)))


def credentials(mechanism):
    return {"sasl_mechanism": mechanism, "sasl_username": USERNAME, "sasl_password": PASSWORD}


def test_a_wrong_password_or_an_unknown_certificate_is_refused(cluster):
    secure(cluster, "PLAIN")
    cluster.settings["kafka_connect_seconds"] = 2
    cause = refusal(cluster, "a", kafka_sasl_password="not-the-password")
    assert "error: cannot connect" in cause
    assert "not-the-password" not in cause
    del cluster.settings["kafka_tls_ca_file"]
    assert "CERTIFICATE_VERIFY_FAILED" in refusal(cluster, "a")
