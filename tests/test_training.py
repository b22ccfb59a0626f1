"""Refreshing the trained models, and serving with them."""

import json
import os
import shutil
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from processes import Server, click
from processes import tidefeed as command
from refreshes import launch_here, trust, version_of
from scenes import START, act, ids, item, medley

import tidefeed
from tidefeed.config import Training
from tidefeed.models import nearest
from tidefeed.models.online import blend
from tidefeed.models.trained import Weights
from tidefeed.state import live_model
from tidefeed.training import refresh
from tidefeed.training.material import Material
from tidefeed.training.triggers import Triggers

QUICK = {"training": {"steps": 120, "seconds": 1e6, "models": ["sasrec"]}}
SIDE = 8


def riddles(users=2500, seed=0):
    """The last item follows from the one before and from what was done with it."""
    draws = np.random.default_rng(seed).integers(SIDE, size=(users, 3)).tolist()
    return [
        act(f"u{seed}-{user}", name, kind, timestamp=START + 60 * user + step)
        for user, (a, b, twist) in enumerate(draws)
        for step, (name, kind) in enumerate(riddle(a, b, twist % 2))
    ]


def riddle(a, b, twist):
    return (
        (f"a{a}", "view"),
        (f"b{b}", ["view", "click"][twist]),
        (f"c{(b + twist) % SIDE}", "view"),
    )


def solved(rec, label):
    right = []
    for b, twist in np.ndindex(SIDE, 2):
        user, (*clues, (answer, _)) = f"{label}-{b}-{twist}", riddle(0, b, twist)
        rec.ingest(act(user, name, kind, timestamp=START) for name, kind in clues)
        right.append(ids(rec.recommend(user, now=START, record=False))[0] == answer)
    return np.mean(right)


