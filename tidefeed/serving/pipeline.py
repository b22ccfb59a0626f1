"""From a request to a slate. Nothing here changes the state."""

from collections.abc import Callable
from functools import partial

import numpy as np
from msgspec.structs import replace
from xxhash import xxh3_64_hexdigest

from tidefeed.config import Config, Diversity, Placement
from tidefeed.models import stages
from tidefeed.models.kernels import Array
from tidefeed.models.rerank import explore
from tidefeed.serving import indicators, ranking, reasons, rescoring
from tidefeed.serving.filters import Filters
from tidefeed.serving.messages import (
    RecommendRequest,
    RuledRequest,
    SimilarRequest,
    Slate,
    SlateItem,
    TopRequest,
)
from tidefeed.serving.page import Entry, Page
from tidefeed.serving.placements import check_placements
from tidefeed.serving.scope import Scope, UserScope
from tidefeed.serving.shortlist import Shortlist
from tidefeed.state.memory import Memory
from tidefeed.streams.records import Served

# Fills a shortlist for a list of some length, with the given items, and scores it.
Finder = Callable[[Shortlist, int, Array], None]
_NO_ITEMS = np.zeros(0, np.int64)
_NO_FEATURES = np.full(stages.INPUTS, np.nan, np.float32).tobytes()
_PLAIN_ORDER = Diversity(kernel="off")


class Pipeline:
    def __init__(self, memory: Memory, config: Config) -> None:
        check_placements(config)
        self._memory, self._config = memory, config
        self._filters = Filters(memory.catalogue)

    def recommend(
        self, request: RecommendRequest, placement: Placement | None = None
    ) -> tuple[Slate, Served]:
        scope = self.scope_of(request, placement)
        return self.slate_of(scope, self.page_of(scope).finished())

    def scope_of(self, request: RecommendRequest, placement: Placement | None = None) -> UserScope:
        placement = _with_rules(placement or self._config.placement(request.placement), request)
        return UserScope(self._memory, self._filters, request, placement)

    def page_of(self, scope: UserScope) -> Page:
        page = _compose(scope, scope.request.k, partial(self.find, scope))
        for item_id in scope.strangers[: page.room]:
            source, reason = reasons.STRANGER
            page.entries.append(Entry(0, item_id, 0.0, [reason], source, _NO_FEATURES))
        return page

    def find(
        self, scope: UserScope, shortlist: Shortlist, length: int, also: Array = _NO_ITEMS
    ) -> None:
        self.gather(scope, shortlist, length, also)
        if len(shortlist):
            rescoring.rescore(shortlist, length)
            shortlist.adjust()

    def gather(
        self, scope: UserScope, shortlist: Shortlist, length: int, also: Array = _NO_ITEMS
    ) -> None:
        """Retrieve, and score with the online ranker."""
        memory = self._memory
        if len(also):
            shortlist.add(also)
        if scope.candidates is not None:
            shortlist.add(scope.candidates)
        stages.retrieve(memory.tables, memory.work, shortlist.reach, scope.ties, length)
        opinions = ranking.consult(scope, shortlist.reach, length)
        shortlist.add_boosted(length)
        if scope.candidates is None:
            shortlist.add_trials(
                length, partial(ranking.newcomers, scope, shortlist.reach, opinions)
            )
        if len(shortlist):
            ranking.rank(scope, opinions)

    def slate_of(self, scope: UserScope, entries: list[Entry]) -> tuple[Slate, Served]:
        request, entries = scope.request, _vetted(scope, entries)
        slate = self._slate(entries, request.user_id, request.after, scope.asker[0]["rows"])
        return slate, Served(
            str(request.user_id),
            slate.slate_id,
            [entry.item_id for entry in entries],
            scope.now,
            request.placement,
            request.after,
            fallback=not any(entry.is_personal for entry in entries),
            strangers=[entry.item_id for entry in entries if entry.number == 0],
            context=request.context,
            models=ranking.versions(scope),
            sources=[entry.sources for entry in entries],
            scores=[entry.score for entry in entries],
            features=b"".join([entry.features for entry in entries]),
            inputs=rescoring.slate_inputs(scope, [entry.inputs for entry in entries]),
        )

    def similar(self, request: SimilarRequest) -> Slate:
        """Neighbours by cosine, then by content. An unknown item gets what is popular."""
        memory = self._memory
        item = memory.catalogue.numbers.get(str(request.item_id), 0)
        placement = _with_rules(self._config.placement(request.placement), request)
        scope = Scope(memory, self._filters, request, replace(placement, diversity=_PLAIN_ORDER))
        scope.barred.append(item)

        def find(shortlist: Shortlist, length: int, also: Array) -> None:
            shortlist.add(also)
            shortlist.add_boosted(length)
            wanted = len(shortlist) + length
            stages.resemble(memory.tables, memory.work, shortlist.reach, item, wanted)
            shortlist.adjust()

        entries = _compose(scope, request.k, find).finished()
        return self._slate(_vetted(scope, entries), request.item_id)

    def top(self, request: TopRequest) -> Slate:
        memory, placement = self._memory, self._config.placement(request.placement)
        scope = Scope(memory, self._filters, request, placement)
        scope.begin()
        numbers = np.flatnonzero(scope.permits(np.arange(len(memory.catalogue.ids))))
        return self._slate(indicators.best(request.by, memory, numbers, request.k), request.by)

    def _slate(self, entries: list[Entry], *about: object) -> Slate:
        """The id follows from the request and the state, so every replica gives the same."""
        made_of = (*about, self._memory.totals["clock"], *[entry.item_id for entry in entries])
        items = [SlateItem(entry.item_id, entry.score, entry.reasons) for entry in entries]
        return Slate(xxh3_64_hexdigest("\0".join(map(str, made_of)).encode()), items)


