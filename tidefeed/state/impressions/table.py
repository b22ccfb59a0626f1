"""Three rings: the latest slates, their items, and users' actions. They are joined for training.

They are state like any other, so they are free of repeats and forgotten users, every replica has
them, and they do not depend on how much of the log is left.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tidefeed.models.kernels import Array, Row, erase_owned, row_type
from tidefeed.models.trained.rankers.inputs import INPUTS, SETTING
from tidefeed.state import arrays
from tidefeed.state.store import Changes, Store
from tidefeed.streams.records import hash_id

SLATES, SHOWINGS, DEEDS = 2**16, 2**19, 2**20
WIDEST = 64  # of a slate's items, from the top
OPEN_SLATES = 4096  # the latest, which an impression can still confirm
# How a slate is known. One that is served where impressions are reported counts once it is.
SERVED, UNCONFIRMED, CONFIRMED, REPORTED, ORGANIC = range(5)
MERGED = 255  # as an action: the user whose serial is in `item` turned out to be the owner

SLATE = row_type(
    ("kind", "u1"),
    ("size", "u2"),
    ("owner", "u4"),
    ("id", "u8"),
    ("time", "f8"),
    ("first", "i8"),  # how many showings came before its own
    ("deeds", "i8"),  # how many came before it
    ("setting", SETTING),
)
SHOWING = row_type(
    ("position", "u2"),  # from 1, or 0 if it was served and not shown
    ("owner", "u4"),
    ("item", "i4"),
    ("inputs", "i2", INPUTS),
)
DEED = row_type(
    ("action", "u1"),
    ("owner", "u4"),
    ("item", "u4"),
    ("value", "f4"),
    ("slate", "u8"),
    ("time", "f8"),
)
TALLY = row_type(
    ("slates", "i8"),  # this and the next two count all that the ring was ever given
    ("showings", "i8"),
    ("deeds", "i8"),
    ("first_slate", "i8"),  # earlier ones were described by other attributes
    ("attributes", "u8"),  # a hash of their names
    ("organic_from", "i8"),  # the count of deeds at which the site is taken to show no slates
    ("late", "i8"),  # impressions that came after what they led to
)
_RINGS = "slates", "showings", "deeds"
_LAYOUT = {"tally": TALLY, "slates": SLATE, "showings": SHOWING, "deeds": DEED}


class Described(NamedTuple):
    """A slate's inputs."""

    setting: Array  # one SETTING
    items: Array
    rows: Array  # [items, INPUTS]; zeros for an item that could not be described


