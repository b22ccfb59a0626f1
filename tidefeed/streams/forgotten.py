"""Who has been forgotten, and at which point of the local log; and records without them."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tidefeed.streams.disk import replacing, sync_path
from tidefeed.streams.events import Forget
from tidefeed.streams.records import Activity, Erased, Part, Record, hash_id

ERASURE = np.dtype(
    [
        ("user", "<u8"),  # a hash of one of the user's ids
        ("position", "<i8"),
        ("ordinal", "<i8"),  # of the `forget` among those of its record
        ("arrived", "<f8"),
    ]
)
REMEMBERED = 1_000_000
Erasures = NDArray[np.void]
Cuts = dict[int, tuple[int, int]]  # by user: the position and ordinal up to which rows are erased


class Ledger:
    """Erasures are kept after they are carried out, since a restore has to repeat them."""

    def __init__(self, folder: Path) -> None:
        self.path, self._done = folder / "forgotten", folder / "erased"
        self.files = self.path, self._done

    def entries(self) -> Erasures:
        data = self.path.read_bytes() if self.path.exists() else b""
        return np.frombuffer(data, ERASURE, len(data) // ERASURE.itemsize)

    def pending(self) -> Erasures:
        """Those whose rows may still be in the files."""
        done = int(self._done.read_bytes()) if self._done.exists() else 0
        entries = self.entries()
        return entries[entries["position"] >= done]

    def add(self, erasures: Erasures) -> None:
        with self.path.open("ab") as file:
            file.truncate(file.tell() - file.tell() % ERASURE.itemsize)  # a write cut short
            file.write(erasures.tobytes())
            file.flush()
            os.fsync(file.fileno())

    def mark_done(self, position: int) -> None:
        with replacing(self._done) as file:
            file.write(b"%d" % position)

    def tidy(self, end: int) -> None:
        """Drop the oldest. One whose `forget` the log has lost must not reach later rows."""
        if not self.path.exists():
            self.path.touch()
            sync_path(self.path.parent)
        entries = self.entries()
        kept = entries[-max(REMEMBERED, len(self.pending())) :].copy()
        kept["position"] = np.minimum(kept["position"], end - 1)
        if not np.array_equal(kept, entries):
            with replacing(self.path) as file:
                file.write(kept.tobytes())


def erasures_of(position: int, arrived: float, forgotten: Sequence[Iterable[str]]) -> Erasures:
    """`forgotten` holds, for each `forget` of one record, every id that its user went by."""
    rows = [
        (hash_id(user_id), position, ordinal, arrived)
        for ordinal, user_ids in enumerate(forgotten)
        for user_id in user_ids
    ]
    return np.array(rows, ERASURE)


def cuts_of(erasures: Erasures) -> Cuts:
    ordered = np.sort(erasures, order=["position", "ordinal"]).tolist()
    return {user: (position, ordinal) for user, position, ordinal, _ in ordered}


def users_of(part: Part) -> list[str]:
    if isinstance(part, Activity):
        return part.users
    return [getattr(part, name) for name in ("user_id", "from_user_id") if hasattr(part, name)]


def without_forgotten(record: Record, position: int, cuts: Cuts) -> Record:
    """`record` itself if nothing in it is erased.

    A `forget` keeps its place, so that ordinals hold and a second pass changes nothing.
    """
    if not cuts:
        return record
    parts: list[Part] = []
    forgets, is_changed = 0, False
    for part in record.parts:
        here = position, forgets
        erased = [here <= cuts.get(user, (-1, 0)) for user in map(hash_id, users_of(part))]
        forgets += isinstance(part, Forget | Erased)
        is_changed |= any(erased)
        if not any(erased):
            parts.append(part)
        elif isinstance(part, Forget):
            parts.append(Erased())
        elif isinstance(part, Activity) and not all(erased):
            parts.append(part.select(~np.array(erased)[part.rows["user"]]))
    return Record(record.arrived, parts) if is_changed else record
