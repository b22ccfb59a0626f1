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
        self._user_entries: Entries = defaultdict(dict)
        self._events = [np.empty(0, _EVENT)]
        self._rows = 0
        self._merged_into: dict[int, int] = {}
        self._forgotten_at: dict[int, int] = {}

    def add(self, part: Part) -> None:
        if isinstance(part, Activity):
            self._add_activity(part)
        elif isinstance(part, Item):
            _update(self._item_entries[self._items[str(part.item_id)]], part)
        elif isinstance(part, User):
            _update(self._user_entries[self._owner(part.user_id)], part)
        elif isinstance(part, Merge):
            visitor, user = self._owner(part.from_user_id), self._owner(part.user_id)
            if visitor != user:
                self._merged_into[visitor] = user
        elif isinstance(part, Forget):
            self._forgotten_at[self._owner(part.user_id)] = self._rows
            self._user_entries.pop(self._owner(part.user_id), None)

    def dataset(self) -> Dataset:
        events = self._counted_events()
        item_count = len(self._items)
        corpus = Corpus(
            users=events["user"],
            items=events["item"],
            actions=events["action"],
            times=events["time"],
            item_count=item_count,
            item_tokens=_tokens(self._item_entries, item_count + 1),
            item_embeddings=_embeddings(self._item_entries, item_count + 1),
            user_tokens=_tokens(self._user_entries, len(self._users)),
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
        self._events.append(events)
        self._rows += len(events)

    def _owner(self, user_id: str | int) -> int:
        user = self._users[str(user_id)]
        while user in self._merged_into:
            user = self._merged_into[user]
        return user

    def _counted_events(self) -> Array:
        events = np.concatenate(self._events)
        counted = events["id"] == 0
        counted[np.unique(events["id"], return_index=True)[1]] = True
        first_rows = np.zeros(len(self._users), int)
        first_rows[list(self._forgotten_at)] = list(self._forgotten_at.values())
        counted &= np.arange(len(events)) >= first_rows[events["user"]]
        events["user"] = np.take(list(map(self._owner, self._users)), events["user"])
        counted &= np.arange(len(events)) >= first_rows[events["user"]]
        return events.compress(counted)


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
