"""How kernels are compiled, and the small pieces of arithmetic that they share.

Kernels take NumPy arrays and records, never allocate, and release the GIL. Items are numbered
from 1, so that a zeroed row is an empty one. A kernel that Python calls takes a record as an array
of one, because numba works out the type of a bare record afresh on every call.
"""

import math
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeAlias, TypeVar, cast

import numba
import numpy as np
from numba.core.types import unliteral
from numpy.typing import NDArray
from xxhash import xxh3_64_hexdigest

from tidefeed.models.intrinsics import LANES, dot_blocks, prefetch_byte

Array: TypeAlias = NDArray[Any]
Row: TypeAlias = Any  # one record of a structured array, passed by reference
Function = TypeVar("Function", bound=Callable[..., Any])
f32: Any = np.float32  # a bare literal would widen a loop to 64 bits
u64: Any = np.uint64

_HERE = Path(__file__).parent
_FILES = sorted(set(_HERE.rglob("*.py")) - set((_HERE / "trained").rglob("*.py")))
_SOURCES = b"".join(path.read_bytes() for path in _FILES)
_VERSION = xxh3_64_hexdigest(_SOURCES + os.environ.get("NUMBA_BOUNDSCHECK", "").encode())[:8]
# No fastmath: rounding would then depend on what was inlined where, which differs between a process
# that compiles and one that loads the cache, and their states would drift apart.
_compile = cast(Any, numba.njit)(
    cache=True,
    nogil=True,
    error_model="numpy",
    no_cfunc_wrapper=True,
    _nrt=False,  # with no allocation there is nothing to reference-count
)


def kernel(function: Function) -> Function:
    # numba's cache misses edits to callees in other files, so the name carries all the sources.
    function.__qualname__ += f"_{_VERSION}"
    dispatcher = _compile(function)
    # Left alone, numba compiles a callee again for each constant that it is called with.
    resolve = dispatcher.get_call_template
    dispatcher.get_call_template = lambda types, named: resolve(tuple(map(unliteral, types)), named)
    return cast(Function, dispatcher)


def erase_owned(table: Array, owners: Sequence[int]) -> None:
    """Blank the rows whose `owner` is one of these users' serials."""
    blank_rows(table, np.flatnonzero(np.isin(table["owner"], owners, kind="sort")))


def blank_rows(table: Array, rows: Array) -> None:
    table.view(np.uint8).reshape(-1, table.itemsize)[rows] = 0
    table["dirty"][rows] = 1


def row_type(*fields: tuple[Any, ...]) -> np.dtype[np.void]:
    """A table's row. A kernel that changes one sets `dirty`, and the next checkpoint saves it."""
    return np.dtype([("dirty", "u1"), *fields], align=True)


@kernel
def prefetch(table: Array, row: int, size: int) -> None:
    """Start loading the first `size` bytes of a row that will soon be needed."""
    for offset in range(0, size + 63, 64):
        prefetch_byte(table, row * table.itemsize + offset)


@kernel
def scramble(value: int) -> Any:
    """The SplitMix64 finaliser."""
    mixed = u64(value) + u64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ (mixed >> u64(30))) * u64(0xBF58476D1CE4E5B9)
    mixed = (mixed ^ (mixed >> u64(27))) * u64(0x94D049BB133111EB)
    return mixed ^ (mixed >> u64(31))


@kernel
def uniform(random: Array) -> float:
    """A draw from (0, 1). Advances `random`, one uint64."""
    random[0] = scramble(random[0])
    return (float(random[0] >> u64(12)) + 0.5) / 2.0**52


@kernel
def below(random: Array, bound: int) -> int:
    return int(uniform(random) * bound)


@kernel
def decay(elapsed: float, half_life: float) -> Any:
    """2^(−elapsed / half_life), floored so that products stay clear of slow subnormal floats."""
    return np.exp2(f32(max(elapsed / -half_life, -60.0)))


@kernel
def quick_log(value: float) -> Any:
    """ln(value) to within 1e-3 for a positive value, in a form that vectorises."""
    bits = f32(value).view(np.int32)
    excess = np.int32((bits & 0x7FFFFF) | 0x3F800000).view(np.float32) - f32(1)
    curve = excess * (f32(0.98745) + excess * (f32(-0.40841) + excess * f32(0.11411)))
    return f32(np.int32((bits >> 23) - 127)) * f32(math.log(2)) + curve


