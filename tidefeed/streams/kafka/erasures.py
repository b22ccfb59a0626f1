"""Keeping a forgotten user forgotten when their earlier events are still in other partitions.

Kafka orders records only within a partition. So the latest `forget`s are remembered, as a hash of
the id and the record's time, in a mark that every replica derives alike from the log.
"""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from tidefeed.streams.events import Forget, Merge, User
from tidefeed.streams.records import Activity, Mark, Part, hash_id

MARK = "erasures"
REMEMBERED = 5000


def overtaken(
    parts: Sequence[Part], sent: NDArray[np.int64], marks: Mapping[str, Sequence[int]]
) -> NDArray[np.bool_]:
    """For each row, whether it was sent before a `forget` of its user that is already learned."""
    held = marks.get(MARK, ())
    if not held or sent.min(initial=held[-1]) >= held[-1]:
        return np.zeros(len(sent), np.bool_)
    erased_at = dict(zip(held[::2], held[1::2], strict=True))
    limits = []
    for part in parts:
        if isinstance(part, Activity):
            by_user = np.array([erased_at.get(hash_id(user), 0) for user in part.users])
            limits.append(by_user[part.rows["user"]])
        else:
            user = part.user_id if isinstance(part, User | Merge) else None
            limits.append(np.array([erased_at.get(hash_id(user), 0)]))
    return sent < np.concatenate(limits)


def remembering(forgets: Sequence[tuple[Forget, int]], marks: Mapping[str, Sequence[int]]) -> Mark:
    """The mark with these added: pairs of a hash and a time in ms, the latest last."""
    held = marks.get(MARK, ())
    pairs = [*zip(held[::2], held[1::2], strict=True)]
    pairs += [(hash_id(forget.user_id), sent) for forget, sent in forgets]
    pairs.sort(key=lambda pair: pair[1])
    return Mark(MARK, [number for pair in pairs[-REMEMBERED:] for number in pair])
