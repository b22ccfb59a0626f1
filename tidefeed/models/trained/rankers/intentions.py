"""CDR: a user's intentions, from clicked, ignored and disliked items (Chen et al. 2021).

Intention k is a weighted sum of encoded clicks, plus λ times a like sum of ignored items, scaled
to unit length. Unscaled, the intentions would add up to one vector whatever the prototypes were.
The click's logit is Σ_k <intention_k, candidate>, and a network over the inputs adds to each step.
"""

import numpy as np

from tidefeed.config.objective import STEPS
from tidefeed.models.trained.corpus import Array
from tidefeed.models.trained.rankers.arithmetic import Library, Parameters, Values
from tidefeed.models.trained.rankers.options import IntentionOptions
from tidefeed.models.trained.rankers.slates import ALL_RECALLED, RECALLED

HIDDEN = 32
SHARPNESS = 4.0  # vectors are of about unit length, which would leave every softmax flat
ORTHOGONALITY_WEIGHT = 0.001


def first_parameters(
    form: IntentionOptions, width: int, inputs: int, rng: np.random.Generator
) -> dict[str, Array]:
    return {
        # Of clicked items, and of ignored ones, which may speak for their like or against it.
        "encoders": np.stack([np.eye(width), np.zeros((width, width))]),
        "encoders_disliked": np.eye(width),
        "prototypes": rng.normal(0, width**-0.5, (form.intentions, width)),
        "candidates": np.zeros((width, width)),
        "network": rng.normal(0, inputs**-0.5, (inputs, HIDDEN)),
        "network_disliked": rng.normal(0, 1, (width, HIDDEN)),
        "network_bias": np.zeros(HIDDEN),
        "network_out": np.zeros((HIDDEN, len(STEPS))),
    }


def logits(
    xp: Library,
    form: IntentionOptions,
    own: Parameters,
    inputs: Values,
    vectors: Values,
    present: Values,
) -> Values:
    """[slates, width, steps].

    `vectors` [slates, ALL_RECALLED + width, any] are of the recalled items and then of the
    candidates. `present` [slates, ALL_RECALLED] is 1, or 0 for padding.
    """
    candidates, slates = vectors[:, ALL_RECALLED:], len(vectors)
    dislikes = present[:, None, 2 * RECALLED :] * form.dislikes
    mean = dislikes / dislikes.sum(-1)[..., None].clip(1, None)
    aversion = mean @ vectors[:, 2 * RECALLED : ALL_RECALLED] @ own["encoders_disliked"]
    encoded = vectors[:, : 2 * RECALLED].reshape(slates, 2, RECALLED, -1) @ own["encoders"]
    weights = attention(xp, encoded, present[:, : 2 * RECALLED], aversion, candidates)
    encoded = encoded.reshape(slates, 2 * RECALLED, -1)
    kinds = _shares(xp, encoded @ _unit(xp, own["prototypes"]).T, 1, -1)
    kinds = xp.concatenate([kinds[:, :RECALLED], form.ignored * kinds[:, RECALLED:]], 1)
    parts = (kinds[..., None] * encoded[:, :, None]).reshape(slates, 2 * RECALLED, -1)
    intentions = (weights.mT @ parts).reshape(*candidates.shape[:2], form.intentions, -1)
    matches = (weights * (encoded @ own["candidates"].T @ candidates.mT)).mT @ kinds
    lengths = xp.sqrt(xp.einsum("snkw,snkw->snk", intentions, intentions) + 1e-6)
    hidden = inputs @ own["network"] + (candidates * aversion) @ own["network_disliked"]
    steps = (hidden + own["network_bias"]).clip(0, None) @ own["network_out"]
    steps[..., 0] += (matches / lengths).sum(-1) / form.intentions
    return steps


def attention(
    xp: Library, encoded: Values, present: Values, aversion: Values, candidates: Values
) -> Values:
    """[slates, 2 × RECALLED, width]: what each recalled item weighs for each candidate.

    That is its distance from the dislikes, times its closeness to the last click and to the
    candidate, half each. Each is a softmax over the items of one kind.
    """
    slates = len(encoded)
    last_click = encoded[:, 0, :1] * present[:, :1, None]
    cues = xp.concatenate([-aversion, last_click, candidates], 1)
    shares = _shares(xp, encoded @ cues.mT[:, None], present.reshape(slates, 2, -1, 1), -2)
    weights = shares[..., :1] * (shares[..., 1:2] + shares[..., 2:]) / 2
    return weights.reshape(slates, 2 * RECALLED, -1)


def penalty(xp: Library, own: Parameters) -> Values:
    """The weighted ‖MMᵀ − I‖², for the unit prototypes M. The diagonal is 1 already."""
    prototypes = _unit(xp, own["prototypes"])
    return ORTHOGONALITY_WEIGHT * (((prototypes @ prototypes.T) ** 2).sum() - len(prototypes))


def _shares(xp: Library, closeness: Values, present: Values, axis: int) -> Values:
    """A softmax over what is present, and zeros if nothing is."""
    terms = xp.exp((SHARPNESS * closeness).clip(-15, 15)) * present
    return terms / (terms.sum(axis, keepdims=True) + 1e-12)


def _unit(xp: Library, rows: Values) -> Values:
    return rows / xp.sqrt((rows * rows).sum(-1))[..., None]
