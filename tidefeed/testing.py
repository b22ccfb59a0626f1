"""Scenarios for your own tests, as in `scenario.user("ann").clicks("tent").sees("stove", top=5)`.

pytest loads this module in every run, so the engine is imported only once a scenario is made.
"""

import os
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import timedelta
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn, Self

import pytest

from tidefeed.errors import InputError

if TYPE_CHECKING:
    from tidefeed.config import ConfigSource
    from tidefeed.serving.messages import Slate
    from tidefeed.streams.events import Event

START = 1_704_067_200.0  # 2024-01-01, unless the first events say otherwise
File = str | os.PathLike[str]
Id = str | int


class Scenario:
    """A real recommender with a clock of its own, so that a test gives the same lists every day.

    The clock stands at the latest event. One that states no time comes a second after that.
    """

    def __init__(self, folder: File, config: "ConfigSource" = None) -> None:
        from tidefeed.recommender import Recommender

        self.recommender = Recommender(folder, config)
        self._latest: float | None = None
        self._extras = 0

    @property
    def now(self) -> float:
        return START if self._latest is None else self._latest

    def user(self, user_id: Id) -> "Visitor":
        return Visitor(self, user_id)

    def item(self, item_id: Id, **fields: Any) -> Self:
        """Describe or change an item, with the fields of an `item` event."""
        return self.ingest([{"kind": "item", "item_id": item_id, **fields}])

    def crowd(self, *item_ids: Id, users: int = 20, event_type: str = "click") -> Self:
        """Have some new users each act on these items, in this order."""
        first, self._extras = self._extras, self._extras + users
        return self.ingest(
            {"user_id": f"crowd-{number}", "item_id": item_id, "event_type": event_type}
            for number in range(first, self._extras)
            for item_id in item_ids
        )

    def wait(self, **span: float) -> Self:
        """Move the clock on, as in `wait(hours=2)`."""
        self._latest = self.now + timedelta(**span).total_seconds()
        return self

    def ingest(self, events: Iterable[Mapping[str, Any]]) -> Self:
        """Unlike a recommender, a scenario refuses all the events if one is bad."""
        from tidefeed.streams.events import validate

        valid, rejected = validate([events] if isinstance(events, Mapping) else list(events))
        if rejected:
            raise InputError(f"event {rejected[0].index} is bad: {rejected[0].error}")
        return self._learn(valid)

    def load(self, *files: File, items: File | None = None, **options: Any) -> Self:
        """Learn files as `tidefeed import` would, with options such as `columns={...}`."""
        from tidefeed.streams.files import EventFiles, FileOptions, ItemFile, Problems, read_items

        reading = FileOptions(**options)
        catalogue = read_items(Path(items), reading) if items else ItemFile([], Problems())
        with EventFiles(list(map(Path, files)), reading) as log:
            log.problems.extend(catalogue.problems)
            if log.problems.count:
                left_out = f"bad rows were left out ({log.problems.count:,})"
                warnings.warn(f"{left_out}, such as {log.problems.first[0]}", stacklevel=2)
            return self._learn(catalogue.items)._learn(log.events(10_000))

    def close(self) -> None:
        self.recommender.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _learn(self, events: Iterable["Event"]) -> Self:
        from tidefeed.recommender import EVENTS_PER_RECORD
        from tidefeed.streams.records import pack

        remaining = map(self._stamp, events)
        while chunk := list(islice(remaining, EVENTS_PER_RECORD)):
            self.recommender.commit([pack(chunk, self.now)], sync=False)
        return self

    def _stamp(self, event: Any) -> "Event":
        if hasattr(event, "timestamp"):
            event.timestamp = self.now + 1 if event.timestamp is None else event.timestamp
            self._latest = max(self._latest or event.timestamp, event.timestamp)
        stamped: Event = event
        return stamped


