"""Each collaborative method against its definition."""

import math
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
import torch
from planted import clubs, corpus_of, critics, walks
from river import reco
from sklearn.linear_model import ElasticNet
from test_collaborative_contract import CLUBS, HELD, ITEMS, history, train, trained

from tidefeed import ConfigError, InputError
from tidefeed.models.trained import Budget, layers, loop, options_for, reader_of, registry
from tidefeed.models.trained.collaborative import autoencoders, dice, matrix, slim
from tidefeed.models.trained.collaborative.lists import Lists, Tally
from tidefeed.models.trained.collaborative.ratings import Baseline
from tidefeed.models.trained.curriculum import Curriculum
from tidefeed.models.trained.histories import Histories
from tidefeed.models.trained.plan import Clock
from tidefeed.models.trained.samplers import GraphSampler, PopularitySampler
from tidefeed.models.trained.trainer import score


def scattered(users=40, items=12, visits=6):
    """Ratings with no pattern, and the same as a table with NaN in its empty cells."""
    rng = np.random.default_rng(0)
    picks = 1 + rng.random((users, items)).argsort()[:, :visits]
    corpus = walks(picks, ratings=rng.uniform(1, 5, picks.size).astype("f4"))
    table = np.full((users, items + 1), np.nan)
    table[corpus.users, corpus.items] = corpus.ratings
    return corpus, table


def dense(weights, name):
    lists = Lists.named(name, weights.arrays)
    rows = np.arange(len(lists.starts) - 1)
    table = np.zeros((len(rows), len(rows)))
    table[np.repeat(rows, np.diff(lists.starts)), lists.ids] = lists.values
    return table


def pearson(one, other, overlap):
    if np.count_nonzero(~np.isnan(one * other)) < overlap:
        return 0.0
    one, other = one - np.nanmean(one), other - np.nanmean(other)
    return np.nansum(one * other) / math.sqrt(np.nansum(one**2) * np.nansum(other**2))


@pytest.mark.parametrize("name", ["user-knn", "item-knn"])
def test_a_pearson_rating_is_the_weighted_mean_over_the_nearest(name):
    (corpus, table), seen, asked = scattered(), np.arange(1, 9), 10
    given = {"overlap": 3, "shrinkage": 0, "damping": 1e-6, "neighbours": 5 + 6 * (name[0] == "i")}
    reader = reader_of(train(name, corpus, len(corpus), **given).weights)
    live = np.r_[np.nan, 5, 1, 4, 2, 5, 3, 1, 4, [np.nan] * 4]
    baseline, rows = Baseline.of(corpus), np.vstack([table, live])
    offsets, residuals = baseline.split(np.arange(13), rows)
    residuals[np.isnan(rows)] = np.nan
    if name == "user-knn":
        centred = residuals - np.nanmean(residuals, axis=1, keepdims=True)
        pairs = [(pearson(centred[-1], row, 3), row[asked]) for row in centred[:-1]]
    else:
        columns = residuals[:-1].T
        pairs = [(pearson(columns[asked], columns[one], 3), residuals[-1, one]) for one in seen]
    pairs = sorted((one for one in pairs if not np.isnan(one[1])), key=lambda one: -abs(one[0]))
    weights, theirs = np.array(pairs[: given["neighbours"]]).T
    expected = baseline.rate(np.array([asked]), offsets[-1] + weights @ theirs / abs(weights).sum())
    rated = reader.rate(history(seen, 5, live[seen]), np.array([asked]))
    np.testing.assert_allclose(rated, expected, rtol=1e-4)


def test_without_ratings_items_keep_their_largest_correlations_of_visits():
    corpus, table = scattered()
    fitted = train(
        "item-knn", replace(corpus, ratings=None), len(corpus), shrinkage=0, neighbours=3
    )
    visits = np.vstack([~np.isnan(table[:, 1:]), np.zeros(12)])
    exact, kept = np.corrcoef(visits.T) - np.eye(12), dense(fitted.weights, "neighbours")[1:, 1:]
    np.testing.assert_allclose(kept[kept != 0], exact[kept != 0], atol=1e-5)
    np.testing.assert_allclose(np.sort(abs(kept))[:, -3:], np.sort(abs(exact))[:, -3:], atol=1e-5)
    assert np.count_nonzero(kept) == 36
    assert reader_of(fitted.weights).rate(history([1], 5, 3), ITEMS[:1]) is None


