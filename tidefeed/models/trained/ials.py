"""iALS (Hu et al. 2008), solved by the `implicit` library. Every empty cell is a weak negative."""

from collections.abc import Mapping

import numpy as np

from tidefeed.models.trained.corpus import Array, Corpus
from tidefeed.models.trained.options import IalsOptions
from tidefeed.models.trained.plan import Clock
from tidefeed.models.trained.reader import KNOWN, VECTORS, DotReading, History, Reader, Reading


def solve(corpus: Corpus, options: IalsOptions, clock: Clock) -> dict[str, Array]:
    from implicit.cpu.als import AlternatingLeastSquares
    from threadpoolctl import threadpool_limits

    from tidefeed.models.trained import matrix

    cells = matrix.feedback(corpus)
    known = matrix.known_items(cells)
    cells = cells[:, known > 0]
    cells.data = 1 + options.confidence * cells.data
    with threadpool_limits(1, "blas"):  # the library has threads of its own
        model = AlternatingLeastSquares(
            options.width, options.ridge, iterations=1, random_state=options.seed
        )
        for _ in clock.rounds(range(options.iterations)):
            model.fit(cells, show_progress=False)
    vectors = np.zeros((len(known), options.width), np.float32)
    vectors[known > 0] = model.item_factors
    return {KNOWN: known, VECTORS: vectors, "gram": vectors.T @ vectors}


class IalsReader(Reader):
    """Folds a user in with the same least squares that training solves for each row."""

    options: IalsOptions

    def __init__(self, arrays: Mapping[str, Array], options: IalsOptions) -> None:
        super().__init__(arrays, options)
        self._gram = arrays["gram"] + options.ridge * np.eye(options.width, dtype=np.float32)

    def _read(self, history: History, weights: Array, conformity: float) -> Reading | None:
        if not (weights > 0).any():
            return None
        vectors = self.arrays[VECTORS][history.items]
        extra = self.options.confidence * np.abs(weights)
        gram = self._gram + (vectors.T * extra) @ vectors
        wanted = (extra + np.minimum(weights, 1)) * (weights > 0)
        return DotReading(self, np.linalg.solve(gram, wanted @ vectors))
