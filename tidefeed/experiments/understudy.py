"""A second engine, which learns the log again to be asked about each slate at its moment."""

from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from tidefeed.config import Config, Training
from tidefeed.config.experiments import Randomise
from tidefeed.engine import Engine
from tidefeed.errors import InputError
from tidefeed.serving.messages import RecommendRequest
from tidefeed.state.memory import Memory
from tidefeed.streams.records import Activation, Part, Record, Served, Settings

_NO_START = (
    "the log's start is gone, so the replay learned from less than the live engine, "
    "and began with today's catalogue"
)
_NO_MODEL = "the replay went without a trained model that served in the log but cannot be reused"


class Choice(NamedTuple):
    picks: list[str]  # from each pool, the item that the new config ranks first
    own: list[str]  # what it would have put in those slots, given a free hand


class Understudy:
    def __init__(self, engine: Engine, live: Memory, is_whole: bool) -> None:
        self.engine, self._live = engine, live
        self.caveats: set[str] = set()  # what the live engine had and this one lacks
        self._learn([engine.wanted_settings])
        if untrained := set(engine.settings.models) - set(live.notes.settings.models):
            self.caveats.add(
                f"the replay trains no model, so it lacks {', '.join(sorted(untrained))}"
            )
        if not is_whole:
            self._copy_catalogue()

    def _copy_catalogue(self) -> None:
        """What was served was in stock then, whatever it is now."""
        self.caveats.add(_NO_START)
        catalogue = self._live.catalogue
        for number in range(1, len(catalogue.ids)):
            self._learn([replace(catalogue.entry(number), available=True)])

    def follow(self, records: Iterable[Record], slate_ids: Iterable[str]) -> Iterator[Served]:
        """Learn the records, pausing at each of these slates with only the rows before it known."""
        wanted = set(slate_ids)
        for record in records:
            waiting: list[Part] = []
            for part in record.parts:
                if isinstance(part, Served) and part.slate_id in wanted:
                    wanted.remove(part.slate_id)
                    self._learn(waiting)
                    yield part
                elif isinstance(part, Activation) and part.model in self.engine.settings.models:
                    self._learn(waiting)
                    if not self._borrow(part):
                        self.caveats.add(_NO_MODEL)
                        continue
                waiting += [] if isinstance(part, Settings) else [part]
            self._learn(waiting)
            if not wanted:
                return

    def choose(self, served: Served) -> Choice | None:
        if served.draws is None:
            return None
        pools = served.draws.pools
        request = msgspec.json.decode(served.draws.request, type=_Asked)
        request.now, request.record = served.time, False
        try:
            order = own = self._ask(request)
        except InputError:
            if request.after is None:
                raise
            return None  # the page before this one is no longer in the log
        if not all(set(pool) & set(own) for pool in pools):
            pooled: list[str | int] = [item for pool in pools for item in pool]
            order = own + self._ask(replace(request, candidates=pooled, k=len(pooled)))
        picks = [next((item for item in order if item in pool), pool[0]) for pool in pools]
        return Choice(picks, own[: len(pools)])

    def _ask(self, request: RecommendRequest) -> list[str]:
        return [item.item_id for item in self.engine.answer(request)[0].items]

    def _borrow(self, version: Activation) -> bool:
        """A model can be used if its file is still kept and the items have the same numbers."""
        file, memory = self._live.models.files.path(version.checksum), self.engine.memory
        ids = memory.catalogue.ids
        if not file.exists() or ids != self._live.catalogue.ids[: len(ids)]:
            return False
        link = memory.models.files.path(version.checksum)
        link.parent.mkdir(exist_ok=True)
        link.unlink(missing_ok=True)
        link.symlink_to(file.resolve())
        return True

    def _learn(self, parts: list[Part]) -> None:
        """Empties `parts`."""
        if parts:
            self.engine.learn(Record(0.0, parts))
            parts.clear()
        if self.engine.checkpoint_due:
            self.engine.checkpoint()


class _Asked(RecommendRequest, kw_only=True, forbid_unknown_fields=False):
    """A request from the topic has an id as well."""


@contextmanager
def open_understudy(config: Config | None, live: Memory, is_whole: bool) -> Iterator[Understudy]:
    """With no config, its online models learn as the live engine's do."""
    held = live.notes.settings
    config = config or Config(
        weights=held.weights,
        learning=held.learning,
        retention=held.retention,
        training=Training(models=()),
    )
    plain = replace(config, experiments={}, randomise=Randomise())
    with (
        TemporaryDirectory(prefix="tidefeed-") as folder,
        closing(Engine(Path(folder, "state"), plain)) as engine,
    ):
        yield Understudy(engine, live, is_whole)
