"""What a replay compares: the production engine, and a plain trending list."""

from collections import Counter, deque
from collections.abc import Callable, Iterable
from itertools import islice
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from tidefeed.config import Config
from tidefeed.config.placements import DEFAULT_PLACEMENT, Placement
from tidefeed.engine import Engine
from tidefeed.replay.timeline import Entry, Question
from tidefeed.serving.messages import RecommendRequest
from tidefeed.streams.actions import action_of
from tidefeed.streams.records import Activity, Record

TRENDING_WINDOW = 2000


class System(Protocol):
    def learn(self, entry: Entry) -> None: ...

    def recommend(self, question: Question, k: int) -> list[str]:
        """At most `k` items that the user has not touched, best first."""


def wanted_rows(batch: Activity, config: Config) -> NDArray[np.bool_]:
    """The interactions whose action has a positive weight: no impression, skip or dislike."""
    actions = (action_of(name, config.learning.event_types) for name in batch.event_types)
    positive = np.array([getattr(config.weights, action) > 0 for action in actions], bool)
    wanted: NDArray[np.bool_] = positive[batch.rows["event_type"]] & (batch.rows["position"] == 0)
    return wanted


class EngineSystem:
    """The engine on the log's clock: a batch arrives at the time of its last row."""

    def __init__(
        self, engine: Engine, placement: str = DEFAULT_PLACEMENT, policy: Placement | None = None
    ) -> None:
        """A `policy` stands in for the configured placement, and for any live experiment on it."""
        self.engine, self.now = engine, 0.0
        self._placement, self._policy = placement, policy

    def learn(self, entry: Entry) -> None:
        if isinstance(entry, Activity):
            self.now = float(entry.rows["time"][-1])
        self.engine.learn(Record(self.now, [entry]))
        if self.engine.checkpoint_due:  # lets cold users leave memory
            self.engine.checkpoint()

    def recommend(self, question: Question, k: int, policy: Placement | None = None) -> list[str]:
        request = RecommendRequest(
            user_id=question.user_id,
            k=k,
            now=question.time,
            record=False,
            context=dict(question.context),
            placement=self._placement,
        )
        slate, _ = self.engine.answer(request, policy or self._policy)
        return [item.item_id for item in slate.items]


class Guest:
    """Other request-time settings, on the state of an engine that learns for its own sake."""

    def __init__(self, host: EngineSystem, policy: Placement) -> None:
        self._host, self._policy = host, policy

    def learn(self, entry: Entry) -> None:
        pass

    def recommend(self, question: Question, k: int) -> list[str]:
        return self._host.recommend(question, k, self._policy)


class Trending:
    """The most frequent items among the latest wanted rows, less those in `seen(user_id)`."""

    def __init__(self, seen: Callable[[str], Iterable[str]], config: Config) -> None:
        self._seen, self._config = seen, config
        self._window: deque[str] = deque()
        self._counts: Counter[str] = Counter()

    def learn(self, entry: Entry) -> None:
        if not isinstance(entry, Activity):
            return
        codes = entry.rows["item"][wanted_rows(entry, self._config)][-TRENDING_WINDOW:]
        items = [entry.items[code] for code in codes.tolist()]
        self._window.extend(items)
        self._counts.update(items)
        while len(self._window) > TRENDING_WINDOW:
            oldest = self._window.popleft()
            self._counts[oldest] -= 1
            if not self._counts[oldest]:
                self._counts.pop(oldest)

    def recommend(self, question: Question, k: int) -> list[str]:
        seen = set(self._seen(question.user_id))
        ranked = sorted(self._counts, key=self._counts.__getitem__, reverse=True)
        return list(islice((item for item in ranked if item not in seen), k))
