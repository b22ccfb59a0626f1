"""Fitting a ranker: a linear model, then what trees or a network add, then the calibration."""

from dataclasses import asdict, replace

import numpy as np

from tidefeed.config.objective import STEPS
from tidefeed.errors import TrainingError
from tidefeed.models.trained.corpus import Array
from tidefeed.models.trained.options import ModelOptions
from tidefeed.models.trained.plan import Clock
from tidefeed.models.trained.rankers import logistic
from tidefeed.models.trained.rankers.options import RANKERS, IntentionOptions
from tidefeed.models.trained.rankers.predictor import Predictor, scales_of, standardised
from tidefeed.models.trained.rankers.slates import AVERSION, IGNORED, LATELY_SHOWN, Residue, Slates
from tidefeed.models.trained.registry import code, require_extra
from tidefeed.models.trained.weights import Weights

CHECKED_SHARE = 0.12  # of the slates, from the newest, for early stopping and calibration
LEAST_CLICKED = 100  # slates
ENOUGH_CLICKED = 2 * LEAST_CLICKED  # to hold some out too
RIDGE = 100.0
DOUBT = 4.0  # the ridge of the trust in a later step's trees or network
DRIFT = 200.0  # the ridge of a later step's level in the checked rows, against that in all
LOOSE = 0.01  # the ridge of an intercept, which only has to keep it finite


def fit(name: str, options: ModelOptions, slates: Slates, clock: Clock) -> Weights:
    require_extra(name, RANKERS[name].library)
    if (clicked := slates.clicked) < LEAST_CLICKED:
        raise TrainingError(
            f"{name} needs {LEAST_CLICKED} slates with a click to learn from, and has {clicked}"
        )
    cut = len(slates) - int(len(slates) * CHECKED_SHARE)
    arrays = scales_of(slates.between(0, cut))
    if isinstance(options, IntentionOptions):
        arrays["scales"][[IGNORED, LATELY_SHOWN]] *= options.ignored > 0
        arrays["scales"][AVERSION] *= options.dislikes
    inputs = standardised(arrays, slates.inputs[:, None], slates.spread(slates.tags))[:, 0]
    scaled = replace(slates, inputs=inputs)
    learned, checked = scaled.between(0, cut), scaled.between(cut, len(slates))
    linear = np.stack([_regress(learned, step) for step in range(len(STEPS))], axis=1)
    residues = [Residue(part, _terms(part, slice(None)) @ linear) for part in (learned, checked)]
    arrays |= code(RANKERS[name].trainer)(options, *residues, clock)
    arrays["linear"], arrays["intercepts"] = linear[: inputs.shape[1]], linear[-1]
    arrays["attention"] = linear[inputs.shape[1] : -1, 0]
    arrays["slopes"], arrays["trust"] = np.ones((2, len(STEPS)), np.float32)
    weights = Weights(name, arrays, {"options": asdict(options)})
    _calibrate(weights, slates, len(learned.items), inputs @ arrays["linear"] + linear[-1])
    if not weights.finite:
        raise TrainingError(f"{name} diverged: its weights are not finite")
    return weights


def _terms(slates: Slates, rows: Array | slice) -> Array:
    positions = logistic.position_terms(slates.positions[rows])
    return np.column_stack([slates.inputs[rows], positions, np.ones(len(positions), np.float32)])


def _regress(slates: Slates, step: int) -> Array:
    """Position decides what is noticed, and has no say in what follows a click."""
    rows = slates.chances[:, step]
    terms = _terms(slates, rows)
    ridge = np.full(terms.shape[1], RIDGE)
    ridge[slates.inputs.shape[1] :] = [1.0] * logistic.POSITION_TERMS + [LOOSE]
    terms[:, slates.inputs.shape[1] : -1] *= step == 0
    return logistic.regress_warily(terms, slates.labels[rows, step], ridge, slates.inputs.shape[1])


def _calibrate(weights: Weights, slates: Slates, first_checked: int, linear: Array) -> None:
    """Fit the clicks of the checked rows.

    The later steps are rare. What was added to their `linear` logits counts only as far as the
    checked rows bear it out, and their level leans to that of all rows.
    """
    arrays, logits = weights.arrays, Predictor(weights).logits_of(slates)
    checked = slice(first_checked, None)
    slope, intercept, *attention = logistic.calibrate(
        logits[checked, 0],
        slates.positions[checked],
        slates.labels[checked, 0],
        arrays["attention"],
    )
    arrays["slopes"][0], arrays["attention"] = slope, np.array(attention)
    arrays["intercepts"][0] = slope * arrays["intercepts"][0] + intercept
    for step in range(1, len(STEPS)):
        rows = np.flatnonzero(slates.chances[:, step])
        labels, base, new = slates.labels[rows, step], linear[rows, step], rows >= first_checked
        terms = np.column_stack([logits[rows, step] - base, np.ones_like(base)])
        trust = logistic.regress(terms[new], labels[new], np.array([DOUBT, LOOSE]), base[new])[0]
        arrays["trust"][step] = trust = trust.clip(0, 1)
        base, ones = base + trust * terms[:, 0], terms[:, 1:]
        level = logistic.regress(ones, labels, np.array([LOOSE]), base)
        level += logistic.regress(ones[new], labels[new], np.array([DRIFT]), base[new] + level)
        arrays["intercepts"][step] += level[0]
