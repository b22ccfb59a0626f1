"""Attribute filters, turned into a mask over the catalogue before anything is retrieved."""

import operator
from collections.abc import Mapping
from typing import Any

import numpy as np

from tidefeed.errors import InputError
from tidefeed.models.kernels import Array
from tidefeed.state.catalogue import Catalogue
from tidefeed.state.memory import UNFILTERED
from tidefeed.streams.events import MAX_LIST_LENGTH
from tidefeed.streams.times import YEAR_ONE, to_seconds

_COMPARISONS = {"lt": operator.lt, "lte": operator.le, "gt": operator.gt, "gte": operator.ge}
_MEMBERSHIPS = {"eq": True, "in": True, "ne": False, "not_in": False}
_ID_FIELDS = ("category", "producer_id")


def allowed_by(conditions: Mapping[str, Any], catalogue: Catalogue) -> Array:
    """By item number, whether it meets every condition; empty if there are none."""
    if not conditions:
        return UNFILTERED
    allowed = np.ones(len(catalogue.ids), np.bool_)
    for field, condition in conditions.items():
        tests = condition if isinstance(condition, Mapping) else {"in": condition}
        for test, operand in tests.items():
            if test in _COMPARISONS:
                allowed &= _COMPARISONS[test](catalogue.amounts(field), _number(field, operand))
            elif test in _MEMBERSHIPS:
                allowed &= _holding(catalogue, field, operand) == _MEMBERSHIPS[test]
            else:
                known = ", ".join([*_MEMBERSHIPS, *_COMPARISONS])
                raise InputError(f"the filter on `{field}` has the test {test!r}; use {known}")
    return allowed


def _number(field: str, operand: object) -> float:
    if field == "published_at":
        try:
            return to_seconds(operand, field, YEAR_ONE)
        except ValueError as error:
            raise InputError(f"in the filter, {error}") from None
    if isinstance(operand, bool) or not isinstance(operand, int | float):
        raise InputError(f"the filter on `{field}` compares with something that is no number")
    if not -1e308 < operand < 1e308:
        raise InputError(f"the filter on `{field}` compares with a number that is not finite")
    return operand


def _holding(catalogue: Catalogue, field: str, operand: object) -> Array:
    values = list(operand) if isinstance(operand, list | tuple | set) else [operand]
    if len(values) > MAX_LIST_LENGTH or not all(isinstance(v, str | int | float) for v in values):
        raise InputError(
            f"the filter on `{field}` needs text, a number, true or false, "
            f"or a list of up to {MAX_LIST_LENGTH} of them"
        )
    mask = np.zeros(len(catalogue.ids), np.bool_)
    for value in set(values):
        holders = catalogue.holders(field, str(value) if field in _ID_FIELDS else value)
        mask[np.fromiter(holders, np.int64, len(holders))] = True
    return mask
