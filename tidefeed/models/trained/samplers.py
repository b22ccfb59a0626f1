"""What a step learns from: windows of users' histories, and the items that compete in a softmax."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tidefeed.models.trained.corpus import Array
from tidefeed.models.trained.histories import NOWHERE, Histories, latest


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
        self._pool, self._count = pool, min(count, len(pool))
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
