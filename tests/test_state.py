"""State is a function of the log's rows, and it outlives the process."""

import shutil
import tempfile
from itertools import pairwise
from pathlib import Path

import crashes
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scenes import START, act, ids, medley, tastes

import tidefeed
from tidefeed.state import identities, store
from tidefeed.state.rocks import open_rocksdb

ROWS = 400
NOW = START + 10**6


def outcome(recommender):
    slates = [recommender.recommend(f"u{user}", now=NOW, record=False) for user in range(30)]
    return recommender.stats(), slates, recommender.engine.digest()


@settings(max_examples=25)
@given(
    seed=st.integers(0, 10**6),
    cuts=st.dictionaries(
        st.integers(1, ROWS - 1), st.sampled_from(["cut", "ask", "save", "reopen"]), max_size=12
    ),
    hot_users=st.sampled_from([1, 10, 1000]),
)
def test_state_does_not_depend_on_batches_requests_checkpoints_or_restarts(seed, cuts, hot_users):
    events, learning = medley(ROWS, seed), {"learning": {"bandit_per_group": True}}
    config = learning | {"storage": {"hot_users": hot_users}}
    with tempfile.TemporaryDirectory() as folder:
        with tidefeed.Recommender(Path(folder, "whole"), learning) as whole:
            assert not whole.ingest(events).rejected
            expected = outcome(whole)
        cut = tidefeed.Recommender(Path(folder, "cut"), config)
        for start, end in pairwise([0, *sorted(cuts), ROWS]):
            cut.ingest(events[start:end])
            if cuts.get(end) == "ask":
                cut.recommend("u1", record=False), cut.similar("i1"), cut.top()
            elif cuts.get(end) == "save":
                cut.checkpoint()
            elif cuts.get(end) == "reopen":
                cut.close()
                cut = tidefeed.Recommender(Path(folder, "cut"), config)
        with cut:
            assert outcome(cut) == expected


def test_one_event_a_call_equals_one_call_while_the_arrays_grow(make):
    events = medley(3000, 1, users=2500, items=2500)
    whole, single = make(), make()
    whole.ingest(events)
    for event in events:
        single.engine.learn(tidefeed.streams.records.pack(_valid(event), 0))
    assert whole.stats()["items"] > 1024
    assert single.engine.digest() == whole.engine.digest()


def _valid(event):
    return tidefeed.streams.events.validate([event])[0]


def test_the_log_alone_rebuilds_slates_arrival_times_and_changed_settings(tmp_path):
    with tidefeed.Recommender(tmp_path) as rec:
        rec.ingest(tastes())
        slate = rec.recommend("u1")
        rec.ingest([act("u1", ids(slate)[0], slate_id=slate.slate_id)])
    changed = {"weights": {"view": 3.0}}
    with tidefeed.Recommender(tmp_path, changed) as rec:
        rec.ingest(tastes(seed=1))
        digest = rec.engine.digest()
    shutil.rmtree(tmp_path / "state")
    with tidefeed.Recommender(tmp_path, changed) as rec:
        assert rec.engine.digest() == digest


def test_the_digest_tells_different_states_apart(make):
    one, other = make(), make()
    one.ingest([act("u", "a", timestamp=START)])
    other.ingest([act("u", "a", "click", timestamp=START)])
    assert one.engine.digest() != other.engine.digest()


def test_kills_lose_nothing_acknowledged_and_double_nothing(tmp_path, rec):
    rec.engine.warm()
    rounds, killed, steady = crashes.survive(tmp_path, kills=4, seed=0)
    assert all(recovered - acknowledged in (0, 1) for acknowledged, recovered in rounds)
    assert rounds[-1][1] > 0
    assert killed == steady


def test_an_interrupted_change_is_never_saved(tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    with tidefeed.Recommender(tmp_path) as rec, monkeypatch.context() as patch:
        patch.setattr(identities.Identities, "forget", interrupt)
        with pytest.raises(KeyboardInterrupt):
            rec.ingest([act("u", "a"), {"kind": "forget", "user_id": "v"}, act("u", "b")])
        with pytest.raises(tidefeed.StorageError, match="interrupted"):
            rec.recommend("u")
    with tidefeed.Recommender(tmp_path) as rec:
        assert rec.stats()["events"] == 2


def test_the_log_is_bounded_by_size_and_not_by_event_time(tmp_path):
    config = {"storage": {"log_gigabytes": 0.0003, "checkpoint_rows": 1000}}
    with tidefeed.Recommender(tmp_path, config) as rec:
        rec.ingest(tastes())
        rec.checkpoint()
        assert len(list(rec.log.read(0))) == 2
        for seed in range(9):
            rec.ingest(tastes(seed=seed))
        with pytest.raises(tidefeed.StorageError, match="starts at record 8"):
            list(rec.log.read(0))
    with tidefeed.Recommender(tmp_path, config) as rec:
        assert rec.stats()["events"] == 10 * len(tastes())


def test_a_folder_in_use_is_refused_but_can_be_read(rec):
    rec.ingest(tastes())
    with pytest.raises(tidefeed.StorageError, match="in use by another"):
        tidefeed.Recommender(rec.folder)
    with tidefeed.Recommender(rec.folder, read_only=True) as reader:
        assert reader.stats() == rec.stats()
        with pytest.raises(tidefeed.StorageError, match="read-only"):
            reader.ingest([act("u", "a")])


def test_a_newer_format_is_refused(tmp_path):
    tidefeed.Recommender(tmp_path).close()
    database = open_rocksdb(tmp_path / "state", read_only=False)
    database[b"!format"] = b"%d" % (store.FORMAT_VERSION + 1)
    database.close()
    with pytest.raises(tidefeed.StorageError, match="upgrade Tidefeed"):
        tidefeed.Recommender(tmp_path)


def test_state_without_its_log_is_refused(tmp_path):
    with tidefeed.Recommender(tmp_path) as rec:
        rec.ingest([act("u", "a")])
    shutil.rmtree(tmp_path / "log")
    with pytest.raises(tidefeed.StorageError, match="do not belong together"):
        tidefeed.Recommender(tmp_path)


def test_a_closed_recommender_says_so(rec):
    rec.close()
    rec.close()
    for call in (lambda: rec.ingest([act("u", "a")]), lambda: rec.recommend("u"), rec.stats):
        with pytest.raises(tidefeed.StorageError, match="closed"):
            call()


def test_users_in_memory_level_off(make):
    rec = make(storage={"hot_users": 500})
    for wave in range(10):
        rec.ingest(act(f"u{wave}-{user}", user % 50) for user in range(400))
        assert len(rec.engine.memory.users.crowd.users) <= 2048
    assert rec.stats()["users"] == 4000
    assert rec.engine.seen("u0-7") == ["7"]
