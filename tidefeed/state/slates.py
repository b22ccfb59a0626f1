"""Each user's latest recorded slates, so that a request can ask for the page after one."""

import msgspec

from tidefeed.state.store import Store

KEPT_PER_USER = 16
_decode = msgspec.msgpack.Decoder(dict[str, msgspec.Raw]).decode


class Slates:
    def __init__(self, store: Store) -> None:
        self._store = store

    def items_through(self, user_id: str, slate_id: str) -> list[int] | None:
        """The items of a slate and of the pages before it, if it is still kept."""
        stored = self._of(user_id).get(slate_id)
        return None if stored is None else msgspec.msgpack.decode(stored, type=list[int])

    def record(self, user_id: str, slate_id: str, after: str | None, items: list[int]) -> None:
        slates = self._of(user_id)
        earlier = msgspec.msgpack.decode(slates[after]) if after in slates else []
        slates[slate_id] = msgspec.Raw(msgspec.msgpack.encode(earlier + items))
        self._save(user_id, slates)

    def move(self, user_id: str, to: str | None) -> None:
        """Hand a user's slates to another, or with None, erase them."""
        if to is not None and (moved := self._of(user_id)):
            self._save(to, self._of(to) | moved)
        self._store.put(_key(user_id), None)

    def _of(self, user_id: str) -> dict[str, msgspec.Raw]:
        stored = self._store.get(_key(user_id))
        return _decode(stored) if stored else {}

    def _save(self, user_id: str, slates: dict[str, msgspec.Raw]) -> None:
        latest = dict(list(slates.items())[-KEPT_PER_USER:])
        self._store.put(_key(user_id), msgspec.msgpack.encode(latest))


def _key(user_id: str) -> bytes:
    return b"s" + user_id.encode()
