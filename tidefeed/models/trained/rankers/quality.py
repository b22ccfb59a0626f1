"""How well scores explain what users did with slates."""

from typing import NamedTuple

import numpy as np

from tidefeed.models.trained.corpus import Array
from tidefeed.models.trained.rankers import logistic
from tidefeed.models.trained.rankers.slates import Slates

CALIBRATION_BINS = 10
CUT_OFF = 10


class Order(NamedTuple):
    """For each slate that has a click."""

    ndcg: Array  # at CUT_OFF, with a gain of 1 for a click, 2 for a cart and 3 for a purchase
    reciprocal_rank: Array  # of the first click


def order_of(slates: Slates, scores: Array) -> Order:
    """A tie counts against the item that did better."""
    ranks = _ranks(slates, -scores, slates.depths)
    gains, best = (
        slates.sums(slates.depths * (own <= CUT_OFF) / np.log2(1 + own))
        for own in (ranks, _ranks(slates, -slates.depths.astype(int)))
    )
    reciprocal = np.maximum.reduceat(slates.labels[:, 0] / ranks, slates.starts)
    return Order(gains[best > 0] / best[best > 0], reciprocal[best > 0])


def _ranks(slates: Slates, *keys: Array) -> Array:
    order = np.lexsort((*keys[::-1], slates.spread(np.arange(len(slates)))))
    ranks = np.empty(len(order))
    ranks[order] = np.arange(1, len(order) + 1) - slates.spread(slates.starts)
    return ranks


def auc(scores: Array, labels: Array) -> float | None:
    """The chance that a positive outscores a negative, a tie counting half. None without both."""
    negatives, positives = np.sort(scores[~labels]), scores[labels]
    if not (len(negatives) and len(positives)):
        return None
    beaten = negatives.searchsorted(positives, "left") + negatives.searchsorted(positives, "right")
    return float(beaten.mean() / 2 / len(negatives))


def calibration_error(rates: Array, labels: Array) -> float | None:
    """Σ |predicted − happened| over equal bins by rate, as a share of what happened."""
    bins = np.array_split(np.argsort(rates, kind="stable"), CALIBRATION_BINS)
    gaps = sum(abs(float(rates[rows].sum() - labels[rows].sum())) for rows in bins)
    return gaps / int(labels.sum()) if labels.any() else None


def given_position(
    slates: Slates, scores: Array, fitted_on: tuple[Slates, Array] | None = None, step: int = 0
) -> Array:
    """A step's logits from any scores, with the slope and the effect of position that suit them.

    Users click what is on top, so the order that they were shown seems good whatever it was.
    With position allowed for, two scorers compete only on what they add to it.
    """
    known, known_scores = fitted_on or (slates, scores)
    weights = logistic.calibrate(known_scores, known.positions, known.labels[:, step])
    return logistic.calibrated(weights, scores, slates.positions)


def list_losses(slates: Slates, logits: Array, step: int) -> Array:
    """Each slate's −Σ log(p / Σp) over those that reached the step: the loss of its order alone.

    p is the product of the rates in the columns of `logits`.
    """
    log_rates = -np.logaddexp(0, -logits).sum(axis=1)
    return -slates.sums(slates.log_shares(log_rates) * slates.labels[:, step])


def log_loss(slates: Slates, logits: Array) -> float:
    """Of every step given the one before, for a slate on average."""
    return float(logistic.log_losses(logits, slates.labels)[slates.chances].sum() / len(slates))


def fitted_loss(slates: Slates, logits: Array) -> float:
    """`log_loss` once the clicks are calibrated, as they will be."""
    return log_loss(slates, np.column_stack([given_position(slates, logits[:, 0]), logits[:, 1:]]))
