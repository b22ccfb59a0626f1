"""A real Kafka broker and the workers of a cluster, driven by confluent-kafka."""

import json
import signal
import subprocess
import time
import uuid
from contextlib import ExitStack, closing

from confluent_kafka import Consumer, KafkaException, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic
from processes import PATIENCE, ROOT, Process, Server, free_ports, tidefeed, wait_for

from tidefeed import Recommender

RUN_KAFKA = ROOT / "infra/kafka/run"
USERNAME, PASSWORD = "worker", "only-for-this-test"


class Broker(ExitStack):
    """With `secure`, it also has a listener that needs TLS and SASL."""

    def __init__(self, folder, secure=False):
        super().__init__()
        port, controller, secure_port = free_ports(3)
        self.address, self.secure_address = f"127.0.0.1:{port}", f"127.0.0.1:{secure_port}"
        self.client = {"bootstrap.servers": self.address, "log_level": 0}
        self.certificate, self._log = folder / "broker.pem", folder / "kafka.log"
        self._command = [RUN_KAFKA, "--port", port, "--controller-port", controller]
        self._command += ["--dir", folder / "kafka"]
        properties = {"group.min.session.timeout.ms": 1000}
        if secure:
            properties |= self._secure_listener(folder / "broker.p12", controller)
        for key, value in properties.items():
            self._command += ["--set", f"{key}={value}"]

    def _secure_listener(self, keystore, controller):
        keytool = ["keytool", "-keystore", keystore, "-storepass", PASSWORD, "-alias", "broker"]
        names = ["-dname", "CN=broker", "-ext", "san=ip:127.0.0.1"]
        subprocess.run([*keytool, "-genkeypair", "-keyalg", "EC", *names], check=True)
        subprocess.run([*keytool, "-exportcert", "-rfc", "-file", self.certificate], check=True)
        login = "org.apache.kafka.common.security.{}LoginModule required {};".format
        return {
            "listeners": f"CLIENT://{self.address},SECURE://{self.secure_address},"
            f"CONTROLLER://127.0.0.1:{controller}",
            "listener.security.protocol.map": "CLIENT:PLAINTEXT,SECURE:SASL_SSL,"
            "CONTROLLER:PLAINTEXT",
            "ssl.keystore.location": keystore,
            "ssl.keystore.password": PASSWORD,
            "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-512",
            "listener.name.secure.plain.sasl.jaas.config": login(
                "plain.Plain", f'user_{USERNAME}="{PASSWORD}"'
            ),
            "listener.name.secure.scram-sha-512.sasl.jaas.config": login("scram.Scram", ""),
        }

    def start(self):
        self.process = self.enter_context(Process(self._command, self._log))
        self.admin = AdminClient(self.client)
        self.process.wait_for(self._answers, "the broker")
        return self

    def _answers(self):
        try:
            return self.admin.list_topics(timeout=1).brokers
        except KafkaException:
            return False

    def create(self, topic, partitions=1, **config):
        config = {key.replace("_", "."): value for key, value in config.items()}
        self.admin.create_topics([NewTopic(topic, partitions, config=config)])[topic].result()
        wait_for(lambda: topic in self.topics(), "the topic")

    def topics(self):
        return self.admin.list_topics(timeout=PATIENCE).topics

    def producer(self, **options):
        options = {key.replace("_", "."): value for key, value in options.items()}
        return Producer(self.client | {"enable.idempotence": True} | options)

    def produce(self, topic, values, **options):
        producer = self.producer()
        for value in values:
            producer.produce(topic, as_bytes(value), **options)
        assert producer.flush(PATIENCE) == 0

    def reader(self, topic):
        return Reader(self, topic)


def as_bytes(value):
    return json.dumps(value).encode() if isinstance(value, dict) else value


