"""The sparse user × item matrix, for the models that are solved in one call."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.sparse import csr_matrix

from tidefeed.errors import TrainingError
from tidefeed.models.trained.corpus import Array, Corpus
from tidefeed.models.trained.plan import NO_RATINGS, NOTHING_TO_LEARN, Clock
from tidefeed.models.trained.reader import STRENGTHS

# From training rows, options and a clock to a model's arrays.
Solver = Callable[[Corpus, Any, Clock], dict[str, Array]]
MOST_CELLS = 1000  # of a row: its latest. Pairs of cells cost the square of this.


def feedback(corpus: Corpus) -> csr_matrix:
    """How strong each user's latest action on each item was, where that was positive."""
    matrix = _latest_cells(corpus, STRENGTHS[corpus.actions].clip(0))
    matrix.eliminate_zeros()
    matrix = matrix[np.diff(matrix.indptr) > 1]  # one item alone says nothing of another
    if not matrix.nnz:
        raise TrainingError(NOTHING_TO_LEARN)
    return matrix


def ratings(corpus: Corpus) -> csr_matrix:
    """Each user's latest rating of each item. A rating of 0 is a stored cell."""
    if corpus.ratings is None or not (rated := ~np.isnan(corpus.ratings)).any():
        raise TrainingError(NO_RATINGS)
    return _latest_cells(corpus.select(rated), corpus.ratings[rated])


def known_items(matrix: csr_matrix) -> Array:
    return (np.bincount(matrix.indices, minlength=matrix.shape[1]) > 0).astype(np.float32)


def _latest_cells(corpus: Corpus, values: Array) -> csr_matrix:
    """A row for each user who has a cell, the most recently active last."""
    width, rows = corpus.item_count + 1, np.arange(len(corpus))
    last_rows = np.full(corpus.users.max(initial=0) + 1, -1)
    last_rows[corpus.users] = rows
    is_last = last_rows[corpus.users] == rows
    users = (is_last.cumsum() - 1)[last_rows[corpus.users]]
    # Distinct keys need no stable sort, which is several times slower.
    cells = users * width + corpus.items
    order = np.argsort(cells)
    kept = np.maximum.reduceat(order, np.flatnonzero(np.diff(cells[order], prepend=-1)))
    counts = np.bincount(users[kept])
    if counts.max(initial=0) > MOST_CELLS:
        by_time = np.argsort(users[kept] * len(corpus) + kept)
        ages = counts.cumsum()[users[kept]] - np.arange(len(kept))
        kept, counts = kept[np.sort(by_time[ages <= MOST_CELLS])], counts.clip(max=MOST_CELLS)
    parts = values[kept].astype(np.float32), corpus.items[kept], np.r_[0, counts.cumsum()]
    return csr_matrix(parts, shape=(len(counts), width))
