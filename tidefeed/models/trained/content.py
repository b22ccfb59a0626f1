"""From what an item is to its vector, without torch."""

import math
import re
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial

import numpy as np

from tidefeed.models.trained.corpus import Array
from tidefeed.models.trained.weights import Weights

TOKENS = 32
VOCABULARY = 2**16
SMALLEST_NORM = 1e-6
_CHUNK = 4096
# Chinese and Japanese put no spaces between words, so each of their characters is a token.
_WORD = re.compile(r"[\u3040-\u9fff]|[^\W_\u3040-\u9fff]+")


def tokenise(
    title: str | None = None,
    categories: Iterable[object] = (),
    attributes: Mapping[str, object] | None = None,
) -> Array:
    """`TOKENS` hashed tokens, padded with zeros. A user's group is passed as a category."""
    names = [
        *(f"category {name}" for name in categories),
        *(f"word {word}" for word in _WORD.findall((title or "").casefold())[: TOKENS // 2]),
        *_attribute_names(attributes or {}),
    ]
    hashes = dict.fromkeys(1 + zlib.crc32(name.encode()) % (VOCABULARY - 1) for name in names)
    return np.array([*hashes, *[0] * TOKENS][:TOKENS], np.uint16)


def _attribute_names(attributes: Mapping[str, object]) -> Iterator[str]:
    for key, held in sorted(attributes.items()):
        for value in held if isinstance(held, list) else [held]:
            if isinstance(value, int | float) and not isinstance(value, bool):
                # Steps of about 40%, so that like prices share a token.
                value = math.copysign(round(2 * math.log2(1 + abs(value))), value)
            if value is not None:
                yield f"attribute {key}={value}"


def item_vectors(
    weights: Weights, items: Array, tokens: Array | None = None, embeddings: Array | None = None
) -> Array:
    """Unit vectors [len(items), width], also for items newer than the weights.

    Row n of `tokens` and `embeddings` describes `items[n]`. An item of which the model knows
    nothing gets zeros. `ItemTower` states the formula.
    """
    return in_chunks(partial(_tower, weights.arrays), items, tokens, embeddings)


def in_chunks(
    embed: Callable[..., Array], items: Array, tokens: Array | None, embeddings: Array | None
) -> Array:
    """Call `embed` on a few items at a time, since it holds a vector for each of their tokens."""
    vectors = []
    for start in range(0, max(len(items), 1), _CHUNK):
        part = slice(start, start + _CHUNK)
        described = (None if table is None else table[part] for table in (tokens, embeddings))
        vectors.append(embed(items[part], *described))
    return np.concatenate(vectors)


def item_parts(
    arrays: Mapping[str, Array], items: Array, tokens: Array | None, embeddings: Array | None
) -> tuple[Array, Array]:
    """The items' id rows, and what their content adds."""
    table = arrays["items.ids"]
    ids = table[np.where(items < len(table), items, 0)]
    described = np.zeros_like(ids)
    if tokens is not None and "items.tokens" in arrays:
        described += token_sums(arrays["items.tokens"], tokens)
    projection = arrays.get("items.projection.weight")
    if embeddings is not None and projection is not None:
        described += unit(fit_width(embeddings, projection.shape[1])) @ projection.T
    return ids, described


def token_sums(table: Array, tokens: Array) -> Array:
    used = tokens[:, tokens.any(axis=0)]
    sums: Array = table[used].sum(axis=1) * token_shares(used)[:, None]
    return sums


def _tower(
    arrays: Mapping[str, Array], items: Array, tokens: Array | None, embeddings: Array | None
) -> Array:
    total = np.add(*item_parts(arrays, items, tokens, embeddings))
    if "items.up.weight" in arrays:
        total += np.maximum(total @ arrays["items.up.weight"].T, 0) @ arrays["items.down.weight"].T
    return unit(total)


def fit_width(embeddings: Array, width: int) -> Array:
    """Embeddings of another width come from another encoder, and so say nothing."""
    if embeddings.shape[1] == width:
        return embeddings
    return np.zeros((len(embeddings), width), np.float32)


def token_shares(tokens: Array) -> Array:
    shares: Array = np.maximum(np.count_nonzero(tokens, axis=1), 1) ** -0.5
    return shares.astype(np.float32)


def unit(vectors: Array) -> Array:
    norms = np.sqrt(np.einsum("ij,ij->i", vectors, vectors, dtype=np.float64))
    scaled: Array = vectors / np.maximum(norms, SMALLEST_NORM)[:, None]
    return scaled.astype(np.float32)
