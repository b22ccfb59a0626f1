"""The requests' optional fields, as the keyword arguments of Python calls."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, TypedDict

Ids = Sequence[str | int]


class ListArguments(TypedDict, total=False):
    now: datetime | str | float | None
    exclude: Ids
    filter: Mapping[str, Any] | None
    placement: str


class RuledArguments(ListArguments, total=False):
    boosts: Sequence[Mapping[str, Any]]
    pins: Sequence[Mapping[str, Any]]
    caps: Mapping[str, int]


class RecommendArguments(RuledArguments, total=False):
    exclude_seen: bool | None
    record: bool
    context_items: Ids
    context: Mapping[str, str] | None
    candidates: Ids | None
    after: str | None
