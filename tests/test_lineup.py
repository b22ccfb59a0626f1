"""Several trained models at once: turning them on and off, trusting each, and their failures."""

import shutil

import numpy as np
import pytest
from refreshes import launch_here, trust
from scenes import START, act, ids, item, medley

import tidefeed
from tidefeed.config import load_config
from tidefeed.config.training import MODEL_NAMES
from tidefeed.models.online import blend
from tidefeed.models.trained import MODELS, trainer
from tidefeed.state.live_model import history_of
from tidefeed.training import calibration, refresh
from tidefeed.training.material import Material
from tidefeed.training.triggers import Triggers

GROUPS, SIZE = 6, 12
BOTH = {"models": ["sasrec", "ials"], "steps": 40}


def clubs(users=300, seed=0, visits=6, size=SIZE):
    """Each user keeps to one group of items."""
    rng = np.random.default_rng(seed)
    return [
        act(f"u{seed}-{user}", f"{user % GROUPS}-{name}", timestamp=START + 60 * user + step)
        for user in range(users)
        for step, name in enumerate(rng.permutation(size)[:visits])
    ]


@pytest.fixture(scope="module")
def trained_once(tmp_path_factory):
    folder = tmp_path_factory.mktemp("both")
    with (
        tidefeed.Recommender(folder, {"training": BOTH}) as rec,
        pytest.MonkeyPatch.context() as patch,
    ):
        patch.setattr(refresh.Refresh, "_launch", launch_here)
        rec.ingest(clubs())
        rec.train()
    return folder


@pytest.fixture
def both(trained_once, tmp_path):
    folder = shutil.copytree(trained_once, tmp_path / "data")
    with tidefeed.Recommender(folder, {"training": BOTH}) as rec:
        yield rec


def reopened(rec, **config):
    rec.close()
    return tidefeed.Recommender(rec.folder, config)


def test_the_settings_name_every_model():
    assert set(MODELS) == set(MODEL_NAMES)
    assert len(MODEL_NAMES) <= blend.MOST_VOICES


def test_a_variable_can_list_the_models(monkeypatch):
    monkeypatch.setenv("TIDEFEED_TRAINING_MODELS", "slim, dae,slim")
    assert load_config().training.models == ("slim", "dae")


def test_a_model_that_kills_the_trainer_does_not_stop_the_next(make, monkeypatch):
    launch = refresh.Refresh._launch

    def launch_and_kill(self, folder, hear):
        monkeypatch.setattr(refresh.Refresh, "_launch", launch_here)
        heard = []
        launch(self, folder, lambda report: heard.append(report) or self._child.kill())
        hear(heard[0])

    monkeypatch.setattr(refresh.Refresh, "_launch", launch_and_kill)
    rec = make(training={"models": ["item-knn", "ials"]})
    rec.ingest(clubs(60))
    assert "killed" in rec.train().models["item-knn"].refusal
    assert list(rec.stats()["models"]) == ["ials"]


def test_every_model_serves_a_new_user_and_a_new_item(make, in_process):
    every = {"default": {"sources": list(MODELS)}}
    rec = make(training={"models": list(MODELS), "steps": 2}, placements=every)
    rec.ingest(item(f"{g}-{n}", categories=[g]) for g, n in np.ndindex(GROUPS, SIZE))
    rec.ingest(
        act(one["user_id"], one["item_id"], "rating", value=1 + n % 5)
        for n, one in enumerate(clubs(40))
    )
    assert [one.refusal for one in rec.train().models.values()] == [None] * len(MODELS)
    rec.ingest(
        [item("new", categories=[1]), act("me", "new"), *(act("me", f"1-{n}") for n in range(4))]
    )
    for conditions in (None, {"category": 2}):
        assert len(rec.recommend("me", filter=conditions).items) == 10
        assert rec.engine.memory.work[0]["mixing"]["heard"] == len(MODELS)
    assert not any(seat.model.faults for seat in rec.engine.memory.models.seats.values())


def test_the_dial_of_dice_moves_a_list_away_from_what_is_popular(make, in_process):
    rng, dials = np.random.default_rng(0), {"plain": 1, "niche": 0}
    placements = {
        name: {"conformity": dial, "explore": {"share": 0}} for name, dial in dials.items()
    }
    rec, odds = (
        make(training={"models": ["dice"], "steps": 60}, placements=placements),
        1 / np.arange(1, 61),
    )
    rec.ingest(
        act(user, int(rank))
        for user in range(400)
        for rank in rng.choice(60, 6, False, odds / odds.sum())
    )
    rec.train()
    plain, niche = (
        np.mean(
            [
                list(map(int, ids(rec.recommend(user, placement=name, record=False))))
                for user in range(30)
            ]
        )
        for name in dials
    )
    assert niche > plain + 2


