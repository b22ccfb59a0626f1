"""Everything that has been learned, in one place, and the order in which it is saved."""

from collections.abc import Iterator
from itertools import chain
from pathlib import Path

import msgspec
import numpy as np

from tidefeed.config import Config
from tidefeed.models import dedupe
from tidefeed.models.kernels import Array, Row
from tidefeed.models.online.pool import Reach
from tidefeed.models.online.tables import SCRATCH
from tidefeed.state import arrays
from tidefeed.state.catalogue import Catalogue
from tidefeed.state.generations import Census, RetainedUsers
from tidefeed.state.impressions.table import Table
from tidefeed.state.lineup import Lineup, Roster, check_options
from tidefeed.state.live_ranker import options_of
from tidefeed.state.slates import Slates
from tidefeed.state.store import Store
from tidefeed.state.versions import Versions
from tidefeed.streams.records import Settings

UNFILTERED = np.zeros(0, np.bool_)
_NOTES = b"mnotes"


class Notes(msgspec.Struct):
    """The state that is too small and too varied for an array."""

    settings: Settings
    event_types: dict[str, int] = {}
    sources: dict[str, int] = {}  # items served, by each source that spoke for them
    census: Census = msgspec.field(default_factory=Census)
    marks: dict[str, list[int]] = {}
    erased: dict[str, int] = {}  # how often, by a short hash of the id, users were lately forgotten
    roster: Roster = msgspec.field(default_factory=Roster)


def stored_notes(store: Store) -> Notes | None:
    stored = store.get(_NOTES)
    return msgspec.msgpack.decode(stored, type=Notes) if stored else None


class Memory:
    def __init__(self, folder: Path, config: Config, read_only: bool) -> None:
        check_options(config.training)
        options_of(config.ranker)
        first_settings = Settings.of(config)
        self.store = Store(folder, read_only, config.storage)
        self.notes = stored_notes(self.store) or Notes(first_settings)
        self.catalogue = Catalogue(self.store)
        self.slates = Slates(self.store)
        self.tables = arrays.load_tables(self.store, len(self.catalogue))
        self.users = RetainedUsers(
            self.store,
            config.storage.hot_users,
            self.notes.census,
            self.slates,
            self.tables.content,
        )
        self.totals: Row = self.tables.totals[0]
        self.event_id_index = dedupe.empty_index()
        if self.totals["event_ids"]:
            dedupe.rebuild_index(self.tables.event_ids, self.event_id_index)
        self.work = np.zeros(1, SCRATCH)
        self._marks = np.zeros(len(self.tables.shelf), np.int64)
        # Once filled it is kept, also with no ranker on, so that `forget` still reaches it.
        self.impressions = Table(self.store) if Table.is_in(self.store) else None
        # For each `forget` of the latest record, every id that its user went by.
        self.forgotten: list[list[str]] = []
        files, mixings = Versions(folder.parent / "models"), self.work["mixing"]
        self.models = Lineup(self.notes.roster, files, mixings, self.tables.content)

    def admit_items(self, item_ids: list[str]) -> Array:
        numbers = self.catalogue.admit(item_ids)
        self.tables = arrays.with_room(self.tables, len(self.catalogue))
        self.users.content = self.models.content = self.tables.content
        if len(self._marks) < len(self.tables.shelf):
            self._marks = np.zeros(len(self.tables.shelf), np.int64)
        return numbers

    def reach(self, allowed: Array = UNFILTERED) -> Reach:
        return Reach(self._marks, allowed, self.tables.shelf)

    def stage_changes(self) -> Iterator[int]:
        """Hand the changed rows to the store in runs, and yield their sizes. Learning may go on."""
        tables = self.tables
        pages = arrays.changed_pages(tables, len(self.catalogue))
        shown = self.impressions.changed_pages() if self.impressions else ()
        for changes in chain(pages, shown, self.users.changed_rows()):
            for key, value in changes:
                self.store.put(key, value)
            yield len(changes)
            if self.tables is not tables:  # they have grown, and the old ones are out of date
                return

    def seal(self, position: int) -> None:
        self.totals["dirty"] = 1
        self.store.put(_NOTES, msgspec.msgpack.encode(self.notes, order="deterministic"))
        for _ in self.stage_changes():
            pass
        self.store.seal(position)
