"""Retiring the users who have been idle longest, without searching for them.

An active user is stamped with the current generation, which closes once it has its share of the
limit. Retiring the oldest generation only moves a floor. A stored row under the floor then counts
as absent, and is deleted when it is next read, or when a scan that keeps pace with new users gets
to it. How far that scan has come is no part of the state.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import Any, cast

import msgspec
import numpy as np

from tidefeed.models.kernels import Array
from tidefeed.models.online import vacancies
from tidefeed.models.online.users import USER
from tidefeed.state.slates import Slates
from tidefeed.state.store import UPKEEP, Changes, Store
from tidefeed.state.users import ROWS, Users, alias_target

GENERATIONS = 16  # that the limit is divided into
SCANNED_PER_NEW_USER = 4
_CURSOR = UPKEEP + b"scanned"
_SCANNED_AT_ONCE, _SETTLED_AT_ONCE = 256, 100_000


class Census(msgspec.Struct):
    sizes: dict[str, int] = {}  # the users in each generation, if it has any
    current: int = 1  # a row that is not yet stamped has 0
    floor: int = 0
    sweeps: int = 0  # that have retired items
    items: int = 0  # that were left after the latest search for some to retire


def _reader(field: str) -> Callable[[bytes], int]:
    start = cast(Any, USER.fields)[field][1]
    return lambda row: int.from_bytes(row[start : start + 4], "little")


_generation_of, _sweeps_of = _reader("generation"), _reader("sweeps")


class RetainedUsers(Users):
    """Its owner sets `content` anew whenever that table grows."""

    def __init__(
        self, store: Store, most_hot: int, census: Census, slates: Slates, content: Array
    ) -> None:
        super().__init__(store, most_hot)
        self._census, self._slates, self.content = census, slates, content
        self._owed = 0  # rows that the scan is behind

    def room(self, limit: int) -> int:
        """How many more users the current generation takes."""
        return max(limit // GENERATIONS, 1) - self._census.sizes.get(str(self._census.current), 0)

    def unstamped(self, slots: Array) -> Array:
        is_unstamped: Array = self.crowd.users["generation"][slots] != self._census.current
        return is_unstamped

    def stamp(self, slots: Array) -> None:
        census, stamps = self._census, self.crowd.users["generation"]
        if len(moving := slots[stamps[slots] != census.current]):
            moving = np.unique(moving) if len(moving) > 1 else moving
            for generation, count in Counter(stamps[moving].tolist()).items():
                self._count(generation, -count)
            self._count(census.current, len(moving))
            stamps[moving] = census.current

    def close_generation(self, limit: int) -> int:
        """Retire each generation that has `limit` more recent users. Returns how many users."""
        census, sizes = self._census, self._census.sizes
        census.current += 1
        before = left = sum(sizes.values())
        for generation in sorted(sizes, key=int):
            if left - sizes[generation] < limit:
                break
            left, census.floor = left - sizes.pop(generation), int(generation) + 1
        if left < before:
            stamps = self.crowd.users["generation"][: len(self._ids)]
            for slot in np.flatnonzero((stamps > 0) & (stamps < census.floor)).tolist():
                if self._ids[slot]:
                    self._delete(self._ids[slot])
                stamps[slot] = 0
        return before - left

    def catch_up(self, first_slot: int = 1) -> None:
        if sweeps := self._census.sweeps:
            vacancies.catch_up(self.crowd, first_slot, len(self._ids), self.content, sweeps)

    def redirect(self, user_id: str, to: str | None) -> None:
        if self._ids[slot := self._slots.get(user_id, 0)] == user_id:
            self._count(int(self.row(slot)["generation"]), -1)
        super().redirect(user_id, to)

    def changed_rows(self) -> Iterator[Changes]:
        for _ in range(0, self._owed, _SCANNED_AT_ONCE):
            self._scan_on()
            yield []
        yield from super().changed_rows()

    def settling(self) -> Iterator[None]:
        """Bring every stored row up to date, as a digest needs. Checkpoint at each yield."""
        yield
        rows = self._store.scan(ROWS) if self._census.floor or self._census.sweeps else iter(())
        while some := list(islice(rows, _SETTLED_AT_ONCE)):
            for key, row in some:
                is_behind = alias_target(row) is None and _sweeps_of(row) != self._census.sweeps
                if (is_behind or self._is_retired(row)) and (slot := self.find(key.decode())):
                    self.row(slot)["dirty"] = 1
            yield

    def _fetch(self, user_ids: Sequence[str]) -> list[bytes | None]:
        values = super()._fetch(user_ids)
        for index, value in enumerate(values if self._census.floor else ()):
            if not value:
                continue
            if (owner := alias_target(value)) is not None:
                if owner not in self._slots and not self._fetch([owner])[0]:
                    values[index] = None
            elif self._is_retired(value):
                self._delete(user_ids[index])
                values[index] = None
        return values

    def _load(self, user_ids: Sequence[str], values: Sequence[bytes | None]) -> None:
        first_slot = len(self._ids)
        super()._load(user_ids, values)
        self.catch_up(first_slot)

    def _scan_on(self) -> None:
        start = self._store.get(_CURSOR) or b""
        rows = list(islice(self._store.scan(ROWS, start), _SCANNED_AT_ONCE))
        self._store.put(_CURSOR, rows[-1][0] if len(rows) == _SCANNED_AT_ONCE else b"")
        retired = (key.decode() for key, row in rows if self._is_retired(row))
        self._fetch([user_id for user_id in retired if user_id not in self._slots])  # deletes them
        self._owed -= _SCANNED_AT_ONCE

    def _is_retired(self, value: bytes) -> bool:
        return alias_target(value) is None and _generation_of(value) < self._census.floor

    def _delete(self, user_id: str) -> None:
        for name in (*self.profile(user_id).aliases, user_id):
            self.redirect(name, None)
        self.save_profile(user_id, None)
        self._slates.move(user_id, None)

    def _count(self, generation: int, change: int) -> None:
        census = self._census
        if generation == 0:
            self._owed -= change * SCANNED_PER_NEW_USER if census.floor else 0
        elif generation >= census.floor:
            size = census.sizes.pop(str(generation), 0) + change
            census.sizes |= {str(generation): size} if size else {}
