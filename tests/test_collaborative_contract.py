"""The contract that every model with a reader keeps."""

import subprocess
import sys
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from planted import clubs, corpus_of, critics, walks
from processes import ROOT

from tidefeed import InputError, TrainingError
from tidefeed.models.trained import MODELS, Budget, History, Weights, options_for, reader_of
from tidefeed.models.trained.registry import option_names
from tidefeed.models.trained.trainer import fit, score

CLUBS, HELD = clubs(), 1080
ITEMS = np.arange(1, 61)
NAMES = [name for name, kind in MODELS.items() if kind.reader]
RATERS = ["user-knn", "item-knn", "fm", "two-tower", "early-fusion", "dae"]
every_model = pytest.mark.parametrize("name", NAMES)


def train(name, corpus=CLUBS, held=HELD, steps=None, previous=None, **given):
    steps = steps or (100 if name.endswith("vae") else 40)  # a VAE trains twice, to choose its β
    if "width" in option_names(MODELS[name].options):
        given = {"width": 16} | given
    options = options_for(name, given)
    return fit(name, corpus, held, Budget(steps, seconds=600), previous, options=options)


trained = cache(train)


def history(items, actions=0, ratings=np.nan, tokens=None):
    items = np.array(items, np.int32)
    return History(
        items, np.full(len(items), actions, np.uint8), np.full(len(items), ratings, "f4"), tokens
    )


def same(one, other):
    return all(np.array_equal(array, other.arrays[name]) for name, array in one.arrays.items())


@every_model
def test_finds_the_club_of_a_user_whom_it_has_not_seen(name):
    fitted = trained(name)
    assert len(fitted.score.ranks) == 100
    assert fitted.score.hit_rate > 0.9
    best = reader_of(fitted.weights).read(history([11, 12, 13])).best(8)
    assert set(best) <= set(range(11, 21))


@every_model
def test_the_saved_weights_are_read_as_training_scored_them(name, tmp_path):
    fitted = trained(name)
    fitted.weights.save(tmp_path / "model")
    loaded = Weights.load(tmp_path / "model")
    assert same(loaded, fitted.weights)
    assert np.mean(score(loaded, CLUBS, HELD).ranks == fitted.score.ranks) > 0.98


@every_model
def test_best_and_the_query_agree_with_the_scores(name):
    reader = reader_of(trained(name).weights)
    reading = reader.read(history([3, 25, 4]))
    scores = reading.score(ITEMS)
    assert scores.dtype == np.float32
    np.testing.assert_allclose(reading.score(reading.best(5)), np.sort(scores)[:-6:-1], rtol=1e-5)
    assert len(reading.best(0)) == len(reading.score(ITEMS[:0])) == 0
    assert set(reading.best(1000)) <= set(ITEMS)
    if reading.query is not None and name != "early-fusion":
        assert reader.vectors.flags.c_contiguous
        np.testing.assert_allclose(reader.vectors[1:] @ reading.query, scores, atol=1e-5)


@every_model
def test_items_newer_than_the_weights_are_passed_over(name):
    reader = reader_of(trained(name).weights)
    plain, mixed = reader.read(history([3, 4])), reader.read(history([10**6, 61, 3, 4]))
    np.testing.assert_allclose(mixed.score(ITEMS), plain.score(ITEMS), atol=1e-5)
    asked = np.array([5, 0, 61, 10**6])
    assert (plain.score(asked) != 0).tolist() == reader.knows(asked).tolist() == [1, 0, 0, 0]
    assert reader.read(history([])) is reader.read(history([61])) is None


@every_model
def test_reading_changes_nothing_and_takes_any_history(name):
    weights = trained(name).weights
    frozen = replace(weights, arrays={key: one.copy() for key, one in weights.arrays.items()})
    for array in frozen.arrays.values():
        array.flags.writeable = False
    reader = reader_of(frozen)
    first = reader.read(history([3, 4])).score(ITEMS)
    for action in range(8):
        reading = reader.read(history(np.arange(300, 0, -1), action, 1e6, np.arange(8)))
        assert reading is None or np.isfinite(reading.score(ITEMS)).all()
    np.testing.assert_array_equal(reader.read(history([3, 4])).score(ITEMS), first)


