"""Logistic regression, and the effect of an item's position on its logit."""

import numpy as np

from tidefeed.models.trained.corpus import Array

POSITION_TERMS = 3
_FIRM = 200.0
_MOST_STEPS, _SETTLED, _LONGEST_STEP = 30, 1e-3, 2.0


def sigmoid(logits: Array) -> Array:
    rates: Array = 1 / (1 + np.exp(np.minimum(-logits, 60)))
    return rates


def log_losses(logits: Array, labels: Array) -> Array:
    losses: Array = np.logaddexp(0, logits) - logits * labels
    return losses


def position_terms(positions: Array) -> Array:
    """The shapes that attention may take. All are 0 at the top, where rates are predicted."""
    return np.stack([np.log(positions), positions > 1, (positions - 1) / 10], -1, dtype=np.float32)


def regress(terms: Array, labels: Array, ridge: Array, offsets: Array | float = 0.0) -> Array:
    """Minimise the summed log loss plus ½ Σ ridge × weight², by Newton's method."""
    weights = np.zeros(terms.shape[1], np.float32)
    for _ in range(_MOST_STEPS):
        rates = sigmoid(terms @ weights + offsets).astype(np.float32)
        slope = (rates - labels) @ terms + ridge * weights
        step = np.linalg.solve(_curvature(terms, rates) + np.diag(ridge), slope)
        weights -= step / max(np.abs(step).max() / _LONGEST_STEP, 1)
        if np.abs(step).max() < _SETTLED:
            break
    return weights


def regress_warily(terms: Array, labels: Array, ridge: Array, tuned: int) -> Array:
    """`regress`, with the ridges of the first `tuned` terms set by the evidence (MacKay 1992).

    A ranker seeks out whatever it overrates, so noise in the weights of a rare step costs dearly.
    Each term leans to the ridge that suits them all, and frees itself by a clear effect.
    """
    first = regress(terms, labels, ridge)
    curvature = _curvature(terms, sigmoid(terms @ first)).astype(float)
    pull, ridge = curvature @ first + ridge * first, ridge.copy()
    for _ in range(_MOST_STEPS):
        doubt = np.linalg.inv(curvature + np.diag(ridge))
        squares, known = np.square(doubt @ pull)[:tuned], (1 - ridge * np.diag(doubt))[:tuned]
        usual = (squares.sum() + 1e-9) / (known.sum() + 1e-3)
        ridge[:tuned] = ((known + 1) / (squares + usual)).clip(1, 1e6)
    return regress(terms, labels, ridge)


def _curvature(terms: Array, rates: Array) -> Array:
    scaled = terms * np.sqrt(rates * (1 - rates))[:, None]
    curvature: Array = scaled.T @ scaled
    return curvature


def calibrate(
    scores: Array, positions: Array, labels: Array, attention: Array | None = None
) -> Array:
    """The weights of `calibrated` that fit the labels.

    Score and position go together, so few rows cannot tell them apart. With the `attention` that
    the scores were trained with, the weights lean firmly to that and to a slope of 1.
    """
    terms = np.column_stack([scores, np.ones_like(scores), position_terms(positions)])
    start = np.array(
        [1, 0, *([0] * POSITION_TERMS if attention is None else attention)], np.float32
    )
    ridge = np.full(len(start), 1.0 if attention is None else _FIRM)
    ridge[1] = 0.01
    weights: Array = start + regress(terms, labels, ridge, terms @ start)
    return weights


def calibrated(weights: Array, scores: Array, positions: Array) -> Array:
    logits: Array = weights[0] * scores + weights[1] + position_terms(positions) @ weights[2:]
    return logits
