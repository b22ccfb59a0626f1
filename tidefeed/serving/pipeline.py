"""From a request to a slate. Nothing here changes the state."""

import time
from collections.abc import Sequence

import numpy as np
from xxhash import xxh3_64_hexdigest

from tidefeed.config import Config
from tidefeed.errors import InputError
from tidefeed.models import stages
from tidefeed.models.kernels import Array, Row
from tidefeed.models.online import bandit, cohorts
from tidefeed.models.online.pool import Reach
from tidefeed.models.online.users import FACTORS, HISTORY, VISIT
from tidefeed.models.rerank import dpp, explore, interests
from tidefeed.serving import indicators, reasons
from tidefeed.serving.filters import allowed_by
from tidefeed.serving.messages import (
    MAX_EXCLUDED,
    ListRequest,
    RecommendRequest,
    SimilarRequest,
    Slate,
    SlateItem,
    TopRequest,
)
from tidefeed.state.learner import context_cohorts
from tidefeed.state.memory import Memory
from tidefeed.state.slates import KEPT_PER_USER
from tidefeed.state.users import NOBODY
from tidefeed.streams.records import Served, hash_id

_POLICIES = {
    "thompson": bandit.THOMPSON,
    "ucb": bandit.UCB,
    "epsilon-greedy": bandit.EPSILON_GREEDY,
}