def _with_rules(placement: Placement, request: RuledRequest) -> Placement:
    if not (request.boosts or request.pins or request.caps):
        return placement
    return replace(
        placement,
        boosts=request.boosts + placement.boosts,
        pins=request.pins + placement.pins,
        caps=placement.caps | request.caps,
    )


def _compose(scope: Scope, length: int, find: Finder) -> Page:
    page, pins = Page(scope, length), _pins(scope, length)
    shortlist = Shortlist(scope)
    find(shortlist, length, np.array(list(pins), np.int64) if pins else _NO_ITEMS)
    for number, position in pins.items():
        for entry in shortlist.entries(np.flatnonzero(shortlist.numbers == number)[: page.room]):
            entry.credit(*reasons.PINNED)
            page.pin(position, entry)
    positions, trials = shortlist.trial_positions, shortlist.trials()
    # Caps can turn away a whole shortlist. The next is of the items that they still let in.
    while _add_best(page, shortlist) and page.room and scope.placement.caps:
        shortlist = Shortlist(scope, page.numbers, page.uncapped())
        find(shortlist, page.room, _NO_ITEMS)
        # Scores are shares of one shortlist, and these were not good enough for the last.
        shortlist.scores[:] *= min([1.0, *(entry.score for entry in page.finished())])
    if trials:
        _explore(page, positions, trials)
    page.shortlist = shortlist
    return page


def _explore(page: Page, positions: list[int], trials: list[Entry]) -> None:
    shown = set(page.numbers)
    waiting = (entry for entry in trials if entry.number not in shown)
    for position in positions:
        if position - len(page.pinned) in range(explore.PROTECTED, len(page.entries)):
            any(page.insert(position - len(page.pinned), entry) for entry in waiting)


def _pins(scope: Scope, length: int) -> dict[int, int]:
    """By item number, the pins' rising positions on this page, from 0."""
    pins: dict[int, int] = {}
    for pin in sorted(scope.placement.pins, key=lambda pin: pin.position):
        position = pin.position - 1 - len(scope.earlier_pages)
        number = scope.memory.catalogue.numbers.get(str(pin.item_id))
        is_wanted = scope.candidates is None or number in scope.candidates
        if number and is_wanted and 0 <= position < length:
            pins.setdefault(number, max(position, max(pins.values(), default=-1) + 1))
    return pins


def _add_best(page: Page, shortlist: Shortlist) -> bool:
    """False if the shortlist had nothing for the page, pins included."""
    ranked, placement = shortlist.ranked(), shortlist.scope.placement
    found = len(ranked)
    if page.pinned:
        ranked = ranked[~np.isin(shortlist.numbers[ranked], page.numbers)]
    trials = len(shortlist.trial_positions)
    if placement.caps:
        varied = shortlist.diversified(ranked, max(page.room - trials, 0), 2 * page.room + trials)
        order = np.concatenate([varied, ranked[~np.isin(ranked, varied)]])
        columns = order[page.choose(shortlist.numbers[order])]
    else:
        columns = shortlist.diversified(ranked, max(page.room - trials, 0), min(trials, page.room))
    page.entries += shortlist.entries(columns)
    return found > 0


def _vetted(scope: Scope, entries: list[Entry]) -> list[Entry]:
    """The last check, which no rule or model can get round."""
    permitted = scope.permits(np.array([entry.number for entry in entries], np.int64)).tolist()
    return [one for one, ok in zip(entries, permitted, strict=True) if ok or one.number == 0]
