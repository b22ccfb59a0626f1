"""What is replayed, and how."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, get_args

from tidefeed.config import Config
from tidefeed.config.placements import DEFAULT_PLACEMENT
from tidefeed.errors import InputError
from tidefeed.replay.timeline import Entry
from tidefeed.streams.events import MAX_LIST_LENGTH, Item

When = Literal["never", "once", "scheduled"]
MOST_SHOWINGS = 10_000_000  # a system's answers are held in memory


@dataclass(frozen=True)
class Source:
    """A log of `total` events, read once and in order, and a catalogue to learn before it."""

    total: int
    entries: Iterable[Entry]
    items: Sequence[Item] = ()


@dataclass(frozen=True)
class Plan:
    k: int = 10
    probes: int = 5000
    warm_share: float = 0.8
    seed: int | None = None  # draws the probes, which are otherwise evenly spaced
    delay: float = 0.0  # seconds from an event until it is learned
    train: When = "never"
    placement: str = DEFAULT_PLACEMENT
    ablate: bool = False

    def __post_init__(self) -> None:
        if not 1 <= self.k <= MAX_LIST_LENGTH:
            raise InputError(f"`k` must be from 1 to {MAX_LIST_LENGTH}")
        if not 1 <= self.probes <= MOST_SHOWINGS // self.k:
            raise InputError(f"`probes` must be from 1 to {MOST_SHOWINGS // self.k:,}")
        if not 0 <= self.warm_share < 1:
            raise InputError("the share that warms up must be at least 0 and under 1")
        if (self.seed or 0) < 0 or not self.delay >= 0:
            raise InputError("`seed` and `delay` must be at least 0")
        if self.train not in get_args(When):
            raise InputError(f"`train` must be one of {', '.join(get_args(When))}")


def require_fair(configs: Collection[Config], placement: str, trains: bool) -> None:
    """Refuse a comparison that would quietly measure something else than was meant."""
    known = {DEFAULT_PLACEMENT}.union(*(config.placements for config in configs))
    if placement not in known:
        raise InputError(
            f"no config has a placement {placement!r}, only {', '.join(sorted(known))}"
        )
    first, *others = ((config.training, config.ranker) for config in configs)
    if not trains and any(other != first for other in others):
        raise InputError(
            "the configs differ in [training] or [ranker], but nothing would be trained; "
            "use the option --train"
        )
