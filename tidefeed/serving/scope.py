"""Who is asking, and which items they may be shown. Every kind of list starts and ends here."""

import time
from collections.abc import Sequence

import numpy as np

from tidefeed.config import Placement
from tidefeed.config.placements import ONLINE_SOURCES
from tidefeed.errors import InputError
from tidefeed.models import stages
from tidefeed.models.kernels import Array
from tidefeed.models.online import cohorts
from tidefeed.models.online.pool import Reach
from tidefeed.models.online.users import BOUGHT, DISLIKED, HISTORY, SEEN, VISIT
from tidefeed.models.rerank import rules
from tidefeed.serving.filters import Filters, both
from tidefeed.serving.messages import MAX_EXCLUDED, ListRequest, RecommendRequest
from tidefeed.state import tombstones
from tidefeed.state.catalogue import expiry_of
from tidefeed.state.learner import context_cohorts
from tidefeed.state.memory import UNFILTERED, Memory
from tidefeed.state.slates import KEPT_PER_USER
from tidefeed.state.users import NOBODY
from tidefeed.streams.records import hash_id
from tidefeed.streams.times import DAY


class Scope:
    """The scope of a list that is the same for everyone."""

    def __init__(
        self,
        memory: Memory,
        filters: Filters,
        request: ListRequest,
        placement: Placement,
        slot: int = NOBODY,
    ) -> None:
        self.memory, self.filters, self.placement, self.slot = memory, filters, placement, slot
        self.now = time.time() if request.now is None else float(request.now)
        self.oldest = self.now - placement.max_age_days * DAY if placement.max_age_days else 0.0
        self.allowed = both(filters.mask(placement.filter), filters.mask(request.filter))
        self.barred = memory.catalogue.known(request.exclude)
        self.asker, self.ties = memory.users.alone(slot), memory.users.ties(slot)
        user = self.asker[0]
        self.history: Array = user["history"][: user["visits"]]
        self.earlier_pages: list[str] = []
        # A caller's own are ranked among the usual ones, on which their features are centred.
        self.candidates: Array | None = None

    def begin(self, taken: Sequence[int] = (), within: Array = UNFILTERED) -> Reach:
        """Start a query, with all that may not be shown put out of its reach."""
        memory, sources = self.memory, self.placement.sources
        reach = memory.reach(both(self.allowed, within))
        barred = np.array([*self.barred, *taken], np.int64)
        muted = 0
        if sources is not None:
            muted = sum(1 << bit for bit, name in enumerate(ONLINE_SOURCES) if name not in sources)
        stages.begin(
            memory.tables,
            memory.work,
            reach,
            self.asker,
            self.history,
            self.now,
            barred,
            muted,
            self.oldest,
        )
        return reach

    def permits(self, numbers: Array) -> Array:
        """Whether each item may be shown. It ends the query that `begin` started."""
        mask, barred = np.empty(len(numbers), np.bool_), np.array(self.barred, np.int64)
        reach = self.memory.reach(self.allowed)
        rules.permit(self.memory.work, reach, barred, self.ties, numbers, mask)
        return mask if self.candidates is None else mask & np.isin(numbers, self.candidates)


class UserScope(Scope):
    def __init__(
        self, memory: Memory, filters: Filters, request: RecommendRequest, placement: Placement
    ) -> None:
        super().__init__(
            memory, filters, request, placement, memory.users.find(str(request.user_id))
        )
        self.request, catalogue = request, memory.catalogue
        self.context_items = catalogue.known(request.context_items)
        self.history = _with_context(self.history, self.context_items, self.now)
        if request.after is not None:
            self.earlier_pages = self._pages_through(request.after)
        self.barred += self.context_items + catalogue.known(self.earlier_pages)
        self.barred += self.pinned_later() if placement.pins else []
        self.exclude_seen = request.exclude_seen
        if self.exclude_seen is None:
            self.exclude_seen = placement.repeat == "never" and not placement.repeat_after_days
            self.barred += [] if self.exclude_seen else self._resting()
        self.strangers: list[str] = []
        if request.candidates is not None:
            self._narrow_to(request.candidates)

    def begin(self, taken: Sequence[int] = (), within: Array = UNFILTERED) -> Reach:
        request, pool = self.request, self.memory.work[0]["pool"]
        query = pool["query"]
        query["exclude_seen"] = self.exclude_seen
        query["placement"] = cohorts.audience("placement", request.placement)
        query["contexts"] = context_cohorts([tuple(sorted((request.context or {}).items()))])[0]
        pool["random"] = hash_id(request.user_id)
        return super().begin(taken, within)

    def pinned_later(self) -> list[int]:
        """These wait for their page."""
        pins, reached = self.placement.pins, len(self.earlier_pages) + self.request.k
        due = {str(pin.item_id) for pin in pins if pin.position <= reached}
        return self.memory.catalogue.known({str(pin.item_id) for pin in pins} - due)

    def _pages_through(self, slate_id: str) -> list[str]:
        user_id = self.memory.users.id_of(self.slot) or str(self.request.user_id)
        items = self.memory.slates.items_through(user_id, slate_id)
        if items is None:
            raise InputError(
                f"`after` must be one of this user's latest {KEPT_PER_USER} recorded slates"
            )
        if len(items) > MAX_EXCLUDED:
            raise InputError(f"paging ends after {MAX_EXCLUDED} items")
        return items

    def _resting(self) -> list[int]:
        """The user's own items that the placement's repeat rules hold back."""
        flags, days = self.ties["flags"], self.placement.repeat_after_days
        held = flags & {"never": SEEN, "unbought": BOUGHT, "always": 0}[self.placement.repeat] != 0
        if days:
            held &= self.ties["acted_at"] > self.now - days * DAY
        items: list[int] = self.ties["item"][held | (flags & DISLIKED != 0)].tolist()
        return items

    def _narrow_to(self, candidates: Sequence[str | int]) -> None:
        """Allow only these. Those that were never heard of are kept apart, as strangers."""
        catalogue, request = self.memory.catalogue, self.request
        left_out = {
            *map(str, request.exclude),
            *map(str, request.context_items),
            *self.earlier_pages,
        }
        names = [name for name in dict.fromkeys(map(str, candidates)) if name not in left_out]
        passes = not len(self.allowed) or self.allowed[0]
        unknown = [name for name in names if passes and name not in catalogue.numbers]
        off_offer = {
            str(stub.item_id)
            for stub in tombstones.read(self.memory.store, unknown)
            if stub.available is False or 0 < expiry_of(stub) <= self.now
        }
        self.strangers = [name for name in unknown if name not in off_offer]
        self.candidates = np.array(catalogue.known(names), np.int64)


def _with_context(history: Array, context_items: Sequence[int], now: float) -> Array:
    """The history as if the user had just visited the context items, the last of them latest."""
    if not context_items:
        return history
    latest = list(dict.fromkeys(reversed(context_items)))[:HISTORY]
    visits = np.zeros(len(latest), VISIT)
    visits["item"], visits["time"] = latest, now
    visits["weight"] = history["weight"].max(initial=1)
    return np.concatenate([visits, history[~np.isin(history["item"], latest)]])
