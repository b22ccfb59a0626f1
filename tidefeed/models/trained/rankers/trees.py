"""Boosted trees as flat arrays, and the kernel that walks them.

Every tree is filled out to the same depth, so that a walk has no branch to mispredict.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tidefeed.models.kernels import Array, kernel

DEPTH = 4
_FORKS = 2**DEPTH - 1


def flatten(trees: Sequence[Mapping[str, Any]]) -> tuple[Array, Array]:
    """From LightGBM's nested form to each node's input and value, a level after another.

    A fork's value is its threshold, and a leaf's is what it adds.
    """
    inputs = np.zeros((len(trees), _FORKS), np.uint16)
    values = np.zeros((len(trees), 2 * _FORKS + 1))
    for number, root in enumerate(trees):
        nodes = [root]
        for place in range(_FORKS):
            node = nodes[place]
            inputs[number, place] = node.get("split_feature", 0)
            nodes += [node.get("left_child", node), node.get("right_child", node)]
        values[number, :_FORKS] = [node.get("threshold", 0) for node in nodes[:_FORKS]]
        values[number, _FORKS:] = [node["leaf_value"] for node in nodes[_FORKS:]]
    # Rounded down, a threshold parts 32-bit inputs just as it did.
    narrow = values.astype(np.float32)
    return inputs, np.where(narrow > values, np.nextafter(narrow, -np.inf), narrow)


@kernel
def add_trees(inputs: Array, values: Array, ends: Array, rows: Array, sums: Array) -> None:
    """Add the trees from `ends[n]` to `ends[n + 1]` to column n of `sums`."""
    one = np.uint64(1)  # an unsigned index is not checked for counting from the end
    for column in range(len(ends) - 1):
        for tree in range(ends[column], ends[column + 1]):
            own_inputs, own_values = inputs[tree], values[tree]
            for row in range(len(rows)):
                node = np.uint64(0)
                for _ in range(DEPTH):
                    is_above = rows[row, own_inputs[node]] > own_values[node]
                    node = node + node + one + np.uint64(is_above)
                sums[row, column] += own_values[node]
