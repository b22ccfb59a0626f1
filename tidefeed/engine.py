"""The synchronous engine that the library, the commands, the agents and replay all drive.

It learns log records and answers requests. It keeps no log of its own, and is not thread-safe.
"""

import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from tidefeed.config import Config, Explore, Placement
from tidefeed.config.placements import Boost
from tidefeed.errors import ConfigError, StorageError
from tidefeed.models import stages
from tidefeed.models.kernels import Array
from tidefeed.models.online.users import FACTORS, SEEN
from tidefeed.serving import ranking
from tidefeed.serving.describer import describe
from tidefeed.serving.messages import (
    AnyRequest,
    IngestResult,
    RecommendRequest,
    SimilarRequest,
    Slate,
    TopRequest,
    Verdict,
    WhyNotRequest,
)
from tidefeed.serving.pipeline import Pipeline
from tidefeed.serving.trials import Trials
from tidefeed.serving.why_not import why_not
from tidefeed.state import export
from tidefeed.state.learner import Learner, Step, steps
from tidefeed.state.memory import Memory
from tidefeed.streams.events import Event, Interaction, Item, Merge
from tidefeed.streams.records import ROW, Activity, Mark, Record, Served, Settings, pack

_STEP_COST, _SLATE_COST = 20, 2


def _cost(step: Step) -> int:
    """How many rows take about as long to learn again."""
    if isinstance(step, Activity):
        return _STEP_COST + len(step.packed) // ROW.itemsize
    if isinstance(step, list):
        return _STEP_COST + _SLATE_COST * len(step)
    return 0 if isinstance(step, Mark) else _STEP_COST


def _share(part: int, whole: int) -> float:
    return round(int(part) / max(int(whole), 1), 4)


