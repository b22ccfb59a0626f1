"""The topics of a cluster: their names, how they are created, and what they must be like."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, Self

from kafka.admin import ConfigResource
from kafka.errors import TopicAlreadyExistsError, for_code

from tidefeed.config import Config, Kafka
from tidefeed.errors import BrokerError, ConfigError
from tidefeed.streams.kafka.clients import broker_errors, open_admin
from tidefeed.streams.times import DAY

DEFAULT_PARTITIONS = 8
# Kafka's default limit is a little over this, and hosted clusters seldom allow more.
MAX_VALUE_BYTES = 1_000_000
_BATCH_OVERHEAD = 1000
UNLIMITED = -1


class Topics(NamedTuple):
    events: str
    requests: str
    recommendations: str
    dead_letters: str
    log: str
    snapshots: str
    models: str

    @classmethod
    def of(cls, settings: Kafka) -> Self:
        return cls(*(f"{settings.prefix}.{name.replace('_', '-')}" for name in cls._fields))

    def full_name(self, name: str) -> str:
        """`dead-letters` stands for this cluster's topic. Other names stand for themselves."""
        return str(self._asdict().get(name.replace("-", "_"), name))


class Described(NamedTuple):
    id: str  # new when a topic is deleted and created again, as its offsets start over
    partitions: int


class _Needs(NamedTuple):
    partitions: int | None  # None: any number will do
    at_least: Mapping[str, int] = {}
    may_compact: bool = False


def _needs(config: Config) -> dict[str, _Needs]:
    topics, partitions = Topics.of(config.kafka), config.kafka.partitions
    large = {"max.message.bytes": MAX_VALUE_BYTES + _BATCH_OVERHEAD}
    log_retention = {
        "retention.ms": int(config.storage.log_days * DAY * 1000),
        "retention.bytes": int(config.storage.log_gigabytes * 1e9),
    }
    forever = dict.fromkeys(log_retention, UNLIMITED)
    return {
        topics.events: _Needs(partitions),
        topics.requests: _Needs(partitions),
        topics.recommendations: _Needs(partitions, large, may_compact=True),
        topics.dead_letters: _Needs(None, large, may_compact=True),
        topics.log: _Needs(1, large | log_retention),
        topics.snapshots: _Needs(2, large | forever),
        topics.models: _Needs(2, large | forever),
    }


def ensure_topics(config: Config, only: str | None = None) -> dict[str, Described]:
    """Create Tidefeed's topics where they are missing, check them, and describe the sources too."""
    needs, sources = _needs(config), [source.topic for source in config.kafka.sources]
    for topic in needs.keys() & sources:
        raise ConfigError(f"bad setting: `kafka.sources` names {topic}, which is Tidefeed's own")
    if only:
        needs, sources = {only: needs[only]}, []
    with broker_errors(), open_admin(config.kafka) as admin:
        existing = set(admin.list_topics())
        for topic in set(sources) - existing:
            raise BrokerError(f"the source topic {topic} does not exist, or may not be described")
        _create(admin, {name: needs[name] for name in needs.keys() - existing}, config.kafka)
        admin.wait_for_topics([*needs, *sources], timeout_ms=60_000)
        found = {
            topic["name"]: Described(topic["topic_id"], len(topic["partitions"]))
            for topic in admin.describe_topics([*needs, *sources])
        }
        resources = [ConfigResource("TOPIC", name) for name in needs]
        described = admin.describe_configs(resources, config_filter="all")["topic"]
    faults = [
        f"the topic {name} {fault}"
        for name in needs
        for fault in _mismatches(needs[name], found[name].partitions, described.get(name, {}))
    ]
    if faults:
        raise BrokerError("; ".join(faults) + ". Change that, or choose another `kafka.prefix`")
    return found


def _create(admin: Any, missing: Mapping[str, _Needs], settings: Kafka) -> None:
    if not missing:
        return
    replicas = settings.replicas or min(3, len(admin.describe_cluster()["brokers"]))
    # An acknowledged write is then on two brokers, and one of three may still be down.
    common = {"cleanup.policy": "delete", "min.insync.replicas": 2 if replicas > 2 else 1}
    plans = {
        name: {
            "num_partitions": needs.partitions or DEFAULT_PARTITIONS,
            "replication_factor": replicas,
            "configs": {key: str(value) for key, value in {**common, **needs.at_least}.items()},
        }
        for name, needs in missing.items()
    }
    for topic in admin.create_topics(plans, raise_errors=False)["topics"]:
        # Workers that start together race to create the topics.
        if topic["error_code"] not in (0, TopicAlreadyExistsError.errno):
            cause = topic["error_message"] or for_code(topic["error_code"]).__name__
            raise BrokerError(f"cannot create the topic {topic['name']}: {cause}")


def _mismatches(needs: _Needs, partitions: int, described: Mapping[str, Any]) -> Iterator[str]:
    if needs.partitions not in (None, partitions):
        yield f"has {partitions} partitions and needs {needs.partitions}"
    if not described:
        yield "does not show its settings, which needs the DescribeConfigs permission"
        return
    if "compact" in described["cleanup.policy"]["value"] and not needs.may_compact:
        yield "is compacted, which drops records, and needs cleanup.policy=delete"
    for key, least in needs.at_least.items():
        value = int(described[key]["value"])
        if value != UNLIMITED and (value < least or least == UNLIMITED):
            yield f"has {key}={value} and needs {least}{' or more' * (least != UNLIMITED)}"
