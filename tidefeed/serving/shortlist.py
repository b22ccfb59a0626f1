"""One query's candidates, and what a placement does with them. It lasts until the next query."""

from collections.abc import Callable, Sequence

import numpy as np

from tidefeed.models import stages
from tidefeed.models.kernels import Array
from tidefeed.models.online import bandit
from tidefeed.models.online.users import FACTORS, SEEN
from tidefeed.models.rerank import dpp, explore, interests, rules
from tidefeed.serving import reasons, rescoring
from tidefeed.serving.page import Entry
from tidefeed.serving.scope import Scope
from tidefeed.state.memory import UNFILTERED
from tidefeed.streams.times import DAY

_POLICIES = {
    "thompson": bandit.THOMPSON,
    "ucb": bandit.UCB,
    "epsilon-greedy": bandit.EPSILON_GREEDY,
}
_BOOSTED_SEARCHED = 2000  # the newest; older ones have had their chance to be found otherwise


class Shortlist:
    """A column is a candidate's place on the shortlist, and in the ranker's sheet."""

    def __init__(self, scope: Scope, taken: Sequence[int] = (), within: Array = UNFILTERED) -> None:
        self.scope, self._memory = scope, scope.memory
        self.reach = scope.begin(taken, within)
        work = scope.memory.work[0]
        self._pool, self._chances = work["pool"], work["sheet"]["chances"]
        self.trial_positions: list[int] = []

    def __len__(self) -> int:
        return int(self._pool["candidates"])

    @property
    def numbers(self) -> Array:
        numbers: Array = self._pool["item"][self._pool["shortlist"][: len(self)]]
        return numbers

    @property
    def scores(self) -> Array:
        scores: Array = self._chances[: len(self)]
        return scores

    def add(self, numbers: Array) -> None:
        if self._pool["query"]["exclude_seen"]:  # retrieval, which bars those, is yet to come
            ties = self.scope.ties
            numbers = numbers[~np.isin(numbers, ties["item"][ties["flags"] & SEEN != 0])]
        rules.enlist(self._memory.work, self.reach, numbers)

    def add_boosted(self, length: int) -> None:
        """Without this, a boost could only lift what some source happened to find."""
        memory = self._memory
        for boost in self.scope.placement.boosts:
            if boost.by > 1:
                mask = self.scope.filters.mask(boost.filter)
                numbers = np.flatnonzero(mask[1:])[-_BOOSTED_SEARCHED:] + 1
                most = min(length, 20)
                rules.enlist_popular(memory.tables.counters, memory.work, self.reach, numbers, most)

    def add_trials(self, length: int, suggest: Callable[[], Array]) -> None:
        """Draw the positions that go to exploration, and let the bandit nominate items for them."""
        memory, settings = self._memory, self.scope.placement.explore
        positions = np.empty(length, np.int64)
        if count := explore.places(self._pool["random"], settings.share, length, positions):
            nominees = np.empty(count + explore.SPARE_NOMINEES, explore.NOMINEE)
            policy = _POLICIES[settings.policy]
            found = explore.nominate(
                memory.tables,
                memory.work,
                self.reach,
                policy,
                settings.epsilon,
                suggest(),
                nominees,
            )
            self.trial_positions, self._nominees = positions[:count].tolist(), nominees[:found]

    def trials(self) -> list[Entry]:
        """The nominees, the most appealing first."""
        if not self.trial_positions:
            return []
        nominees = self._nominees[self._nominees["column"] >= 0]  # the shortlist may be full
        nominees = nominees[np.argsort(-nominees["appeal"], kind="stable")]
        entries = self.entries(nominees["column"].copy())
        for entry, why in zip(entries, nominees["why"].tolist(), strict=True):
            entry.credit(*reasons.EXPLORING[why])
        return entries

    def adjust(self) -> None:
        """Apply fatigue and boosts to the scores."""
        placement, ties = self.scope.placement, self.scope.ties
        if (fatigue := placement.fatigue).by < 1 and len(ties):
            half_life = fatigue.half_life_days * DAY
            rules.tire(self._memory.work, self.reach, ties, fatigue.after, fatigue.by, half_life)
        if placement.boosts:
            numbers, lifts = self.numbers, np.ones(len(self))
            for boost in placement.boosts:
                if len(mask := self.scope.filters.mask(boost.filter)):
                    lifts[mask[numbers]] *= boost.by
            self.scores[:] = np.clip(self.scores * lifts, 1e-30, 1e30)

    def ranked(self) -> Array:
        """The columns, best first: all, or those of the caller's own candidates."""
        columns, wanted = np.argsort(-self.scores, kind="stable"), self.scope.candidates
        return columns if wanted is None else columns[np.isin(self.numbers[columns], wanted)]

    def diversified(self, ranked: Array, length: int, spares: int = 0) -> Array:
        """The best `length` of the `ranked` columns as a varied list, and then some `spares`."""
        settings, kept = self.scope.placement.diversity, length
        length = min(length + spares, len(ranked))
        if settings.kernel == "off" or length < 2:
            return ranked[:length]
        memory, chances = self._memory, self._chances
        vectors = np.empty((len(ranked) + interests.SAMPLE, FACTORS), np.float32)
        count = stages.vectors_for(memory.tables, memory.work, self.scope.ties, ranked, vectors)
        vectors, own = vectors[: len(ranked)], vectors[len(ranked) : count]
        quality = (chances[ranked] / chances[ranked[0]]) ** (1 / settings.temperature)
        shape = dpp.RBF if settings.kernel == "rbf" else dpp.GRAM, settings.alpha, settings.sigma
        factor = np.empty((settings.window + 2, len(ranked)), np.float32)
        picks = np.empty(length, np.int64)
        sliding = settings.mode == "sliding"
        dpp.select(quality, vectors, shape, settings.window, sliding, factor, picks)
        # An interest gets no place that may fall off the page.
        covered = picks[:kept].copy()
        interests.cover(vectors, own, covered)
        if spares:
            return ranked[list(dict.fromkeys(covered.tolist() + picks.tolist()))[:length]]
        return ranked[covered]

    def entries(self, columns: Array) -> list[Entry]:
        memory, catalogue = self._memory, self._memory.catalogue
        why = np.empty((len(columns), 4), np.int64)
        inputs = np.empty((len(columns), stages.INPUTS), np.float32)
        stages.explain(memory.tables, memory.work, columns, why, inputs)
        packed, size = inputs.tobytes(), inputs.itemsize * stages.INPUTS
        ids, label, categories = catalogue.ids, catalogue.label, catalogue.category_names
        entries = []
        for start, (number, bits, anchor, category), score in zip(
            range(0, len(packed), size), why.tolist(), self._chances[columns].tolist(), strict=True
        ):
            sources, words = reasons.in_words(bits, label(anchor), categories.get(category))
            features, is_personal = packed[start : start + size], bits & stages.PERSONAL != 0
            entries.append(Entry(number, ids[number], score, words, sources, features, is_personal))
        rescoring.add_inputs(self.scope, entries, columns)
        return entries
