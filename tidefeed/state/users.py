"""Users: the hot ones in arrays, and all of them in the store.

Which users are hot is no part of the state. A stored row comes back exactly as it left.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import msgspec
import numpy as np

from tidefeed.models.kernels import Array, Row
from tidefeed.models.online import crowd
from tidefeed.models.online.crowd import Crowd
from tidefeed.models.online.users import TIE, USER, VISIT
from tidefeed.state.arrays import dirty_blocks, grown
from tidefeed.state.store import Changes, Store

NOBODY = 0  # the slot of a blank row, which stands for any unknown user
ROWS = b"u"
_ALIAS = b">"  # starts a stored alias; a stored row starts with its cleared dirty flag
_MOST_HOT_TIES_EACH = 64  # on average, before the cache counts as full
_MOST_FORMER = 1024
_ROWS_PER_RUN = 256


class Profile(msgspec.Struct):
    group: str | None = None
    attributes: dict[str, Any] = {}
    aliases: list[str] = []
    former_aliases: list[str] = []  # the log may still have this user's rows under them
    serials: list[int] = []  # of the users merged into this one, whose baskets it now owns

    def release(self, user_ids: list[str]) -> None:
        self.aliases = [alias for alias in self.aliases if alias not in user_ids]
        self.add_former(user_ids)

    def add_former(self, user_ids: list[str]) -> None:
        self.former_aliases = [*dict.fromkeys(self.former_aliases + user_ids)][-_MOST_FORMER:]


class Users:
    def __init__(self, store: Store, most_hot: int) -> None:
        self._store, self._most_hot = store, most_hot
        self.evict()

    def evict(self) -> None:
        """Empty the cache. Only for use right after a checkpoint."""
        self._slots: dict[str, int] = {}
        self._ids = [""]  # by slot; empty once a user is merged away or forgotten
        self._ties_used = 0
        # Zeroed memory costs nothing until it is touched, and growing would mean copying.
        self.crowd = crowd.empty(min(self._most_hot * 5 // 4 + 1, 2**19))

    def is_full(self) -> bool:
        most = self._most_hot
        return len(self._ids) > most or self._ties_used > max(most * _MOST_HOT_TIES_EACH, 2**20)

    def find(self, user_id: str) -> int:
        """The user's slot, or NOBODY."""
        if user_id not in self._slots and (stored := self._fetch([user_id])[0]):
            self._load([user_id], [stored])
        return self._slots.get(user_id, NOBODY)

    def admit(self, user_ids: Sequence[str]) -> Array:
        """The users' slots, with blank rows for those who are new."""
        if cold := [user_id for user_id in dict.fromkeys(user_ids) if user_id not in self._slots]:
            self._load(cold, self._fetch(cold))
        return np.fromiter(map(self._slots.__getitem__, user_ids), np.int64, len(user_ids))

    def make_room(self, slots: Array) -> None:
        """Make room for one more tie for each time that a user is in `slots`."""
        while (needed := crowd.reserve(self.crowd, slots, self._ties_used)) > len(self.crowd.ties):
            self.crowd = self.crowd._replace(ties=grown(self.crowd.ties, 2 * needed))
        self._ties_used = needed

    def row(self, slot: int) -> Row:
        return self.crowd.users[slot]

    def alone(self, slot: int) -> Array:
        return self.crowd.users[slot : slot + 1]

    def ties(self, slot: int) -> Array:
        start = self.crowd.starts[slot]
        return self.crowd.ties[start : start + self.crowd.users[slot]["ties"]]

    def id_of(self, slot: int) -> str:
        """The id that the user goes by, after any merges."""
        return self._ids[slot]

    def stored_ids(self) -> Iterator[str]:
        """Those that have a row of their own in the latest checkpoint."""
        rows = self._store.scan(ROWS)
        return (key.decode() for key, value in rows if alias_target(value) is None)

    def profile(self, user_id: str) -> Profile:
        stored = self._store.get(b"p" + user_id.encode())
        return msgspec.msgpack.decode(stored, type=Profile) if stored else Profile()

    def save_profile(self, user_id: str, profile: Profile | None) -> None:
        stored = None if profile is None else msgspec.msgpack.encode(profile)
        self._store.put(b"p" + user_id.encode(), stored)

    def set_ties(self, slot: int, ties: Array) -> None:
        self.make_room(np.full(max(len(ties) - len(self.ties(slot)), 0), slot))
        self.row(slot)["ties"] = len(ties)
        self.ties(slot).view(np.uint8)[:] = ties.view(np.uint8)

    def redirect(self, user_id: str, to: str | None) -> None:
        """Drop the id's own row, if it has one, and make it an alias of `to` or else unknown."""
        slot = self._slots.pop(user_id, NOBODY)
        if self._ids[slot] == user_id:
            self._ids[slot] = ""
            self.row(slot)["dirty"] = 0
        self._store.put(_row_key(user_id), None if to is None else _ALIAS + to.encode())

    def changed_rows(self) -> Iterator[Changes]:
        """The dirty users, in small runs. Learning may go on between runs."""
        for dirty in dirty_blocks(self.crowd.users["dirty"][: len(self._ids)]):
            for start in range(0, len(dirty) or 1, _ROWS_PER_RUN):
                yield list(self._packed(dirty[start : start + _ROWS_PER_RUN]))

    def _packed(self, slots: Array) -> Iterator[tuple[bytes, bytes]]:
        """Those still dirty, without the unused part of the history. Clears their flags."""
        rows = self.crowd.users[: len(self._ids)]
        slots = slots[slots < len(rows)]
        dirty = slots[rows["dirty"][slots] != 0]
        rows["dirty"][dirty] = 0
        row_bytes, tie_bytes = rows.view(np.uint8).data, self.crowd.ties.view(np.uint8).data
        for slot, visits, start, ties in zip(
            dirty.tolist(),
            (rows["visits"][dirty] * VISIT.itemsize + crowd.HEAD_BYTES).tolist(),
            (self.crowd.starts[dirty] * TIE.itemsize).tolist(),
            (rows["ties"][dirty] * TIE.itemsize).tolist(),
            strict=True,
        ):
            row = row_bytes[slot * USER.itemsize : slot * USER.itemsize + visits]
            yield _row_key(self._ids[slot]), b"".join((row, tie_bytes[start : start + ties]))

    def _fetch(self, user_ids: Sequence[str]) -> list[bytes | None]:
        return self._store.get_many(list(map(_row_key, user_ids)))

    def _load(self, user_ids: Sequence[str], values: Sequence[bytes | None]) -> None:
        aliases: dict[str, str] = {}
        stored: dict[int, bytes] = {}
        for user_id, value in zip(user_ids, values, strict=True):
            if value and (target := alias_target(value)):
                aliases[user_id] = target
                continue
            if value:
                stored[len(self._ids)] = value
            self._slots[user_id] = len(self._ids)
            self._ids.append(user_id)
        if len(self._ids) > len(self.crowd.users):
            *by_slot, ties = self.crowd
            self.crowd = Crowd._make([*(grown(one, 2 * len(self._ids)) for one in by_slot), ties])
        if stored:
            self._unpack(stored)
        if aliases:
            self._slots.update(
                zip(aliases, self.admit(list(aliases.values())).tolist(), strict=True)
            )

    def _unpack(self, stored: dict[int, bytes]) -> None:
        packed = np.frombuffer(b"".join(stored.values()), np.uint8)
        if (most := self._ties_used + len(packed) // TIE.itemsize) > len(self.crowd.ties):
            self.crowd = self.crowd._replace(ties=grown(self.crowd.ties, 2 * most))
        self._ties_used = crowd.unpack(self.crowd, np.array(list(stored)), packed, self._ties_used)


def alias_target(stored: bytes) -> str | None:
    return stored[len(_ALIAS) :].decode() if stored.startswith(_ALIAS) else None


def _row_key(user_id: str) -> bytes:
    return ROWS + user_id.encode()
