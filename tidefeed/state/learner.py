"""Applying the log to the state, one part after another."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, groupby
from typing import Any, assert_never

import numpy as np
from msgspec import UNSET

from tidefeed.models import dedupe
from tidefeed.models.kernels import Array
from tidefeed.models.online import blend, cohorts, learning, shelf
from tidefeed.models.online.pool import CONTEXTS
from tidefeed.models.trained import tokenise
from tidefeed.state.catalogue import expiry_of
from tidefeed.state.identities import Identities
from tidefeed.state.impressions.recorder import Describer, recorder_for
from tidefeed.state.memory import Memory
from tidefeed.state.retention import Retainer
from tidefeed.streams.actions import ACTIONS, action_of
from tidefeed.streams.events import Forget, Item, Merge, User
from tidefeed.streams.records import (
    Activation,
    Activity,
    ContextPairs,
    Erased,
    Mark,
    Part,
    Served,
    Settings,
    showings,
)

MOST_EVENT_TYPES = 256  # with a count of their own in the stats
OTHER_EVENT_TYPES = "(other)"

Step = (
    Activity | list[Served] | Item | User | Merge | Forget | Erased | Settings | Activation | Mark
)


def steps(parts: Iterable[Part]) -> Iterator[Step]:
    """The parts, with each run of slates from one placement joined, to share a kernel call."""
    runs = groupby(parts, lambda part: part.placement if isinstance(part, Served) else None)
    for placement, run in runs:
        same: list[Any] = list(run)
        yield from same if placement is None else [same]


class Learner:
    def __init__(self, memory: Memory, describe: Describer) -> None:
        self._memory, self._describe_slate = memory, describe
        self._retainer = Retainer(memory)
        self.identities = Identities(memory)
        self._adopt(memory.notes.settings)

    def learn(self, part: Step) -> tuple[int, int]:
        """Returns how many of users' events the part added, and how many it repeated."""
        if not isinstance(part, Forget):
            self.identities.finish_erasing()
        match part:
            case Activity():
                return self._activity(part)
            case list() if self._recorder:
                for slate in part:
                    self._served([slate])
                    self._recorder.served(slate)
                    self._retainer.tend()
            case list():
                for run in self._retainer.runs(part):
                    self._served(run)
                    self._retainer.tend()
            case Item():
                self._item(part)
            case User():
                self.identities.describe(part)
            case Merge():
                self.identities.merge(str(part.user_id), str(part.from_user_id), self._recorder)
            case Forget():
                self.identities.forget(str(part.user_id))
            case Erased():
                self._memory.forgotten.append([])
            case Settings():
                self._adopt(part)
            case Activation():
                self._memory.models.activate(part)
            case Mark():
                self._memory.notes.marks[part.source] = part.progress
            case _:
                assert_never(part)
        self._retainer.tend()
        return int(isinstance(part, Item | User | Merge | Forget)), 0

    def _activity(self, activity: Activity) -> tuple[int, int]:
        memory, rows = self._memory, activity.rows
        fresh = np.empty(len(rows), np.bool_)
        ring, index = memory.tables.event_ids, memory.event_id_index
        repeats = dedupe.mark_fresh(ring, index, memory.tables.totals, rows, fresh)
        if repeats:
            # Dropped before ids are numbered, so that a repeat leaves no trace.
            activity = activity.select(fresh)
        events = memory.totals["interactions"] + memory.totals["impressions"]
        self._count_event_types(activity)
        for piece in self._retainer.pieces(activity):
            self._learn_rows(piece, 0)
            self._retainer.tend()
        return int(memory.totals["interactions"] + memory.totals["impressions"] - events), repeats

    def _learn_rows(self, activity: Activity, served_at: int) -> None:
        memory, rows = self._memory, activity.rows
        mapped = memory.notes.settings.learning.event_types
        slots = self.identities.admit(activity.users)
        memory.users.make_room(slots[rows["user"]])
        batch = learning.Batch(
            rows,
            slots,
            self._retainer.admit_items(activity.items),
            np.array([ACTIONS.index(action_of(one, mapped)) for one in activity.event_types], int),
            context_cohorts(activity.contexts),
            served_at,
        )
        if self._recorder and not served_at:
            self._recorder.learn(batch, self._learn_batch)
        else:
            self._learn_batch(batch)

    def _learn_batch(self, batch: learning.Batch) -> None:
        memory, rows = self._memory, batch.rows
        # A row makes at most one lesson, so none is overwritten before the models have studied it.
        for start in range(0, len(rows), blend.LESSONS):
            first, reach = int(memory.totals["lessons"]), memory.reach()
            part = batch._replace(rows=rows[start : start + blend.LESSONS])
            learning.learn_batch(memory.tables, memory.work, reach, memory.users.crowd, part)
            memory.models.study(memory.tables.lessons, range(first, memory.totals["lessons"]))

    def _count_event_types(self, activity: Activity) -> None:
        counted, rows = self._memory.notes.event_types, activity.rows
        codes = rows["event_type"][rows["position"] == 0]
        counts = np.bincount(codes).tolist()
        # By first use, since that decides which names get the last places.
        for code in dict.fromkeys(codes.tolist()) if len(counts) > 1 else range(len(counts)):
            name = activity.event_types[code]
            if name not in counted and len(counted) >= MOST_EVENT_TYPES:
                name = OTHER_EVENT_TYPES
            counted[name] = counted.get(name, 0) + counts[code]

    def _served(self, slates: Sequence[Served]) -> None:
        memory, people = self._memory, self._memory.users
        memory.totals["slates"] += len(slates)
        memory.totals["fallback_slates"] += sum(slate.fallback for slate in slates)
        counted = memory.notes.sources
        for sources, count in Counter(chain.from_iterable(one.sources for one in slates)).items():
            for source in sources.split():
                counted[source] = counted.get(source, 0) + count
        if slates[0].own_items:
            self._learn_rows(showings(slates), cohorts.audience("placement", slates[0].placement))
        else:  # an empty slate comes alone; it too needs an owner who can be retired
            self.identities.enrolled(slates[0].user_id)
        owners = [people.id_of(people.find(slate.user_id)) for slate in slates]
        memory.slates.record(owners, slates)

    def _item(self, change: Item) -> None:
        memory = self._memory
        number = int(self._retainer.admit_items([str(change.item_id)])[0])
        learning.stock(memory.tables.totals, memory.tables.shelf, number)
        entry, row = memory.catalogue.update(number, change), memory.tables.shelf[number]
        shelf.set_available(row, entry.available is not False, memory.totals["clock"])
        row["published"] = entry.published_at or 0
        row["expires"] = expiry_of(entry)
        row["listed"], row["dirty"] = True, 1
        memory.totals["restricted"] |= bool(row["withdrawn"] or row["published"] or row["expires"])
        if (change.title, change.categories, change.embedding, change.attributes) != (UNSET,) * 4:
            self._describe(number, entry)

    def _describe(self, number: int, entry: Item) -> None:
        memory = self._memory
        row, content = memory.tables.shelf[number], memory.tables.content[number]
        title, categories = entry.title or "", [str(name) for name in entry.categories or ()]
        keys = [shelf.category_key(name) for name in categories] + [0] * shelf.CATEGORIES
        vector = shelf.content_vector(title, categories, entry.embedding or ())
        for key in keys[: shelf.CATEGORIES]:
            if key and key not in row["categories"].tolist():
                cohorts.introduce(memory.tables.cohorts, number, key)
        row["categories"], row["has_content"] = keys[: shelf.CATEGORIES], vector.any()
        content["vector"], content["embedded"] = vector, bool(entry.embedding)
        content["tokens"] = tokenise(title, categories, entry.attributes or None)
        content["revised"], content["dirty"] = memory.totals["footsteps"] + 1, 1
        memory.totals["described"] |= row["has_content"]
        memory.models.welcome(number)

    def _adopt(self, settings: Settings) -> None:
        self._memory.notes.settings = settings
        self._memory.models.want(settings.models)
        self._recorder = recorder_for(self._memory, self._describe_slate)
        rules, learning = self._memory.work[0]["rules"], settings.learning
        rules["weights"] = [getattr(settings.weights, action) for action in ACTIONS]
        rules["idle_seconds"] = learning.session_minutes * 60
        rules["attribution_seconds"] = learning.attribution_minutes * 60
        scale = np.array([learning.lowest_rating, learning.highest_rating], float)  # None is NaN
        rules["lowest_rating"], rules["highest_rating"] = scale
        rules["daily_events"] = learning.daily_events_per_user
        rules["rating_action"] = ACTIONS.index("rating")
        rules["purchase_action"] = ACTIONS.index("purchase")
        rules["bandit_per_group"] = learning.bandit_per_group


def context_cohorts(contexts: list[ContextPairs]) -> Array:
    table = np.zeros((len(contexts), CONTEXTS), np.int32)
    for row, pairs in enumerate(contexts):
        for column, (field, value) in enumerate(pairs):
            table[row, column] = cohorts.audience(field, value)
    return table
