from dataclasses import replace
from functools import partial

import lightgbm
import numpy as np
import pytest
import torch

from tidefeed.errors import InputError, TrainingError
from tidefeed.models.trained import Budget, Weights
from tidefeed.models.trained.plan import Clock
from tidefeed.models.trained.rankers import (
    boosting,
    fitting,
    intentions,
    mixture,
    networks,
    quality,
    trees,
)
from tidefeed.models.trained.rankers.logistic import sigmoid
from tidefeed.models.trained.rankers.options import RANKERS, IntentionOptions, MixtureOptions
from tidefeed.models.trained.rankers.predictor import Predictor, chained, standardised
from tidefeed.models.trained.rankers.slates import ALL_RECALLED, RECALLED, Slates

WIDTH, KINDS = 6, 4


def planted(count, seed, by_history=False):
    """Slates and their true rates at the top. No linear model can explain the clicks.

    The order is by input 0, which has no effect, so that position confounds it.
    """
    rng = np.random.default_rng(seed)
    inputs, items = rng.normal(size=(count, WIDTH, 4)), rng.integers(1, 41, (count, WIDTH))
    inputs[..., 0] = -np.sort(-inputs[..., 0])
    recalled = np.zeros((count, ALL_RECALLED), np.int32)
    recalled[:, [0, RECALLED, 2 * RECALLED]] = rng.integers(1, 41, (count, 3))
    liked, ignored, disliked = (
        items % KINDS == recalled[:, [place]] % KINDS for place in (0, RECALLED, 2 * RECALLED)
    )
    appeal = 2 * (liked * 1 - ignored - disliked) if by_history else 1 - 2 * abs(inputs[..., 1])
    steps = sigmoid(np.stack([appeal, inputs[..., 2], 0 * appeal], -1)).reshape(-1, 3)
    positions = np.tile(np.arange(1, WIDTH + 1), count)
    noticed = rng.random(len(steps)) < positions**-0.5
    depths = (rng.random(steps.shape) < steps).cumprod(1).sum(1) * noticed
    slates = Slates(
        np.full(count, WIDTH),
        np.zeros((count, 2), np.int32),
        recalled,
        (inputs.reshape(-1, 4) * 1024).astype(np.int16),
        items.ravel(),
        positions,
        depths.astype(np.uint8),
        np.eye(8, dtype=np.float32)[np.arange(41) % KINDS],
    )
    return slates, steps.cumprod(1)


def fit(name, slates, steps=150, **options):
    torch.set_num_threads(1)
    clock = Clock(Budget(steps=steps, seconds=1e6))
    return Predictor(fitting.fit(name, RANKERS[name].options(**options), slates, clock))


@pytest.mark.parametrize(
    ("name", "options"),
    [
        *(("gbdt", {"loss": loss, "trees": 40}) for loss in ("pointwise", "centred", "listwise")),
        *(("dselect-k", {"gate": gate, "rate": 3}) for gate in ("dselect-k", "softmax", "top-k")),
        ("dselect-k", {"per_example": True, "experts": 5, "rate": 3}),
        ("cdr", {"rate": 3}),
    ],
)
def test_a_ranker_finds_the_true_rates_at_the_top(tmp_path, name, options):
    fit(name, planted(2500, 0)[0], **options).weights.save(tmp_path / "weights")
    ranker = Predictor(Weights.load(tmp_path / "weights"))
    unseen, truth = planted(400, 1)
    rates = chained(ranker.logits_of(unseen))
    for step in range(3):
        assert np.corrcoef(rates[:, step], truth[:, step])[0, 1] > 0.85
    assert rates.mean(0) == pytest.approx(truth.mean(0), rel=0.2)
    assert abs(np.corrcoef(rates[:, 0], unseen.positions)[0, 1]) < 0.2
    if name == "dselect-k" and options.get("gate") != "softmax":
        inputs = standardised(ranker.weights.arrays, unseen.inputs[None], unseen.tags[:1])
        gates = ranker.gates(inputs)
        assert np.count_nonzero(gates, axis=-1).max() <= 2
        assert gates.sum(-1) == pytest.approx(1)


