"""A corpus sorted by user, and the context that the live engine would hold at each event."""

import numpy as np

from tidefeed.models.trained.corpus import NEGATIVE_ACTIONS, Array, Corpus
from tidefeed.models.trained.reader import History

NOWHERE = -1
# How many events back to look for each item of a context. It bounds the cost of many repeats.
LOOKBACK = 8


class Histories:
    """Arrays by place. A place is an event's index once each user's events stand together."""

    def __init__(self, corpus: Corpus) -> None:
        self.corpus = corpus
        self.rows = np.argsort(corpus.users, kind="stable")
        self.users = corpus.users[self.rows].astype(np.int64)
        self.items = corpus.items[self.rows].astype(np.int64)
        self.actions = corpus.actions[self.rows]
        self.ratings = corpus.values[self.rows]
        self.places = np.arange(len(corpus))
        self.starts = latest(np.diff(self.users, prepend=-1) != 0)  # of the place's user
        earlier, later = self._repeats()
        self._next_visit = np.full(len(corpus), len(corpus))
        self._next_visit[earlier] = later
        self.new = np.ones(len(corpus), bool)  # the user's first event on the item
        self.new[later] = False
        self.wanted = self.new & ~np.isin(self.actions, NEGATIVE_ACTIONS)
        self.has_past = self.starts < self.places

    def _repeats(self) -> tuple[Array, Array]:
        pairs = self.starts * (self.corpus.item_count + 1) + self.items
        order = np.argsort(pairs, kind="stable")
        same = np.diff(pairs[order]) == 0
        return order[:-1][same], order[1:][same]

    def contexts(self, places: Array, length: int) -> Array:
        """[len(places), length]: the latest visits to the last distinct items before each place.

        The newest is in the last column, and a short context is padded with NOWHERE in front.
        """
        # Most contexts are simply the events before, and only those with a repeat need a search.
        contexts = places[:, None] + np.arange(-length, 0)
        is_own = contexts >= self.starts[places, None]
        repeats = (self._next_visit.take(contexts, mode="clip") < places[:, None]) & is_own
        contexts[~is_own] = NOWHERE
        if (tangled := repeats.any(axis=1)).any():
            contexts[tangled] = self._search(places[tangled], length)
        return contexts

    def _search(self, places: Array, length: int) -> Array:
        reach = min(LOOKBACK * length, (places - self.starts[places]).max())
        before = places[:, None] - np.arange(1, reach + 1)
        held = before >= self.starts[places, None]
        held &= self._next_visit[np.maximum(before, 0)] >= places[:, None]
        ages = held.cumsum(axis=1)
        held &= ages <= length
        contexts = np.full((len(places), length), NOWHERE)
        contexts[held.nonzero()[0], length - ages[held]] = before[held]
        return contexts

    def before(self, places: Array, length: int) -> list[History]:
        """What a reader is given at each place."""
        tokens, lives = self.corpus.user_tokens, []
        for user, context in zip(self.users[places], self.contexts(places, length), strict=True):
            held = context[context != NOWHERE]
            columns = self.items[held], self.actions[held], self.ratings[held]
            lives.append(History(*columns, None if tokens is None else tokens[user]))
        return lives

    def seen(self, places: Array, most: int) -> tuple[Array, Array]:
        """Pairs of an index into `places` and an item of that user's `most` events before it."""
        counts = np.minimum(places - self.starts[places], most)
        owners = np.repeat(np.arange(len(places)), counts)
        return owners, self.items[(places - counts.cumsum())[owners] + np.arange(len(owners))]

    def probes(self, first_row: int, most: int) -> Array:
        """Evenly spaced places from a row on, where a known user wants an item new to them."""
        places = np.flatnonzero(self.wanted & self.has_past & (self.rows >= first_row))
        return places.take(np.linspace(0, len(places) - 1, min(most, len(places))).astype(int))


def latest(marks: Array) -> Array:
    """For each index, the last marked one at or before it."""
    return np.maximum.accumulate(np.where(marks, np.arange(len(marks)), 0))
