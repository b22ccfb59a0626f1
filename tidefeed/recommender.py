"""Tidefeed as a library: the engine and a local log in one folder."""

import os
import threading
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from itertools import islice
from pathlib import Path
from typing import Any, Self, Unpack

from tidefeed.config import ConfigSource, load_config
from tidefeed.engine import Engine
from tidefeed.erasure import Eraser
from tidefeed.errors import InputError, StorageError
from tidefeed.serving.arguments import ListArguments, RecommendArguments, RuledArguments
from tidefeed.serving.messages import (
    AnyRequest,
    Indicator,
    IngestResult,
    RecommendRequest,
    SimilarRequest,
    Slate,
    TopRequest,
    Verdict,
    WhyNotRequest,
    parse_request,
)
from tidefeed.state.export import logged_rows
from tidefeed.state.folders import claimed
from tidefeed.streams.events import Rejection, checked_id, validate
from tidefeed.streams.log import LocalLog
from tidefeed.streams.records import Activation, Record, pack, shared_log_of
from tidefeed.training.refresh import Progress, Refresh, earlier_version
from tidefeed.training.results import TrainResult

EVENTS_PER_RECORD = 50_000


class Recommender:
    """A recommender whose state lives in `folder`. One may be shared between threads.

    `config` is a `Config`, a mapping of sections, or the path of a TOML file. With `read_only`,
    it holds the state as of now, and another process may have the folder open.
    """

    def __init__(
        self, folder: str | os.PathLike[str], config: ConfigSource = None, read_only: bool = False
    ) -> None:
        self.folder, self.config = Path(folder), load_config(config)
        self._read_only, self._lock = read_only, threading.RLock()
        with ExitStack() as opened:
            opened.enter_context(claimed(self.folder, read_only))
            # The state first: beside a running writer, the log must be the newer of the two.
            self.engine = Engine(self.folder / "state", self.config, read_only)
            opened.callback(self.engine.close)
            if shared_log_of(self.engine.marks) is None:
                self.log = LocalLog(self.folder / "log", read_only, self.config.storage)
                opened.callback(self.log.close)
                if not read_only:
                    self._eraser = Eraser(self.engine, self.log, self.config.storage.erase_seconds)
                    opened.callback(self._eraser.close)
                self._recover()
            elif not read_only:
                raise StorageError(
                    f"{self.folder} belongs to a Kafka cluster's log; serve it with --kafka, "
                    "and add events with `tidefeed send`"
                )
            self._opened = opened.pop_all()

    def ingest(self, events: Iterable[Mapping[str, Any]] | Mapping[str, Any]) -> IngestResult:
        """Learn from events. When this returns they are on disk; a crash keeps all or none."""
        if isinstance(events, str | bytes) or not isinstance(events, Iterable):
            raise InputError("`events` must be a mapping, or a list of them")
        remaining = iter([events] if isinstance(events, Mapping) else events)
        total, records, arrived = IngestResult(), list[Record](), time.time()
        start = 0
        while chunk := list(islice(remaining, EVENTS_PER_RECORD)):
            valid, rejected = validate(chunk)
            total.rejected += [Rejection(start + one.index, one.error) for one in rejected]
            records += [pack(valid, arrived)] if valid else []
            start += len(chunk)
        for result in self.commit(records):
            total.accepted += result.accepted
            total.duplicates += result.duplicates
        return total

    def recommend(
        self, user_id: str | int, k: int = 10, **arguments: Unpack[RecommendArguments]
    ) -> Slate:
        """A list for this user, now. It is short only if too few items qualify."""
        given = {"user_id": user_id, "k": k, **arguments}
        return self.answer(parse_request(given, RecommendRequest))

    def similar(
        self, item_id: str | int, k: int = 10, **arguments: Unpack[RuledArguments]
    ) -> Slate:
        """The items most like this one, by what users do and then by content."""
        return self.answer(parse_request({"item_id": item_id, "k": k, **arguments}, SimilarRequest))

    def top(
        self, by: Indicator = "trending", k: int = 10, **arguments: Unpack[ListArguments]
    ) -> Slate:
        """The same list for everyone, by the lower confidence bound of an indicator."""
        return self.answer(parse_request({"by": by, "k": k, **arguments}, TopRequest))

    def why_not(
        self,
        user_id: str | int,
        item_id: str | int,
        k: int = 10,
        **arguments: Unpack[RecommendArguments],
    ) -> Verdict:
        """Why the item is not in the list that `recommend` would now give for these arguments."""
        given = {"user_id": user_id, "item_id": item_id, "k": k, **arguments}
        request = parse_request(given, WhyNotRequest)
        with self._lock:
            return self.engine.why_not(request)

    def train(self, progress: Progress = lambda _: None, only: Sequence[str] = ()) -> TrainResult:
        """Retrain the models that are on, or `only` some, in a process of their own, and wait.

        Other threads are served meanwhile. A model that is no better is refused, with the reason.
        """
        with self._lock:
            self.engine.require_whole()
            refresh = Refresh(self.engine.memory, self.config.training, only)
        result, versions = refresh.run(progress)
        if versions:
            self._activate(versions)
        return result

    def roll_back(self, name: str | None = None) -> str:
        """Go back to the kept version of this name, or to the one before of the model so named.

        With one model in use, no name is needed. Returns the version's name.
        """
        with self._lock:
            earlier = earlier_version(self.engine.memory.models, name)
        self.engine.memory.models.files.preload(earlier)
        self._activate([earlier])
        return earlier.name

    def stats(self) -> dict[str, Any]:
        with self._lock:
            return self.engine.stats()

    def session(self, user_id: str | int) -> list[dict[str, Any]]:
        with self._lock:
            return self.engine.session(checked_id(user_id))

    def export(self, user_id: str | int) -> dict[str, Any]:
        """All that is held about a user. Other threads are served while the log is searched."""
        with self._lock:
            held = self.engine.export(checked_id(user_id))
        return self.with_log(held)

    def with_log(self, held: dict[str, Any]) -> dict[str, Any]:
        """Add the user's rows of the log to what `Engine.export` gave. Any thread may call this."""
        if shared_log_of(self.engine.marks) is None:
            user_ids, former_ids = [held["user_id"], *held["merged_ids"]], held["former_ids"]
            held["log"] = logged_rows(self.log.naming(user_ids + former_ids), user_ids, former_ids)
        return held

    def answer(self, request: AnyRequest) -> Slate:
        """Answer a request that has been checked, and record the slate if it asks for that."""
        with self._lock:
            slate, served = self.engine.answer(request)
            if served is not None:
                # A request does not wait for the disk. The next ingest syncs this too.
                self.commit([Record(time.time(), [served])], sync=False)
            elif self.engine.checkpoint_due and not self._read_only:
                self.checkpoint()  # requests bring users into memory too
            return slate

    def commit(
        self, records: Sequence[Record], sync: bool = True, checkpoint: bool = True
    ) -> list[IngestResult]:
        """Write packed records to the log, all or none, and then learn them.

        Without `checkpoint`, the caller takes one when it is due, and then calls `trim_log`.
        """
        with self._lock:
            if self._read_only:
                raise StorageError("a read-only Recommender takes no events and records no slates")
            if self.engine.is_torn or self.engine.position != self.log.end:
                raise StorageError("this Recommender is closed or was interrupted; open it again")
            if records:
                self.log.append(records, sync)
            return [self._learn(record, checkpoint) for record in records]

    def checkpoint(self) -> None:
        """Save the state, and drop what the log holds beyond its limits."""
        with self._lock:
            self.log.sync()  # the state must never be ahead of the log on disk
            self.engine.checkpoint()
            self.trim_log()

    def trim_log(self) -> None:
        """Any thread may call this."""
        store = self.engine.memory.store
        if (surplus := min(self.log.surplus(), store.position)) > 0:
            store.flush()  # the log's start must never be ahead of the state on disk
            self.log.trim(surplus)

    def close(self) -> None:
        with self._lock, self._opened:
            unsaved = self.engine.position != self.engine.memory.store.position
            if unsaved and not self._read_only and not self.engine.is_torn:
                self.checkpoint()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _activate(self, versions: list[Activation]) -> None:
        if self._read_only:
            self.engine.memory.models.files.propose(versions)
        else:
            self.commit([Record(time.time(), [*versions])])

    def _learn(self, record: Record, checkpoint: bool = True) -> IngestResult:
        result = self.engine.learn(record)
        if not self._read_only:
            self._eraser.note(record)
            if checkpoint and self.engine.checkpoint_due:
                self.checkpoint()
        return result

    def _recover(self) -> None:
        if self.engine.position > self.log.end:
            raise StorageError(
                f"the state in {self.folder} has learned {self.engine.position} records, but the "
                f"log there ends at {self.log.end}; they do not belong together"
            )
        for record in self.log.replay(self.engine.position):
            self._learn(record)
        wanted = self.engine.wanted_settings
        if not self._read_only and (self.log.end == 0 or self.engine.settings != wanted):
            self.commit([Record(time.time(), [wanted])])
