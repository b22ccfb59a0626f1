"""A list as it is being filled, within its caps and around its pins."""

from collections import Counter
from collections.abc import Hashable
from typing import TYPE_CHECKING

import numpy as np
from msgspec import Struct

from tidefeed.models.kernels import Array
from tidefeed.serving.scope import Scope

if TYPE_CHECKING:
    from tidefeed.serving.shortlist import Shortlist


class Entry(Struct, gc=False):
    number: int  # 0 for a caller's candidate that was never heard of
    item_id: str
    score: float
    reasons: list[str]
    sources: str  # separated by spaces
    features: bytes
    is_personal: bool = False
    inputs: bytes = b""  # a trained ranker's

    def credit(self, source: str, reason: str) -> None:
        """For an item that a rule, and not its score, puts on the page."""
        self.sources, self.reasons, self.is_personal = source, [reason], False


class Page:
    def __init__(self, scope: Scope, length: int) -> None:
        self._catalogue, self._caps = scope.memory.catalogue, scope.placement.caps
        self._held = Counter[tuple[str, Hashable]]()
        self.length = length
        self.entries: list[Entry] = []  # but for the pinned
        self.pinned: list[tuple[int, Entry]] = []  # by rising position, from 0
        self.shortlist: Shortlist | None = None  # the last that it drew on

    @property
    def room(self) -> int:
        return self.length - len(self.entries) - len(self.pinned)

    @property
    def numbers(self) -> list[int]:
        return [entry.number for entry in self.finished()]

    def pin(self, position: int, entry: Entry) -> None:
        """A pin counts towards the caps, and is never refused by one."""
        self.pinned.append((position, entry))
        self._held.update(self.groups(entry.number))

    def choose(self, numbers: Array) -> Array:
        """Indexes of the first `numbers` that there is room for. The caller adds their entries."""
        chosen: list[int] = []
        for index, number in enumerate(numbers.tolist()):
            if len(chosen) == self.room:
                break
            if self._claim(number):
                chosen.append(index)
        return np.array(chosen, np.int64)

    def insert(self, position: int, entry: Entry) -> bool:
        """Add an entry if the caps allow, pushing the last one off a full page."""
        last = self.entries[-1:] if self.room == 0 else []
        freed = [group for one in last for group in self.groups(one.number)]
        self._held.subtract(freed)
        if self._claim(entry.number):
            del self.entries[len(self.entries) - len(last) :]
            self.entries.insert(position, entry)
            return True
        self._held.update(freed)
        return False

    def uncapped(self) -> Array:
        """By item number, whether the caps would still let it in."""
        mask = np.ones(len(self._catalogue.ids), np.bool_)
        for field, value in self.full_groups():
            holders = self._catalogue.holders(field, value)
            mask[np.fromiter(holders, np.int64, len(holders))] = False
        return mask

    def full_groups(self) -> list[tuple[str, Hashable]]:
        return [group for group, held in self._held.items() if held >= self._caps[group[0]]]

    def finished(self) -> list[Entry]:
        entries = self.entries.copy()
        for position, entry in self.pinned:
            entries.insert(position, entry)
        return entries

    def _claim(self, number: int) -> bool:
        groups = self.groups(number)
        fits = all(self._held[group] < self._caps[group[0]] for group in groups)
        self._held.update(groups if fits else ())
        return fits

    def groups(self, number: int) -> list[tuple[str, Hashable]]:
        values = self._catalogue.values
        return [(field, value) for field in self._caps for value in values(field).get(number, ())]