def test_a_model_that_raises_does_not_stop_the_others(make, in_process, monkeypatch):
    fit = trainer.fit
    monkeypatch.setattr(
        trainer, "fit", lambda name, *more: 1 / 0 if name == "sasrec" else fit(name, *more)
    )
    rec = make(training=BOTH)
    rec.ingest(clubs(60))
    assert "ZeroDivisionError" in rec.train().models["sasrec"].refusal
    assert list(rec.stats()["models"]) == ["ials"]


def test_a_reader_that_raises_stops_neither_requests_nor_learning(both, caplog):
    both.engine.memory.models.seats["ials"].model.reader._read = None
    assert both.ingest(clubs(20, seed=1)).accepted == 120
    assert len(both.recommend("u1-1").items) == 10
    assert caplog.text.count("ials failed") == 1


def test_a_model_stops_when_it_is_taken_out_and_returns_when_it_is_put_back(both):
    in_use = both.stats()["models"]
    with reopened(both, training={"models": ["ials"]}) as rec:
        assert rec.stats()["models"] == {"ials": in_use["ials"]}
        rec.recommend("u0-1")
        assert rec.engine.memory.work[0]["mixing"]["heard"] == 1
        with pytest.raises(tidefeed.InputError, match="sasrec is not turned on"):
            rec.train(only="sasrec")
        with pytest.raises(tidefeed.InputError, match="'als' is no model"):
            rec.train(only=["als"])
    with reopened(rec, training={"models": []}) as rec:
        assert (rec.stats()["models"], rec.train().activated) == ({}, False)
    with reopened(rec, training=BOTH) as rec:
        assert rec.stats()["models"] == in_use


def test_a_model_that_is_turned_on_is_trained_without_waiting_for_news(both):
    later = both.engine.memory.models.roster.versions[-1].trained_at + 1
    assert Triggers(both.config.training).due(both.engine.memory, later) is None
    with reopened(both, training={"models": ["ials", "bert4rec"]}) as rec:
        assert Triggers(rec.config.training).due(rec.engine.memory, later)


def test_a_candidate_that_is_as_good_passes_so_that_a_forget_takes_effect(make, in_process):
    rec = make(training={"models": ["user-knn"]})
    rec.ingest(clubs())
    versions = {rec.train().models["user-knn"].version}
    for user in range(6):
        rec.ingest([{"kind": "forget", "user_id": f"u0-{user}"}])
        versions.add(rec.train().models["user-knn"].version)
    assert len(versions - {None}) == 7


def test_each_model_rolls_back_alone(both, in_process, monkeypatch):
    before = both.stats()["models"]
    both.ingest(clubs(200, seed=2))
    monkeypatch.setattr("tidefeed.training.candidates._is_clearly_negative", lambda _: False)
    assert both.train().activated
    newer, weights = both.stats()["models"], trust(both)
    assert not set(newer.values()) & set(before.values())
    with pytest.raises(tidefeed.InputError, match="name the model"):
        both.roll_back()
    assert both.roll_back("ials") == before["ials"]
    assert both.stats()["models"] == newer | {"ials": before["ials"]}
    assert trust(both)["sasrec"] == weights["sasrec"]


@pytest.mark.parametrize("cut", [1, 37])
def test_state_is_a_function_of_the_log_however_it_is_batched(both, tmp_path, cut, monkeypatch):
    events, before = medley(150, 1) + clubs(40, seed=3), trust(both)
    both.checkpoint()
    with reopened(both, training=BOTH) as whole:
        copy = shutil.copytree(both.folder, tmp_path / "copy")
        whole.ingest(events)
        expected = trust(whole), whole.recommend("u1", now=START, record=False)
    with tidefeed.Recommender(copy, {"training": BOTH}) as rec:
        for start in range(0, 200, cut):
            rec.ingest(events[start : min(start + cut, 200)])
            rec.recommend("u2", record=False)
    with reopened(rec, training=BOTH) as rec:
        rec.ingest(events[200:])
        assert (trust(rec), rec.recommend("u1", now=START, record=False)) == expected
    assert expected[0] != before