@pytest.mark.parametrize("most_sources", [4, 4096])
def test_slim_equals_an_elastic_net_on_the_whole_matrix(most_sources, monkeypatch):
    monkeypatch.setattr(slim, "MOST_SOURCES", most_sources)
    corpus, table = scattered()
    found = dense(train("slim", corpus, len(corpus), l1=1, l2=4).weights, "neighbours")
    visits = 1.0 * ~np.isnan(table)
    for item in range(1, 13):
        net = ElasticNet(5 / len(visits), l1_ratio=0.2, fit_intercept=False, positive=True)
        net.fit(visits * (np.arange(13) != item), visits[:, item])
        np.testing.assert_allclose(found[:, item], net.coef_, atol=5e-3)
    assert not found.diagonal().any()


def test_ials_folds_a_user_in_by_weighted_least_squares_over_every_cell():
    weights = train("ials", recency=0, confidence=3).weights
    vectors, liked = weights.arrays["vectors"], np.isin(np.arange(61), [2, 5, 31])
    ridge = weights.arrays["gram"] - vectors.T @ vectors
    weighted = vectors.T * (1 + 3 * liked)
    expected = np.linalg.solve(weighted @ vectors + ridge, weighted @ liked)
    found = reader_of(weights).read(history([2, 5, 31])).query
    np.testing.assert_allclose(found, expected, atol=1e-4)


def test_the_matrix_holds_each_users_latest_cells(monkeypatch):
    monkeypatch.setattr(matrix, "MOST_CELLS", 3)
    rows = [(0, 1, 0), (1, 4, 0), (1, 3, 0), (0, 2, 0), (1, 2, 0), (1, 1, 4), (2, 1, 0)]
    rows += [(0, 3, 0), (0, 1, 7)]
    cells, _ = matrix.feedback(corpus_of(*zip(*rows, strict=True)))
    assert cells.toarray().tolist() == [[0, 2, 1, 1, 0], [0, 0, 1, 1, 0]]


