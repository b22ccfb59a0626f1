"""Item-based Pearson CF: each item lists those that correlate with it most."""

from collections.abc import Callable

import numpy as np
from scipy.sparse import csr_matrix

from tidefeed.models.trained.collaborative import matrix, pearson
from tidefeed.models.trained.collaborative.ratings import Baseline
from tidefeed.models.trained.corpus import Array, Corpus
from tidefeed.models.trained.options import KnnOptions
from tidefeed.models.trained.plan import Clock

Similarities = Callable[[Array], csr_matrix]  # from items to their rows of the item × item matrix


def solve(corpus: Corpus, options: KnnOptions, clock: Clock) -> dict[str, Array]:
    cells, arrays = matrix.feedback(corpus)
    forms = {} if options.explicit else {"neighbours": by_visits(cells, options)}
    if options.explicit or corpus.rated.any():
        baseline = Baseline.of(corpus)
        forms["rated"] = by_ratings(matrix.residuals(corpus, baseline), options)
        arrays |= baseline.arrays()
    rows: dict[str, dict[int, tuple[Array, Array]]] = {name: {} for name in forms}
    for items in clock.rounds(matrix.item_blocks(cells)):
        for name, similarities in forms.items():
            block = similarities(items)
            block.data[block.indices == np.repeat(items, np.diff(block.indptr))] = 0
            rows[name] |= zip(
                items.tolist(), matrix.strongest(block, options.neighbours), strict=True
            )
    for name in forms:
        arrays |= matrix.lists_of(matrix.from_rows(rows[name], cells.shape[1])).arrays(name)
    return arrays


def by_visits(cells: csr_matrix, options: KnnOptions) -> Similarities:
    by_user = matrix.pattern(cells)
    by_item, counts = by_user.T.tocsr(), matrix.column_counts(cells).astype(np.float32)

    def similarities(items: Array) -> csr_matrix:
        shared = by_item[items] @ by_user
        own, other = np.repeat(counts[items], np.diff(shared.indptr)), counts.take(shared.indices)
        correlations = pearson.of_visits(shared.data, own, other, cells.shape[0])
        return matrix.with_values(shared, correlations * pearson.trust(shared.data, options))

    return similarities


def by_ratings(residuals: csr_matrix, options: KnnOptions) -> Similarities:
    by_item = matrix.centred(residuals.T.tocsr())
    by_item.data /= np.repeat(matrix.norms(by_item), np.diff(by_item.indptr))
    by_user = by_item.T.tocsr()
    raters, rated = matrix.pattern(by_item), matrix.pattern(by_user)

    def similarities(items: Array) -> csr_matrix:
        trust = raters[items] @ rated
        trust.data = pearson.trust(trust.data, options, pearson.FEWEST_RATINGS)
        return (by_item[items] @ by_user).multiply(trust)

    return similarities
