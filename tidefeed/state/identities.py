"""Who is who: users' first rows, their profiles, logins and erasure from the state."""

import numpy as np
from msgspec import UNSET

from tidefeed.models.kernels import Array, erase_owned
from tidefeed.models.online import cohorts, learning, users
from tidefeed.models.trained import tokenise
from tidefeed.state.catalogue import merged_attributes
from tidefeed.state.impressions.recorder import Recorder
from tidefeed.state.memory import Memory
from tidefeed.state.users import NOBODY, Profile
from tidefeed.streams.events import User
from tidefeed.streams.records import hash_id

MOST_ALIASES = 256
FREE_ERASURES, MOST_ERASED = 3, 1000


class Identities:
    def __init__(self, memory: Memory) -> None:
        self._memory = memory
        self._doomed: list[int] = []  # the serials of forgotten users who are still in the tables

    def admit(self, user_ids: list[str]) -> Array:
        """An id that keeps having itself forgotten, which would renew its caps, gets none."""
        people, erased = self._memory.users, self._memory.notes.erased
        slots = people.admit(user_ids)
        people.stamp(slots)
        if erased:
            for index in np.flatnonzero(people.crowd.users["serial"][slots] == 0).tolist():
                if erased.get(_erasure_key(user_ids[index]), 0) >= FREE_ERASURES:
                    people.row(slots[index])["day_events"] = np.iinfo(np.int32).max
        return slots

    def enrolled(self, user_id: str) -> int:
        slot = int(self.admit([user_id])[0])
        learning.enrol(self._memory.tables.totals, self._memory.users.crowd.users, slot)
        return slot

    def describe(self, change: User) -> None:
        people, slot = self._memory.users, self.enrolled(str(change.user_id))
        profile = people.profile(people.id_of(slot))
        profile.attributes = merged_attributes(profile.attributes, change.attributes)
        if change.group is not UNSET:
            profile.group = None if change.group is None else str(change.group)
            people.row(slot)["group"] = cohorts.audience("", profile.group) if profile.group else 0
        traits = tokenise(None, [profile.group] if profile.group else [], profile.attributes)
        people.row(slot)["traits"] = traits[: users.TRAITS]
        people.save_profile(people.id_of(slot), profile)

    def merge(self, user_id: str, visitor_id: str, recorder: Recorder | None) -> None:
        people, slot = self._memory.users, self.enrolled(user_id)
        user_id, visitor = people.id_of(slot), people.find(visitor_id)
        if visitor == slot:
            return
        profile, owner_id = people.profile(user_id), people.id_of(visitor) or visitor_id
        other, moved = people.profile(owner_id), [visitor_id]
        if owner_id != visitor_id:
            # A second login on a shared device takes the id, but not the first user's history.
            other.release([visitor_id])
            people.save_profile(owner_id, other)
        elif visitor != NOBODY:
            users.absorb(people.crowd.users, slot, visitor)
            if recorder:
                recorder.merged(slot, visitor)
            people.set_ties(slot, users.joined_ties(people.ties(slot), people.ties(visitor)))
            moved += other.aliases
            profile.add_former(other.former_aliases)
            profile.serials += [int(people.row(visitor)["serial"]), *other.serials]
            profile.attributes = other.attributes | profile.attributes
            profile.group = profile.group or other.group
            people.save_profile(visitor_id, None)
            self._memory.totals["users"] -= 1
        self._memory.slates.move(visitor_id, user_id)
        for alias in moved:
            people.redirect(alias, user_id)
        profile.aliases += moved
        if max(len(profile.aliases), len(profile.serials)) > MOST_ALIASES:
            self._shed_aliases(profile)
        people.save_profile(user_id, profile)

    def _shed_aliases(self, profile: Profile) -> None:
        """Release the oldest merged ids, and erase now what `forget` could no longer find."""
        kept = MOST_ALIASES * 3 // 4
        for alias in profile.aliases[:-kept]:
            self._memory.users.redirect(alias, None)
        self._erase(profile.serials[:-kept])
        profile.release(profile.aliases[:-kept])
        del profile.serials[:-kept]

    def _erase(self, serials: list[int]) -> None:
        tables = self._memory.tables
        for table in (
            tables.baskets,
            tables.trail[: self._memory.totals["footsteps"]],
            tables.lessons,
        ):
            erase_owned(table, serials)
        if self._memory.impressions:
            self._memory.impressions.erase(serials)

    def forget(self, user_id: str) -> None:
        memory, people = self._memory, self._memory.users
        slot = people.find(user_id)
        user_id = people.id_of(slot) or user_id
        profile = people.profile(user_id)
        memory.forgotten.append([user_id, *profile.aliases, *profile.former_aliases])
        memory.store.shred()
        if slot != NOBODY:
            self._doomed += [int(people.row(slot)["serial"]), *profile.serials]
            for name in (*profile.aliases, user_id):
                people.redirect(name, None)
            people.save_profile(user_id, None)
            memory.totals["users"] -= 1
            erased, key = memory.notes.erased, _erasure_key(user_id)
            erased[key] = erased.get(key, 0) + 1
            if len(erased) > MOST_ERASED:
                erased.clear()
        memory.slates.move(user_id, None)

    def finish_erasing(self) -> None:
        """A search of the tables takes milliseconds, so one serves a whole run of forgets."""
        if self._doomed:
            self._erase(self._doomed)
            self._doomed = []


def _erasure_key(user_id: str) -> str:
    """Short enough to be shared by many possible ids."""
    return f"{hash_id(user_id) % 2**24:x}"