def test_cdr_learns_from_ignored_items_and_dislikes():
    slates, (unseen, truth) = planted(2000, 0, True)[0], planted(400, 1, True)

    def error(**options):
        rates = chained(fit("cdr", slates, 120, rate=5, **options).logits_of(unseen))
        return np.square(rates - truth)[:, 0].mean()

    assert error() < 0.7 * min(error(ignored=0), error(dislikes=False))


def test_a_ranker_needs_clicks_but_no_purchases():
    slates = planted(400, 0)[0]
    with pytest.raises(TrainingError, match="needs 100 slates with a click"):
        fit("gbdt", slates.between(0, 60))
    only_clicks = replace(slates, depths=slates.depths.clip(0, 1))
    for name in RANKERS:
        assert chained(fit(name, only_clicks, 5).logits_of(slates))[:, 1:].max() < 0.01


@pytest.mark.parametrize("share", [0, 0.3, 1])
def test_the_regression_compatible_loss_is_least_at_the_true_rates(share):
    truth = torch.tensor([0.8, 0.4, 0.1], dtype=torch.float64)
    logits, present = truth.logit().requires_grad_(), torch.ones(3)

    def slope(loss):
        return torch.autograd.grad(loss, logits)[0].abs().max()

    assert slope(networks.regression_compatible(logits, truth, present, share).sum()) < 1e-12
    # Over every outcome of 0s and 1s, only the form that is not normalised is calibrated.
    outcomes = torch.cartesian_prod(*[torch.tensor([0.0, 1.0], dtype=torch.float64)] * 3)
    chances = (outcomes * truth + (1 - outcomes) * (1 - truth)).prod(1)
    for normalised in (False, True):
        losses = networks.regression_compatible(
            logits.expand(8, 3), outcomes, present, share, normalised
        )
        assert (slope(chances @ losses.sum(1)) < 1e-12) == (not normalised or share == 0)


def test_a_list_with_no_positive_has_no_listwise_loss():
    logits = torch.tensor([1.0, -2.0])
    assert not networks.regression_compatible(logits, torch.zeros(2), torch.ones(2), 1).any()


def test_the_smooth_step():
    steps = mixture.smooth_step(np.array([-9, -1, 0, 0.5, 1, 9]), width=2)
    assert steps.tolist() == [0, 0, 0.5, 0.84375, 1, 1]


def test_selectors():
    weights = mixture.selector(np, mixture.smooth_step(np.zeros(3)), 5)
    assert weights.sum() == 5 / 8
    binary = mixture.selector(np, np.array([[0, 0, 1.0]]), 5)
    assert binary.tolist() == [[0, 0, 0, 0, 1]]
    assert mixture.penalty(np, binary) == pytest.approx(0, abs=1e-5)
    assert mixture.penalty(np, weights[None]) > 8 / 5 - 1


@pytest.mark.parametrize("k", [1, 2, 3])
def test_saturated_selectors_use_at_most_k_experts(k):
    form, rng = MixtureOptions(k=k, per_example=True), np.random.default_rng(k)
    own = mixture.first_parameters(form, 4, rng)
    own["gates"] = np.sign(own["gates"]) * [[1], [2], [4], [8]]
    inputs = rng.choice([-1, 1], (50, 4))
    gates = mixture.gates(np, form, own, inputs, training=True)[0]
    assert np.count_nonzero(gates, axis=-1).max() == k
    assert gates == pytest.approx(mixture.gates(np, form, own, inputs)[0])
    with pytest.raises(InputError, match="k must be at most"):
        MixtureOptions(k=9)


