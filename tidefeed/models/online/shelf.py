"""What the catalogue says of each item, in the form that kernels read."""

import re
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from xxhash import xxh3_128_digest, xxh32_intdigest

from tidefeed.models.kernels import Array, Row, kernel, row_type
from tidefeed.models.online.users import FACTORS
from tidefeed.models.trained import TOKENS

CATEGORIES = 3  # models read an item's first three; filters read them all
SHELF = row_type(
    ("listed", "?"),  # by an item event, and not only by being visited
    ("withdrawn", "?"),
    ("has_content", "?"),
    ("vacant", "?"),  # its item was retired, and no other has taken the number yet
    ("categories", "i4", CATEGORIES),
    ("published", "f8"),
    ("debut", "f8"),  # the time of its first visit, or 0
    ("expires", "f8"),  # 0 for never
    ("stocked_at", "i8"),  # the clock when it last became available
    ("stocked_for", "i8"),  # counted events during its earlier spells in stock
)
CONTENT = row_type(
    ("embedded", "?"),  # whether the vector is from a supplied embedding
    ("vector", "f4", FACTORS),
    ("tokens", "u2", TOKENS),  # for the trained models
    ("freed_by", "u4"),  # the latest sweep that freed the number, or 0
    ("revised", "i8"),  # 1 + the length of the trail at its latest change
)


@kernel
def on_offer(item: Row, now: float) -> bool:
    is_stocked = not item.withdrawn and not item.vacant
    return is_stocked and item.published <= now and not 0 < item.expires <= now


@kernel
def note_visit(item: Row, time: float) -> None:
    if item.debut == 0 or time < item.debut:
        item.debut, item.dirty = time, 1


@kernel
def is_older(item: Row, time: float) -> bool:
    """By its date of publication, or else its first visit. With neither it is new."""
    born = item.published if item.published != 0 else item.debut
    return bool(born != 0 and born < time)


def category_key(name: str) -> int:
    """A positive int32."""
    return xxh32_intdigest(name.encode()) >> 1 or 1


def set_available(item: Row, available: bool, clock: int) -> None:
    if available and item["withdrawn"]:
        item["stocked_at"] = clock
    elif not available and not item["withdrawn"]:
        item["stocked_for"] += clock - item["stocked_at"]
    item["withdrawn"] = not available


def content_vector(title: str, categories: Sequence[str], embedding: Sequence[float]) -> Array:
    """A unit vector from a supplied embedding, or else from categories and title words.

    Each token or dimension has a fixed random direction, so angles are roughly kept.
    """
    if any(embedding):
        values = np.array(embedding) / max(map(abs, embedding))
        if len(values) <= FACTORS:
            return _unit(np.pad(values, (0, FACTORS - len(values))))
        return _unit(values @ _projection(len(values)))
    words = _directions(re.findall(r"\w+", title.casefold())).sum(axis=0)
    kinds = _directions([f"/{name}" for name in categories]).sum(axis=0)
    return _unit(_unit(words) + _unit(kinds))


def _directions(tokens: Sequence[str]) -> Array:
    digests = b"".join(xxh3_128_digest(token.encode()) for token in tokens)
    bits = np.unpackbits(np.frombuffer(digests, np.uint8)).reshape(len(tokens), 128)
    return bits[:, :FACTORS] * 2.0 - 1.0


@lru_cache(maxsize=8)
def _projection(dimensions: int) -> Array:
    return _directions([f"#{dimension}" for dimension in range(dimensions)])


def _unit(vector: Array) -> Array:
    return vector / (float(vector @ vector) ** 0.5 or 1.0)
