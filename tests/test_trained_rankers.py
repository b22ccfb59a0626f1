"""A ranker from its config line to its lists."""

import json
import shutil

import numpy as np
import pytest
from scenes import START, act, bargains, ids, shown
from typer.testing import CliRunner

import tidefeed
from tidefeed.cli import app
from tidefeed.config.objective import Objective
from tidefeed.errors import ConfigError
from tidefeed.models.trained.rankers.predictor import Predictor
from tidefeed.state.impressions import labels
from tidefeed.streams.records import Settings
from tidefeed.training import rankers
from tidefeed.training.results import ModelResult

NOW = START + 10**6
FRESH = ["cheap", "middling", "dear"]
PLACEMENTS = {
    "default": {"explore": {"share": 0}, "diversity": {"kernel": "off"}},
    "sales": {"objective": "purchase"},
    "profit": {"objective": "click + 5 × purchase × margin"},
    "losses": {"objective": "click - margin / 5"},
    "online": {"sources": ["neighbours", "sessions", "trending"]},
}


def settings(model="gbdt", **ranker):
    training = {"models": [], "steps": 60}
    return {"ranker": {"model": model, **ranker}, "training": training, "placements": PLACEMENTS}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranked")
    with tidefeed.Recommender(folder, settings()) as rec:
        rec.ingest(bargains(600))
        assert rec.train().models["gbdt"].refusal is None
    return folder


@pytest.fixture
def reopen(trained, tmp_path):
    shutil.copytree(trained, tmp_path / "data")
    return lambda config: tidefeed.Recommender(tmp_path / "data", config)


def order(rec, placement="default"):
    return rec.recommend("new", candidates=FRESH, placement=placement, now=NOW, record=False)


def test_each_placement_ranks_by_its_objective(reopen):
    with reopen(settings()) as rec:
        assert ids(order(rec)) == FRESH
        assert [one.score for one in order(rec).items] == pytest.approx([0.7, 0.35, 0.15], abs=0.12)
        assert ids(order(rec, "sales"))[0] == "dear"
        assert ids(order(rec, "profit")) == ["middling", "dear", "cheap"]
        assert ids(order(rec, "losses")) == ["cheap", "dear", "middling"]
        assert max(one.score for one in order(rec, "online").items) < 0.1
        long = rec.recommend("new", 300, now=NOW)
        assert len(set(ids(long))) == 300


def test_the_inputs_in_training_are_those_that_were_served(reopen, monkeypatch):
    met, logits = [], Predictor.logits
    with reopen(settings()) as rec:
        monkeypatch.setattr(
            Predictor, "logits", lambda *given: met.append(given[1]) or logits(*given)
        )
        slate = rec.recommend(7, now=NOW, context={"device": "phone"}, context_items=["dear"])
        report = {"slate_id": slate.slate_id, "timestamp": NOW}
        rec.ingest([act(7, ids(slate)[2], "click", **report), shown(7, ids(slate), **report)])
        rec.ingest(shown(8, ["dear"], timestamp=NOW + 1000))
        slates = labels.slates_of(labels.gather(rec.engine.memory)).slates
    (served,), learned = met, slates.padded(np.array([len(slates) - 1]))[0]
    places = [served.items[0].tolist().index(number) for number in learned.items[0]]
    assert slates.depths[-10:].tolist() == [0, 0, 1, 0, 0, 0, 0, 0, 0, 0]
    assert np.array_equal(learned.inputs, served.inputs[:, places])
    assert np.array_equal(learned.tags, served.tags)
    assert np.array_equal(learned.recalled, served.recalled)


@pytest.mark.parametrize("model", ["dselect-k", "cdr"])
def test_another_ranker_takes_over_once_it_is_trained(reopen, in_process, model):
    with reopen(settings(model)) as rec:
        assert rec.stats()["models"] == {}
        assert rec.train().activated
        assert list(rec.stats()["models"]) == [model]
        assert (ids(order(rec)), ids(order(rec, "sales"))[0]) == (FRESH, "dear")


def test_the_online_ranker_is_the_fallback(reopen, tmp_path):
    def is_online(rec):
        return max(one.score for one in order(rec).items) < 0.1

    for config, wanted in (
        ({}, True),
        (settings(attributes=["margin"]), True),
        (settings(), False),
    ):
        with reopen(config) as rec:
            assert is_online(rec) == wanted
    shutil.rmtree(tmp_path / "data" / "models")
    with reopen(settings()) as rec:
        assert is_online(rec)


