"""The settings of a cluster."""

from typing import Annotated, Any, Literal

from msgspec import Meta

from tidefeed.config.fields import Positive, Section

TopicName = Annotated[str, Meta(pattern=r"^[A-Za-z0-9._-]{1,230}$")]
Plain = str | int | bool


class Source(Section, frozen=True):
    """A topic that others own, and how its JSON records become events."""

    topic: TopicName
    start: Literal["earliest", "latest"] = "earliest"
    columns: dict[str, str] = {}
    constants: dict[str, Any] = {}
    where: dict[str, Plain | list[Plain]] = {}
    event_types: dict[str, str] = {}
    timezone: str = "UTC"
    time_format: str | None = None


class Kafka(Section, frozen=True):
    brokers: Annotated[str, Meta(pattern=r"^([^\s,/@]+:\d{1,5}(, ?|$))*$")] = ""
    prefix: TopicName = "tidefeed"
    partitions: Annotated[int, Meta(ge=1, le=1024)] | None = None
    replicas: Annotated[int, Meta(ge=1, le=16)] | None = None
    sources: tuple[Source, ...] = ()
    push: bool = False
    push_k: Annotated[int, Meta(ge=1, le=100)] = 10
    snapshot_folder: str | None = None
    snapshot_minutes: Positive = 60.0
    connect_seconds: Annotated[float, Meta(gt=0, le=3600)] = 30.0
    session_seconds: Annotated[float, Meta(ge=1, le=300)] = 10.0
    stall_seconds: Annotated[float, Meta(ge=1, le=3600)] = 30.0
    tls: bool = False
    tls_ca_file: str | None = None
    tls_cert_file: str | None = None
    tls_key_file: str | None = None
    sasl_mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"] | None = None
    sasl_username: str | None = None
    sasl_password: str | None = None

    def __post_init__(self) -> None:
        sasl = (self.sasl_mechanism, self.sasl_username, self.sasl_password)
        if any(sasl) and not all(sasl):
            raise ValueError("`sasl_mechanism`, `sasl_username` and `sasl_password` go together")
        if (self.tls_ca_file or self.tls_cert_file or self.tls_key_file) and not self.tls:
            raise ValueError("the `tls_*` files need `tls = true`")
        if len({source.topic for source in self.sources}) < len(self.sources):
            raise ValueError("`sources` names a topic twice")

    def __repr__(self) -> str:
        """Leaves out the password."""
        return f"Kafka(brokers={self.brokers!r}, prefix={self.prefix!r}, ...)"
