"""Which trained models serve: those that the settings turn on, each in its latest version."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime

import msgspec
import numpy as np

from tidefeed.config import Training
from tidefeed.errors import ConfigError, InputError, TidefeedError
from tidefeed.models.kernels import Array
from tidefeed.models.online import blend
from tidefeed.models.trained import MODELS, options_for
from tidefeed.state.live_model import LiveModel
from tidefeed.state.live_ranker import LiveRanker
from tidefeed.state.sequence_reader import require_servable
from tidefeed.state.trust import Seat, Trust
from tidefeed.state.versions import Live, Versions
from tidefeed.streams.records import Activation

logger = logging.getLogger(__name__)

KEPT_VERSIONS = 5  # of each model


class Roster(msgspec.Struct):
    """The part of a lineup that is state."""

    wanted: tuple[str, ...] = ()
    versions: list[Activation] = []  # in the order of their activation
    trust: Trust = msgspec.field(default_factory=Trust)


class Lineup:
    """Its owner sets `content` anew whenever that table grows."""

    def __init__(self, roster: Roster, files: Versions, mixings: Array, content: Array) -> None:
        self.roster, self.files, self.mixings, self.content = roster, files, mixings, content
        self.past = np.zeros(1, blend.LESSON)  # scratch space for a request's
        self.seats: dict[str, Seat] = {}
        self.in_use: dict[str, str] = {}  # by model, the name of the version that is loaded
        self.ranker: LiveRanker | None = None
        self._loaded: dict[str, Live] = {}  # by checksum
        self.load(self.active().values())

    def active(self, wanted: Iterable[str] | None = None) -> dict[str, Activation]:
        """By model, the version that is to serve, whether or not its file is at hand."""
        latest = {version.model: version for version in self.roster.versions}
        names = self.roster.wanted if wanted is None else wanted
        return {name: latest[name] for name in names if name in latest}

    def lacking(self, wanted: Iterable[str] | None = None) -> list[Activation]:
        return [one for one in self.active(wanted).values() if one.checksum not in self._loaded]

    def described(self) -> list[dict[str, object]]:
        """The kept versions, by model and newest first."""
        trust = {
            self.in_use[name]: self.roster.trust.say(seat.number)
            for name, seat in self.seats.items()
        }
        return [
            {
                "model": one.model,
                "version": one.name,
                "in_use": one.name in self.in_use.values(),
                "trained": f"{datetime.fromtimestamp(one.trained_at, UTC):%FT%TZ}",
                "events": one.events,
                "ndcg@10": round(one.ndcg, 4),
                "trust": round(trust[one.name], 2) if one.name in trust else None,
            }
            for one in sorted(self.roster.versions, key=lambda one: (one.model, -one.trained_at))
        ]

    def want(self, names: tuple[str, ...]) -> None:
        """A model that is turned off keeps its versions, and serves again once it is back on."""
        if names != self.roster.wanted:
            before, self.roster.wanted = self.roster.wanted, names
            self._reweigh({})
            self.load(one for name, one in self.active().items() if name not in before)

    def activate(self, version: Activation) -> None:
        held = [one for one in self.roster.versions if one.checksum != version.checksum]
        surplus = [one for one in held if one.model == version.model][: 1 - KEPT_VERSIONS]
        self.roster.versions = [*(one for one in held if one not in surplus), version]
        if version.blend:
            self._reweigh(version.blend)
        self.load([version] if version.model in self.roster.wanted else [])

    def load(self, versions: Iterable[Activation]) -> None:
        """A model whose file is lost is left out: lists matter more."""
        for version in [one for one in versions if one.checksum not in self._loaded]:
            try:
                model = self._loaded[version.checksum] = self.files.take(version)
            except TidefeedError as error:
                logger.error("serving without %s: %s", version.model, error)
                continue
            model.retire(np.flatnonzero(self.content["freed_by"] > version.sweeps))
            if isinstance(model, LiveModel):
                revised = np.flatnonzero(self.content["revised"] > version.footsteps)
                model.welcome(self.content, revised)
        active = [one for one in self.active().values() if one.checksum in self._loaded]
        self._loaded = {one.checksum: self._loaded[one.checksum] for one in active}
        self.in_use = {one.model: one.name for one in active}
        loaded = {one.model: self._loaded[one.checksum] for one in active}
        models = {name: one for name, one in loaded.items() if isinstance(one, LiveModel)}
        self.ranker = next((one for one in loaded.values() if isinstance(one, LiveRanker)), None)
        self.seats = {
            name: Seat(models[name], weights, number)
            for number, (name, weights) in enumerate(self.roster.trust.by_model().items())
            if name in models
        }

    def welcome(self, number: int) -> None:
        """Let the models place an item whose content has changed."""
        for seat in self.seats.values():
            seat.model.welcome(self.content, np.array([number]))

    def retire(self, numbers: Array) -> None:
        for model in self._loaded.values():
            model.retire(numbers)

    def study(self, lessons: Array, numbers: range) -> None:
        """Learn from the lessons of these numbers, which the ring must still hold."""
        if seats := list(self.seats.values()):
            for number in numbers:
                row = number % blend.LESSONS
                self.roster.trust.learn(seats, self.mixings, lessons[row : row + 1])

    def _reweigh(self, given: Mapping[str, Sequence[float]]) -> None:
        weights = {
            name: one.blend[name] for name, one in self.active().items() if name in one.blend
        }
        held = {name: row.tolist() for name, row in self.roster.trust.by_model().items()}
        known = {**weights, **held, **given}
        self.roster.trust = Trust.of({name: known[name] for name in weights})


def check_options(settings: Training) -> None:
    for name, given in settings.options.items():
        try:
            options_for(name, given)
            if name in settings.models and MODELS[name].reader is None:
                require_servable(name, given)
        except InputError as error:
            raise ConfigError(f"bad setting: {error} - at `training.options.{name}`") from None