class Engine:
    def __init__(self, folder: Path | str, config: Config, read_only: bool = False) -> None:
        self._config = config
        self.wanted_settings = Settings.of(config)
        self.memory = Memory(Path(folder), config, read_only)
        try:
            self._pipeline = Pipeline(self.memory, config)
            self._learner = Learner(self.memory, partial(describe, self._pipeline))
            self._trials = Trials(self.memory, self._pipeline, config)
        except ConfigError:
            self.close()
            raise
        self.position = self.memory.store.position  # of the next record to learn
        self.unsaved_rows = 0
        self.is_torn = False  # a change was cut short, so only the log knows the true state

    @property
    def settings(self) -> Settings:
        """Those of the latest Settings row. A caller who wants others logs a new one."""
        return self.memory.notes.settings

    @property
    def marks(self) -> Mapping[str, list[int]]:
        return self.memory.notes.marks

    def learn(self, record: Record) -> IngestResult:
        result = IngestResult()
        with self.changing():
            self.memory.forgotten.clear()
            for step in steps(record.parts):
                accepted, duplicates = self._learner.learn(step)
                result.accepted += accepted
                result.duplicates += duplicates
                self.unsaved_rows += _cost(step)
            if self.memory.forgotten:  # erasure from the files starts from a checkpoint
                self._learner.identities.finish_erasing()
                self.unsaved_rows += self._config.storage.checkpoint_rows
            self.position += 1
        return result

    def answer(
        self, request: AnyRequest, placement: Placement | None = None
    ) -> tuple[Slate, Served | None]:
        """Changes no state. If the slate is to be recorded, the caller logs the Served row.

        For a user's list, `placement` stands in for the configured one.
        """
        self.require_whole()
        if isinstance(request, RecommendRequest):
            if self._trials.is_active and placement is None:
                slate, served = self._trials.recommend(request)
            else:
                slate, served = self._pipeline.recommend(request, placement)
            return slate, served if request.record else None
        if isinstance(request, SimilarRequest):
            return self._pipeline.similar(request), None
        return self._pipeline.top(request), None

    def why_not(self, request: WhyNotRequest) -> Verdict:
        self.require_whole()
        return why_not(self._pipeline, self._trials.draft(request), str(request.item_id))

    def stats(self) -> dict[str, Any]:
        self.require_whole()
        totals = self.memory.totals
        return {
            "events": int(totals["interactions"]),
            "event_types": dict(sorted(self.memory.notes.event_types.items())),
            "capped_events": int(totals["interactions"] - totals["clock"]),
            "impressions": int(totals["impressions"]),
            "users": int(totals["users"]),
            "items": len(self.memory.catalogue.numbers),
            "slates": int(totals["slates"]),
            "fallback_share": _share(totals["fallback_slates"], totals["slates"]),
            "shown_items": int(totals["shown_items"]),
            "clicks": int(totals["clicks"]),
            "click_rate": _share(totals["clicks"], totals["shown_items"]),
            "sources": dict(sorted(self.memory.notes.sources.items())),
            "models": dict(self.memory.models.in_use),
            "ranker_examples": int(self.memory.tables.ranker[0]["examples"]),
        }

    def seen(self, user_id: str) -> list[str]:
        ties = self.memory.users.ties(self.memory.users.find(user_id))
        numbers = ties["item"][ties["flags"] & SEEN != 0].tolist()
        return [self.memory.catalogue.ids[number] for number in numbers]

    def session(self, user_id: str) -> list[dict[str, Any]]:
        """The user's latest visits, newest first, with titles, actions and times."""
        self.require_whole()
        return export.recent_visits(self.memory, user_id)

    def export(self, user_id: str) -> dict[str, Any]:
        """All that the state holds about the user who goes by this id."""
        self.require_whole()
        return export.held_state(self.memory, user_id)

    def label(self, item_id: str) -> str:
        catalogue = self.memory.catalogue
        return catalogue.titles.get(catalogue.numbers.get(item_id, 0), "")

    def vectors(self, item_ids: Sequence[str]) -> Array:
        """The unit vectors that diversity is measured by; zeros for an unknown item."""
        numbers = np.array(
            [self.memory.catalogue.numbers.get(one, 0) for one in item_ids], np.int32
        )
        vectors = np.empty((len(numbers), FACTORS), np.float32)
        stages.directions(self.memory.tables, numbers, vectors)
        return vectors

    @property
    def checkpoint_due(self) -> bool:
        too_many_rows = self.unsaved_rows >= self._config.storage.checkpoint_rows
        return too_many_rows or self.memory.users.is_full()

    def checkpoint(self) -> None:
        """Save the state. The log must already hold, durably, every record before `position`."""
        self.seal()
        self.memory.store.flush(wait=False)

    def seal(self) -> None:
        """As `checkpoint`, but the writing is left to the store's `write_some` or next flush."""
        with self.changing():
            self.memory.seal(self.position)
            self.unsaved_rows = 0
            if self.memory.users.is_full():
                self.memory.users.evict()

    def digest(self) -> str:
        """A hash of the whole state, equal for any two engines that learned the same rows."""
        for _ in self.memory.users.settling():
            self.checkpoint()
        return self.memory.store.digest()

    def warm(self) -> None:
        """Compile or load every kernel, on a throwaway engine, so that no caller waits for one."""
        events: list[Event] = [Item("a", "A"), *(Interaction("u", item) for item in "abcdefgh")]
        placements = {
            "default": Placement(explore=Explore(share=1.0)),
            "new": Placement(max_age_days=1),
        }
        with tempfile.TemporaryDirectory() as folder:
            engine = Engine(folder, Config(placements=placements, ranker=self._config.ranker))
            engine.learn(pack([*events, Interaction("v", "a", event_id=1), Merge("v", "u")], 0.0))
            engine.checkpoint()
            engine.memory.users.evict()
            engine.answer(RecommendRequest(user_id="v", exclude_seen=False))
            engine.answer(SimilarRequest(item_id="a", boosts=(Boost({"item_id": "b"}, 2),)))
            engine.why_not(WhyNotRequest(user_id="v", item_id="a", placement="new"))
            engine.answer(TopRequest())
            ranking.warm(engine.memory)
            engine.close()

    def close(self) -> None:
        """Release the folder. What came after the latest checkpoint is left to the log."""
        self.is_torn = True
        self.memory.store.close()

    @contextmanager
    def changing(self) -> Iterator[None]:
        self.require_whole()
        self.is_torn = True
        yield
        self.is_torn = False

    def require_whole(self) -> None:
        if self.is_torn:
            raise StorageError(
                "this engine is closed, or was interrupted in a change; "
                "open its folder again to recover from the log"
            )
