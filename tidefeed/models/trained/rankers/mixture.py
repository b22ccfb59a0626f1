"""A mixture of experts that the steps share, with a gate for each (Hazimeh et al. 2021).

A DSelect-k gate is Σ_i softmax(a)_i · r(zⁱ) over k selectors. The selector r gives expert e the
product, over e's bits b, of S(z_b) or 1 − S(z_b). Once every S is 0 or 1, at most k experts count.
"""

import numpy as np

from tidefeed.config.objective import STEPS
from tidefeed.models.trained.corpus import Array
from tidefeed.models.trained.rankers.arithmetic import Library, Parameters, Values, softmax
from tidefeed.models.trained.rankers.options import MixtureOptions

HIDDEN = 16
ENTROPY_WEIGHT = 0.02


def first_parameters(
    form: MixtureOptions, inputs: int, rng: np.random.Generator
) -> dict[str, Array]:
    selectors = form.k * (1 + _bits(form.experts))
    gates = len(STEPS) * (selectors if form.gate == "dselect-k" else form.experts)
    parameters = {
        "experts": rng.normal(0, inputs**-0.5, (inputs, form.experts * HIDDEN)),
        "experts_bias": np.zeros(form.experts * HIDDEN),
        "gates_bias": rng.normal(0, 0.05, gates),  # z starts where S has a slope
        "towers": np.zeros((len(STEPS), HIDDEN)),
    }
    if form.per_example:
        parameters["gates"] = rng.normal(0, 0.05 * inputs**-0.5, (inputs, gates))
    return parameters


def logits(xp: Library, own: Parameters, inputs: Values, gates: Values) -> Values:
    """[..., steps], from inputs [..., inputs] and `gates` [..., steps, experts] or a static one."""
    hidden = (inputs @ own["experts"] + own["experts_bias"]).clip(0, None)
    said = hidden.reshape(-1, HIDDEN) @ own["towers"].T
    said = said.reshape(*inputs.shape[:-1], -1, len(STEPS))
    return xp.einsum("...es,...se->...s", said, gates)


def gates(
    xp: Library, form: MixtureOptions, own: Parameters, inputs: Values, training: bool = False
) -> tuple[Values, Values]:
    """Each step's weights over the experts, and in training the penalty on its selectors.

    Outside training, a selector that is not yet binary is rounded.
    """
    raw = own["gates_bias"] + (inputs @ own["gates"] if form.per_example else 0)
    raw = raw.reshape(*raw.shape[:-1], len(STEPS), -1)
    if form.gate == "softmax":
        return softmax(xp, raw), 0.0
    if form.gate == "top-k":
        beaten_by = (raw[..., None, :] > raw[..., None]).sum(-1)
        return softmax(xp, xp.where(beaten_by < form.k, raw, -xp.inf)), 0.0
    raw = raw.reshape(*raw.shape[:-1], form.k, -1)
    shares, z = softmax(xp, raw[..., 0]), raw[..., 1:]
    chosen = selector(xp, smooth_step(z) if training else z > 0, form.experts)
    weights = (shares[..., None, :] @ chosen)[..., 0, :]
    return weights, penalty(xp, chosen) if training else 0.0


def smooth_step(values: Values, width: float = 1.0) -> Values:
    """S(t) = ½ + 3t/2w − 2t³/w³ within half the width w of 0, and exactly 0 or 1 beyond."""
    inside = (values / width).clip(-0.5, 0.5)
    return 0.5 + 1.5 * inside - 2 * inside**3


def selector(xp: Library, switches: Values, experts: int) -> Values:
    """[..., experts] from S(z) [..., bits]."""
    weights = xp.ones_like(switches[..., :1], dtype=xp.float32)
    for bit in range(switches.shape[-1]):
        on = weights * switches[..., bit : bit + 1]
        weights = xp.concatenate([weights - on, on], -1)
    return weights[..., :experts]


def penalty(xp: Library, chosen: Values) -> Values:
    """Entropy makes selectors binary. 1 / Σ r keeps them off codes that name no expert."""
    entropy = -(chosen * xp.log(chosen + 1e-6)).sum(-1)
    return (ENTROPY_WEIGHT * entropy + 1 / (chosen.sum(-1) + 1e-6) - 1).sum(-1).mean()


def _bits(experts: int) -> int:
    return (experts - 1).bit_length()
