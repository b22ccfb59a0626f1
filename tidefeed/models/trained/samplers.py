"""What a step learns from: windows of users' histories, and the items that compete in a softmax."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from tidefeed.models.trained.corpus import Array
from tidefeed.models.trained.histories import NOWHERE, Histories, latest

SMALLEST_SIDE = 20


class Windows(NamedTuple):
    """Distinct items in a user's order, [windows, length + 1], padded in front."""

    places: Array
    asked: Array  # the items to be predicted

    @classmethod
    def ending_at(cls, histories: Histories, ends: Array, length: int) -> "Windows":
        """Each of `ends` after its context. Only the end is asked."""
        places = np.column_stack([histories.contexts(ends, length), ends])
        return cls(places, places == ends[:, None])


class WindowSampler:
    """Cuts histories so that what precedes an asked item is the end of its live context.

    A repeat reorders the context, so a window's asked items come from one run of new items.
    """

    def __init__(self, histories: Histories, targets: Array, length: int) -> None:
        self._histories, self._targets, self._length = histories, targets, length
        run_starts = latest(~histories.has_past | ~histories.new)
        self._places = np.flatnonzero(targets)
        self._runs = run_starts[self._places]

    def shared(self, rng: np.random.Generator, size: int) -> Iterator[Windows]:
        """One pass over the targets, about `size` to a batch and many to a window."""
        firsts, ends = self._cut(rng)
        order = rng.permutation(len(ends))
        batch_numbers = (ends - firsts + 1)[order].cumsum() // size
        for chosen in np.split(order, 1 + np.flatnonzero(np.diff(batch_numbers))):
            places = Windows.ending_at(self._histories, ends[chosen], self._length).places
            inside = (places >= firsts[chosen, None]) & (places != NOWHERE)
            yield Windows(places, inside & self._targets[places])

    def single(self, rng: np.random.Generator, size: int) -> Iterator[Windows]:
        """One pass over the targets, `size` to a batch and each with its whole context."""
        ends = rng.permutation(self._places)
        for start in range(0, len(ends), size):
            yield Windows.ending_at(self._histories, ends[start : start + size], self._length)

    def _cut(self, rng: np.random.Generator) -> tuple[Array, Array]:
        """Each window's first and last target. Long runs are cut elsewhere on every pass."""
        opens = np.diff(self._runs, prepend=-1) != 0
        runs, offsets = opens.cumsum() - 1, self._places - self._places[latest(opens)]
        is_long = offsets[np.roll(opens, -1)] >= self._length
        shifts = rng.integers(self._length, size=len(is_long)) * is_long
        opens |= np.diff((offsets + shifts[runs]) // self._length, prepend=0) != 0
        return self._places[opens], self._places[np.roll(opens, -1)]


class NegativeSampler:
    """A batch's own targets, which are drawn by popularity, and a uniform draw of the rest."""

    def __init__(self, pool: Array, targets: Array, count: int) -> None:
        self._pool, self._targets, self._count = pool, targets, min(count, len(pool))
        self._shares = np.bincount(targets, minlength=pool.max() + 1) / len(targets)

    def draw(self, rng: np.random.Generator, targets: Array) -> tuple[Array, Array]:
        """Sorted candidates, and the log of each one's chance to be among them (logQ).

        A pool of at most `count` items is drawn whole, which gives the full softmax.
        """
        uniform = rng.choice(self._pool, self._count, replace=False, shuffle=False)
        candidates = np.union1d(targets, uniform)
        missed = (1 - self._shares[candidates]) ** len(targets)
        missed *= 1 - self._count / len(self._pool)
        return candidates, np.log1p(-missed).astype(np.float32)

    def few(self, rng: np.random.Generator, count: int) -> tuple[Array, Callable[[Array], Array]]:
        """`count` items by popularity and as many uniformly, and the logQ of any items."""
        items = np.r_[rng.choice(self._targets, count), rng.choice(self._pool, count)]
        return items, lambda some: np.log(self._shares[some] + 1 / len(self._pool), dtype="f4")


class PopularitySampler:
    """PNSM: a negative is far more popular than its positive, or less than half as popular."""

    def __init__(self, pool: Array, targets: Array) -> None:
        self.counts = np.bincount(targets, minlength=pool.max(initial=0) + 1)
        self._items = pool[np.argsort(self.counts[pool], kind="stable")]
        self._sorted = self.counts[self._items]
        self._usual = len(targets) / max(len(pool), 1)

    def draw(self, rng: np.random.Generator, positives: Array, margin: float) -> Array:
        """`margin` is in mean counts. A side with few items gives way to the other, or to all."""
        counts, size = self.counts[positives], len(self._items)
        below = np.searchsorted(self._sorted, counts / 2)
        above = size - np.searchsorted(self._sorted, counts + margin * self._usual, "right")
        has_below, has_above = below >= SMALLEST_SIDE, above >= SMALLEST_SIDE
        goes_up = has_above & (~has_below | (rng.random(len(counts)) < 0.5))
        picks = rng.integers(np.where(goes_up, above, np.where(has_below, below, size)))
        negatives: Array = self._items[np.where(goes_up, size - 1 - picks, picks)]
        return negatives


class GraphSampler:
    """Neighbours in the graph of users and items. The edges come sorted by user."""

    def __init__(self, users: Array, items: Array, item_bound: int) -> None:
        self._items_by_user, self._users_by_item = items, users[np.argsort(items, kind="stable")]
        self._user_starts = np.r_[0, np.bincount(users).cumsum()]
        self._item_starts = np.r_[0, np.bincount(items, minlength=item_bound).cumsum()]

    def draw(
        self, items: Array, count: int, rng: np.random.Generator | None, shunned: Array | None
    ) -> tuple[Array, Array]:
        """`count` users of each item, as indexes into the second result: `count` items of each.

        An index is −1 for a user who is `shunned`, or if the item has none. Without `rng` the
        neighbours are evenly spaced, so they depend on nothing but the graph.
        """
        users = _spread(self._item_starts, self._users_by_item, items, count, rng)
        is_real = (self._item_starts[items + 1] > self._item_starts[items])[:, None]
        if shunned is not None:
            is_real = is_real & ~np.isin(users, shunned)
        distinct, indexes = np.unique(users, return_inverse=True)
        theirs = _spread(self._user_starts, self._items_by_user, distinct, count, rng)
        return np.where(is_real, indexes, -1), theirs


def _spread(
    starts: Array, members: Array, rows: Array, count: int, rng: np.random.Generator | None
) -> Array:
    shares = (np.arange(count) + (rng.random((len(rows), count)) if rng else 0.5)) / count
    offsets = (shares * (starts[rows + 1] - starts[rows])[:, None]).astype(int)
    drawn: Array = members.take(starts[rows, None] + offsets, mode="clip")
    return drawn