class Visitor:
    """One user of a scenario. Checks take `recommend`'s arguments, and change nothing."""

    def __init__(self, scenario: Scenario, user_id: Id) -> None:
        self._scenario, self._user_id = scenario, user_id

    def does(self, event_type: str, *item_ids: Id, **fields: Any) -> Self:
        common = {"user_id": self._user_id, "event_type": event_type, **fields}
        self._scenario.ingest(common | {"item_id": item_id} for item_id in item_ids)
        return self

    def views(self, *item_ids: Id) -> Self:
        return self.does("view", *item_ids)

    def clicks(self, *item_ids: Id) -> Self:
        return self.does("click", *item_ids)

    def carts(self, *item_ids: Id) -> Self:
        return self.does("cart", *item_ids)

    def buys(self, *item_ids: Id) -> Self:
        return self.does("purchase", *item_ids)

    def dislikes(self, *item_ids: Id) -> Self:
        return self.does("dislike", *item_ids)

    def slate(self, top: int = 10, **request: Any) -> "Slate":
        return self._scenario.recommender.recommend(self._user_id, top, **self._asking(request))

    def sees(self, *item_ids: Id, top: int = 10, in_order: bool = False, **request: Any) -> Self:
        """Check that a list of `top` items holds all of these."""
        __tracebackhide__ = True
        wanted, slate = self._known(item_ids), self.slate(top, **request)
        found = [item.item_id for item in slate.items if item.item_id in wanted]
        if missing := [item_id for item_id in wanted if item_id not in found]:
            ask, asking = self._scenario.recommender.why_not, self._asking(request)
            causes = [
                f"{one!r}: {ask(self._user_id, one, top, **asking).explanation}" for one in missing
            ]
            self._fail(f"see {_listed(missing)} in the top {top}", slate, causes)
        if in_order and found != wanted:
            self._fail(f"see {_listed(wanted)} in that order", slate)
        return self

    def does_not_see(self, *item_ids: Id, top: int = 10, **request: Any) -> Self:
        """Check that a list of `top` items holds none of these."""
        __tracebackhide__ = True
        unwanted, slate = self._known(item_ids), self.slate(top, **request)
        if found := [item.item_id for item in slate.items if item.item_id in unwanted]:
            self._fail(f"not see {_listed(found)} in the top {top}", slate)
        return self

    def _asking(self, request: Mapping[str, Any]) -> dict[str, Any]:
        return {"now": self._scenario.now, "record": False, **request}

    def _known(self, item_ids: Sequence[Id]) -> list[str]:
        """A check of no item, or of a misspelt one, could otherwise pass for ever."""
        __tracebackhide__ = True
        names = list(dict.fromkeys(map(str, item_ids)))
        known = self._scenario.recommender.engine.memory.catalogue.numbers
        if not names:
            raise InputError("name at least one item to check")
        if unknown := [name for name in names if name not in known]:
            raise AssertionError(f"no event of this scenario has named {_listed(unknown)}")
        return names

    def _fail(self, expected: str, slate: "Slate", causes: Sequence[str] = ()) -> NoReturn:
        __tracebackhide__ = True
        listing = [
            f"{rank:>3}. {item.item_id!r} ({item.score:.3g}): {'; '.join(item.reasons)}"
            for rank, item in enumerate(slate.items, 1)
        ]
        heading = "The list was:" if listing else "The list was empty."
        lines = [f"{self._user_id!r} should {expected}.", *causes, heading, *listing]
        raise AssertionError("\n".join(lines))


def _listed(item_ids: Sequence[str]) -> str:
    return ", ".join(map(repr, item_ids))


@pytest.fixture
def tidefeed_config() -> "ConfigSource":
    """The settings of `scenario`. Override it to give a TOML file's path, or a mapping."""
    return None


@pytest.fixture
def scenario(
    tmp_path_factory: pytest.TempPathFactory, tidefeed_config: "ConfigSource"
) -> Iterator[Scenario]:
    """An empty Tidefeed recommender, with helpers to play out a story and check its lists."""
    with Scenario(tmp_path_factory.mktemp("tidefeed"), tidefeed_config) as opened:
        yield opened
