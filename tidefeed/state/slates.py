"""Each user's latest recorded slates, so that a request can ask for the page after one."""

from collections.abc import Sequence

import msgspec

from tidefeed.state.store import Store
from tidefeed.streams.records import Served

KEPT_PER_USER = 16
_decode = msgspec.msgpack.Decoder(dict[str, msgspec.Raw]).decode
_decode_items = msgspec.msgpack.Decoder(list[str]).decode
_encode = msgspec.msgpack.Encoder().encode


class Slates:
    def __init__(self, store: Store) -> None:
        self._store = store

    def items_through(self, user_id: str, slate_id: str) -> list[str] | None:
        """The items of a slate and of the pages before it, if it is still kept."""
        stored = self._of(user_id).get(slate_id)
        return None if stored is None else _decode_items(stored)

    def all_of(self, user_id: str) -> dict[str, list[str]]:
        return {slate_id: _decode_items(items) for slate_id, items in self._of(user_id).items()}

    def record(self, owners: Sequence[str], served: Sequence[Served]) -> None:
        """Items are kept by id, since a number may pass to another item."""
        held = self._of_each(owners)
        for owner, slate in zip(owners, served, strict=True):
            slates = held[owner]
            earlier = _decode_items(slates[slate.after]) if slate.after in slates else []
            slates[slate.slate_id] = msgspec.Raw(_encode(earlier + slate.items))
            self._save(owner, slates)

    def move(self, user_id: str, to: str | None) -> None:
        """Hand a user's slates to another, or with None, erase them."""
        if to is not None and (moved := self._of(user_id)):
            self._save(to, self._of(to) | moved)
        self._store.put(_key(user_id), None)

    def _of(self, user_id: str) -> dict[str, msgspec.Raw]:
        return self._of_each([user_id])[user_id]

    def _of_each(self, user_ids: Sequence[str]) -> dict[str, dict[str, msgspec.Raw]]:
        stored = zip(user_ids, self._store.get_many(list(map(_key, user_ids))), strict=True)
        return {user_id: _decode(value) if value else {} for user_id, value in stored}

    def _save(self, user_id: str, slates: dict[str, msgspec.Raw]) -> None:
        while len(slates) > KEPT_PER_USER:
            del slates[next(iter(slates))]
        self._store.put(_key(user_id), _encode(slates))


def _key(user_id: str) -> bytes:
    return b"s" + user_id.encode()
