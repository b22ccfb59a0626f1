"""The contract that every retrained model keeps, and the trainer's guards."""

import subprocess
import sys
from dataclasses import replace
from functools import cache
from itertools import count

import numpy as np
import pytest
import torch
from planted import corpus_of, ring, walks
from processes import ROOT

from tidefeed import InputError, StorageError, TrainingError
from tidefeed.models.trained import Budget, SequenceOptions, Weights, loop, plan
from tidefeed.models.trained.corpus import ACTION_COUNT, NEGATIVE_ACTIONS
from tidefeed.models.trained.histories import Histories
from tidefeed.models.trained.trainer import fit, score, scoring
from tidefeed.streams.actions import ACTIONS

SMALL = SequenceOptions(width=32, blocks=1)
RING, HELD = ring(), 1300
every_model = pytest.mark.parametrize("name", ["sasrec", "bert4rec"])
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


def train(name="sasrec", corpus=RING, held=HELD, steps=100, options=SMALL, **more):
    return fit(name, corpus, held, Budget(steps, seconds=600), options=options, **more)


trained = cache(train)


def same(one, other):
    return all(np.array_equal(array, other.arrays[name]) for name, array in one.arrays.items())


@pytest.fixture
def on_cpu(monkeypatch):
    monkeypatch.setattr(loop, "device", lambda: "cpu")


@every_model
def test_finds_a_planted_pattern(name):
    fitted = trained(name)
    assert len(fitted.score.ranks) == 160
    assert fitted.score.ndcg > 0.9
    assert {array.dtype for array in fitted.weights.arrays.values()} == {np.dtype("float32")}


@every_model
def test_saved_weights_score_as_they_did_in_training(name, tmp_path):
    fitted = trained(name)
    fitted.weights.save(tmp_path / "model")
    loaded = Weights.load(tmp_path / "model")
    assert score(loaded, RING, HELD).ranks.tolist() == fitted.score.ranks.tolist()
    assert same(loaded, fitted.weights)


@every_model
def test_a_score_depends_only_on_what_precedes_the_event(name):
    def scores(rows):
        with scoring(trained(name).weights, Histories(walks(rows)), np.arange(1, 41)) as scorer:
            return scorer(np.array([2]))

    np.testing.assert_array_equal(scores([[1, 2, 3, 4, 40]]), scores([[1, 2, 9, 1, 40]]))


@every_model
def test_an_empty_history_gets_finite_scores(name):
    with scoring(trained(name).weights, Histories(RING), np.arange(1, 41)) as scorer:
        assert np.isfinite(scorer(np.array([0, 5, 6]))).all()


@every_model
def test_scores_items_and_users_newer_than_the_weights(name):
    later = walks([[50, 7, 8], [7, 8, 50]])
    ranks = score(trained(name).weights, later, 0).ranks
    assert len(ranks) == 4
    assert ranks[1] <= 10
    assert ranks[2] == 1


@every_model
@pytest.mark.usefixtures("on_cpu")
def test_the_seed_fixes_the_weights_and_the_callers_generator_is_left_alone(name):
    state = torch.get_rng_state()
    first, again = (train(name, steps=4).weights for _ in range(2))
    assert same(first, again)
    assert not same(first, train(name, steps=4, options=replace(SMALL, seed=1)).weights)
    assert torch.equal(state, torch.get_rng_state())


@every_model
def test_three_events_give_finite_weights_and_one_gives_an_error(name):
    fitted = train(name, corpus_of([0, 0, 0], [1, 2, 3]), 3, steps=5)
    assert fitted.weights.finite
    assert (len(fitted.score.ranks), fitted.score.ndcg) == (0, 0)
    for held in (0, 1):
        with pytest.raises(TrainingError, match="nothing to learn from"):
            train(name, corpus_of([0], [1]), held)


@every_model
def test_a_warm_start_keeps_the_old_items_and_learns_the_new(name):
    new = ring(seed=1).items.reshape(-1, 5) + 40
    grown = walks(np.stack([RING.items.reshape(-1, 5), new], axis=1).reshape(-1, 5))
    previous = trained(name).weights
    warm = train(name, grown, 2600, steps=120, previous=previous)
    assert warm.warm
    assert warm.score.ndcg > 0.85 > score(previous, grown, 2600).ndcg
    assert train(name, grown, 2600, steps=1, previous=previous).score.ndcg > 0.45


@needs_gpu
@every_model
@pytest.mark.parametrize("two_tower", [False, True])
def test_weights_from_a_gpu_score_alike_on_a_cpu(name, two_tower, monkeypatch):
    tokens = np.arange(1, 301, dtype=np.uint16)[:, None]
    embeddings = np.random.default_rng(0).random((41, 4), np.float32)
    corpus = replace(
        RING, item_tokens=tokens[:41], user_tokens=tokens % 3, item_embeddings=embeddings
    )
    fitted = train(name, corpus, steps=200, options=replace(SMALL, two_tower=two_tower))
    assert fitted.device == "cuda"
    assert fitted.score.ndcg > 0.9
    monkeypatch.setattr(loop, "device", lambda: "cpu")
    assert score(fitted.weights, corpus, HELD).ndcg == pytest.approx(fitted.score.ndcg, abs=0.01)


