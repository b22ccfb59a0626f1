"""iALS (Hu et al. 2008), solved by the `implicit` library. Every empty cell is a weak negative."""

import numpy as np
from implicit.cpu.als import AlternatingLeastSquares
from threadpoolctl import threadpool_limits

from tidefeed.models.trained.collaborative import matrix
from tidefeed.models.trained.corpus import Array, Corpus
from tidefeed.models.trained.options import IalsOptions
from tidefeed.models.trained.plan import Clock
from tidefeed.models.trained.reader import KNOWN, VECTORS


def solve(corpus: Corpus, options: IalsOptions, clock: Clock) -> dict[str, Array]:
    cells, arrays = matrix.feedback(corpus, options.explicit)
    known = arrays[KNOWN] > 0
    cells = cells[:, known]
    cells.data = 1 + options.confidence * cells.data
    # Factors grow with the root of an item's count, so one ridge would not suit logs of all sizes.
    usual_count = matrix.column_counts(cells)[cells.indices].mean()
    ridge = options.ridge * (1 + options.confidence) * float(np.sqrt(usual_count))
    with threadpool_limits(1, "blas"):  # the library has threads of its own
        model = AlternatingLeastSquares(
            options.width, ridge, iterations=1, random_state=options.seed
        )
        for _ in clock.rounds(range(options.iterations)):
            model.fit(cells, show_progress=False)
    vectors = np.zeros((len(known), options.width), np.float32)
    vectors[known] = model.item_factors
    gram = vectors.T @ vectors + ridge * np.eye(options.width, dtype=np.float32)
    return arrays | {VECTORS: vectors, "gram": gram}
