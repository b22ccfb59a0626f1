"""Settings and their defaults: one TOML file, then `TIDEFEED_*` variables, then flags."""

import os
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from tidefeed.errors import ConfigError

ENV_PREFIX = "TIDEFEED_"

Action = Literal["view", "click", "like", "cart", "purchase", "rating", "skip", "dislike"]
Share = Annotated[float, Meta(ge=0, le=1)]
Positive = Annotated[float, Meta(gt=0, le=1e9)]
Count = Annotated[int, Meta(ge=1, le=10**9)]
Weight = Annotated[float, Meta(ge=-100, le=100)]


class Section(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    pass


class Weights(Section, frozen=True):
    """What each action says of a user's interest. A negative weight counts against the item."""

    view: Weight = 1.0
    click: Weight = 1.5
    like: Weight = 2.5
    cart: Weight = 4.0
    purchase: Weight = 6.0
    rating: Weight = 2.0
    skip: Weight = -0.5
    dislike: Weight = -3.0


class Learning(Section, frozen=True):
    """Settings that shape the state. A change is written to the log and applies from there on."""

    event_types: dict[str, Action] = {}
    session_minutes: Positive = 30.0
    attribution_minutes: Positive = 24 * 60.0
    lowest_rating: Annotated[float, Meta(ge=-1e6, le=1e6)] | None = None
    highest_rating: Annotated[float, Meta(ge=-1e6, le=1e6)] | None = None
    daily_events_per_user: Count = 500
    bandit_per_group: bool = False

    def __post_init__(self) -> None:
        low, high = self.lowest_rating, self.highest_rating
        if (low, high) != (None, None) and (low is None or high is None or low >= high):
            raise ValueError("`lowest_rating` and `highest_rating` go together, the first lower")


class Explore(Section, frozen=True):
    policy: Literal["thompson", "ucb", "epsilon-greedy"] = "thompson"
    share: Share = 0.04
    epsilon: Share = 0.3


class Diversity(Section, frozen=True):
    kernel: Literal["rbf", "gram", "off"] = "rbf"
    mode: Literal["sliding", "block"] = "sliding"
    window: Annotated[int, Meta(ge=1, le=64)] = 6
    temperature: Annotated[float, Meta(ge=0.01, le=100)] = 1.0
    alpha: Annotated[float, Meta(ge=0, le=10)] = 0.9
    sigma: Annotated[float, Meta(ge=0.01, le=100)] = 0.25


class Training(Section, frozen=True):
    model: Literal["sasrec", "bert4rec"] = "sasrec"
    two_tower: bool = False
    seconds: Positive = 90.0
    steps: Count | None = None
    megabytes: Positive = 4096.0
    automatic: bool = True
    every_minutes: Positive = 60.0
    every_events: Count = 100_000
    least_events: Count = 1000
    rest_minutes: Annotated[float, Meta(ge=0, le=1e9)] = 10.0


class Storage(Section, frozen=True):
    log_gigabytes: Positive = 10.0
    log_days: Positive = 90.0
    hot_users: Count = 250_000
    checkpoint_rows: Count = 500_000


class Server(Section, frozen=True):
    host: Annotated[str, Meta(min_length=1)] = "127.0.0.1"
    port: Annotated[int, Meta(ge=0, le=65535)] = 8080
    names: tuple[str, ...] = ()
    pending_megabytes: Annotated[int, Meta(ge=17, le=10**6)] = 64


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


class Config(Section, frozen=True):
    weights: Weights = Weights()
    learning: Learning = Learning()
    explore: Explore = Explore()
    diversity: Diversity = Diversity()
    training: Training = Training()
    storage: Storage = Storage()
    server: Server = Server()
    kafka: Kafka = Kafka()


ConfigSource = Config | Mapping[str, Any] | str | os.PathLike[str] | None


def load_config(source: ConfigSource = None, **flags: Mapping[str, Any]) -> Config:
    """Layer `TIDEFEED_SECTION_KEY` variables and then `flags` over a TOML file or a mapping.

    `flags` are by section, as in `server={"port": 9000}`; a value of None is a flag not given.
    A `Config` is already complete, so variables do not apply to it.
    """
    if isinstance(source, Config):
        layers = [msgspec.to_builtins(source)]
    else:
        given = _read_toml(source) if isinstance(source, str | os.PathLike) else source or {}
        layers = [given, _from_environment()]
    for section, values in flags.items():
        layers.append({section: {key: value for key, value in values.items() if value is not None}})
    merged: dict[str, Any] = {}
    for layer in layers:
        for section, values in layer.items():
            if not isinstance(values, Mapping):
                raise ConfigError(f"bad setting: `{section}` must be inside a [section]")
            merged[section] = {**merged.get(section, {}), **values}
    try:
        return msgspec.convert(merged, Config, strict=False)
    except msgspec.ValidationError as error:
        raise ConfigError(f"bad setting: {error}".replace("`$.", "`")) from None


def _read_toml(path: str | os.PathLike[str]) -> dict[str, Any]:
    try:
        return tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise ConfigError(f"cannot read the settings in {path}: {error}") from None


def _from_environment() -> dict[str, dict[str, str]]:
    sections = {field.name: field.type for field in msgspec.structs.fields(Config)}
    layer: dict[str, dict[str, str]] = {}
    for name, value in os.environ.items():
        if name.startswith(ENV_PREFIX):
            section, _, key = name.removeprefix(ENV_PREFIX).lower().partition("_")
            if section not in sections or key not in sections[section].__struct_fields__:
                raise ConfigError(f"bad setting: the variable {name} names no setting")
            layer.setdefault(section, {})[key] = value
    return layer
