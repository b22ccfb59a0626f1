"""Filling the table as the log is learned."""

from collections.abc import Callable

import numpy as np

from tidefeed.models.kernels import Array
from tidefeed.models.online import learning, users
from tidefeed.models.online.learning import Batch
from tidefeed.models.trained.rankers.inputs import INPUTS, SETTING
from tidefeed.state.impressions import table
from tidefeed.state.impressions.table import Described, Table
from tidefeed.state.memory import Memory
from tidefeed.streams.actions import ACTIONS
from tidefeed.streams.records import Served, hash_id

# From a user, item numbers and a time to the inputs that a request would have. With None for the
# items, those that the online ranker has on top.
Describer = Callable[[str, Array | None, float], Described]
ORGANIC_AFTER = 1000  # actions with no slate between them
NEGATIVES = 9
# An organic list costs as much as a request, so after the first actions they thin out.
DENSE_DEEDS, LEAST_RATE = 10_000, 1 / 64
_NEGATIVE = np.isin(ACTIONS, ["skip", "dislike"])
_GOLDEN = (5**0.5 - 1) / 2  # its multiples spread evenly over the unit interval


def recorder_for(memory: Memory, describe: Describer) -> "Recorder | None":
    if not memory.notes.settings.ranker.model:
        return None
    memory.impressions = memory.impressions or Table(memory.store)
    return Recorder(memory, memory.impressions, describe)


class Recorder:
    def __init__(self, memory: Memory, kept: Table, describe: Describer) -> None:
        self._memory, self._table, self._describe = memory, kept, describe
        kept.adopt(memory.notes.settings.ranker.attributes)

    def learn(self, batch: Batch, learn: Callable[[Batch], None]) -> None:
        """Learn an activity's rows, with a pause to describe each impression before it counts."""
        rows, tally = batch.rows, self._table.tally
        is_deed = rows["position"] == 0
        is_deed[is_deed] = ~_NEGATIVE[batch.actions[rows["event_type"][is_deed]]]
        earlier = tally["deeds"] + np.cumsum(is_deed) - is_deed
        rate = np.maximum(DENSE_DEEDS / (earlier + 1), LEAST_RATE)
        is_sample = is_deed & (earlier * _GOLDEN % 1 < rate)
        ends = np.append(np.flatnonzero(rows["position"] <= 1), len(rows))
        done = 0
        for at in np.flatnonzero(is_sample | (rows["position"] == 1)).tolist():
            if is_sample[at] and earlier[at] < tally["organic_from"]:
                continue
            if at > done:
                learn(batch._replace(rows=rows[done:at]))
            done, own = at, rows[at : ends[ends.searchsorted(at, "right")]]
            take = self._organic if is_sample[at] else self._impression
            take(
                int(batch.user_slots[own[0]["user"]]), batch.items[own["item"]], own[0], earlier[at]
            )
        learn(batch._replace(rows=rows[done:]))
        self._add_deeds(batch, rows[is_deed])

    def served(self, slate: Served) -> None:
        """Take a slate that has just been learned, with the inputs that it was ranked by."""
        memory, deeds = self._memory, int(self._table.tally["deeds"])
        items = [memory.catalogue.numbers.get(name, 0) for name in slate.items[: table.WIDEST]]
        if len(slate.inputs) != SETTING.itemsize + 2 * INPUTS * len(items) or not items:
            return
        self._table.tally["organic_from"] = deeds + ORGANIC_AFTER
        if owner := self._owner(memory.users.find(slate.user_id)):
            setting = np.frombuffer(slate.inputs, SETTING, 1)
            rows = np.frombuffer(slate.inputs, "<i2", offset=SETTING.itemsize).reshape(-1, INPUTS)
            since_report = memory.totals["clock"] - memory.totals["reported_at"]
            reports = memory.totals["impressions"] and since_report < learning.REPORTING_LAPSE
            kind = table.UNCONFIRMED if reports else table.SERVED
            described = Described(setting, np.array(items), rows)
            self._table.add_slate(
                kind, owner, hash_id(slate.slate_id), slate.time, deeds, described
            )

    def merged(self, slot: int, other_slot: int) -> None:
        deed, serials = np.zeros(1, table.DEED), self._memory.users.crowd.users["serial"]
        deed["action"], deed["owner"], deed["item"] = (
            table.MERGED,
            serials[slot],
            serials[other_slot],
        )
        self._table.add_deeds(deed)

    def _impression(self, slot: int, items: Array, row: Array, deeds: int) -> None:
        self._table.tally["organic_from"] = deeds + ORGANIC_AFTER
        slate, time = int(row["slate"]), float(row["time"])
        if not (owner := self._owner(slot)) or self._table.confirm(owner, slate, items):
            return
        if self._is_late(slot, items, time):
            self._table.tally["late"] += 1
            return
        described = self._describe(self._memory.users.id_of(slot), items[: table.WIDEST], time)
        self._table.add_slate(table.REPORTED, owner, slate, time, deeds, described)

    def _organic(self, slot: int, items: Array, row: Array, deeds: int) -> None:
        """A list of the item that came next and some rivals, if a ranker would have met it."""
        time = float(row["time"])
        if not (owner := self._owner(slot)) or self._is_late(slot, items[:1], time):
            return
        setting, best, rows = self._describe(self._memory.users.id_of(slot), None, time)
        if items[0] in best:
            order = np.random.default_rng(deeds).random(len(best)) - (best == items[0])
            chosen = np.sort(np.argsort(order)[: 1 + NEGATIVES])
            described = Described(setting, best[chosen], rows[chosen])
            self._table.add_slate(table.ORGANIC, owner, 0, time, deeds, described)

    def _owner(self, slot: int) -> int:
        """The user's serial, or 0 if they are not sampled or have passed their daily caps."""
        memory, people = self._memory, self._memory.users
        learning.enrol(memory.tables.totals, people.crowd.users, slot)
        user, allowance = people.row(slot), memory.notes.settings.learning.daily_events_per_user
        is_capped = (
            user["day_events"] >= allowance
            or user["day_showings"] >= allowance * users.SHOWINGS_PER_EVENT
        )
        is_sampled = int(user["serial"]) * _GOLDEN % 1 < memory.notes.settings.ranker.user_share
        return int(user["serial"]) if is_sampled and not is_capped else 0

    def _is_late(self, slot: int, items: Array, time: float) -> bool:
        """Whether the inputs would already tell what the user did next."""
        user = self._memory.users.row(slot)
        visits = user["history"][: user["visits"]]
        if not len(visits) or visits[0]["time"] != time:
            return bool(len(visits) and visits[0]["time"] > time)
        return bool(np.isin(visits["item"][visits["time"] == time], items).any())

    def _add_deeds(self, batch: Batch, rows: Array) -> None:
        deeds = np.zeros(len(rows), table.DEED)
        deeds["owner"] = self._memory.users.crowd.users["serial"][batch.user_slots[rows["user"]]]
        deeds["item"], deeds["action"] = (
            batch.items[rows["item"]],
            batch.actions[rows["event_type"]],
        )
        deeds["slate"], deeds["time"] = rows["slate"], rows["time"]
        deeds["value"] = rows["value"].clip(-1e30, 1e30)
        self._table.add_deeds(deeds)
