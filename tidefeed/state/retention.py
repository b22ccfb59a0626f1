"""When users and items are retired, and which items.

Both happen right after the row that makes them due, so batches are cut there, and the state does
not depend on how the rows were batched. Idleness is counted in events, as half-lives are.
"""

import logging
from collections.abc import Iterator, Sequence

import numpy as np

from tidefeed.models.kernels import Array
from tidefeed.models.online import vacancies
from tidefeed.state import tombstones
from tidefeed.state.catalogue import expiry_of
from tidefeed.state.memory import Memory
from tidefeed.streams.records import Activity, Served

logger = logging.getLogger(__name__)

SWEEPS = 10  # while as many new items arrive as the limit
_WINDOW = 256  # rows that are searched first for the next cut


class Retainer:
    def __init__(self, memory: Memory) -> None:
        self._memory, self._census = memory, memory.notes.census

    def pieces(self, activity: Activity) -> Iterator[Activity]:
        """The rows, in pieces after which `tend` may have work. Learn each before the next."""
        size = len(activity.rows)
        has_room = self._has_room(len(activity.users), len(activity.items))
        if has_room or self._rows_until_due(activity) == size:
            yield activity
            return
        start, width = 0, _WINDOW
        while start < size:
            window = activity.select(slice(start, start + width))
            if (length := self._rows_until_due(window)) == width:
                width *= 2  # a cut at the window's edge could split an impression for no reason
                continue
            yield window.select(slice(length))
            start, width = start + length, _WINDOW

    def runs(self, slates: Sequence[Served]) -> Sequence[Sequence[Served]]:
        """As `pieces`. A slate is never cut, and an empty one comes alone."""
        lengths = [len(slate.own_items) for slate in slates]
        if len(slates) == 1 or (all(lengths) and self._has_room(len(slates), sum(lengths))):
            return [slates]
        return [[slate] for slate in slates]

    def admit_items(self, item_ids: list[str]) -> Array:
        """The items' numbers. One that was retired while off offer comes back off offer."""
        memory, catalogue = self._memory, self._memory.catalogue
        known = catalogue.numbers
        new = {one for one in item_ids if one not in known} if self._census.sweeps else ()
        numbers = memory.admit_items(item_ids)
        for stub in tombstones.exhume(memory.store, list(new)) if new else ():
            number = catalogue.numbers[str(stub.item_id)]
            entry, row = catalogue.update(number, stub), memory.tables.shelf[number]
            row["listed"], row["withdrawn"] = True, entry.available is False
            row["expires"] = expiry_of(entry)
        return numbers

    def tend(self) -> None:
        memory, limit = self._memory, self._memory.notes.settings.retention.users
        if self._user_room() <= 0 and (retired := memory.users.close_generation(limit)):
            memory.totals["users"] -= retired
            logger.info("retired the %d users who were idle longest (`retention.users`)", retired)
        if self._item_room() <= 0:
            if len(numbers := self._surplus_items()):
                self._retire(numbers)
            self._census.items = len(memory.catalogue.numbers)

    def _has_room(self, users: int, items: int) -> bool:
        return users < self._user_room() and items < self._item_room()

    def _user_room(self) -> int:
        return self._memory.users.room(self._memory.notes.settings.retention.users)

    def _item_room(self) -> int:
        limit = self._memory.notes.settings.retention.spare_items
        due_at = max(self._census.items, limit) + max(limit // SWEEPS, 1)
        return due_at - len(self._memory.catalogue.numbers)

    def _rows_until_due(self, activity: Activity) -> int:
        people, known, rows = self._memory.users, self._memory.catalogue.numbers, activity.rows
        slots = people.admit(activity.users)[rows["user"]]
        is_new = np.array([item_id not in known for item_id in activity.items])[rows["item"]]
        return min(
            _rows_until(self._user_room(), slots, people.unstamped(slots)),
            _rows_until(self._item_room(), rows["item"], is_new),
        )

    def _surplus_items(self) -> Array:
        memory, settings = self._memory, self._memory.notes.settings.retention
        shelf = memory.tables.shelf[: len(memory.catalogue.ids)]
        has_expired = (shelf["expires"] > 0) & (shelf["expires"] <= memory.totals["latest"])
        is_on_offer = shelf["listed"] & ~shelf["withdrawn"] & ~has_expired
        is_spare = ~shelf["vacant"] & (settings.retire_listed_items | ~is_on_offer)
        spare = np.flatnonzero(is_spare[1:]) + 1
        # An id that only capped events have named has no visit, so a bot's inventions go first.
        visited = memory.tables.counters["last"][spare]
        active = np.maximum(visited, (shelf["stocked_at"] * shelf["listed"])[spare])
        return np.sort(spare[np.argsort(active, kind="stable")[: -settings.spare_items]])

    def _retire(self, numbers: Array) -> None:
        memory, census = self._memory, self._census
        census.sweeps += 1
        tombstones.bury(memory.store, memory.catalogue.retire(numbers.tolist()), census.sweeps)
        vacancies.vacate(memory.tables, numbers, census.sweeps)
        memory.users.catch_up()
        memory.models.retire(numbers)
        if memory.impressions:
            memory.impressions.retire(memory.tables.shelf["vacant"])
        logger.info("retired the %d items that were idle longest (`retention`)", len(numbers))


def _rows_until(room: int, keys: Array, counts: Array) -> int:
    """How many rows it takes to meet `room` distinct keys that count; all, if there are fewer."""
    rows = np.flatnonzero(counts)
    firsts = np.sort(rows[np.unique(keys[rows], return_index=True)[1]])
    return int(firsts[room - 1]) + 1 if room <= len(firsts) else len(keys)