class Table:
    def __init__(self, store: Store) -> None:
        lengths = 1, SLATES, SHOWINGS, DEEDS
        self._rings = {
            name: np.zeros(length, dtype)
            for (name, dtype), length in zip(_LAYOUT.items(), lengths, strict=True)
        }
        for name, ring in self._rings.items():
            arrays.load_pages(store, f"shown.{name}", ring)
        self.tally: Row = self._rings["tally"][0]

    @staticmethod
    def is_in(store: Store) -> bool:
        return arrays.has_pages(store, "shown.tally")

    def adopt(self, attributes: Sequence[str]) -> None:
        if (names := hash_id(list(attributes))) != self.tally["attributes"]:
            self.tally["attributes"], self.tally["first_slate"] = names, self.tally["slates"]

    def add_slate(
        self, kind: int, owner: int, slate: int, time: float, deeds: int, described: Described
    ) -> None:
        setting, items, rows = described
        if not len(kept := np.flatnonzero(rows.any(axis=1))):
            return
        slates, showings = self._rings["slates"], self._rings["showings"]
        number, first = int(self.tally["slates"]), int(self.tally["showings"])
        head = 1, kind, len(kept), owner, slate, time, first, deeds, setting[0]
        slates[number % len(slates)] = head
        places = np.arange(first, first + len(kept)) % len(showings)
        showings["dirty"][places], showings["owner"][places] = 1, owner
        showings["position"][places] = 1 if kind == ORGANIC else kept + 1
        showings["item"][places], showings["inputs"][places] = items[kept], rows[kept]
        self.tally["slates"], self.tally["showings"] = number + 1, first + len(kept)

    def add_deeds(self, deeds: Array) -> None:
        ring, end = self._rings["deeds"], int(self.tally["deeds"]) + len(deeds)
        deeds["dirty"], self.tally["deeds"] = 1, end
        deeds = deeds[-len(ring) :]
        _as_bytes(ring)[np.arange(end - len(deeds), end) % len(ring)] = _as_bytes(deeds)

    def confirm(self, owner: int, slate_id: int, items: Array) -> bool:
        """Take an impression's word for what a slate showed. False if it is not in the table.

        A second impression of one slate, as after scrolling, goes on below the first.
        """
        slate, showings = self._open(owner, slate_id), self._rings["showings"]
        if slate is None or self.tally["showings"] - slate["first"] > len(showings):
            return False
        places = np.arange(slate["first"], slate["first"] + slate["size"]) % len(showings)
        positions = showings["position"][places] * (slate["kind"] >= CONFIRMED)
        fresh = items[~(items[:, None] == showings["item"][places][positions > 0]).any(axis=1)]
        if len(fresh):
            matches = showings["item"][places, None] == fresh
            positions += ((positions.max() + 1 + matches.argmax(1)) * matches.any(1)).astype("u2")
        showings["position"][places], showings["dirty"][places] = positions, 1
        slate["kind"], slate["dirty"] = max(slate["kind"], CONFIRMED), 1
        return True

    def owned(self, owners: Sequence[int]) -> tuple[list[tuple[float, Array]], Array]:
        """These users' slates, each as its time and its showings, and their deeds."""
        slates, showings, deeds = (self._rings[name][: self.tally[name]] for name in _RINGS)
        is_whole = slates["first"] >= self.tally["showings"] - len(showings)
        own = np.sort(slates[np.isin(slates["owner"], owners) & is_whole], order="first")
        spans = (np.arange(one["first"], one["first"] + one["size"]) for one in own)
        lists = [showings[span % len(showings)] for span in spans]
        acted = deeds[np.isin(deeds["owner"], owners) & (deeds["action"] != MERGED)]
        return list(zip(own["time"].tolist(), lists, strict=True)), np.sort(acted, order="time")

    def erase(self, owners: Sequence[int]) -> None:
        for name in _RINGS:
            erase_owned(self._rings[name][: self.tally[name]], owners)

    def retire(self, gone: Array) -> None:
        """Blank what names the items of this mask, since their numbers will be used again."""
        slates, showings, deeds = (self._rings[name][: self.tally[name]] for name in _RINGS)
        recalled = slates["setting"]["recalled"]
        slates["dirty"] |= gone[recalled].any(axis=1)
        recalled[gone[recalled]] = 0
        for ring, is_item in ((showings, True), (deeds, deeds["action"] != MERGED)):
            rows = np.flatnonzero(gone[ring["item"] * is_item])
            _as_bytes(ring)[rows] = 0
            ring["dirty"][rows] = 1

    def changed_pages(self) -> Iterator[Changes]:
        self.tally["dirty"] = any(self.tally[name] for name in _RINGS)
        for name, ring in self._rings.items():
            used = 1 if name == "tally" else int(self.tally[name])
            yield from arrays.dirty_pages(f"shown.{name}", ring, used)

    def copy(self) -> dict[str, Array]:
        """Each ring, oldest first, and the tally."""
        copies = {"tally": self._rings["tally"].copy()}
        for name in _RINGS:
            ring, end = self._rings[name], int(self.tally[name])
            # As bytes, which is many times as fast as field by field.
            parts = [ring[end % len(ring) : end], ring[: end % len(ring)]]
            copies[name] = np.concatenate([part.view(np.uint8) for part in parts]).view(ring.dtype)
        return copies

    def _open(self, owner: int, slate_id: int) -> Row | None:
        slates, end = self._rings["slates"], int(self.tally["slates"])
        if slate_id == 0:
            return None
        # Nearly every impression follows its slate closely.
        for reach in (64, OPEN_SLATES):
            places = np.arange(max(end - reach, 0), end) % len(slates)
            for place in places[slates["id"][places] == slate_id][::-1]:
                if slates[place]["owner"] == owner:
                    return slates[place]
        return None


def _as_bytes(rows: Array) -> Array:
    """So that the padding between fields, which the digest reads, is written too."""
    return rows.view(np.uint8).reshape(len(rows), rows.itemsize)
