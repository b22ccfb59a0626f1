"""Where a model ranks held-out items among those that their users have not touched."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from tidefeed.models.trained.corpus import Array
from tidefeed.models.trained.histories import Histories
from tidefeed.models.trained.reader import Reader, largest

# From places to scores [len(places), candidates], for the candidates that it was made for.
Scorer = Callable[[Array], Array]

MOST_PROBES = 4000
MOST_RIVALS = 20_000
LAST = np.float32(-1e30)  # a score below any model's, and above that of a seen item
_SCORES_AT_ONCE = 2**22


class Score(NamedTuple):
    """Two scores on the same rows pair up probe by probe. With no probe, every figure is 0."""

    ranks: Array  # from 1; a tie counts against the held-out item

    @property
    def gains(self) -> Array:
        """Each probe's NDCG with no cut-off, which is steadier than NDCG@10."""
        gains: Array = 1 / np.log2(1 + self.ranks)
        return gains

    @property
    def gain(self) -> float:
        return self._mean(self.gains)

    @property
    def ndcg(self) -> float:
        """NDCG@10."""
        return self._mean(self.gains[self.ranks <= 10])

    @property
    def hit_rate(self) -> float:
        """Hit@10."""
        return self._mean(self.ranks <= 10)

    def _mean(self, values: Array) -> float:
        return float(values.sum() / max(len(self.ranks), 1))


class Holdout:
    """A test of bounded cost: held-out items against the most recently touched ones."""

    def __init__(
        self,
        histories: Histories,
        first_row: int,
        probes: int = MOST_PROBES,
        rivals: int = MOST_RIVALS,
    ) -> None:
        self._histories = histories
        self.places = histories.probes(first_row, probes)
        corpus = histories.corpus
        last_rows = np.full(corpus.item_count + 1, -1)
        np.maximum.at(last_rows, corpus.items, np.arange(len(corpus)))
        recent = 1 + np.argsort(last_rows[1:], kind="stable")[-rivals:]
        self.candidates = np.union1d(recent, histories.items[self.places])

    def score(self, scorer: Scorer) -> Score:
        ranks = [np.empty(0)]
        for places, scores in _unseen_scores(self._histories, self.places, self.candidates, scorer):
            columns = np.searchsorted(self.candidates, self._histories.items[places])
            # Counting the items beaten makes a score that is NaN rank last.
            pairs = zip(scores, columns, strict=True)
            beaten = np.array([np.count_nonzero(row < row[column]) for row, column in pairs])
            ranks.append(len(self.candidates) - beaten)
        return Score(np.concatenate(ranks))


def top_items(
    histories: Histories, places: Array, candidates: Array, scorer: Scorer, count: int
) -> Iterator[Array]:
    """Each place's best unseen candidates, best first. A tie goes to the earlier candidate."""
    for _, scores in _unseen_scores(histories, places, candidates, scorer):
        for row in scores:
            yield candidates[largest(row, count)]


def reader_scorer(
    reader: Reader, histories: Histories, candidates: Array, conformity: float = 1.0
) -> Scorer:
    """Items that the model does not know come last, and all do if it cannot read the history."""
    columns = np.flatnonzero(reader.knows(candidates))
    known = candidates[columns]

    def score(places: Array) -> Array:
        scores = np.full((len(places), len(candidates)), LAST)
        for row, history in zip(
            scores, histories.before(places, reader.options.length), strict=True
        ):
            if reading := reader.read(history, conformity):
                row[columns] = reading.score(known)
        return scores

    return score


def _unseen_scores(
    histories: Histories, places: Array, candidates: Array, scorer: Scorer
) -> Iterator[tuple[Array, Array]]:
    columns = columns_of(candidates, histories.corpus.item_count)
    size = max(_SCORES_AT_ONCE // max(len(candidates), MOST_RIVALS // 2), 16)
    for start in range(0, len(places), size):
        part = places[start : start + size]
        scores = scorer(part)
        for row, place in zip(scores, part, strict=True):
            seen = columns[histories.items[histories.starts[place] : place]]
            row[seen[seen >= 0]] = -np.inf
        yield part, scores


def columns_of(candidates: Array, item_count: int) -> Array:
    """By item number, its index among the candidates, or -1."""
    columns = np.full(item_count + 1, -1, np.int32)
    columns[candidates] = np.arange(len(candidates))
    return columns