@pytest.mark.parametrize("name", ["user-knn", "item-knn", "slim", "ials", "mult-vae", "graph"])
def test_memory_follows_the_events_and_not_users_times_items(name):
    trained(name)  # for its imports
    picks = np.random.default_rng(0).integers(1, 200, (10_000, 2)) * 250
    tracemalloc.start()
    train(name, walks(picks), picks.size, steps=2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10_000 * 50_000 / 10


def test_a_tally_equals_a_dense_count():
    rng = np.random.default_rng(0)
    for size in (0, 1, 30, 3000):
        ids, values = rng.integers(100, size=size), rng.random(size)
        tally = Tally(ids, 100)
        found = tally.find(np.arange(120), tally.sum(values))
        np.testing.assert_allclose(found, np.bincount(ids, values, 120), rtol=1e-5)


def test_a_factorisation_machine_of_ids_alone_is_biased_matrix_factorisation():
    reader = reader_of(train("fm", critics(), 1350, explicit=True, pairs="history*item").weights)
    live, baseline = history([1, 2, 13], 5, [1, 1, 0]), Baseline.named(reader.arrays)
    offset, residuals = baseline.split(live.items, live.ratings)
    user = residuals @ reader.arrays["inputs"][live.items] / np.sqrt(residuals @ residuals + 4)
    item, peer = reader.arrays["items.ids"][5], reco.BiasedMF(14)
    peer.u_biases["u"], peer.i_biases["i"] = offset + user[-2], item[-1]
    peer.u_latents["u"], peer.i_latents["i"] = user[:-2], item[:-2]
    expected = baseline.rate(np.array([5]), peer.predict_one("u", "i"))
    np.testing.assert_allclose(reader.read(live).score(np.array([5])), expected, rtol=1e-5)


def described_clubs():
    """Items and users carry their club as a token. Items 61 to 66 have no event."""
    tokens = np.r_[0, 1 + np.arange(60) // 10, 1 + np.arange(6)].astype(np.uint16)[:, None]
    traits = (10 + np.arange(200) % 6).astype(np.uint16)[:, None]
    return clubs(item_count=66, item_tokens=tokens, user_tokens=traits)


@pytest.mark.parametrize(
    ("name", "given"),
    [("two-tower", {}), ("fm", {}), ("fm", {"pairs": "history*item traits*content"})],
)
def test_features_place_a_new_user_and_a_new_item(name, given):
    corpus = described_clubs()
    fitted = train(name, corpus, **given)
    assert np.mean(score(fitted.weights, corpus, HELD).ranks == fitted.score.ranks) > 0.98
    reader = reader_of(fitted.weights)
    reading = reader.read(history([], tokens=np.array([12, 0])))
    assert reading.score(np.arange(61, 67)).argmax() == 2
    later = reader.embed(np.array([5, 70, 71]), np.array([[1], [3], [0]]), np.zeros((3, 2), "f4"))
    np.testing.assert_allclose(later, reader.vectors[[5, 63, 0]], atol=1e-5)


def test_the_autoencoders_losses_have_their_stated_values():
    assert autoencoders.divergence(torch.ones(1, 3), torch.zeros(1, 3)) == 1.5
    zeros = torch.zeros(1, 50), torch.zeros(50), torch.zeros(1), torch.tensor([7.0])
    assert autoencoders.multinomial_nll(*zeros).item() == pytest.approx(7 * math.log(50))
    assert autoencoders.logistic_nll(*zeros).item() == pytest.approx(50 * math.log(2))
    sampled = torch.zeros(1, 10), torch.full((10,), math.log(0.2)), *zeros[2:]
    assert autoencoders.multinomial_nll(*sampled).item() == pytest.approx(7 * math.log(50))
    assert autoencoders.logistic_nll(*sampled).item() == pytest.approx(50 * math.log(2))


@pytest.mark.parametrize(("given", "peaks"), [({}, [1, 0.5]), ({"beta": 0.3}, [0.3])])
def test_beta_is_annealed_to_one_and_then_to_its_value_at_the_best_check(given, peaks, monkeypatch):
    monkeypatch.setattr(autoencoders, "FEWEST_STEPS", 20)
    monkeypatch.setattr(loop, "MOST_STEPS", 1)
    options, betas = options_for("mult-vae", {"width": 8, "passes": 1} | given), []
    model = autoencoders.MultVae(Histories(CLUBS), HELD, options)
    model.validate = lambda: betas.append(float(model.beta)) or -abs(betas[-1] - 0.5)
    loop.train(model, Clock(Budget(seconds=math.inf)))
    rise = np.minimum(np.arange(20) / 16, 1)
    np.testing.assert_allclose(betas[: 20 * len(peaks)], np.outer(peaks, rise).ravel(), atol=1e-6)


def test_dices_losses_have_their_stated_values():
    far, gap = torch.tensor([100.0]), torch.tensor([-10.0])
    less_popular, more_popular = torch.tensor([True]), torch.tensor([False])
    assert dice.causal_loss(far, gap, less_popular).item() == pytest.approx(4.54e-5, rel=1e-3)
    assert dice.causal_loss(gap, -far, less_popular).item() == pytest.approx(10, rel=1e-3)
    assert dice.causal_loss(-far, gap, more_popular).item() == pytest.approx(10, rel=1e-3)
    one, other = torch.randn(2, 400, 3, generator=torch.Generator().manual_seed(0))
    turned = 3 * one @ torch.linalg.qr(other[:3])[0] + 2
    assert dice.distance_correlation(one, turned).item() == pytest.approx(1, abs=1e-4)
    assert dice.distance_correlation(one, other) < 0.25


@pytest.mark.parametrize("discrepancy", ["dcor", "l1", "l2"])
def test_each_discrepancy_parts_interest_from_conformity(discrepancy):
    def alike(beta):
        weights = train("dice", CLUBS, len(CLUBS), 25, discrepancy=discrepancy, beta=beta).weights
        halves = torch.from_numpy(weights.arrays["vectors"][1:]).chunk(2, dim=1)
        return dice.DISCREPANCIES[discrepancy](*halves)

    assert alike(1) < alike(0)


def test_dices_curriculum_shrinks_alpha_and_the_margin_after_each_pass():
    model = dice.Dice(Histories(CLUBS), HELD, options_for("dice", {"width": 8}))
    for _ in range(2):
        list(model.losses(next(model.stages()), np.random.default_rng(0)))
    assert (model.alpha, model.margin) == pytest.approx((0.081, 0.081))


def test_the_weight_of_conformity_is_a_dial_for_popularity():
    chances = np.tile(np.repeat([12.0, 1.0], [2, 8]), 6)
    own = np.arange(60) // 10 == np.arange(600)[:, None] % 6
    draws = np.random.default_rng(0).exponential(size=own.shape) / (chances * (1 + 8 * own))
    reader = reader_of(train("dice", walks(1 + draws.argsort()[:, :6]), 3600, steps=80).weights)

    def lead(conformity):
        scores = reader.read(history([3, 4, 5]), conformity).score(ITEMS)
        return scores[chances > 1].mean() - scores[chances == 1].mean()

    assert lead(0) + 0.2 < lead(1) < lead(2) - 0.2


def test_pnsm_draws_far_more_or_far_less_popular_items_and_falls_back():
    pool, rng = np.arange(1, 201), np.random.default_rng(0)
    sampler = PopularitySampler(pool, np.repeat(pool, pool))  # an item's count is its number

    def drawn(positive, margin):
        return set(sampler.draw(rng, np.full(5000, positive), margin / 100.5).tolist())

    assert drawn(100, 40.5) == {*range(1, 50), *range(141, 201)}
    assert drawn(150, 40.5) == set(range(1, 75))
    assert drawn(10, 40.5) == set(range(51, 201))
    assert drawn(10, 500) == set(pool)


def test_graph_neighbours_are_edges_and_never_the_batchs_own_users():
    users, items = np.array([0, 0, 1, 1, 2]), np.array([1, 2, 2, 3, 3])
    sampler, rng = GraphSampler(users, items, 5), np.random.default_rng(0)
    indexes, theirs = sampler.draw(np.array([2, 3, 4]), 2, rng, np.array([1]))
    assert (indexes >= 0).tolist() == [[True, False], [False, True], [False, False]]
    assert theirs[indexes[indexes >= 0]].tolist() == [[1, 2], [3, 3]]


def test_the_curriculum_weighs_rows_by_their_error_and_fades():
    curriculum = Curriculum(options_for("fm", {"curriculum": 10}))
    errors = torch.tensor([0.0, 0.5], requires_grad=True)
    weights = curriculum.weights(errors)
    assert (weights[1] / weights[0]).item() == pytest.approx(0.082085, rel=1e-4)
    assert not weights.requires_grad
    losses = -torch.log(1 - errors)
    assert curriculum.mean(losses).item() == pytest.approx((weights * losses).mean().item())
    assert Curriculum(options_for("fm")).mean(losses) == losses.mean()
    curriculum.advance()
    assert curriculum.focus == 4


def test_the_softmax_loss_follows_the_curriculum():
    curriculum = Curriculum(options_for("sasrec", {"curriculum": 10}))
    both = torch.randn(2, 5, 4, generator=torch.Generator().manual_seed(0), requires_grad=True)
    targets, none = torch.arange(5), torch.arange(0)
    own = layers.softmax_loss(*both, torch.zeros(5), targets, (none, none), curriculum)
    logits = torch.nn.functional.pad(both[0] @ both[1].T, (0, 1))
    plain = curriculum.mean(torch.nn.functional.cross_entropy(logits, targets, reduction="none"))
    torch.testing.assert_close(*((one, torch.autograd.grad(one, both)) for one in (own, plain)))


@pytest.mark.parametrize("name", ["sasrec", "early-fusion", "dae", "dice", "graph"])
def test_the_curriculum_is_open_to_any_model(name):
    plain, paced = (train(name, steps=2, curriculum=focus).weights for focus in (0, 100))
    assert any((array != paced.arrays[key]).any() for key, array in plain.arrays.items())


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setattr(registry, "find_spec", lambda _: None)
    with pytest.raises(ConfigError, match=r"pip install 'tidefeed\[slim\]'"):
        train("slim")


@pytest.mark.parametrize(
    ("name", "given", "message"),
    [
        ("slim", {"width": 8}, "slim has no option 'width'. Its options: seed, length"),
        ("ials", {"width": 8.5}, "ials: width must be a whole number from 4 to 1024, and is 8.5"),
        ("ials", {"ridge": math.nan}, "ridge must be a number from"),
        ("ials", {"seed": True}, "seed must be a whole number"),
        ("ials", {"explicit": "yes"}, "explicit must be true or false"),
        ("mult-vae", {"beta": 2}, "beta must be a number from 0 to 1"),
        ("dice", {"discrepancy": "l3"}, "must be dcor or l1 or l2, and is 'l3'"),
        ("dice", {"width": 7}, "width must be even"),
        ("fm", {"pairs": "item*item"}, "pairs must be some of"),
    ],
)
def test_a_bad_option_names_its_cause(name, given, message):
    with pytest.raises(InputError, match=message):
        options_for(name, given)