@kernel
def find(ids: Array, wanted: int) -> int:
    """The index of `wanted` among distinct int32 ids, or −1. With no early exit it vectorises."""
    found, key = np.int32(0), np.int32(wanted)
    for index in range(len(ids)):
        found = np.int32(found + (np.int32(index + 1) if ids[index] == key else np.int32(0)))
    return int(found) - 1


@kernel
def dot(left: Array, right: Array) -> Any:
    """Both are contiguous float32, and `right` may be the longer."""
    total = dot_blocks(left, right, len(left) // LANES)
    for index in range(len(left) // LANES * LANES, len(left)):
        total += left[index] * right[index]
    return total


@kernel
def add_scaled(target: Array, source: Array, factor: float) -> None:
    for index in range(len(target)):
        target[index] += f32(factor) * source[index]


@kernel
def add_product(sums: Array, weights: Array, rows: Array) -> None:
    """sums += Σ weights[i] × rows[i], for a multiple of 8. Spelled out, it vectorises well."""
    for i in range(0, len(weights), 8):
        a, b, c, d = weights[i], weights[i + 1], weights[i + 2], weights[i + 3]
        e, f, g, h = weights[i + 4], weights[i + 5], weights[i + 6], weights[i + 7]
        part = rows[i:]
        for at in range(len(sums)):
            low = a * part[0, at] + b * part[1, at] + c * part[2, at] + d * part[3, at]
            sums[at] += low + e * part[4, at] + f * part[5, at] + g * part[6, at] + h * part[7, at]


@kernel
def copy(target: Array, source: Array) -> None:
    for index in range(len(target)):
        target[index] = source[index]


@kernel
def scale(target: Array, factor: float) -> None:
    for index in range(len(target)):
        target[index] *= f32(factor)


@kernel
def clear(target: Array) -> None:
    for index in range(len(target)):
        target[index] = 0


@kernel
def claim(ids: Array, priorities: Array, wanted: int, amount: float) -> tuple[int, bool]:
    """Space-saving: find `wanted` in a bounded list, or give it the place of the weakest entry.

    The newcomer inherits that entry's priority, so whatever is frequent gets in and stays.
    Returns the place and whether it changed hands. Mutates `ids` and `priorities`.
    """
    place = find(ids, wanted)
    is_new = place < 0
    if is_new:
        # Non-negative floats order as their bits do; the low byte carries the index.
        weakest = np.int32(0x7FFFFFFF)
        for index in range(len(ids)):
            bits = f32(priorities[index]).view(np.int32)
            weakest = min(weakest, np.int32((bits & ~0xFF) | index))
        place = int(weakest & 0xFF)
        ids[place] = wanted
    priorities[place] += f32(amount)
    return place, is_new


STRENGTH_BANDS = 512


@kernel
def _band(strength: float) -> int:
    """Sixteen bands to each doubling, from 2^−20 up."""
    band: int = (f32(strength).view(np.int32) >> 19) - (107 << 4)
    return min(max(band, 0), STRENGTH_BANDS - 1)


@kernel
def strongest(strengths: Array, most: int, bands: Array, chosen: Array) -> int:
    """Write the indexes of up to `most` of the largest positive strengths to `chosen`, unsorted.

    Strengths within about 4% of the cut count as equal, and the earlier ones win. `bands` is
    scratch space of STRENGTH_BANDS + 8 integers, and `chosen` has a place to spare.
    Returns how many were chosen.
    """
    clear(bands)
    for index in range(len(strengths)):
        # Zeros are common. Spread over idle counters, each need not wait for the one before.
        bands[_band(strengths[index]) if strengths[index] > 0 else STRENGTH_BANDS + index % 8] += 1
    cut, room = STRENGTH_BANDS - 1, most
    while cut > 0 and bands[cut] < room:
        room -= bands[cut]
        cut -= 1
    count = 0
    for index in range(len(strengths)):
        band = _band(strengths[index])
        on_the_cut = (band == cut) & (room > 0) & (strengths[index] > 0)
        chosen[count] = index  # kept only if counted, which spares a branch that nothing predicts
        count += (band > cut) | on_the_cut
        room -= on_the_cut
    return count
