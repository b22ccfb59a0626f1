"""Work between requests: the scheduler, checkpoints in steps, and recording slates."""

import asyncio
import itertools
import random

import pytest
from processes import click

from tidefeed import Recommender, StorageError
from tidefeed.agents.app import App
from tidefeed.agents.checkpoints import Checkpoints
from tidefeed.agents.local import LocalBackend
from tidefeed.serving.messages import RecommendRequest
from tidefeed.serving.turns import Turns
from tidefeed.streams.events import validate
from tidefeed.streams.records import pack


def test_an_endless_job_holds_up_neither_the_loop_nor_other_jobs():
    async def main():
        turns, steps = Turns(), itertools.count()
        endless = turns.run(None for _ in steps)
        assert await turns.call(lambda: "done") == "done"
        with pytest.raises(ZeroDivisionError):
            await turns.call(lambda: 1 / 0)
        endless.cancel()
        taken = next(steps)
        await turns.call(lambda: None)
        assert next(steps) == taken + 1

    asyncio.run(main())


@pytest.mark.parametrize("seed", range(3))
def test_a_checkpoint_made_in_steps_equals_one_made_at_once(tmp_path, seed, monkeypatch):
    monkeypatch.setattr("tidefeed.serving.turns.TURN_SECONDS", 0.01)
    monkeypatch.setattr("tidefeed.state.store.STEP_BYTES", 2**16)
    rng, records = random.Random(seed), []

    def learn(count):
        """New items keep coming, so that the tables grow in the middle of a checkpoint."""
        users, items = (f"u{rng.randrange(300)}" for _ in itertools.count()), 50 * len(records) + 9
        events = [click(next(users), rng.randrange(items), timestamp=1e9) for _ in range(count)]
        events.append({"kind": "merge", "user_id": next(users), "from_user_id": next(users)})
        events.append({"kind": "forget", "user_id": next(users)})
        records.append(pack(validate(events)[0], 1e9))
        rec.commit(records[-1:], sync=False, checkpoint=False)

    async def main():
        turns = Turns()
        checkpoints = Checkpoints(rec.engine, turns, rec.log.sync)
        for _ in range(2):
            learn(1000)
            learning = turns.run(learn(20) for _ in range(60))
            await asyncio.gather(checkpoints.take(), learning)

    with Recommender(tmp_path / "steps", {"storage": {"hot_users": 200}}) as rec:
        asyncio.run(main())
        store = rec.engine.memory.store
        saved, digest, final = store.position - 1, store.digest(), rec.engine.digest()
    with Recommender(tmp_path / "once") as other:
        other.commit(records[:saved], checkpoint=False)
        assert other.engine.digest() == digest
        other.commit(records[saved:], checkpoint=False)
        assert other.engine.digest() == final


def test_learning_waits_for_a_checkpoint_that_it_would_outrun(rec, monkeypatch):
    monkeypatch.setattr("tidefeed.agents.checkpoints.MOST_EVENTS_MEANWHILE", 2)

    async def main():
        checkpoints = Checkpoints(rec.engine, Turns(), rec.log.sync)
        taking = asyncio.create_task(checkpoints.take())
        await asyncio.sleep(0)
        for events, taken in (2, 0), (1, 1):
            rec.ingest([click("ann", "tea")] * events)
            await checkpoints.keep_up()
            assert checkpoints.count == taken
        await taking

    asyncio.run(main())


def test_lists_are_served_while_the_log_cannot_be_written(rec, monkeypatch):
    def fail(*_):
        raise StorageError("the disk is full")

    async def main():
        backend = LocalBackend(App("test"), rec)
        assert backend.answer(RecommendRequest(user_id="bob")).items
        with pytest.raises(StorageError, match="full"):
            await backend.ingest([pack(validate([click("bob", "tea")])[0], 1e9)])
        assert (backend.unrecorded_slates, backend.stats()["events"]) == (1, 1)

    rec.ingest(click("ann", "tea"))
    monkeypatch.setattr(rec.log, "append", fail)
    asyncio.run(main())
