"""SLIM (Ning and Karypis 2011): R ≈ R W, with W sparse, not negative, and 0 on its diagonal.

Each column of W is one elastic net of scikit-learn's, over the items most like that column's.
"""

from collections.abc import Iterator

import numpy as np
from scipy.sparse import csr_matrix
from sklearn import config_context
from sklearn.linear_model import enet_path

from tidefeed.models.trained.collaborative import matrix
from tidefeed.models.trained.corpus import Array, Corpus
from tidefeed.models.trained.options import SlimOptions
from tidefeed.models.trained.plan import Clock

MOST_SOURCES = 4096  # of one dense item × item Gram matrix
SHRINKAGE = 10
Candidates = dict[int, tuple[Array, Array]]  # by target: its sources, and its products with them


def solve(corpus: Corpus, options: SlimOptions, clock: Clock) -> dict[str, Array]:
    cells, arrays = matrix.feedback(corpus, options.explicit)
    by_item, columns = cells.T.tocsr(), {}
    norms = matrix.norms(by_item)
    with config_context(assume_finite=True, skip_parameter_validation=True):
        for group in clock.rounds(_groups(_candidates(cells, by_item, norms, options))):
            sources = np.unique(np.concatenate([own for own, _ in group.values()]))
            gram = (by_item[sources] @ by_item[sources].T).toarray()
            for target, (own, products) in group.items():
                at = np.searchsorted(sources, own)
                own_gram = gram.take(at[:, None] * len(sources) + at)
                columns[target] = own, _regress(own_gram, products, norms[target], options)
    weights = matrix.from_rows(columns, len(norms)).T.tocsr()
    rows = dict(enumerate(matrix.strongest(weights, options.neighbours)))
    return arrays | matrix.lists_of(matrix.from_rows(rows, len(norms))).arrays("neighbours")


def _candidates(
    cells: csr_matrix, by_item: csr_matrix, norms: Array, options: SlimOptions
) -> Iterator[tuple[int, Array, Array]]:
    for items in matrix.item_blocks(cells):
        block = by_item[items] @ cells
        targets = np.repeat(items, np.diff(block.indptr))
        # A source whose product is under the L1 penalty could only get a weight of 0.
        block.data *= (block.indices != targets) & (block.data > options.l1)
        block.data /= norms[targets] * norms[block.indices] + SHRINKAGE
        chosen = matrix.strongest(block, options.candidates)
        for target, (sources, cosines) in zip(items.tolist(), chosen, strict=True):
            if len(sources):
                yield target, sources, cosines * (norms[target] * norms[sources] + SHRINKAGE)


def _groups(candidates: Iterator[tuple[int, Array, Array]]) -> Iterator[Candidates]:
    """Targets that can share a Gram matrix."""
    group: Candidates = {}
    used: set[int] = set()
    for target, sources, products in candidates:
        group[target] = sources, products
        used.update(sources.tolist())
        if max(len(used), len(group)) >= MOST_SOURCES:
            yield group
            group, used = {}, set()
    if group:
        yield group


def _regress(gram: Array, products: Array, norm: float, options: SlimOptions) -> Array:
    """Minimise ½|y − Xw|² + l1 |w|₁ + ½ l2 |w|², given XᵀX, Xᵀy and |y|.

    With those the solver reads only the shape of X and the norm of y, so one row stands for all.
    """
    penalty = options.l1 + options.l2
    _, weights, _ = enet_path(
        np.zeros((1, len(products))),
        np.array([norm], float),
        alphas=[penalty],
        l1_ratio=options.l1 / penalty,
        precompute=gram.astype(float),
        Xy=products.astype(float),
        positive=True,
        check_input=False,
        tol=1e-3,
    )
    column: Array = weights[:, 0].astype(np.float32)
    return column
