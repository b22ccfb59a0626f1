"""The users in memory: one row each, and their ties side by side in one array."""

from typing import NamedTuple

import numpy as np

from tidefeed.models.kernels import Array, copy, kernel
from tidefeed.models.online.users import HISTORY, MOST_TIES, TIE, USER, VISIT

_VISIT_BYTES = VISIT.itemsize
HEAD_BYTES = USER.itemsize - HISTORY * _VISIT_BYTES


class Crowd(NamedTuple):
    """A user's ties are `ties[starts[slot] :][: rooms[slot]]`."""

    users: Array
    starts: Array
    rooms: Array
    coming: Array  # scratch space for `reserve`, zero between calls
    ties: Array


def empty(size: int) -> Crowd:
    starts, rooms, coming = np.zeros((3, size), np.int64)
    return Crowd(np.zeros(size, USER), starts, rooms, coming, np.zeros(16 * size, TIE))


@kernel
def reserve(crowd: Crowd, slots: Array, used: int) -> int:
    """Give each user room for one more tie per mention in `slots`, moving them past `used`.

    Returns the new `used`. If that is more than the array holds, nothing has been moved.
    """
    for moving in (False, True):
        end = used
        for slot in slots:
            crowd.coming[slot] += 1
        for slot in slots:
            held = crowd.users[slot].ties
            wanted, crowd.coming[slot] = min(held + crowd.coming[slot], MOST_TIES), 0
            if wanted > crowd.rooms[slot]:
                room = min(max(wanted, 2 * held, 4), MOST_TIES)
                if moving:
                    for place in range(held):
                        crowd.ties[end + place] = crowd.ties[crowd.starts[slot] + place]
                    crowd.starts[slot], crowd.rooms[slot] = end, room
                end += room
        if end > len(crowd.ties):
            break
    return end


@kernel
def unpack(crowd: Crowd, slots: Array, packed: Array, used: int) -> int:
    """Read users stored as their row, cut short after its last visit, and then their ties."""
    at = 0
    for slot in slots:
        user, row = crowd.users[slot], crowd.users[slot : slot + 1].view(np.uint8)
        at = _take(packed, at, row[:HEAD_BYTES])
        at = _take(packed, at, row[HEAD_BYTES : HEAD_BYTES + user.visits * _VISIT_BYTES])
        at = _take(packed, at, crowd.ties[used : used + user.ties].view(np.uint8))
        crowd.starts[slot], crowd.rooms[slot] = used, user.ties
        used += user.ties
    return used


@kernel
def _take(source: Array, at: int, target: Array) -> int:
    copy(target, source[at:])
    return at + len(target)