def test_what_cdr_reads():
    rng = np.random.default_rng(0)
    shapes = intentions.first_parameters(IntentionOptions(), 8, 4, rng)
    own = {name: rng.normal(0, 0.3, values.shape) for name, values in shapes.items()}
    inputs, vectors = rng.normal(size=(1, 5, 4)), rng.normal(0, 0.3, (1, ALL_RECALLED + 5, 8))
    present = np.zeros((1, ALL_RECALLED))
    present[0, [0, 1, RECALLED, RECALLED + 1, 2 * RECALLED]] = 1

    def matters(places, **options):
        changed, form = vectors.copy(), IntentionOptions(**options)
        changed[0, places] += 1
        said = [
            intentions.logits(np, form, own, inputs, one, present) for one in (vectors, changed)
        ]
        return not np.array_equal(*said)

    assert all(matters([place]) for place in (1, RECALLED, 2 * RECALLED))
    assert not matters(np.flatnonzero(present[0] == 0))
    assert not matters([RECALLED, RECALLED + 1], ignored=0)
    assert not matters([2 * RECALLED], dislikes=False)
    assert intentions.penalty(np, {"prototypes": 3 * np.eye(8)}) == 0
    assert intentions.penalty(np, {"prototypes": np.ones((2, 8))}) == pytest.approx(0.002)
    as_tensors = {name: torch.tensor(values) for name, values in own.items()}
    for known in (present, 0 * present):
        arguments = inputs, vectors, known
        trained = intentions.logits(
            torch, IntentionOptions(), as_tensors, *map(torch.tensor, arguments)
        )
        served = intentions.logits(np, IntentionOptions(), own, *arguments)
        assert served == pytest.approx(trained.numpy())


def test_flat_trees_predict_as_lightgbm_does():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(600, 5)).astype(np.float32)
    settings = {"max_depth": trees.DEPTH, "num_leaves": 9, "verbosity": -1, "num_threads": 1}
    booster = lightgbm.train(settings, lightgbm.Dataset(rows, rows[:, 0] * rows[:, 1]), 20)
    grown = [tree["tree_structure"] for tree in booster.dump_model()["tree_info"]]
    rows[:20] = np.array([[tree["threshold"]] for tree in grown])
    sums = np.zeros((600, 3), np.float32)
    trees.add_trees(*trees.flatten(grown), np.array([0, 0, 20]), rows, sums)
    assert sums[:, 1] == pytest.approx(booster.predict(rows), abs=1e-5)
    assert not sums[:, [0, 2]].any()


@pytest.mark.parametrize("name", ["pointwise", "centred", "listwise"])
def test_the_boosting_gradients_are_those_of_the_losses(name):
    slates = planted(4, 3)[0]
    loss = getattr(boosting, name)
    loss = partial(loss, *[slates] * (name != "pointwise"), slates.labels[:, 0] * 1.0)
    scores = np.random.default_rng(0).normal(size=4 * WIDTH)
    measured = [(loss(scores + step)[0] - loss(scores)[0]) / 1e-6 for step in 1e-6 * np.eye(24)]
    assert loss(scores)[1] == pytest.approx(measured, abs=1e-4)


def test_the_metrics():
    slates = replace(
        planted(1, 0)[0], sizes=np.array([3, 1, 2]), depths=np.array([1, 0, 3, 0, 1, 0], np.uint8)
    )
    order = quality.order_of(slates, np.array([0.5, 0.9, 0.1, 1.0, 0.3, 0.3]))
    assert order.reciprocal_rank.tolist() == [0.5, 0.5]
    second = 1 / np.log2(3)
    assert order.ndcg == pytest.approx([(second + 3 / 2) / (3 + second), second])
    labels = np.array([False, True, False, True])
    assert quality.auc(np.array([1, 2, 2, 3]), labels) == 3.5 / 4
    assert quality.auc(np.ones(2), np.ones(2, bool)) is None
    assert quality.calibration_error(np.array([0, 0.5, 0.25, 1]), labels) == 0.75 / 2