def test_a_replica_follows_the_log_and_not_its_own_settings(trained, tmp_path):
    shutil.copytree(trained / "models", tmp_path / "models")
    with tidefeed.Recommender(trained, settings()) as rec:
        replica = tidefeed.engine.Engine(tmp_path / "state", tidefeed.config.Config())
        for record in rec.log.read(0):
            replica.learn(record)
        assert replica.settings == Settings.of(rec.config)
        assert replica.digest() == rec.engine.digest()
        assert replica.stats()["models"] == rec.stats()["models"] != {}
        replica.close()


def test_the_gate(reopen):
    with reopen(settings()) as rec:
        good = rec.engine.memory.models.ranker
        slates = labels.slates_of(labels.gather(rec.engine.memory)).slates

    def weakened(slope):
        arrays = good.weights.arrays | {"slopes": good.weights.arrays["slopes"] * np.float32(slope)}
        return Predictor(type(good.weights)("gbdt", arrays, good.weights.metadata))

    def refusal(candidate, live=None, count=600):
        rankers.gate(result := ModelResult("gbdt"), slates.between(0, count), candidate, live)
        return result.refusal or ""

    assert refusal(good) == refusal(good, weakened(0.3)) == refusal(weakened(0.3)) == ""
    assert "the online ranker" in refusal(weakened(0))
    assert "the version in use" in refusal(weakened(0.3), good)
    assert "too few" in refusal(good, count=15)


def test_too_few_slates_are_refused_with_the_cause(make, in_process):
    rec = make(**settings())
    assert "needs 200 lists with a click, and there are 0" in rec.train().summary


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("click + 5 × purchase × margin", 6.5),
        ("(click − cart) / 2 * -1", -0.125),
        (" cart\n", 0.25),
    ],
)
def test_an_objective_is_arithmetic(text, value):
    assert (
        Objective(text).value({"click": 0.5, "cart": 0.25, "purchase": 0.125, "margin": 9.6})
        == value
    )


@pytest.mark.parametrize(
    ("objective", "cause"),
    [
        ("click +", "is no formula"),
        ("", "is no formula"),
        ("click\0", "is no formula"),
        ("print(click)", "takes numbers, names"),
        ("click.real", "takes numbers, names"),
        ("click ** 9", "takes numbers, names"),
        ("click * 1e999", "takes numbers, names"),
        ("click / (1 - 1)", "divides by zero"),
        ("margin", "uses none of the rates"),
        ("click + purchse", "'purchse' is none of"),
        ("click" + " + click" * 30, "at most 200 characters"),
    ],
)
def test_a_bad_objective_stops_the_start(make, objective, cause):
    with pytest.raises(ConfigError, match=f"{cause}.*placements.home"):
        make(ranker={"model": "gbdt"}, placements={"home": {"objective": objective}})


def test_bad_ranker_settings_stop_the_start(make):
    with pytest.raises(ConfigError, match=r"needs a `ranker\.model`"):
        make(placements={"home": {"objective": "click"}})
    with pytest.raises(ConfigError, match="gbdt has no option 'gate'"):
        make(ranker={"model": "gbdt", "options": {"gate": "softmax"}})


def test_evaluate_reports_each_order_and_the_calibration(tmp_path):
    log = tmp_path / "log.jsonl"
    log.write_text("\n".join(map(json.dumps, bargains(400))))
    command = ["evaluate", str(log), "--model", "gbdt", "--option", "loss=listwise"]
    report = json.loads(CliRunner().invoke(app, [*command, "--json"]).stdout)
    orders, clicks = report["orders"], report["calibration"]["click"]
    assert orders["gbdt"]["mrr"] > max(
        orders[one]["mrr"] for one in ("shown order", "online ranker")
    )
    assert (report["tests"], report["organic"], report["auc"] > 0.7) == (80, False, True)
    assert clicks["predicted"] == pytest.approx(clicks["happened"], rel=0.2)
    for flags, cause in ((["--split", "last"], "--split time"), (["--model", "sasrec"], "apart")):
        assert cause in str(CliRunner().invoke(app, command + flags).exception)