@pytest.fixture(scope="module")
def trained_once(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    with tidefeed.Recommender(folder, QUICK) as rec, pytest.MonkeyPatch.context() as patch:
        patch.setattr(refresh.Refresh, "_launch", launch_here)
        rec.ingest(
            item(f"{g}{n}", title=f"{g} {g}{n}", categories=[g]) for g in "abc" for n in range(SIDE)
        )
        rec.ingest(riddles())
        spent = []
        return folder, rec.train(spent.append), spent


@pytest.fixture
def trained(trained_once, tmp_path):
    with tidefeed.Recommender(shutil.copytree(trained_once[0], tmp_path / "data"), QUICK) as rec:
        yield rec


def test_train_reports_and_its_version_survives_a_restart(trained_once, trained):
    _, result, spent = trained_once
    assert (result.activated, result.models["sasrec"].events) == (True, 6900)
    assert trained.stats()["models"] == {"sasrec": result.models["sasrec"].version}
    assert spent == sorted(spent) != []


def test_the_model_reads_the_live_session_and_is_trusted_as_soon_as_train_returns(make, in_process):
    rec = make(training={"steps": 200, "models": ["sasrec"]})
    rec.ingest(riddles(1500))
    before = solved(rec, "before")
    rec.train()
    assert before < 0.8 < solved(rec, "after")
    assert trust(rec)["sasrec"][blend.LIFT] > 0.2


def test_the_first_weights_come_only_from_events_that_the_model_does_not_learn(trained):
    given = Material.of(trained.engine.memory)
    assert (len(given.learned), len(given.held_out)) == (6900, 600)
    assert len(given.lessons) > 100
    assert given.lessons["footstep"].min() >= len(given.learned)


def test_the_material_has_no_repeat_no_capped_event_and_no_forgotten_user(rec):
    rec.ingest([act("u", "a", event_id=1)] * 2 + [act("bot", "b")] * 50 + [act("gone", "c")])
    rec.ingest([{"kind": "forget", "user_id": "gone"}])
    assert Material.of(rec.engine.memory).corpus()[0].items.tolist() == [1, 2, 2]


def test_an_item_newer_than_the_model_can_be_read_and_recommended(trained):
    trained.ingest([item("new", title="b b3", categories=["b"]), act("me", "new")])
    memory = trained.engine.memory
    new, twin, other = memory.models.seats["sasrec"].model.vectors[
        memory.catalogue.known(["new", "b3", "c3"])
    ]
    assert new @ twin > new @ other + 0.2
    trained.ingest([item("bare", attributes={"brand": "b"})])
    assert memory.tables.content["tokens"][memory.catalogue.numbers["bare"]].any()
    trained.recommend("me")
    assert memory.work[0]["mixing"]["heard"] == 1
    assert "new" in ids(trained.recommend("x", 25, context_items=["a1"]))


def test_state_stays_a_function_of_the_log_with_a_model(trained):
    for event in medley(300, 1) + riddles(100, seed=1):
        if event.get("kind") != "forget":  # which takes rows out of the log
            trained.ingest([event])
    digest, slate = trained.engine.digest(), trained.recommend("u1", now=START, record=False)
    trained.close()
    shutil.rmtree(trained.folder / "state")
    with tidefeed.Recommender(trained.folder, QUICK) as again:
        assert again.engine.digest() == digest
        assert again.recommend("u1", now=START, record=False) == slate


def test_a_worse_candidate_is_refused_unless_its_options_are_new(trained, in_process, monkeypatch):
    version = version_of(trained)
    monkeypatch.setattr("tidefeed.models.trained.trainer._can_start_from", lambda *_: False)
    trained.config = tidefeed.Config(training=Training(steps=1))
    result = trained.train().models["sasrec"]
    assert (result.version, version_of(trained)) == (None, version)
    assert "worse" in result.refusal
    assert result.ndcg < result.live_ndcg
    other = Training(options={"sasrec": {"two_tower": True}}, steps=1)
    trained.config = tidefeed.Config(training=other)
    assert trained.train().activated


def test_a_candidate_is_refused_without_the_events_to_compare_it_on(trained, in_process):
    trained.ingest(act(f"once{user}", "a1") for user in range(1000))
    weights = trust(trained)
    assert "too few" in trained.train().models["sasrec"].refusal
    assert trust(trained) == weights


def test_a_model_gets_no_say_on_the_word_of_a_few_users(rec, in_process):
    rng = np.random.default_rng(0)
    rec.ingest(act(user, int(name)) for user in range(20) for name in rng.permutation(90)[:50])
    assert rec.train().activated
    assert not np.any(list(trust(rec).values()))


def test_a_candidate_that_is_not_finite_is_refused(trained, in_process, monkeypatch):
    monkeypatch.setattr("tidefeed.models.trained.loop.RATE", 1e38)
    version, result = version_of(trained), trained.train().models["sasrec"]
    assert (result.version, version_of(trained)) == (None, version)
    assert "not finite" in result.refusal


@pytest.mark.parametrize("events", [[], [act("u", "a"), act("v", "a", "rating", value=1e30)]])
def test_with_nothing_to_learn_train_says_so(rec, in_process, events):
    rec.ingest(events)
    assert "nothing to learn" in rec.train().models["sasrec"].refusal


def test_serving_outlives_a_killed_trainer(trained, monkeypatch):
    runs, run = [], refresh.Refresh.run
    monkeypatch.setattr(
        refresh.Refresh, "run", lambda self, *more: runs.append(self) or run(self, *more)
    )
    before = trained.recommend("u0-1", now=START, record=False)
    with pytest.raises(tidefeed.TrainingError, match="killed"):
        trained.train(lambda _: os.kill(runs[0]._child.pid, signal.SIGKILL))
    assert trained.recommend("u0-1", now=START, record=False) == before
    assert not (trained.folder / "models" / "training.tmp").exists()


def test_a_damaged_file_is_noticed_and_training_replaces_it(trained, in_process, caplog):
    trained.close()
    (path,) = (trained.folder / "models").glob("*.safetensors")
    path.write_bytes(path.read_bytes()[:-9])
    with tidefeed.Recommender(trained.folder, QUICK) as rec:
        assert "does not match its checksum" in caplog.text
        assert (version_of(rec), len(rec.recommend("x").items)) == (None, 10)
        assert rec.train().models["sasrec"].version == version_of(rec) is not None


def test_rolling_back_goes_through_the_kept_versions(trained, in_process):
    first = version_of(trained)
    with pytest.raises(tidefeed.InputError, match="no earlier version"):
        trained.roll_back()
    trained.ingest(riddles(500, seed=2))
    second = trained.train().models["sasrec"].version
    assert trained.roll_back() == first == version_of(trained) != second
    assert trained.roll_back(second) == version_of(trained) == second


def test_a_large_catalogue_is_searched_through_its_index(make, in_process, monkeypatch):
    monkeypatch.setattr(nearest, "MOST_EXACT", 1000)
    rec = make(**QUICK)
    rec.ingest(item(n, title=f"kind{n % 50}", categories=[n % 50]) for n in range(3000))
    rec.ingest(act(u, (u + 50 * (u // 7 + step)) % 3000) for u in range(1500) for step in range(4))
    rec.train()
    rec.ingest([item("new", title="kind7", categories=[7])])
    slate, memory = rec.recommend("x", context_items=[7, 57]), rec.engine.memory
    assert (
        live_model.INDEX
        in Weights.load(next(memory.models.files.folder.glob("*.safetensors"))).arrays
    )
    assert sum(name == "new" or int(name) % 50 == 7 for name in ids(slate)) >= 6
    number = memory.catalogue.numbers["new"]
    model = memory.models.seats["sasrec"].model
    assert number in model.near(model.vectors[number], np.zeros(0, bool))
    assert ids(rec.recommend("x", context_items=[7], filter={"category": 3}, k=1)) != []


def test_a_refresh_is_due_by_events_or_by_time_but_not_without_news_or_rest(trained):
    memory = trained.engine.memory
    at = memory.models.roster.versions[-1].trained_at
    triggers = Triggers(Training(every_events=600, least_events=30))
    assert triggers.due(memory, at + 10**6) is None
    trained.ingest(riddles(10, seed=3))
    assert [triggers.due(memory, at + gap) for gap in (3599, 3601)] == [None, "it is time"]
    trained.ingest(riddles(190, seed=4))
    assert [triggers.due(memory, at + gap) for gap in (599, 601)] == [
        None,
        "600 new events have come",
    ]
    triggers.note_attempt(int(memory.totals["footsteps"]), at + 601)
    assert triggers.due(memory, at + 10**6) is None


def test_a_refresh_is_due_when_the_hit_rate_drops_and_not_when_it_rises(trained):
    rng, memory = np.random.default_rng(0), trained.engine.memory
    triggers = Triggers(Training(every_minutes=1e9, rest_minutes=0))

    def reasons_over(stride):
        found = set()
        for start in rng.integers(300, size=900).tolist():
            user, steps = rng.random(), range(6)
            trained.ingest(act(f"{user}", (start + step * stride()) % 300) for step in steps)
            found.add(triggers.due(memory, time.time()))
        return found

    assert reasons_over(lambda: 1) == {None}
    assert "the hit rate has dropped" in reasons_over(lambda: int(rng.integers(300)))


def test_a_server_trains_unasked_and_swaps_and_rolls_back_with_no_failed_request(trained):
    first = version_of(trained)
    trained.close()
    settings = {"training_automatic": True, "training_rest_minutes": 0, "training_steps": 60}
    settings["training_models"] = "sasrec"
    with Server(trained.folder, **settings, training_every_events=1000) as server:
        server.ready()
        with ThreadPoolExecutor(1) as background:
            done = []

            def ask():
                deadline = time.monotonic() + 300
                while not done and time.monotonic() < deadline:
                    assert len(server.items("u0-1")) == 10
                    time.sleep(0.02)

            asking = background.submit(ask)
            try:
                server.ok("/v1/events", [*riddles(400, seed=5), click("me", "a1")])
                server.wait_for(lambda: version_of(server) != first, "a new version")
                listed = command(
                    "models", "--data", trained.folder, "--rollback", "sasrec", "--json"
                )
                assert [one["in_use"] for one in json.loads(listed.stdout)["versions"]] == [
                    False,
                    True,
                ]
                assert version_of(server) == first
            finally:
                done.append(True)
            asking.result()


def test_the_train_command_keeps_the_folders_settings(tmp_path):
    config = {"weights": {"view": 2.0}, "training": {"models": ["slim"]}}
    with tidefeed.Recommender(tmp_path, config) as rec:
        rec.ingest(riddles(300))
    trained = command("train", "--data", tmp_path, "--model", "item-knn", "--json")
    (result,) = json.loads(trained.stdout)["models"].values()
    assert result["version"] in command("models", "--data", tmp_path).stdout
    with tidefeed.Recommender(tmp_path, read_only=True) as rec:
        assert rec.stats()["models"] == {"item-knn": result["version"]}
        assert (rec.engine.settings.models, rec.engine.settings.weights.view) == (
            ("slim", "item-knn"),
            2,
        )
    assert "sasrec, bert4rec" in command("models").stdout
