"""The catalogue: each item's number, its latest entry, and an index for filters."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import msgspec
import numpy as np
from msgspec import UNSET, UnsetType

from tidefeed.models.kernels import Array
from tidefeed.models.online.shelf import category_key
from tidefeed.state.store import Store
from tidefeed.streams.events import Item

MOST_ATTRIBUTES = 1024


class Catalogue:
    def __init__(self, store: Store) -> None:
        self._store = store
        self.ids = [""]  # by number, from 1; empty while the number is free
        self.numbers: dict[str, int] = {}
        self.titles: dict[int, str] = {}
        self._holders: dict[str, dict[Hashable, set[int]]] = {}  # by field and value
        self._amounts: dict[str, dict[int, float]] = defaultdict(dict)
        self._least: dict[str, dict[int, float]] = defaultdict(dict)  # where a list has several
        self._columns: dict[str, Array] = {}  # dense copies of the amounts that filters have used
        self._values: dict[str, dict[int, list[Hashable]]] = {}  # of the fields that caps have used
        self.category_names: dict[int, str] = {}  # by `category_key`
        self.changes = 0  # what was derived from the catalogue holds while this stays the same
        self._free: list[int] = []
        for _, stored in store.scan(b"i"):
            if stored:
                entry = _decode_item(stored)
                self._index(self._add(str(entry.item_id)), entry)
            else:
                self.ids.append("")
        self._find_free()

    def __len__(self) -> int:
        """The highest number, which is what arrays are sized by."""
        return len(self.ids) - 1

    def admit(self, item_ids: Sequence[str]) -> Array:
        """The items' numbers, with the next free ones for those that are new."""
        for item_id in item_ids:
            if item_id not in self.numbers:
                self._save(self._add(item_id), Item(item_id))
        return np.fromiter(map(self.numbers.__getitem__, item_ids), np.int64, len(item_ids))

    def retire(self, numbers: Iterable[int]) -> Iterator[Item]:
        """Free the numbers, and yield the entries that they had."""
        for number in numbers:
            self._unindex(number, entry := self.entry(number))
            del self.numbers[self.ids[number]]
            self.ids[number] = ""
            self._store.put(_key(number), b"")
            yield entry
        self.changes += 1
        self._find_free()

    def known(self, item_ids: Iterable[str | int]) -> list[int]:
        return [number for item_id in item_ids if (number := self.numbers.get(str(item_id)))]

    def label(self, number: int) -> str:
        return self.titles.get(number) or self.ids[number]

    def entry(self, number: int) -> Item:
        return _decode_item(self._store.get(_key(number)) or b"")

    def update(self, number: int, change: Item) -> Item:
        """Apply an item event, and return the whole entry. A cleared field is left unset."""
        entry = self.entry(number)
        self._unindex(number, entry)
        attributes = merged_attributes(entry.attributes or {}, change.attributes)
        for field, value in msgspec.structs.asdict(change).items():
            if value is not UNSET:
                setattr(entry, field, UNSET if value is None else value)
        entry.attributes = attributes or UNSET
        self._index(number, entry)
        self._save(number, entry)
        return entry

    def holders(self, field: str, value: Hashable) -> set[int]:
        """The items whose `field` is `value`, or is a list with it."""
        return self._holders.get(field, {}).get(value, set())

    def values(self, field: str) -> Mapping[int, list[Hashable]]:
        """By item number, the values of a field, for the items that have any."""
        if field not in self._holders:
            return {}  # and nothing is kept, since a request can name any field
        if field not in self._values:
            values = defaultdict(list)
            for value, holders in self._holders[field].items():
                for number in holders:
                    values[number].append(value)
            self._values[field] = dict(values)
        return self._values[field]

    def has_amounts(self, field: str) -> bool:
        return field in self._amounts

    def amounts(self, field: str) -> Array:
        """A numeric field by item number, and NaN where an item has none."""
        column = self._columns.get(field, np.empty(0))
        if len(column) < len(self.ids):
            column = np.full(len(self.ids) * 5 // 4, np.nan)
            if amounts := self._amounts.get(field):
                column[list(amounts)] = list(amounts.values())
                self._columns[field] = column
        return column[: len(self.ids)]

    def least_amounts(self, field: str) -> Array:
        """As `amounts`, but with the least of a list's numbers rather than the greatest."""
        column, least = self.amounts(field), self._least.get(field)
        if least:
            column = column.copy()
            column[list(least)] = list(least.values())
        return column

    def _add(self, item_id: str) -> int:
        number = self.numbers[item_id] = self._free.pop() if self._free else len(self.ids)
        self.ids[number : number + 1] = [item_id]
        return number

    def _find_free(self) -> None:
        """The lowest last, as it is taken first."""
        self._free = [number for number in range(len(self), 0, -1) if not self.ids[number]]

    def _save(self, number: int, entry: Item) -> None:
        self.changes += 1
        self._store.put(_key(number), msgspec.msgpack.encode(entry))

    def _index(self, number: int, entry: Item) -> None:
        if entry.title:
            self.titles[number] = entry.title
        for field, value in _facts(entry):
            if type(value) in (int, float):
                self._add_amount(field, number, value)
            holders = self._holders.setdefault(field, {}).setdefault(value, set())
            if field == "category" and not holders:
                self.category_names[category_key(str(value))] = str(value)
            if field in self._values and number not in holders:
                self._values[field].setdefault(number, []).append(value)
            holders.add(number)

    def _add_amount(self, field: str, number: int, value: float) -> None:
        if (held := self._amounts[field].get(number)) is not None:
            self._least[field][number] = min(self._least[field].get(number, held), value)
            value = max(held, value)
        self._amounts[field][number] = value
        self._set_column(field, number, value)

    def _unindex(self, number: int, entry: Item) -> None:
        self.titles.pop(number, None)
        for field, value in _facts(entry):
            self._amounts[field].pop(number, None)
            if not self._amounts[field]:
                del self._amounts[field]
            self._set_column(field, number, np.nan)
            self._least.get(field, {}).pop(number, None)
            self._values.get(field, {}).pop(number, None)
            by_value = self._holders.get(field, {})
            by_value.get(value, set()).discard(number)
            if not by_value.get(value):
                by_value.pop(value, None)
                if field == "category":
                    self.category_names.pop(category_key(str(value)), None)
            if not by_value:
                self._holders.pop(field, None)
                self._values.pop(field, None)
                self._least.pop(field, None)

    def _set_column(self, field: str, number: int, value: float) -> None:
        if number < len(self._columns.get(field, ())):
            self._columns[field][number] = value


def expiry_of(entry: Item) -> float:
    """As the shelf holds it, where 0 is never."""
    return 0 if entry.expires_at is UNSET else max(float(entry.expires_at), 1e-3)


def merged_attributes(
    held: Mapping[str, Any], change: Mapping[str, Any] | UnsetType | None
) -> dict[str, Any]:
    """An omitted key keeps its value, and null clears it; null for the whole clears all."""
    if change is None:
        return {}
    given = change or {}
    kept = [pair for pair in held.items() if pair[0] not in given]
    changed = [pair for pair in given.items() if pair[1] is not None]
    return dict([*kept, *changed][-MOST_ATTRIBUTES:])


def _decode_item(stored: bytes) -> Item:
    """An entry is the sum of many events, so the limits of one event do not apply to it."""
    fields = msgspec.msgpack.decode(stored)
    del fields["kind"]
    return Item(**fields)


def _facts(entry: Item) -> Iterator[tuple[str, Any]]:
    """What a filter can test, as (field, value)."""
    own = {
        "category": entry.categories,
        "producer_id": entry.producer_id,
        "published_at": entry.published_at,
    }
    for field, value in (*own.items(), *(entry.attributes or {}).items()):
        if value is not UNSET:
            yield from ((field, one) for one in (value if isinstance(value, list) else [value]))


def _key(number: int) -> bytes:
    return b"i" + number.to_bytes(4)