class Pipeline:
    def __init__(self, memory: Memory, config: Config) -> None:
        self._memory, self._config = memory, config
        self._pool: Row = memory.work[0]["pool"]
        self._query: Row = self._pool["query"]
        self._encoded: Array = memory.work[0]["mixing"]["activations"]["query"]
        self._chances: Array = memory.work[0]["sheet"]["chances"]

    def recommend(self, request: RecommendRequest) -> tuple[Slate, Served]:
        memory, user_id, now = self._memory, str(request.user_id), _now(request)
        slot = memory.users.find(user_id)
        reach = self._filter(request, slot, now, self._frame(request, slot))
        ties = memory.users.ties(slot)
        stages.retrieve(memory.tables, memory.work, reach, ties, request.k)
        found = self._consult(slot, reach, request.k)
        ranked = self._rank(slot, found)
        columns = self._diversify(ranked, ties, min(request.k, found))
        items, numbers, personal = self._explain(columns)
        self._explore(reach, items, numbers)
        slate = self._slate(items, user_id, request.after, memory.users.row(slot)["rows"])
        item_ids = [item.item_id for item in items]
        return slate, Served(
            user_id, slate.slate_id, item_ids, now, request.placement, request.after, not personal
        )

    def similar(self, request: SimilarRequest) -> Slate:
        """Neighbours by cosine, then by content. An unknown item gets what is popular."""
        memory = self._memory
        item = memory.catalogue.numbers.get(str(request.item_id), 0)
        reach = self._filter(request, NOBODY, _now(request), ([], [item]))
        found = stages.resemble(memory.tables, memory.work, reach, item, request.k)
        columns = np.argsort(-self._chances[:found], kind="stable")[: request.k]
        return self._slate(self._explain(columns)[0], request.item_id)

    def top(self, request: TopRequest) -> Slate:
        memory = self._memory
        reach = self._filter(request, NOBODY, _now(request), ([], [0]))
        values = indicators.indicator(request.by, memory)
        showable = np.empty(len(values), np.bool_)
        stages.showable(memory.work, reach, showable)
        numbers = np.flatnonzero(showable)
        if len(numbers) > request.k > 0:
            cut = np.partition(values[numbers], -request.k)[-request.k]
            numbers = numbers[values[numbers] >= cut]
        best = numbers[np.argsort(-values[numbers], kind="stable")[: request.k]].tolist()
        floor = indicators.rating_scale(memory)[0] if request.by == "rating" else 0
        phrases = [reasons.FILLER, indicators.PHRASES[request.by]]
        items = [
            SlateItem(memory.catalogue.ids[number], value, [phrases[value > floor]])
            for number, value in zip(best, values[best].tolist(), strict=True)
        ]
        return self._slate(items, request.by)

    def _frame(self, request: RecommendRequest, slot: int) -> tuple[list[int], list[int]]:
        """Set up the query. Returns the context items, and the items of earlier pages."""
        memory, query = self._memory, self._query
        query["exclude_seen"] = request.exclude_seen
        query["placement"] = cohorts.audience("placement", request.placement)
        query["contexts"] = context_cohorts([tuple(sorted((request.context or {}).items()))])[0]
        self._pool["random"] = hash_id(request.user_id)
        context_items = memory.catalogue.known(request.context_items)
        if request.after is None:
            return context_items, []
        user_id = memory.users.id_of(slot) or str(request.user_id)
        earlier_pages = memory.slates.items_through(user_id, request.after)
        if earlier_pages is None:
            raise InputError(
                f"`after` must be one of this user's latest {KEPT_PER_USER} recorded slates"
            )
        if len(earlier_pages) > MAX_EXCLUDED:
            raise InputError(f"paging ends after {MAX_EXCLUDED} items")
        return context_items, earlier_pages

    def _filter(
        self, request: ListRequest, slot: int, now: float, frame: tuple[list[int], list[int]]
    ) -> Reach:
        """Start the query, with everything that may not be shown put out of its reach."""
        memory, (context_items, also_barred) = self._memory, frame
        reach = memory.reach(allowed_by(request.filter or {}, memory.catalogue))
        barred = np.array(
            memory.catalogue.known(request.exclude) + context_items + also_barred, int
        )
        user = memory.users.row(slot)
        history = _with_context(user["history"][: user["visits"]], context_items, now)
        stages.begin(
            memory.tables, memory.work, reach, memory.users.alone(slot), history, now, barred
        )
        return reach

    def _consult(self, slot: int, reach: Reach, length: int) -> int:
        """Add the sequence model's candidates. Returns the length of the shortlist."""
        memory, model = self._memory, self._memory.model
        if model.is_active and stages.encode(
            model.transformer, memory.work, memory.users.alone(slot)
        ):
            items = model.near(self._encoded, reach.allowed)
            stages.nominate(model.transformer, memory.work, reach, items, min(3 * length, 200))
        return int(self._pool["candidates"])

    def _rank(self, slot: int, found: int) -> Array:
        """The shortlist's columns, best first."""
        if found:
            stages.rank(
                self._memory.tables,
                self._memory.work,
                self._memory.model.transformer,
                self._memory.users.alone(slot),
            )
        return np.argsort(-self._chances[:found], kind="stable")

    def _diversify(self, ranked: Array, ties: Array, length: int) -> Array:
        settings = self._config.diversity
        if settings.kernel == "off" or length < 2:
            return ranked[:length]
        vectors = np.empty((len(ranked) + interests.SAMPLE, FACTORS), np.float32)
        count = stages.vectors_for(self._memory.tables, self._memory.work, ties, ranked, vectors)
        vectors, own = vectors[: len(ranked)], vectors[len(ranked) : count]
        quality = (self._chances[ranked] / self._chances[ranked[0]]) ** (1 / settings.temperature)
        shape = dpp.RBF if settings.kernel == "rbf" else dpp.GRAM, settings.alpha, settings.sigma
        factor = np.empty((settings.window + 2, len(ranked)), np.float32)
        picks = np.empty(length, np.int64)
        sliding = settings.mode == "sliding"
        dpp.select(quality, vectors, shape, settings.window, sliding, factor, picks)
        interests.cover(vectors, own, picks)
        return ranked[picks]

    def _explain(self, columns: Array) -> tuple[list[SlateItem], list[int], bool]:
        """The items with their reasons, their numbers, and whether any reason is personal."""
        memory, why = self._memory, np.empty((len(columns), 3), np.int64)
        stages.explain(memory.tables, memory.work, columns, why)
        ids, label = memory.catalogue.ids, memory.catalogue.label
        items, numbers, all_bits = [], [], 0
        for (number, bits, anchor), score in zip(
            why.tolist(), self._chances[columns].tolist(), strict=True
        ):
            items.append(SlateItem(ids[number], score, reasons.in_words(bits, label(anchor))))
            numbers.append(number)
            all_bits |= bits
        return items, numbers, bool(all_bits & stages.PERSONAL)

    def _explore(self, reach: Reach, items: list[SlateItem], numbers: list[int]) -> None:
        """Put the bandit's picks into `items`, pushing the weakest off the end."""
        memory, settings = self._memory, self._config.explore
        positions = np.empty(len(items), np.int64)
        count = explore.places(self._pool["random"], settings.share, len(items), positions)
        for position in positions[:count].tolist():
            policy, taken = _POLICIES[settings.policy], np.array(numbers)
            number, why = explore.pick(
                memory.tables, memory.work, reach, policy, settings.epsilon, taken
            )
            if number:
                item = SlateItem(memory.catalogue.ids[number], 0.0, [reasons.EXPLORING[why]])
                items[position:] = [item, *items[position:-1]]
                numbers[position:] = [number, *numbers[position:-1]]

    def _slate(self, items: list[SlateItem], *about: object) -> Slate:
        """The id follows from the request and the state, so every replica gives the same."""
        made_of = (*about, self._memory.totals["clock"], *(item.item_id for item in items))
        return Slate(xxh3_64_hexdigest("\0".join(map(str, made_of)).encode()), items)


def _now(request: ListRequest) -> float:
    return time.time() if request.now is None else float(request.now)


def _with_context(history: Array, context_items: Sequence[int], now: float) -> Array:
    """The history as if the user had just visited the context items, the last of them latest."""
    if not context_items:
        return history
    latest = list(dict.fromkeys(reversed(context_items)))[:HISTORY]
    visits = np.zeros(len(latest), VISIT)
    visits["item"], visits["time"] = latest, now
    visits["weight"] = history["weight"].max(initial=1)
    return np.concatenate([visits, history[~np.isin(history["item"], latest)]])
