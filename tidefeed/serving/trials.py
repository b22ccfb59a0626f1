"""Experiments in the serving path: variants by user, UniCoRn by producer, and randomised slots."""

from collections.abc import Callable
from functools import lru_cache, partial
from random import Random
from typing import NamedTuple

import msgspec
import numpy as np
from msgspec.structs import replace
from xxhash import xxh3_64_hexdigest

from tidefeed.config import Config, Placement, varied
from tidefeed.config.experiments import CONTROL, Experiment, covers
from tidefeed.config.placements import DEFAULT_PLACEMENT
from tidefeed.serving import pools, unicorn
from tidefeed.serving.assignment import assign
from tidefeed.serving.messages import RecommendRequest, Slate
from tidefeed.serving.page import Entry, Page
from tidefeed.serving.pipeline import Pipeline
from tidefeed.serving.placements import check_placement
from tidefeed.serving.scope import UserScope
from tidefeed.state.memory import Memory
from tidefeed.streams.records import Served, hash_id
from tidefeed.streams.trials import Design, Draws, Producers

_REMEMBERED = 2**16  # producers' arms


class Draft(NamedTuple):
    scope: UserScope
    page: Page
    variants: dict[str, str]
    designs: dict[str, Design]
    is_held_out: bool = False
    producers: Producers | None = None
    draws: Draws | None = None


