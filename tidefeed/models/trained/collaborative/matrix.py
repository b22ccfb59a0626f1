"""The sparse user × item matrix, for the models that are solved in one call."""

from collections.abc import Iterator

import numpy as np
from scipy.sparse import csr_matrix

from tidefeed.errors import TrainingError
from tidefeed.models.trained.collaborative.lists import Lists
from tidefeed.models.trained.collaborative.ratings import PRIOR, Baseline
from tidefeed.models.trained.corpus import Array, Corpus
from tidefeed.models.trained.plan import NOTHING_TO_LEARN
from tidefeed.models.trained.reader import KNOWN, STRENGTHS

MOST_CELLS = 1000  # of a row: its latest. Pairs of cells cost the square of this.
PAIRS_AT_ONCE = 2**20


def feedback(corpus: Corpus, explicit: bool = False) -> tuple[csr_matrix, dict[str, Array]]:
    """How strong each user's latest action on each item was, where it was positive.

    With it come the arrays that every reader of such a matrix needs.
    """
    strengths, arrays = STRENGTHS[corpus.actions].clip(0), {}
    if explicit:
        baseline = Baseline.of(corpus)
        strengths, arrays = strengths * baseline.liking(corpus.values).clip(0), baseline.arrays()
    matrix = _latest_cells(corpus, strengths)
    matrix.eliminate_zeros()
    matrix = matrix[np.diff(matrix.indptr) > 1]  # one item alone says nothing of another
    if not matrix.nnz:
        raise TrainingError(NOTHING_TO_LEARN)
    return matrix, arrays | {KNOWN: (column_counts(matrix) > 0).astype(np.float32)}


def residuals(corpus: Corpus, baseline: Baseline) -> csr_matrix:
    """What the baseline leaves of each user's latest rating of each item. A 0 is a stored cell."""
    rated = corpus.select(corpus.rated)
    matrix = _latest_cells(rated, baseline.excess(rated.items, rated.values))
    return centred(matrix, PRIOR)


def centred(matrix: csr_matrix, prior: float = 0) -> csr_matrix:
    """Each row's cells less their mean."""
    lengths = np.diff(matrix.indptr)
    means = matrix @ np.ones(matrix.shape[1], np.float32) / np.maximum(lengths + prior, 1)
    return with_values(matrix, matrix.data - np.repeat(means, lengths))


def norms(matrix: csr_matrix) -> Array:
    """Of the rows. None is so small that it cannot divide."""
    squares = with_values(matrix, matrix.data**2) @ np.ones(matrix.shape[1], np.float32)
    lengths: Array = np.sqrt(squares).clip(1e-3)
    return lengths


def with_values(matrix: csr_matrix, values: Array) -> csr_matrix:
    parts = values.astype(np.float32, copy=False), matrix.indices, matrix.indptr
    return csr_matrix(parts, shape=matrix.shape)


def pattern(matrix: csr_matrix) -> csr_matrix:
    return with_values(matrix, np.ones(matrix.nnz, np.float32))


def column_counts(matrix: csr_matrix) -> Array:
    return np.bincount(matrix.indices, minlength=matrix.shape[1])


def item_blocks(matrix: csr_matrix) -> list[Array]:
    """The items with cells, most used first, in blocks whose products take bounded memory."""
    pairs = pattern(matrix).T @ np.diff(matrix.indptr).astype(float)
    last_users = np.zeros(matrix.shape[1], int)
    last_users[matrix.indices] = np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr))
    # Among items of like counts, those of one user stand together, as they share neighbours.
    doublings = np.frexp(column_counts(matrix))[1]
    items = np.lexsort((last_users, -doublings))[: np.count_nonzero(pairs)]
    numbers = np.minimum(pairs[items], len(items)).cumsum() // PAIRS_AT_ONCE
    return np.split(items, 1 + np.flatnonzero(np.diff(numbers)))


def strongest(matrix: csr_matrix, most: int) -> Iterator[tuple[Array, Array]]:
    """Each row's columns and values: up to `most`, the largest in magnitude."""
    matrix.eliminate_zeros()
    sizes = np.abs(matrix.data)
    for start, end in zip(matrix.indptr[:-1].tolist(), matrix.indptr[1:].tolist(), strict=True):
        if end - start > most:
            kept = start + sizes[start:end].argpartition(-most)[-most:]
        else:
            kept = np.arange(start, end)
        yield matrix.indices[kept], matrix.data[kept]


def from_rows(rows: dict[int, tuple[Array, Array]], size: int) -> csr_matrix:
    """A square matrix. Rows that are not given are empty."""
    numbers, lengths = sorted(rows), np.zeros(size + 1, int)
    lengths[np.array(numbers, int) + 1] = [len(rows[number][0]) for number in numbers]
    columns, values = (
        np.concatenate([np.empty(0, kind), *(rows[number][part] for number in numbers)])
        for part, kind in enumerate((np.int32, np.float32))
    )
    return csr_matrix((values, columns, lengths.cumsum()), shape=(size, size))


def lists_of(matrix: csr_matrix) -> Lists:
    return Lists(matrix.indptr, matrix.indices, matrix.data)


def _latest_cells(corpus: Corpus, values: Array) -> csr_matrix:
    """A row for each user who has a cell, the most recently active last."""
    width, rows = corpus.item_count + 1, np.arange(len(corpus))
    last_rows = np.full(corpus.users.max(initial=0) + 1, -1)
    last_rows[corpus.users] = rows
    is_last = last_rows[corpus.users] == rows
    users = (is_last.cumsum() - 1)[last_rows[corpus.users]]
    # The latest row of each cell is found with no stable sort, which is several times slower.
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
