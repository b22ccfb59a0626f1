"""User-based Pearson CF. Training only indexes the rows, and the reader correlates with them."""

import numpy as np
from scipy.sparse import csr_matrix

from tidefeed.models.trained.collaborative import matrix
from tidefeed.models.trained.collaborative.lists import Lists
from tidefeed.models.trained.collaborative.ratings import Baseline
from tidefeed.models.trained.corpus import Array, Corpus
from tidefeed.models.trained.options import UserKnnOptions
from tidefeed.models.trained.plan import Clock


def solve(corpus: Corpus, options: UserKnnOptions, clock: Clock) -> dict[str, Array]:
    cells, arrays = matrix.feedback(corpus)
    if not options.explicit:
        arrays |= matrix.lists_of(cells).arrays("rows")
        arrays |= _latest_users(cells, options.sample).arrays("visitors")
    if options.explicit or corpus.rated.any():
        baseline = Baseline.of(corpus)
        residuals = matrix.residuals(corpus, baseline)
        centred = matrix.centred(residuals)
        arrays |= baseline.arrays() | _latest_users(centred, options.sample).arrays("raters")
        arrays["raters.norms"] = matrix.norms(centred)
    clock.steps += 1
    return arrays


def _latest_users(cells: csr_matrix, most: int) -> Lists:
    """By item, the most recently active of its users. The bound keeps a request's cost bounded."""
    columns = matrix.lists_of(cells.T.tocsr())
    lengths = np.diff(columns.starts)
    kept = np.repeat(columns.starts[1:], lengths) - np.arange(cells.nnz) <= most
    return Lists(np.r_[0, lengths.clip(max=most).cumsum()], columns.ids[kept], columns.values[kept])