def test_every_lesson_of_a_long_batch_is_studied(both):
    memory = both.engine.memory
    made, studied = memory.totals["lessons"], memory.models.roster.trust.lessons
    both.ingest(clubs(600, seed=4))
    assert memory.totals["lessons"] - made > blend.LESSONS
    assert memory.models.roster.trust.lessons - studied == memory.totals["lessons"] - made


def test_the_stream_withdraws_trust_that_is_misplaced(make, in_process):
    rec = make(training={"models": ["ials"]})
    rec.ingest(clubs())
    rec.train()
    lineup = rec.engine.memory.models
    lineup.seats["ials"].weights[:] = [5, 0, 0, 0, 0, 0]
    # The clubs are formed anew, across the old ones.
    crossed = [one | {"item_id": one["item_id"][::-1]} for one in clubs(200, 5, visits=4, size=6)]
    rec.ingest(crossed)
    assert lineup.roster.trust.say(0) < 1


def test_a_model_with_no_say_costs_a_request_no_reading(both):
    seat = both.engine.memory.models.seats["ials"]
    seat.model.reader._read, seat.weights[:] = None, 0
    both.recommend("u0-1", record=False)
    assert seat.model.faults == 0
    seat.weights[blend.LIFT] = 0.3
    both.recommend("u0-1", record=False)
    assert seat.model.faults == 1


def test_a_placement_can_use_one_model_alone_and_the_reasons_name_it(both):
    alone = {"default": {"sources": ["ials"], "explore": {"share": 0}}}
    with reopened(both, training=BOTH, placements=alone) as rec:
        rec.ingest([act("new", "2-1"), act("new", "2-2")])
        slate = rec.recommend("new", 5)
        assert {name[0] for name in ids(slate)} == {"2"}
        assert "suits your history (ials)" in slate.items[0].reasons
        assert rec.stats()["sources"] == {"ials": 5}


def test_models_read_the_whole_past_with_its_ratings_and_so_does_training(both):
    stars = [1, 2, 3, 4, 5] * 8
    both.ingest(
        act("me", f"r{n}", "rating", value=one, timestamp=START + n) for n, one in enumerate(stars)
    )
    both.ingest([act("me", "r1", timestamp=START + 99), item("r0", title="r")])
    both.recommend("me", context_items=["0-0"])
    memory = both.engine.memory
    history = history_of(memory.models.past)
    read = {
        memory.catalogue.ids[number]: (action, 1 + 4 * rating)
        for number, action, rating in zip(*(one.tolist() for one in history[:3]), strict=True)
    }
    assert list(read)[-3:] == ["r39", "r1", "0-0"]
    assert [read[f"r{n}"][1] for n in range(40)] == stars
    assert [read[name][0] for name in ("r0", "r1", "r2")] == [6, 0, 5]  # skip, view, rating
    material = Material.of(memory)
    assert (1 + 4 * material.corpus()[0].ratings[-41:-1]).tolist() == stars
    assert len(material.corpus()[0]) - len(material.corpus(negatives=False)[0]) == 8


def planted_lists(weights, count=2000):
    rng = np.random.default_rng(0)
    terms = rng.normal(size=(count, 20, len(weights))).astype("f4")
    terms[..., 1] = terms[..., 0] + 0.5 * terms[..., 1]
    scores = rng.normal(size=(count, 20)).astype("f4")
    targets = (scores + terms @ weights + rng.gumbel(size=scores.shape)).argmax(axis=1)
    return calibration.Lists(terms, scores, targets)


def test_weights_are_fitted_jointly_so_a_model_that_echoes_another_gets_none():
    planted = np.array([1.0, 0, -0.5])
    found = calibration.proven_change(planted_lists(planted), np.arange(2000))
    assert found == pytest.approx(planted, abs=0.12)
    assert not calibration.proven_change(planted_lists(np.zeros(12), 200), np.arange(200)).any()


@pytest.mark.parametrize(
    ("training", "named"),
    [
        ({"models": ["als"]}, "training.models"),
        ({"options": {"ials": {"widht": 8}}}, "widht"),
        ({"models": ["sasrec"], "options": {"sasrec": {"width": 32}}}, "width of 64"),
    ],
)
def test_a_bad_choice_of_models_is_named_at_the_start(make, training, named):
    with pytest.raises(tidefeed.ConfigError, match=named):
        make(training=training)
