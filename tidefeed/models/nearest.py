"""Approximate search by inner product, for catalogues too large to score whole.

An inverted file of 4-bit product codes finds the likely items, which the caller then
scores exactly. Unlike a graph, it is built in seconds. faiss is imported only once it is needed.
"""

from functools import cache
from importlib import import_module

import numpy as np

from tidefeed.models.kernels import Array

MOST_EXACT = 50_000
LEAST_FOUND, MOST_FOUND = 400, 6400
WANTED, RECALL = 100, 0.97
_TUNING_QUERIES = 64


class Index:
    def __init__(self, stored: Array) -> None:
        self._faiss = import_module("faiss")
        self._found = int.from_bytes(stored[:4].tobytes())
        self._index = self._faiss.deserialize_index(stored[4:])

    def search(self, query: Array) -> Array:
        self._faiss.omp_set_num_threads(1)  # for one query, waking others costs more than it saves
        found: Array = self._index.search(_even(query[None]), self._found)[1][0]
        return found[found > 0]

    def remove(self, numbers: Array) -> None:
        """This reads the whole index."""
        self._index.remove_ids(numbers)

    def add(self, vectors: Array, numbers: Array) -> None:
        self._index.add_with_ids(_even(vectors), numbers)


def build(vectors: Array, numbers: Array, queries: Array) -> Array:
    """A stored index of `vectors[numbers]` that searches just enough to reach RECALL.

    `queries` are real ones to measure that on. Without any, items stand in for them.
    """
    vectors, queries = _even(vectors), _even(queries)
    faiss, width = import_module("faiss"), vectors.shape[1]
    lists, rng = 2 * int(len(numbers) ** 0.5), np.random.default_rng(0)
    index = faiss.index_factory(width, f"IVF{lists},PQ{width // 2}x4fs", faiss.METRIC_INNER_PRODUCT)
    sample = vectors[rng.choice(numbers, min(50 * lists, len(numbers)), replace=False)]
    index.train(sample)
    index.add_with_ids(vectors[numbers], numbers)
    queries = np.vstack([queries, sample[: 0 if len(queries) else None]])[:_TUNING_QUERIES]
    best = [np.argpartition(vectors @ query, -WANTED)[-WANTED:] for query in queries]

    @cache
    def recall(effort: tuple[int, int]) -> float:
        index.nprobe, found = effort
        pairs = zip(best, index.search(queries, found)[1], strict=True)
        return float(np.mean([np.isin(*pair).mean() for pair in pairs]))

    # More lists find what lies elsewhere. More results make up for codes that cannot tell apart
    # the items of a large, tight cluster.
    probes, found = 8, LEAST_FOUND
    while recall((probes, found)) < RECALL:
        steps = [(probes * 3 // 2, found)] * (probes < lists // 2)
        if not (steps := steps + [(probes, 2 * found)] * (found < MOST_FOUND)):
            break
        probes, found = max(steps, key=recall)
    index.nprobe = probes
    return np.concatenate(
        [np.frombuffer(found.to_bytes(4), np.uint8), faiss.serialize_index(index)]
    )


def _even(vectors: Array) -> Array:
    """A code stands for two numbers."""
    return np.pad(vectors, ((0, 0), (0, 1))) if vectors.shape[1] % 2 else vectors
