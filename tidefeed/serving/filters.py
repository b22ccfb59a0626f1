"""Attribute filters, turned into a mask over the catalogue before anything is retrieved."""

import operator
from collections.abc import Iterator, Mapping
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
_ID_FIELDS = ("item_id", "category", "producer_id")
_KEPT_MASKS = 64


class Filters:
    """Keeps its latest masks while the catalogue is unchanged, so they must not be written to."""

    def __init__(self, catalogue: Catalogue) -> None:
        self._catalogue, self._changes = catalogue, catalogue.changes
        self._masks: dict[str, Array] = {}

    def mask(self, conditions: Mapping[str, Any] | None) -> Array:
        """By item number, whether it meets every condition; empty if there are none.

        Number 0 stands for an item of which nothing is known.
        """
        if not conditions:
            return UNFILTERED
        if self._changes != self._catalogue.changes or len(self._masks) >= _KEPT_MASKS:
            self._changes, self._masks = self._catalogue.changes, {}
        if (key := repr(conditions)) not in self._masks:
            self._masks[key] = self._worked_out(conditions)
        return self._masks[key]

    def _worked_out(self, conditions: Mapping[str, Any]) -> Array:
        catalogue = self._catalogue
        allowed = np.ones(len(catalogue.ids), np.bool_)
        for field, test, operand in tests_of(conditions):
            if test in _COMPARISONS:
                amounts = catalogue.least_amounts if test in ("lt", "lte") else catalogue.amounts
                allowed &= _COMPARISONS[test](amounts(field), operand)
            else:
                allowed &= self._holding(field, operand) == _MEMBERSHIPS[test]
        return allowed

    def _holding(self, field: str, values: set[Any]) -> Array:
        mask = np.zeros(len(self._catalogue.ids), np.bool_)
        if field == "item_id":
            mask[self._catalogue.known(values)] = True
            return mask
        for value in values:
            holders = self._catalogue.holders(field, value)
            mask[np.fromiter(holders, np.int64, len(holders))] = True
        return mask


def both(mask: Array, other: Array) -> Array:
    """What passes two masks, of which either may be the empty one that passes everything."""
    return mask & other if len(mask) and len(other) else mask if len(mask) else other


def tests_of(conditions: Mapping[str, Any]) -> Iterator[tuple[str, str, Any]]:
    """Each (field, test, operand), checked: a number to compare with, or a set of values."""
    for field, condition in conditions.items():
        tests = condition if isinstance(condition, Mapping) else {"in": condition}
        for test, operand in tests.items():
            if test in _COMPARISONS:
                yield field, test, _number(field, operand)
            elif test in _MEMBERSHIPS:
                yield field, test, _values(field, operand)
            else:
                known = ", ".join([*_MEMBERSHIPS, *_COMPARISONS])
                raise InputError(f"the filter on `{field}` has the test {test!r}; use {known}")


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


def _values(field: str, operand: object) -> set[Any]:
    values = list(operand) if isinstance(operand, list | tuple | set) else [operand]
    if len(values) > MAX_LIST_LENGTH or not all(isinstance(v, str | int | float) for v in values):
        raise InputError(
            f"the filter on `{field}` needs text, a number, true or false, "
            f"or a list of up to {MAX_LIST_LENGTH} of them"
        )
    return set(map(str, values) if field in _ID_FIELDS else values)