class Reader:
    """Everything in a topic, from its start."""

    def __init__(self, broker, topic):
        # A query for offsets waits behind the fetch before it.
        options = {"group.id": "-", "enable.auto.commit": False, "fetch.wait.max.ms": 20}
        self.consumer = Consumer(broker.client | options)
        numbers = broker.topics()[topic].partitions
        self.partitions = [TopicPartition(topic, number, 0) for number in numbers]
        self.consumer.assign(self.partitions)
        self.messages, self.values = [], []

    def until(self, condition, what="records"):
        """Read until `condition` holds for the values so far, and return them."""
        deadline = time.monotonic() + PATIENCE
        while not condition(self.values):
            assert time.monotonic() < deadline, f"gave up waiting for {what}: {self.values[-5:]}"
            polled = [one for one in self.consumer.consume(10_000, 0.05) if not one.error()]
            self.messages += polled
            self.values += [json.loads(message.value()) for message in polled]
        return self.values

    def take(self, count):
        return self.until(lambda values: len(values) >= count, f"{count} records")

    def to_the_end(self):
        return self.take(sum(self.consumer.get_watermark_offsets(p)[1] for p in self.partitions))


def wait_for_model(workers, other_than=None):
    """Wait until all serve with one version, and return its name."""

    def common():
        first, *others = (worker.stats()["models"].get("sasrec") for worker in workers)
        return first != other_than and set(others) <= {first} and first

    return workers[0].wait_for(common, "a version")


class Cluster(ExitStack):
    """Workers under a topic prefix of their own. `settings` are named as in `kafka_push`."""

    def __init__(self, broker, folder, **settings):
        super().__init__()
        self.broker, self.folder = broker, folder
        self.address = broker.address
        self.prefix = f"t{uuid.uuid4().hex[:8]}"
        self.settings = {"kafka_prefix": self.prefix, "kafka_session_seconds": 4} | settings

    def topic(self, name):
        return f"{self.prefix}.{name}"

    def launch(self, name, *flags, **settings):
        flags = ("--kafka", self.address, *flags)
        return self.enter_context(Server(self.folder / name, *flags, **self.settings | settings))

    def start(self, *names, **settings):
        """Start workers together, and wait until they share the partitions."""
        workers = [self.launch(name, **settings) for name in names]
        wait_until_balanced([worker.ready() for worker in workers])
        return workers

    def run(self, *arguments, **settings):
        return tidefeed(*arguments, "--kafka", self.address, **self.settings | settings)

    def produce(self, name, values, **options):
        self.broker.produce(self.topic(name), values, **options)

    def reader(self, name):
        return self.broker.reader(self.topic(name))

    def log_offsets(self):
        reader = self.reader("log")
        return range(*reader.consumer.get_watermark_offsets(reader.partitions[0], PATIENCE))

    def wait_until_committed(self, name):
        """Wait until the group named after the prefix has committed all of a topic."""
        topic = self.topic(name)
        partitions = [TopicPartition(topic, n) for n in self.broker.topics()[topic].partitions]
        with closing(Consumer(self.broker.client | {"group.id": self.prefix})) as group:
            ends = [group.get_watermark_offsets(one, PATIENCE)[1] for one in partitions]

            def committed():
                return [max(one.offset, 0) for one in group.committed(partitions, PATIENCE)]

            wait_for(lambda: committed() == ends, f"the offsets of {topic}")

    def wait_until_idle(self, workers):
        def all_at_the_end():
            end = self.log_offsets().stop
            return all(worker.stats()["kafka"]["log_position"] == end for worker in workers)

        self.wait_until_committed("requests")
        for worker in workers:  # an event takes the worker's unrecorded slates along
            worker.ok("/v1/events", {"kind": "user", "user_id": "last"})
        wait_for(all_at_the_end, "the replicas")

    def final_digests(self, workers):
        """Stop the workers at one log position, and hash the state that each leaves."""
        self.wait_until_idle(workers)
        assert [worker.stop(signal.SIGTERM) for worker in workers] == [0] * len(workers)
        return [digest_of(worker.data) for worker in workers]


def digest_of(folder):
    with Recommender(folder, read_only=True) as recommender:
        return recommender.engine.memory.store.digest()


def wait_until_balanced(workers):
    def is_balanced():
        shares = [worker.stats()["kafka"]["partitions"] for worker in workers]
        owned = [partition for share in shares for partition in share]
        return all(shares) and len(owned) == len(set(owned))

    wait_for(is_balanced, "a rebalance")


def wait_for_events(workers, count):
    for worker in workers:
        worker.wait_for(lambda: worker.stats()["events"] >= count, f"{count} events")  # noqa: B023
