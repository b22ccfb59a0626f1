"""A trained ranker's predictions, without torch or LightGBM.

Each step's logit is a linear model's, plus what the trees or the network add to it. Rates are those
at the top of a list: the effect of position is learned apart, and left out.
"""

from collections.abc import Callable, Mapping

import numpy as np

from tidefeed.config.objective import STEPS
from tidefeed.models.trained.corpus import Array
from tidefeed.models.trained.rankers import intentions, mixture, trees
from tidefeed.models.trained.rankers.logistic import position_terms, sigmoid
from tidefeed.models.trained.rankers.options import IntentionOptions, MixtureOptions, ranker_options
from tidefeed.models.trained.rankers.slates import Lists, Slates
from tidefeed.models.trained.weights import Weights

MOST_TAGS = 16
FARTHEST = 5.0  # standard deviations; an input beyond them says nothing more
_SLATES_AT_ONCE = 256


def scales_of(slates: Slates) -> dict[str, Array]:
    """What `standardised` needs. An input that never varied is silenced."""
    sample = slates.inputs[:: 1 + len(slates.inputs) // 100_000]
    spread = sample.std(axis=0)
    counts = np.bincount(slates.tags.ravel())
    counts[0] = 0
    common = np.argsort(-counts, kind="stable")[:MOST_TAGS]
    return {
        "means": sample.mean(axis=0).astype(np.float32),
        "scales": ((spread > 0) / np.maximum(spread, 1)).astype(np.float32),
        "tags": common[(counts[common] > 0) & (counts[common] < len(slates))].astype(np.int32),
    }


def standardised(arrays: Mapping[str, Array], inputs: Array, tags: Array) -> Array:
    """[slates, width, inputs] as floats, and then a switch for each of the commonest tags."""
    scaled: Array = (inputs - arrays["means"]) * arrays["scales"]
    np.minimum(np.maximum(scaled, -FARTHEST, out=scaled), FARTHEST, out=scaled)
    if not len(arrays["tags"]):
        return scaled
    switches = (tags[:, None, :, None] == arrays["tags"]).any(axis=2)
    return np.concatenate([scaled, switches.repeat(inputs.shape[1], axis=1)], axis=-1)


def involved(lists: Lists) -> Array:
    """The items whose vectors CDR reads."""
    return np.concatenate([lists.recalled, lists.items], axis=1)


def in_chunks(slates: Slates, predict: Callable[[Lists], Array]) -> Array:
    """A prediction for every row."""
    parts = []
    for first in range(0, len(slates), _SLATES_AT_ONCE):
        chosen = np.arange(first, min(first + _SLATES_AT_ONCE, len(slates)))
        lists, _, filled = slates.padded(chosen)
        parts.append(predict(lists)[filled])
    return np.concatenate(parts)


def chained(logits: Array) -> Array:
    """Each step's rate, from its logit given the step before."""
    return sigmoid(logits).cumprod(axis=-1)


class Predictor:
    def __init__(self, weights: Weights) -> None:
        self.weights, self._arrays = weights, weights.arrays
        self.options = ranker_options(weights.model, weights.metadata["options"])
        self._static_gates: Array | None = None

    def logits(self, lists: Lists, content: Array, steps: int = len(STEPS)) -> Array:
        """[slates, width, steps], for the first `steps`."""
        arrays = self._arrays
        inputs = standardised(arrays, lists.inputs, lists.tags)
        if isinstance(self.options, MixtureOptions):
            added = mixture.logits(np, arrays, inputs, self.gates(inputs))
        elif isinstance(self.options, IntentionOptions):
            items = involved(lists)
            vectors = content[items] + arrays["ids"][arrays["id_rows"].take(items, mode="clip")]
            present = (lists.recalled != 0).astype(np.float32)
            added = intentions.logits(np, self.options, arrays, inputs, vectors, present)
        else:
            rows = inputs.reshape(-1, inputs.shape[-1])
            ends = arrays["tree_ends"][: steps + 1]
            added = np.zeros((*lists.items.shape, len(STEPS)), np.float32)
            sums = added.reshape(-1, len(STEPS))
            trees.add_trees(arrays["tree_inputs"], arrays["tree_values"], ends, rows, sums)
        logits = inputs @ arrays["linear"] + added * arrays["trust"]
        calibrated: Array = logits * arrays["slopes"] + arrays["intercepts"]
        return calibrated[..., :steps]

    def logits_of(self, slates: Slates) -> Array:
        """[rows, steps]"""
        return in_chunks(slates, lambda lists: self.logits(lists, slates.content))

    def as_shown(self, slates: Slates) -> Array:
        """`logits_of`, with the effect of each row's position."""
        logits = self.logits_of(slates)
        logits[:, 0] += position_terms(slates.positions) @ self._arrays["attention"]
        return logits

    def gates(self, inputs: Array) -> Array:
        """A mixture's weights over its experts, for `standardised` inputs."""
        assert isinstance(self.options, MixtureOptions)
        if self._static_gates is not None:
            return self._static_gates
        gates: Array = mixture.gates(np, self.options, self._arrays, inputs)[0]
        self._static_gates = None if self.options.per_example else gates
        return gates
