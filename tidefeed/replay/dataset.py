"""A whole log and its catalogue as a corpus, for tests that need no engine."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from itertools import count
from typing import Any, NamedTuple

import numpy as np
from msgspec import UNSET
from msgspec.structs import asdict

from tidefeed.config import Action
from tidefeed.errors import InputError
from tidefeed.experiments.people import People
from tidefeed.models.trained import TOKENS, Corpus, tokenise
from tidefeed.models.trained.corpus import MOST_RATING, Array
from tidefeed.state.catalogue import merged_attributes
from tidefeed.streams.actions import ACTIONS, action_of
from tidefeed.streams.events import Forget, Item, Merge, User
from tidefeed.streams.records import Activity, Part

_EVENT = np.dtype(
    [
        ("user", "i4"),
        ("item", "i4"),
        ("action", "u1"),
        ("time", "f8"),
        ("id", "u8"),
        ("rating", "f4"),
        ("position", "i4"),
    ]
)
Entries = dict[int, dict[str, Any]]  # by number, the fields that have been stated


class Dataset(NamedTuple):
    corpus: Corpus
    user_ids: list[str]  # by number
    item_ids: list[str]
    categories: dict[int, list[str]]  # by item number


def gather(parts: Iterable[Part], event_types: Mapping[str, Action]) -> Dataset:
    """Impressions are left out, a repeated `event_id` counts once, and logins are followed."""
    gatherer = _Gatherer(event_types)
    for part in parts:
        gatherer.add(part)
    return gatherer.dataset()


class _Gatherer:
    def __init__(self, event_types: Mapping[str, Action]) -> None:
        self._event_types = event_types
        self._users: dict[str, int] = defaultdict(count().__next__)
        self._items: dict[str, int] = defaultdict(count(1).__next__)
        self._item_entries: Entries = defaultdict(dict)
        self._user_changes: list[tuple[int, int, User]] = []  # with the number and the position
        self._events = [np.empty(0, _EVENT)]
        self._position = 0  # of the latest part
        self._people = People()

    def add(self, part: Part) -> None:
        self._position += 1
        if isinstance(part, Activity):
            self._add_activity(part)
        elif isinstance(part, Item):
            _update(self._item_entries[self._items[str(part.item_id)]], part)
        elif isinstance(part, User):
            self._user_changes.append((self._users[str(part.user_id)], self._position, part))
        elif isinstance(part, Merge):
            self._people.merge(str(part.user_id), str(part.from_user_id), self._position)
        elif isinstance(part, Forget):
            self._people.forget(str(part.user_id), self._position)

    def dataset(self) -> Dataset:
        events, user_entries = self._counted_events(), self._user_entries()
        item_count = len(self._items)
        corpus = Corpus(
            users=events["user"],
            items=events["item"],
            actions=events["action"],
            times=events["time"],
            item_count=item_count,
            item_tokens=_tokens(self._item_entries, item_count + 1),
            item_embeddings=_embeddings(self._item_entries, item_count + 1),
            user_tokens=_tokens(user_entries, len(self._users)),
            ratings=None if np.isnan(events["rating"]).all() else events["rating"],
        )
        categories = {
            number: list(map(str, entry.get("categories") or ()))
            for number, entry in self._item_entries.items()
        }
        return Dataset(corpus, list(self._users), ["", *self._items], categories)

    def _add_activity(self, activity: Activity) -> None:
        rows = activity.rows[activity.rows["position"] == 0]
        actions = [action_of(name, self._event_types) for name in activity.event_types]
        events = np.empty(len(rows), _EVENT)
        events["user"] = np.take([self._users[one] for one in activity.users], rows["user"])
        events["item"] = np.take([self._items[one] for one in activity.items], rows["item"])
        events["action"] = np.take(list(map(ACTIONS.index, actions)), rows["event_type"])
        events["time"], events["id"] = rows["time"], rows["event"]
        values = rows["value"].clip(-MOST_RATING, MOST_RATING)
        events["rating"] = np.where(events["action"] == ACTIONS.index("rating"), values, np.nan)
        events["position"] = self._position
        self._events.append(events)

    def _owners(self, users: Array, positions: Array) -> Array:
        """Whom each user number stood for at its position, or −1 for one since forgotten."""
        spans = [
            (self._users[name], start, -1 if owner is None else self._users[owner])
            for name, start, owner in self._people.spans()
        ]
        if not spans:
            return users
        named, starts, owners = np.array(sorted(spans, key=lambda span: span[:2])).T
        scale = self._position + 1
        keys = users.astype(np.int64) * scale + positions
        found = np.searchsorted(named * scale + starts, keys, "right") - 1
        return np.where(named[found] == users, owners[found], users)

    def _user_entries(self) -> Entries:
        entries: Entries = defaultdict(dict)
        numbers, positions = np.array([one[:2] for one in self._user_changes], int).reshape(-1, 2).T
        owners = self._owners(numbers, positions).tolist()
        for owner, (_, _, change) in zip(owners, self._user_changes, strict=True):
            if owner >= 0:
                _update(entries[owner], change)
        return entries

    def _counted_events(self) -> Array:
        events = np.concatenate(self._events)
        counted = events["id"] == 0
        counted[np.unique(events["id"], return_index=True)[1]] = True
        events["user"] = self._owners(events["user"], events["position"])
        return events.compress(counted & (events["user"] >= 0))


def _update(entry: dict[str, Any], change: Item | User) -> None:
    attributes = merged_attributes(entry.get("attributes", {}), change.attributes)
    entry |= {field: value for field, value in asdict(change).items() if value is not UNSET}
    entry["attributes"] = attributes


def _tokens(entries: Entries, rows: int) -> Array | None:
    table = np.zeros((rows, TOKENS), np.uint16)
    for number, entry in entries.items():
        categories = [entry["group"]] if entry.get("group") else entry.get("categories") or []
        table[number] = tokenise(entry.get("title"), categories, entry["attributes"])
    return table if table.any() else None


def _embeddings(entries: Entries, rows: int) -> Array | None:
    given = {number: one["embedding"] for number, one in entries.items() if one.get("embedding")}
    widths = sorted({len(embedding) for embedding in given.values()})
    if not widths:
        return None
    if len(widths) > 1:
        raise InputError(f"embeddings must be of one length, and have {widths[0]} to {widths[-1]}")
    table = np.zeros((rows, widths[0]), np.float32)
    with np.errstate(over="ignore"):  # the corpus refuses what overflows
        table[list(given)] = list(given.values())
    return table