@pytest.mark.parametrize("mixed", [False, True])
def test_learns_with_or_without_bfloat16(mixed, monkeypatch):
    monkeypatch.setattr(loop, "_has_fast_bfloat16", lambda: mixed)
    assert train(steps=60).score.ndcg > 0.9


def test_held_out_rows_are_never_trained_on():
    corpus = walks([*RING.items[:HELD].reshape(-1, 5), *[[41, 42, 43, 44, 45]] * 40])
    ids = train(corpus=corpus, steps=20).weights.arrays["items.ids"]
    assert ids.any(axis=1).nonzero()[0].tolist() == list(range(1, 41))


def test_stops_by_itself_and_reports_progress():
    reports = []
    fitted = train(steps=10_000, progress=reports.append)
    assert reports[-1].steps == fitted.steps < 600
    assert reports[-1].loss < reports[0].loss
    assert fitted.score.gain == max(report.gain for report in reports)


def test_follows_a_recent_change_of_taste():
    old, new = ring(users=900).items, ring(users=140, step=7, seed=1).items
    corpus = walks(np.r_[old, new].reshape(-1, 5)[:, :2])
    fitted = train(corpus=corpus, held=2000, steps=600)
    assert np.mean(fitted.score.ranks == 1) > 0.5


def test_keeps_to_its_steps_and_seconds(monkeypatch):
    assert train(steps=7).steps == 7
    monkeypatch.setattr(plan, "monotonic", count().__next__)
    fitted = fit("sasrec", RING, HELD, Budget(seconds=30), options=SMALL)
    assert 0 < fitted.steps < 30
    assert 30 <= fitted.seconds < 45


def test_a_small_memory_budget_keeps_the_latest_events():
    corpus = walks([[41, 42, 43, 44, 45], *RING.items.reshape(-1, 5)])
    fitted = fit("sasrec", corpus, HELD, Budget(steps=20, megabytes=0.1), options=SMALL)
    assert 100 < fitted.events < HELD
    assert not fitted.weights.arrays["items.ids"][41:].any()
    with pytest.raises(TrainingError, match=r"1,000,000 items need over .* MB"):
        fit("sasrec", replace(RING, item_count=10**6), HELD, Budget(megabytes=100))


def test_a_warm_start_that_cannot_improve_returns_the_previous_weights():
    previous = trained("sasrec").weights
    misleading = walks(np.r_[ring(step=3).items, RING.items[HELD:]].reshape(-1, 5))
    fitted = train(corpus=misleading, held=1500, steps=30, previous=previous)
    assert fitted.score.gain >= score(previous, misleading, 1500).gain


def test_weights_of_another_form_are_not_started_from():
    assert not train(steps=1, previous=trained("bert4rec").weights).warm
    assert not train(steps=1, previous=trained("sasrec").weights, options=SequenceOptions()).warm


def test_a_run_that_diverges_is_refused(monkeypatch):
    monkeypatch.setattr(loop, "RATE", 1e30)
    with pytest.raises(TrainingError, match="not finite"):
        train(steps=10)


def test_weights_that_are_not_finite_rank_last_and_do_not_load(tmp_path):
    good = trained("sasrec").weights
    bad = replace(good, arrays=good.arrays | {"backbone.norm.bias": np.full(32, np.nan, "f4")})
    assert score(bad, RING, HELD).hit_rate == 0
    bad.save(tmp_path / "bad")
    with pytest.raises(StorageError, match="not finite"):
        Weights.load(tmp_path / "bad")
    (tmp_path / "cut").write_bytes((tmp_path / "bad").read_bytes()[:-9])
    with pytest.raises(StorageError, match="holds no Tidefeed weights"):
        Weights.load(tmp_path / "cut")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: train("gru"), "'gru' is no model. The models: sasrec"),
        (lambda: train(held=1501), "holdout_from is 1501 in a corpus of 1500"),
        (lambda: score(trained("sasrec").weights, RING, -1), "holdout_from is -1"),
        (lambda: corpus_of([0], [0], item_count=3), "items must be from 1 to 3"),
        (lambda: corpus_of([0], [1], [8]), "actions must be from 0 to 7"),
        (lambda: corpus_of([0, 1], [1]), "as many users"),
        (lambda: corpus_of([0], [1], item_tokens=np.zeros((1, 4))), "needs 2 rows"),
        (lambda: corpus_of([0], [1], item_embeddings=np.full((2, 1), np.inf)), "not finite"),
        (lambda: SequenceOptions(width=63), "multiple of the 2 attention heads"),
        (lambda: Budget(seconds=0), "seconds must be above 0"),
    ],
)
def test_bad_input_names_its_cause(call, message):
    with pytest.raises(InputError, match=message):
        call()


def test_actions_follow_the_streams():
    assert len(ACTIONS) == ACTION_COUNT
    assert [ACTIONS[index] for index in NEGATIVE_ACTIONS] == ["skip", "dislike"]


def test_the_sequence_models_need_only_torch_numpy_and_safetensors():
    script = """
import importlib, sys

def loaded():
    return {name.partition(".")[0] for name in sys.modules} - sys.stdlib_module_names

import numpy.random, safetensors.numpy
before = loaded()
import tidefeed.models.trained as package
print(*loaded() - before)
import torch
before = loaded()
for module in ("trainer", "loop", "sequence"):
    importlib.import_module(f"{package.__name__}.{module}")
print(*loaded() - before)
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True)
    assert done.stdout == "tidefeed\n\n", done.stderr
