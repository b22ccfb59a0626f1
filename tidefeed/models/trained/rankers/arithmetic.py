"""The networks are written once: for NumPy in serving, and for torch in training."""

from collections.abc import Mapping
from typing import Any, TypeAlias

Library: TypeAlias = Any  # either module, passed as `xp`
Values: TypeAlias = Any  # its kind of array
Parameters: TypeAlias = Mapping[str, Values]


def softmax(xp: Library, logits: Values) -> Values:
    terms = xp.exp(logits - xp.amax(logits, -1)[..., None])
    return terms / terms.sum(-1)[..., None]
