"""The blend's first weights: fitted jointly, to lessons that no model was trained on."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tidefeed.models.kernels import Array
from tidefeed.models.online.blend import MIXING, TERMS
from tidefeed.state.live_model import LiveModel
from tidefeed.state.trust import Seat, rehearse

RIDGES = (300.0, 60.0, 12.0)
LEAST_USERS, FOLDS = 15, 3


class Lists(NamedTuple):
    terms: Array  # [lists, candidates, terms]
    scores: Array  # −∞ beyond a list's end
    targets: Array

    def select(self, which: Array) -> "Lists":
        return Lists._make(one[which] for one in self)

    def log_chances(self, weights: Array) -> Array:
        blended = self.scores + self.terms @ weights.astype(np.float32)
        blended -= blended.max(axis=1, keepdims=True)
        logs: Array = blended - np.log(np.exp(blended).sum(axis=1, keepdims=True))
        return logs

    def of_targets(self, table: Array) -> Array:
        picked: Array = table[np.arange(len(table)), self.targets]
        return picked


def calibrate(
    models: Mapping[str, LiveModel], held: Mapping[str, Sequence[float]], lessons: Array
) -> dict[str, list[float]]:
    """By model, its weights. Those `held` so far, or zeros, stand unless others prove better."""
    prior = np.array([held.get(name, [0.0] * TERMS) for name in models], np.float32)
    seats = [Seat(model, prior[number], number) for number, model in enumerate(models.values())]
    weights, mixings = prior.ravel(), np.zeros(1, MIXING)
    if len(np.unique(lessons["owner"])) >= LEAST_USERS:
        width = lessons["candidates"].max()
        terms = np.array(
            [rehearse(seats, len(seats), mixings, one)[:, :width].T for one in lessons[:, None]]
        )
        scores = np.where(lessons["items"] > 0, lessons["scores"], -np.inf)[:, :width]
        lists = Lists(terms, scores + terms @ weights, lessons["target"])
        weights = weights + proven_change(lists, lessons["owner"])
    return {
        name: row.tolist() for name, row in zip(models, weights.reshape(-1, TERMS), strict=True)
    }


def proven_change(lists: Lists, owners: Array) -> Array:
    """The weights that best explain `lists`, or zeros unless they carry over to other users.

    One user's lists are much alike, so it is users that count as evidence.
    """
    users, user_of = np.unique(owners, return_inverse=True)
    none, belief = np.zeros(lists.terms.shape[2]), len(users) / (len(users) + LEAST_USERS)
    gains = np.tile(-lists.of_targets(lists.log_chances(none)), (len(RIDGES), 1))
    for fold in range(FOLDS):
        left_out = user_of % FOLDS == fold
        learned, tested, weights = lists.select(~left_out), lists.select(left_out), none
        for row, ridge in enumerate(RIDGES):
            weights = fit(learned, ridge, weights)
            gains[row, left_out] += tested.of_targets(tested.log_chances(belief * weights))
    best = int(gains.sum(axis=1).argmax())
    by_user = np.bincount(user_of, gains[best])
    is_proven = by_user.mean() > by_user.std() / math.sqrt(len(users))
    return belief * fit(lists, RIDGES[best], none) if is_proven else none


def fit(lists: Lists, ridge: float, weights: Array) -> Array:
    """Damped Newton steps from `weights` on the ridged listwise loss, which is convex."""
    terms, wanted = lists.terms, lists.of_targets(lists.terms)
    for _ in range(20):
        chances = np.exp(lists.log_chances(weights).clip(-40))
        expected = chances[:, None] @ terms
        spread = ((terms - expected) * np.sqrt(chances)[..., None]).reshape(-1, len(weights))
        slope = (wanted - expected[:, 0]).sum(axis=0) - ridge * weights
        step = np.linalg.solve(spread.T @ spread + ridge * np.eye(len(weights)), slope)
        weights = weights + step / max(1.0, 3 * np.abs(step).max())
        if np.abs(step).max() < 0.02:
            break
    return weights
