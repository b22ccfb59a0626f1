"""Gradient-boosted trees for each step, grown by LightGBM from the linear model's logits."""

from collections.abc import Callable
from functools import partial
from typing import Any

import lightgbm
import numpy as np

from tidefeed.config.objective import STEPS
from tidefeed.models.trained.corpus import Array
from tidefeed.models.trained.plan import Clock
from tidefeed.models.trained.rankers import trees
from tidefeed.models.trained.rankers.logistic import log_losses, sigmoid
from tidefeed.models.trained.rankers.options import BoostingOptions
from tidefeed.models.trained.rankers.slates import Residue, Slates

PATIENCE = 20
LEAST_ROWS = 200
_SETTINGS = {
    "objective": "none",
    "metric": "none",
    "learning_rate": 0.1,
    "max_depth": trees.DEPTH,
    "num_leaves": 2**trees.DEPTH,
    "min_sum_hessian_in_leaf": 5.0,
    "lambda_l2": 20.0,
    "feature_fraction": 0.7,
    "max_bin": 63,
    "feature_pre_filter": False,
    "force_col_wise": True,
    "deterministic": True,
    "verbosity": -1,
}
# From labels and scores to the summed loss, its gradient, and the diagonal of its Hessian.
Terms = tuple[float, Array, Array]
Loss = Callable[[Array, Array], Terms]


def pointwise(labels: Array, scores: Array) -> Terms:
    rates = sigmoid(scores)
    return float(log_losses(scores, labels).sum()), rates - labels, rates * (1 - rates)


def centred(slates: Slates, labels: Array, scores: Array) -> Terms:
    """Half the squared error of the rates, less its mean in the slate (QueryRMSE).

    It is divided by the labels' variance, so that one set of tree settings suits every loss.
    """
    rates, variance = sigmoid(scores), max(float(labels.var()), 1e-6)
    errors = rates - labels - slates.spread(slates.sums(rates - labels) / slates.sizes)
    slopes = rates * (1 - rates)
    return float(errors @ errors) / 2 / variance, errors * slopes / variance, slopes**2 / variance


def listwise(slates: Slates, labels: Array, scores: Array) -> Terms:
    """The cross-entropy of a softmax over each slate."""
    logs, positives = slates.log_shares(scores), slates.spread(slates.sums(labels))
    shares = np.exp(logs)
    return -float(logs @ labels), positives * shares - labels, positives * shares * (1 - shares)


def train(
    options: BoostingOptions, learned: Residue, checked: Residue, clock: Clock
) -> dict[str, Array]:
    grown = [_grow(options, step, learned, checked, clock) for step in range(len(STEPS))]
    inputs, values = trees.flatten([tree for step in grown for tree in step])
    ends = np.cumsum([0, *map(len, grown)])
    return {"tree_inputs": inputs, "tree_values": values, "tree_ends": ends}


def _grow(
    options: BoostingOptions, step: int, learned: Residue, checked: Residue, clock: Clock
) -> list[dict[str, Any]]:
    """One step's trees, up to the best on the checked rows."""
    inputs, offsets, loss = _task(options, step, learned)
    if len(inputs) < LEAST_ROWS or not np.ptp(inputs, axis=0).any():
        return []
    check_inputs, check_scores, check_loss = _task(options, step, checked)
    settings = _SETTINGS | {"seed": options.seed % 2**31}
    booster = lightgbm.Booster(settings, lightgbm.Dataset(inputs, params=settings))
    losses = [check_loss(check_scores)[0]]
    for tree in clock.rounds(range(options.trees)):
        is_stuck = booster.update(fobj=lambda scores, _: loss(offsets + scores)[1:])
        if is_stuck or not len(check_inputs) or tree - np.argmin(losses) >= PATIENCE:
            break
        check_scores = check_scores + booster.predict(
            check_inputs, start_iteration=tree, num_iteration=1, raw_score=True
        )
        losses.append(check_loss(check_scores)[0])
    kept = booster.dump_model()["tree_info"][: np.argmin(losses)]
    return [tree["tree_structure"] for tree in kept]


def _task(
    options: BoostingOptions, step: int, residue: Residue
) -> tuple[Array, Array, Callable[[Array], Terms]]:
    """A slate seldom has two clicks to compare, so the steps after the click are pointwise."""
    slates = residue.slates
    rows = slates.chances[:, step] if step else slice(None)
    loss: Loss = pointwise
    if step == 0 and options.loss != "pointwise":
        loss = partial(centred if options.loss == "centred" else listwise, slates)
    labels = slates.labels[rows, step].astype(np.float32)
    return slates.inputs[rows], residue.offsets[rows, step], partial(loss, labels)