class Trials:
    def __init__(self, memory: Memory, pipeline: Pipeline, config: Config) -> None:
        self._memory, self._pipeline, self._config = memory, pipeline, config
        self._designs = {name: _design(name, one) for name, one in config.experiments.items()}
        self._placement = lru_cache(1024)(self._layered)
        self._is_treated = lru_cache(_REMEMBERED)(self._is_in_treatment)
        # Finding that no item has a producer takes a scan, which a change alone need repeat.
        self._producers = lru_cache(1)(lambda _: memory.catalogue.values("producer_id"))
        self.is_active = bool(config.experiments or config.randomise.share)
        for name, experiment in config.experiments.items():
            for placement in experiment.placements or [DEFAULT_PLACEMENT, *config.placements]:
                for variant in experiment.variants:
                    self._placement(placement, (name, variant))  # a bad setting stops the start

    def recommend(self, request: RecommendRequest) -> tuple[Slate, Served]:
        draft = self.draft(request)
        slate, served = self._pipeline.slate_of(draft.scope, draft.page.finished())
        served.variants, served.designs = draft.variants, draft.designs
        served.producers, served.draws = draft.producers, draft.draws
        served.fallback &= not draft.is_held_out
        return replace(slate, variants=draft.variants), served

    def draft(self, request: RecommendRequest) -> Draft:
        experiments, people = self._config.experiments, self._memory.users
        # Merged ids share the variant of the id that they were merged into.
        user_id = people.id_of(people.find(str(request.user_id))) or str(request.user_id)
        variants, by_producer = {}, None
        for name, design in self._designs.items():
            if not covers(experiments[name].placements, request.placement):
                continue
            if design.by == "producer":
                by_producer = name
            elif variant := assign(user_id, design.salt, design.shares):
                variants[name] = variant
        designs = {name: self._designs[name] for name in variants}

        def scope_of(*more: tuple[str, str]) -> UserScope:
            placement = self._placement(request.placement, *variants.items(), *more)
            return self._pipeline.scope_of(request, placement)

        if any(experiments[name].variants[variant].holdout for name, variant in variants.items()):
            scope = scope_of()
            return Draft(scope, Page(scope, 0), variants, designs, is_held_out=True)
        if by_producer is not None:
            designs[by_producer] = self._designs[by_producer]
            arms = sorted(experiments[by_producer].variants, key=lambda name: name != CONTROL)
            control, treatment = (scope_of((by_producer, arm)) for arm in arms)
            page, producers = self._blended(by_producer, control, treatment)
            return Draft(control, page, variants, designs, producers=producers)
        scope = scope_of()
        page = self._pipeline.page_of(scope)
        return Draft(scope, page, variants, designs, draws=self._randomise(scope, page))

    def _blended(self, name: str, *scopes: UserScope) -> tuple[Page, Producers]:
        """Pins and caps belong to the whole page, so they are applied after the blend."""
        experiment, length = self._config.experiments[name], scopes[0].request.k
        pages, rankings = [], []
        for scope in scopes:
            pages.append(page := self._pipeline.page_of(scope))
            rankings.append({one.item_id: one for one in page.entries + _spare(page, length + 5)})
        control, treatment = rankings
        producer_of, is_treated = self._producer_finder(), partial(self._is_treated, name)
        split = unicorn.Split(producer_of, is_treated, 1 - experiment.variants[CONTROL].share)
        random = self._random(scopes[0]).random
        order = unicorn.blend(list(control), list(treatment), split, experiment.mixing, random)
        own = {one: (treatment if is_treated(producer_of(one)) else control)[one] for one in order}
        # Better an item that only the other arm found than a short list.
        entries = [*own.values(), *(one for key, one in control.items() if key not in own)]
        page = Page(scopes[0], length)
        for position, entry in pages[0].pinned:
            page.pin(position, entry)
        chosen = page.choose(np.array([entry.number for entry in entries], np.int64))
        page.entries += [entries[index] for index in chosen.tolist()]
        if page.room > pages[0].room:
            page = pages[0]  # the caps left the blend with too little
        shown = ([producer_of(one.item_id) for one in each.finished()] for each in (page, *pages))
        return page, Producers(*shown)

    def _randomise(self, scope: UserScope, page: Page) -> Draws | None:
        """Redraw the page's first slots. Nothing may move an item after this."""
        settings, request = self._config.randomise, scope.request
        if not (settings.share and covers(settings.placements, request.placement)):
            return None
        if (random := self._random(scope)).random() >= settings.share:
            return None
        spare = _spare(page, 2 * settings.slots * settings.pool + request.k)
        dealt = pools.deal(page, scope.placement.caps, spare, settings.slots, settings.pool)
        if all(len(pool) == 1 for pool in dealt):
            return None
        pinned = {entry.item_id for _, entry in page.pinned}
        page.entries = [random.choice(pool) for pool in dealt if pool[0].item_id not in pinned]
        named = [[entry.item_id for entry in pool] for pool in dealt[: settings.slots]]
        return Draws(named, msgspec.json.encode(request))

    def _producer_finder(self) -> Callable[[str], str]:
        """An item with no producer is its own."""
        catalogue = self._memory.catalogue
        numbers, named = catalogue.numbers, self._producers(catalogue.changes)
        return lambda item_id: str(named.get(numbers.get(item_id, 0), [item_id])[0])

    def _random(self, scope: UserScope) -> Random:
        request, clock = scope.request, self._memory.totals["clock"]
        about = request.user_id, request.placement, request.after, clock, scope.asker[0]["rows"]
        return Random(hash_id("\0".join(map(str, about))))

    def _is_in_treatment(self, name: str, producer: str) -> bool:
        design = self._designs[name]
        return assign(producer, design.salt, design.shares) not in (CONTROL, None)

    def _layered(self, placement_name: str, *variants: tuple[str, str]) -> Placement:
        placement = self._config.placement(placement_name)
        for name, variant in variants:
            changes = self._config.experiments[name].variants[variant].settings
            key = f"experiments.{name}.variants.{variant}.settings"
            check_placement(placement := varied(placement, changes, key), self._config, key)
        return placement


def _spare(page: Page, most: int) -> list[Entry]:
    """The best candidates that are not on the page. No query may have been made since."""
    if (shortlist := page.shortlist) is None:
        return []
    ranked, taken = shortlist.ranked()[: most + page.length], set(page.numbers)
    is_spare = [number not in taken for number in shortlist.numbers[ranked].tolist()]
    return shortlist.entries(ranked[np.array(is_spare, bool)][:most])


def _design(name: str, experiment: Experiment) -> Design:
    phase = xxh3_64_hexdigest(msgspec.json.encode(experiment, order="sorted"))[:8]
    return Design(experiment.by, f"{name}/{experiment.salt}", experiment.shares, phase)
