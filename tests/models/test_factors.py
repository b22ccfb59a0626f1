import numpy as np
import pytest
from river import optim, reco

from tidefeed.models.online import factors
from tidefeed.models.online.pool import POOL
from tidefeed.models.online.users import FACTORS, RATING_FACTORS, USER


def test_the_rating_form_matches_river_step_for_step():
    rng = np.random.default_rng(0)
    users, items = np.zeros(5, USER), np.zeros(6, factors.ITEM_FACTORS)
    shared = np.zeros(1, factors.SHARED_FACTORS)[0]
    users["rating_taste"] = rng.normal(0, 0.1, (5, RATING_FACTORS))
    items["rating_vector"] = rng.normal(0, 0.1, (6, RATING_FACTORS))
    river = reco.BiasedMF(
        RATING_FACTORS,
        bias_optimizer=optim.SGD(factors.RATING_RATE),
        latent_optimizer=optim.SGD(factors.RATING_RATE),
        l2_bias=factors.RATING_L2,
        l2_latent=factors.RATING_L2,
    )
    river.u_latents.update(enumerate(users["rating_taste"].astype(float)))
    river.i_latents.update(enumerate(items["rating_vector"].astype(float)))
    for _ in range(300):
        user, item, rating = int(rng.integers(5)), int(rng.integers(6)), rng.random()
        river.learn_one(user, item, rating)
        factors.learn_rating(shared, users[user], items[item], rating)
        predicted = factors.predict_rating(shared, users[user], items[item])
        assert predicted == pytest.approx(river.predict_one(user, item), abs=1e-5)


def climbed(vector, gradient, rate, by):
    rate /= np.sqrt(1 + by**2 * gradient @ gradient)
    return vector * (1 - rate * factors.L2 * abs(by)) + rate * by * gradient


def test_an_implicit_step_follows_the_softmax_gradient():
    rng, count = np.random.default_rng(0), 500
    rows, user = np.zeros(count + 1, factors.ITEM_FACTORS), np.zeros(1, USER)[0]
    shared, work = np.zeros(1, factors.SHARED_FACTORS)[0], np.zeros(1, factors.VECTORS)[0]
    rows["vector"], rows["cue"] = rng.normal(0, 0.2, (2, count + 1, FACTORS))
    rows["energy"], rows["cue_energy"], rows["steps"] = 1, 1, factors.YOUNG
    user["taste"] = rng.normal(0, 0.2, FACTORS)
    shared["echoes"][:count], shared["steps"] = np.arange(1, count + 1), count
    pool = np.zeros(1, POOL)[0]
    query, pool["step"]["item"] = pool["query"], 7
    query["recents"], query["recent"][:2], query["emphasis"], query["counted"][0] = 2, [3, 4], 1, 1
    before, taste = rows.copy(), user["taste"].copy()

    factors.learn(rows, shared, work, user, pool, count)

    drawn = work["items"]
    assert (drawn[0], len(set(drawn))) == (7, 1 + factors.NEGATIVES)
    whole = taste + before["cue"][3] + before["cue"][4] / 1.5
    odds = np.exp(before["vector"][drawn] @ whole)
    errors = (drawn == 7) - odds / odds.sum()
    pull = errors @ before["vector"][drawn]
    for number, error in zip(drawn, errors, strict=True):
        expected = climbed(before["vector"][number], whole, factors.ITEM_RATE, error)
        assert rows["vector"][number] == pytest.approx(expected, abs=1e-5)
    assert user["taste"] == pytest.approx(climbed(taste, pull, factors.USER_RATE, 1), abs=1e-5)
    assert rows["cue"][3] == pytest.approx(
        climbed(before["cue"][3], pull, factors.ITEM_RATE, 1), abs=1e-5
    )
    assert (rows["cue"][4] == before["cue"][4]).all()  # its visit was capped
