"""What is left of a retired item that was off offer, so that a late click does not revive it."""

from collections.abc import Iterable, Sequence

import msgspec
from msgspec import UNSET

from tidefeed.state.store import Store
from tidefeed.streams.events import Item

KEPT_SWEEPS = 100


def bury(store: Store, entries: Iterable[Item], sweep: int) -> None:
    if expired := store.get(_list_key(max(sweep - KEPT_SWEEPS, 0))):
        keys = list(map(_key, msgspec.msgpack.decode(expired)))
        for key, stored in zip(keys, store.get_many(keys), strict=True):
            if stored and msgspec.msgpack.decode(stored)[0] == sweep - KEPT_SWEEPS:
                store.put(key, None)
        store.put(_list_key(sweep - KEPT_SWEEPS), None)
    limited = [one for one in entries if one.available is False or one.expires_at is not UNSET]
    for entry in limited:
        stub = Item(entry.item_id, available=entry.available, expires_at=entry.expires_at)
        store.put(_key(str(entry.item_id)), msgspec.msgpack.encode((sweep, stub)))
    if limited:
        store.put(_list_key(sweep), msgspec.msgpack.encode([one.item_id for one in limited]))


def read(store: Store, item_ids: Sequence[str]) -> list[Item]:
    """The availability and expiry of those that have a tombstone."""
    found = filter(None, store.get_many(list(map(_key, item_ids))))
    return [msgspec.msgpack.decode(stored, type=tuple[int, Item])[1] for stored in found]


def exhume(store: Store, item_ids: Sequence[str]) -> list[Item]:
    """As `read`, and the tombstones are removed."""
    stubs = read(store, item_ids)
    for stub in stubs:
        store.put(_key(str(stub.item_id)), None)
    return stubs


def _key(item_id: str) -> bytes:
    return b"x" + item_id.encode()


def _list_key(sweep: int) -> bytes:
    return b"y" + sweep.to_bytes(4)
