"""What a model is trained on: events as arrays, and what is known of their items and users."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from tidefeed.errors import InputError

Array = NDArray[Any]

# These follow `streams.actions.ACTIONS`, which a bare training machine cannot import.
ACTION_COUNT = 8
NEGATIVE_ACTIONS = (6, 7)  # read in a context, and never predicted
MOST_RATING = 1e6


@dataclass(frozen=True)
class Corpus:
    """One row an event, oldest first. The tables have a row for each number, zero if unknown."""

    users: Array  # numbered from 0
    items: Array  # numbered from 1, and the same from one version to the next
    actions: Array
    times: Array
    item_count: int  # the highest item number, with or without events
    item_tokens: Array | None = None  # [item_count + 1, TOKENS], from `tokenise`
    item_embeddings: Array | None = None  # [item_count + 1, any width]
    user_tokens: Array | None = None  # [highest user number + 1, TOKENS]
    ratings: Array | None = None  # by row, on any one scale; NaN for an event without a value

    def __post_init__(self) -> None:
        if len({len(self.users), len(self.items), len(self.actions), len(self.times)}) > 1:
            raise InputError("a corpus needs as many users, items and actions as times")
        if self.ratings is not None and (
            len(self.ratings) != len(self.times) or (np.abs(self.ratings) > MOST_RATING).any()
        ):
            raise InputError(f"a corpus needs one rating a row: NaN, or within ±{MOST_RATING:,.0f}")
        last_user = np.inf if self.user_tokens is None else len(self.user_tokens) - 1
        _require_within("users", self.users, 0, last_user)
        _require_within("items", self.items, 1, self.item_count)
        _require_within("actions", self.actions, 0, ACTION_COUNT - 1)
        for table in (self.item_tokens, self.item_embeddings):
            if table is not None and len(table) != self.item_count + 1:
                raise InputError(
                    f"an item table needs {self.item_count + 1} rows, and has {len(table)}"
                )
        if self.item_embeddings is not None and not np.isfinite(self.item_embeddings).all():
            raise InputError("an item's embedding is not finite as a 32-bit float")

    def __len__(self) -> int:
        return len(self.items)

    @property
    def values(self) -> Array:
        """The ratings, also of a corpus that has none."""
        unrated = np.broadcast_to(np.float32("nan"), len(self))
        return unrated if self.ratings is None else self.ratings.astype(np.float32, copy=False)

    @property
    def rated(self) -> Array:
        rated: Array = ~np.isnan(self.values)
        return rated

    def select(self, rows: slice | Array) -> Self:
        return replace(
            self,
            users=self.users[rows],
            items=self.items[rows],
            actions=self.actions[rows],
            times=self.times[rows],
            ratings=None if self.ratings is None else self.ratings[rows],
        )


def _require_within(name: str, values: Array, lowest: float, highest: float) -> None:
    if len(values) and not lowest <= values.min() <= values.max() <= highest:
        raise InputError(
            f"a corpus's {name} must be from {lowest} to {highest}, "
            f"and are from {values.min()} to {values.max()}"
        )
