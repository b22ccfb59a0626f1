"""The window of recent event ids: a ring of their hashes, and a hash table over the ring."""

import numpy as np

from tidefeed.models.kernels import Array, kernel, row_type, u64

PAGE = 512
PAGES = 2048  # a window of 1,048,576 ids
ID_PAGE = row_type(("hashes", "u8", PAGE))


def empty_index(pages: int = PAGES) -> Array:
    """Open addressing, at most half full. It is rebuilt from the ring and never stored."""
    return np.zeros(2 * pages * PAGE, np.uint64)


@kernel
def _place(index: Array, key: int) -> int:
    mask = len(index) - 1
    place = int(np.int64(key & u64(mask)))
    while index[place] != 0 and index[place] != key:
        place = (place + 1) & mask
    return place


@kernel
def _remove(index: Array, key: int) -> None:
    """Delete `key`, and re-insert the run after it so that no probe ends at the hole."""
    place = _place(index, key)
    index[place] = 0
    place = (place + 1) & (len(index) - 1)
    while index[place] != 0:
        moved, index[place] = index[place], 0
        index[_place(index, moved)] = moved
        place = (place + 1) & (len(index) - 1)


@kernel
def rebuild_index(ring: Array, index: Array) -> None:
    for page in ring:
        for key in page.hashes:
            if key != 0:
                index[_place(index, key)] = key


@kernel
def mark_fresh(ring: Array, index: Array, all_totals: Array, rows: Array, fresh: Array) -> int:
    """Set `fresh` for each row whose event is new, remember its id, and count the repeats.

    The later rows of an impression follow its first.
    """
    totals, repeats, is_fresh = all_totals[0], 0, True
    for number in range(len(rows)):
        key = rows[number].event
        if rows[number].position <= 1:
            is_fresh = key == 0 or index[_place(index, key)] == 0
            repeats += not is_fresh
            if is_fresh and key != 0:
                page, entry = ring[totals.event_ids // PAGE % len(ring)], totals.event_ids % PAGE
                if page.hashes[entry] != 0:
                    _remove(index, page.hashes[entry])
                page.hashes[entry], page.dirty = key, 1
                index[_place(index, key)] = key
                totals.event_ids += 1
        fresh[number] = is_fresh
    return repeats
