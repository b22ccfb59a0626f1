"""The trained sequence model's forward pass for one live context, with no torch.

`models/trained/backbone.py` states the formulas. Matrices are held transposed, inputs by outputs.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from tidefeed.models.kernels import (
    Array,
    Row,
    add_product,
    add_scaled,
    clear,
    copy,
    dot,
    f32,
    kernel,
)
from tidefeed.models.online.past import SKIP
from tidefeed.models.online.users import HISTORY, TRAITS
from tidefeed.models.trained.corpus import ACTION_COUNT

WIDTH, BLOCKS, HEADS = 64, 2, 2
POSITIONS = TRAITS + HISTORY + 1
_SLICE = WIDTH // HEADS

_LINEARS = {"qkv": (1, 3), "out": (1, 1), "up": (1, 2), "down": (2, 1)}
BLOCK = np.dtype(
    [
        # The last row of each is its bias.
        *((name, "f4", (ins * WIDTH + 1, outs * WIDTH)) for name, (ins, outs) in _LINEARS.items()),
        ("attention_norm", "f4", (2, WIDTH)),
        ("feed_norm", "f4", (2, WIDTH)),
        ("distance_bias", "f4", (HEADS, 2 * HISTORY + 1)),
    ]
)
NETWORK = np.dtype(
    [
        ("blocks", BLOCK, BLOCKS),
        ("actions", "f4", (ACTION_COUNT, WIDTH)),
        ("marker", "f4", WIDTH),
        ("norm", "f4", (2, WIDTH)),
        ("causal", "?"),
        ("has_marker", "?"),
    ],
    align=True,
)
ACTIVATIONS = np.dtype(
    [
        ("states", "f4", (POSITIONS, WIDTH)),
        ("qkv", "f4", (POSITIONS, 3 * WIDTH)),
        ("normed", "f4", WIDTH),
        ("attended", "f4", WIDTH),
        ("hidden", "f4", 2 * WIDTH),
        ("odds", "f4", POSITIONS),
        ("query", "f4", WIDTH),
    ]
)


class Transformer(NamedTuple):
    network: Array  # one record
    vectors: Array  # by item number; zeros where the model knows nothing
    known: Array  # by item number
    trait_vectors: Array  # by token; empty unless the model has two towers
    activations: Array  # one record, of scratch space


def network_of(arrays: Mapping[str, Array], causal: bool, two_tower: bool) -> Array:
    def stacked(name: str) -> Array:
        return np.vstack([arrays[f"backbone.{name}.weight"].T, arrays[f"backbone.{name}.bias"]])

    network = np.zeros(1, NETWORK)
    for number, block in enumerate(network[0]["blocks"]):
        for name in (*_LINEARS, "attention_norm", "feed_norm"):
            block[name] = stacked(f"blocks.{number}.{name}")
        block["distance_bias"] = arrays[f"backbone.blocks.{number}.distance_bias"]
    network["actions"], network["marker"] = arrays["backbone.actions"], arrays["backbone.marker"]
    network["norm"], network["causal"] = stacked("norm"), causal
    network["has_marker"] = two_tower or not causal
    return network


@kernel
def encode(model: Transformer, items: Array, actions: Array, traits: Array) -> bool:
    """Set the activations' query for a past, oldest first. False if none of it can be read."""
    network, work, count = model.network[0], model.activations[0], 0
    for trait in traits[: len(model.trait_vectors)]:
        if trait != 0:
            copy(work.states[count], model.trait_vectors[trait])
            count += 1
    readable, start, visits = count, len(items), 0
    while start > 0 and visits < HISTORY:
        start -= 1
        visits += actions[start] < SKIP
    for place in range(start, len(items)):
        if actions[place] < SKIP:
            item = items[place]
            copy(work.states[count], network.actions[actions[place]])
            if item < len(model.known) and model.known[item]:
                add_scaled(work.states[count], model.vectors[item], WIDTH**0.5)
                readable += 1
            count += 1
    if readable == 0:
        return False
    if network.has_marker:
        copy(work.states[count], network.marker)
        count += 1
    for number in range(BLOCKS):
        # Only the last position of the last block is read.
        first = count - 1 if number == BLOCKS - 1 else 0
        _block(network.blocks[number], work, first, count, network.causal)
    _norm(work.states[count - 1], network.norm, work.query)
    return True


@kernel
def _block(block: Row, work: Row, first: int, count: int, causal: bool) -> None:
    for position in range(count):
        _norm(work.states[position], block.attention_norm, work.normed)
        clear(work.qkv[position])
        _add_affine(work.qkv[position], work.normed, block.qkv)
    for position in range(first, count):
        state = work.states[position]
        _attend(block, work, position, position + 1 if causal else count)
        _add_affine(state, work.attended, block.out)
        _norm(state, block.feed_norm, work.normed)
        clear(work.hidden)
        _add_affine(work.hidden, work.normed, block.up)
        for unit in range(2 * WIDTH):
            work.hidden[unit] = max(work.hidden[unit], f32(0))
        _add_affine(state, work.hidden, block.down)


@kernel
def _attend(block: Row, work: Row, position: int, visible: int) -> None:
    clear(work.attended)
    for head in range(HEADS):
        start, best, total = head * _SLICE, f32(-np.inf), f32(0)
        asked = work.qkv[position, start : start + _SLICE]
        for other in range(visible):
            distance = HISTORY + min(max(position - other, -HISTORY), HISTORY)
            match = dot(asked, work.qkv[other, WIDTH + start :]) * f32(_SLICE**-0.5)
            work.odds[other] = match + block.distance_bias[head, distance]
            best = max(best, work.odds[other])
        for other in range(visible):
            work.odds[other] = np.exp(max(work.odds[other] - best, f32(-40)))
            total += work.odds[other]
        for other in range(visible):
            values = work.qkv[other, 2 * WIDTH + start :]
            add_scaled(work.attended[start : start + _SLICE], values, work.odds[other] / total)


@kernel
def _add_affine(sums: Array, inputs: Array, matrix: Array) -> None:
    add_scaled(sums, matrix[len(inputs)], 1.0)
    add_product(sums, inputs, matrix)


@kernel
def _norm(state: Array, norm: Array, normed: Array) -> None:
    mean = f32(0)
    for index in range(WIDTH):
        mean += state[index]
    mean /= f32(WIDTH)
    for index in range(WIDTH):
        normed[index] = state[index] - mean
    inverse = f32(1) / np.sqrt(dot(normed, normed) / f32(WIDTH) + f32(1e-5))
    for index in range(WIDTH):
        normed[index] = normed[index] * inverse * norm[0, index] + norm[1, index]
