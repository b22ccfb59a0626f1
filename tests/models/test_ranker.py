import numpy as np
import pytest
from scenes import act, ids

from tidefeed.models.online import ranker as r

COUNT = 21


@pytest.fixture
def parts():
    rng = np.random.default_rng(0)
    model, sheet = np.zeros(1, r.RANKER)[0], np.zeros(1, r.SHEET)[0]
    model["weights"] = rng.normal(0, 0.15, (r.ROWS, r.HIDDEN))
    model["tags"][5], sheet["tags"][1] = rng.normal(0, 0.15, r.HIDDEN), 5
    sheet["features"][:, :COUNT] = rng.normal(size=(r.FEATURES, COUNT))
    sheet["situation"] = [1, *rng.normal(size=r.SITUATION - 1)]
    return model, sheet


def scores(weights, model, sheet):
    features = sheet["features"][:, :COUNT].T
    offset = sheet["situation"] @ weights[r.FEATURES : r.OUT] + model["tags"][5]
    hidden = np.maximum(features @ weights[: r.FEATURES] + offset, 0)
    return hidden @ weights[r.OUT] + features @ weights[r.LINEAR :].ravel()[: r.FEATURES]


def test_scores_equal_the_plain_network(parts):
    model, sheet = parts
    r.score(model, r.AVERAGE, sheet, COUNT)
    expected = scores(model["weights"][r.AVERAGE], model, sheet)
    assert sheet["scores"][:COUNT] == pytest.approx(expected, abs=1e-4)


def test_the_sampled_gradient_is_on_average_that_of_the_listwise_loss(parts):
    model, sheet = parts
    weights, target = model["weights"][r.LATEST].astype(float), 4

    def loss(weights):
        all_scores = scores(weights, model, sheet)
        return np.logaddexp.reduce(all_scores) - all_scores[target]

    expected = np.zeros_like(weights)
    for place in np.ndindex(weights.shape):
        nudge = np.zeros_like(weights)
        nudge[place] = 1e-6
        expected[place] = (loss(weights + nudge) - loss(weights - nudge)) / 2e-6
    random, total = np.zeros(1, np.uint64), 0
    for _ in range(1000):
        r.learn(model.copy(), sheet, COUNT, target, random)
        total += sheet["gradient"] / 1000
    assert total == pytest.approx(expected, abs=0.02)


def test_it_learns_which_source_to_trust(make):
    """The same items, chosen in one log by what came before, and in the other by what is new."""
    rng = np.random.default_rng(0)
    chains, news = make(), make()
    starts = rng.integers(0, 200, 1500).tolist()
    chains.ingest(act(u, (s + 7 * step) % 200) for u, s in enumerate(starts) for step in range(4))
    news.ingest(act(int(rng.integers(600)), moment // 30) for moment in range(6000))
    for recommender in chains, news:
        recommender.ingest([act("me", 50)])
    assert ids(chains.recommend("me"))[0] == "57"
    assert ids(news.recommend("me"))[0] == "199"


def test_examples_are_taken_before_the_event_is_learned(rec):
    rec.ingest(act(number // 3, number) for number in range(900))  # each item is new when it comes
    assert rec.stats()["ranker_examples"] == 0
