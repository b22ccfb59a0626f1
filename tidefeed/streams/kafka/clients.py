"""How every client reaches the brokers. kafka-python and aiokafka name these options alike."""

import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import aiokafka.errors
import kafka.errors
from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer

from tidefeed.config import Kafka
from tidefeed.errors import BrokerError, ConfigError


def connection(settings: Kafka) -> dict[str, Any]:
    if not settings.brokers:
        raise ConfigError("name a broker with --kafka HOST:PORT or the setting `kafka.brokers`")
    options: dict[str, Any] = {
        "bootstrap_servers": [broker.strip() for broker in settings.brokers.split(",")],
        "client_id": settings.prefix,
        "security_protocol": "SSL" if settings.tls else "PLAINTEXT",
        "ssl_context": _tls_context(settings) if settings.tls else None,
    }
    if settings.sasl_mechanism:
        options |= {
            "security_protocol": f"SASL_{options['security_protocol']}",
            "sasl_mechanism": settings.sasl_mechanism,
            "sasl_plain_username": settings.sasl_username,
            "sasl_plain_password": settings.sasl_password,
        }
    return options


def _tls_context(settings: Kafka) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=settings.tls_ca_file)
        if settings.tls_cert_file:
            context.load_cert_chain(settings.tls_cert_file, settings.tls_key_file)
    except OSError as error:
        raise ConfigError(f"cannot load the files that `kafka.tls_*` name: {error}") from None
    return context


def _open(kind: Any, settings: Kafka, **options: Any) -> Any:
    patience = int(settings.connect_seconds * 1000)
    try:
        return kind(**connection(settings), bootstrap_timeout_ms=patience, **options)
    except kafka.errors.KafkaError as error:
        raise BrokerError(
            f"cannot connect to Kafka at {settings.brokers}; "
            f"check the address and the TLS and SASL settings ({error})"
        ) from None


def open_admin(settings: Kafka) -> Any:
    return _open(KafkaAdminClient, settings)


def open_producer(settings: Kafka, **options: Any) -> Any:
    """It is idempotent and waits for all replicas, as is kafka-python's default."""
    return _open(KafkaProducer, settings, allow_auto_create_topics=False, **options)


def open_reader(settings: Kafka) -> Any:
    """A consumer in no group, so it disturbs none."""
    return _open(
        KafkaConsumer,
        settings,
        allow_auto_create_topics=False,
        auto_offset_reset="earliest",
        enable_auto_commit=False,
        isolation_level="read_committed",
        max_poll_records=10_000,
    )


@contextmanager
def broker_errors() -> Iterator[None]:
    try:
        yield
    except (kafka.errors.KafkaError, aiokafka.errors.KafkaError) as error:
        raise BrokerError(f"Kafka: {error}") from None