@every_model
def test_a_dislike_does_not_count_as_interest(name):
    reader = reader_of(trained(name).weights)
    reading = reader.read(history([3, 4, 13, 14], actions=[0, 0, 7, 7]))
    assert reading.score(ITEMS[4:10]).mean() > reading.score(ITEMS[14:20]).mean()


@every_model
def test_the_seed_fixes_the_weights_and_no_held_out_item_is_learned(name):
    corpus = walks([*CLUBS.items[:120].reshape(-1, 6), *[range(61, 67)] * 5], item_count=10**4)
    first, again = (train(name, corpus, 120, steps=2).weights for _ in range(2))
    assert same(first, again)
    assert np.flatnonzero(reader_of(first).known).max() <= 60


@every_model
def test_weights_do_not_depend_on_how_users_are_numbered(name):
    renumbered = replace(CLUBS, users=CLUBS.users * 7 + 1000)
    assert same(*(train(name, one, steps=2).weights for one in (CLUBS, renumbered)))


@every_model
def test_three_events_give_finite_weights_and_one_gives_an_error(name):
    assert train(name, corpus_of([0, 0, 0], [1, 2, 3]), 3, steps=3).weights.finite
    for held in (0, 1):
        with pytest.raises(TrainingError, match="nothing to learn from"):
            train(name, corpus_of([0], [1]), held)


@every_model
def test_a_refresh_keeps_what_was_learned_while_the_catalogue_grows(name):
    fitted = train(name, replace(CLUBS, item_count=90), steps=3, previous=trained(name).weights)
    assert fitted.warm == ("rate" in option_names(MODELS[name].options))
    assert fitted.score.hit_rate > 0.9


@pytest.mark.parametrize("name", RATERS)
@pytest.mark.parametrize("scale", [1, 100])
def test_the_explicit_form_predicts_ratings_on_any_scale(name, scale):
    corpus = critics(scale=scale)
    reader = reader_of(train(name, corpus, 1350, steps=80, explicit=True).weights)
    live = history([1, 2, 3, 11, 12, 13], 5, scale * np.repeat([1.0, 0.0], 3))
    rated = reader.rate(live, np.array([4, 5, 14, 15, 99])) / scale
    assert rated[:2].min() > 0.65 > rated[4] > 0.35 > rated[2:4].max()
    assert set(reader.read(live).best(5)) <= set(range(1, 11))
    assert reader.rate(history([]), ITEMS[:2]) / scale == pytest.approx(0.5, abs=0.25)


@pytest.mark.parametrize("name", ["slim", "ials"])
def test_the_explicit_form_weighs_cells_by_their_ratings(name):
    reader = reader_of(train(name, critics(), 1350, explicit=True).weights)
    scores = reader.read(history([1, 2, 11, 12], 5, [1, 1, 0, 0])).score(ITEMS[:20])
    assert scores[2:10].mean() > 1.1 * scores[12:].mean()


@every_model
def test_the_explicit_form_is_refused_without_ratings_or_without_such_a_form(name):
    with pytest.raises((TrainingError, InputError), match=r"needs ratings|explicit must be false"):
        train(name, explicit=True)


def test_serving_imports_neither_torch_nor_any_extra(tmp_path):
    for name in NAMES:
        trained(name).weights.save(tmp_path / name)
    script = """
import pathlib, sys
import numpy as np
from tidefeed.models.trained import History, Weights, reader_of

for path in pathlib.Path(sys.argv[1]).iterdir():
    history = History(np.array([1, 2]), np.array([0, 0]), np.full(2, np.nan))
    reader_of(Weights.load(path)).read(history).best(3)
print({"torch", "scipy", "sklearn", "implicit"} & set(sys.modules))
"""
    command = [sys.executable, "-c", script, tmp_path]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.stdout == "set()\n", done.stderr
