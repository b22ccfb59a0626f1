"""The models' arrays: making them, growing them with the catalogue, and saving changed pages."""

from collections.abc import Iterator

import numpy as np

from tidefeed.models.kernels import Array
from tidefeed.models.online import features, ranker
from tidefeed.models.online.tables import LAYOUT, PER_ITEM, Tables
from tidefeed.state.store import Changes, Store

FIRST_CAPACITY = 1024
_PAGES_PER_RUN = 64


def load_tables(store: Store, items: int) -> Tables:
    capacity = _capacity_for(items)
    tables = Tables(
        **{name: np.zeros(rows or capacity, dtype) for name, (dtype, rows) in LAYOUT.items()}
    )
    ranker.initialise(tables.ranker[0], features.first_weights(), features.OPTIONAL)
    for name, table in tables._asdict().items():
        load_pages(store, name, table)
    return tables


def load_pages(store: Store, name: str, table: Array) -> None:
    pages = _pages(table)
    for number, page in store.scan(_prefix(name)):
        pages[int.from_bytes(number)] = np.frombuffer(page, np.uint8)


def has_pages(store: Store, name: str) -> bool:
    return any(store.scan(_prefix(name)))


def with_room(tables: Tables, items: int) -> Tables:
    """`tables` itself if it can hold items 1 to `items`, or else a larger copy."""
    if items < len(tables.shelf):
        return tables
    names = [name for name, (_, rows) in LAYOUT.items() if rows == PER_ITEM]
    return tables._replace(
        **{name: grown(getattr(tables, name), _capacity_for(items)) for name in names}
    )


def grown(array: Array, length: int) -> Array:
    """A longer copy, made as bytes so that the padding between fields is kept too."""
    longer = np.zeros(length, array.dtype)
    longer[: len(array)].view(np.uint8)[:] = array.view(np.uint8)
    return longer


def changed_pages(tables: Tables, items: int) -> Iterator[Changes]:
    """The pages that hold a dirty row, in small runs. Each run's flags are cleared as it is made.

    A run may be empty. Learning may go on between runs, and a later pass finds what it changes.
    """
    for name, table in tables._asdict().items():
        yield from dirty_pages(name, table, LAYOUT[name][1] or items + 1)


def dirty_pages(name: str, table: Array, rows: int) -> Iterator[Changes]:
    pages, prefix = _pages(table), _prefix(name)
    flags_by_page = table["dirty"].reshape(len(pages), -1)
    for block in dirty_blocks(table["dirty"][:rows]):
        dirty = block // flags_by_page.shape[1]
        dirty = dirty[np.diff(dirty, prepend=-1) > 0] if len(dirty) > 1 else dirty
        for start in range(0, len(dirty) or 1, _PAGES_PER_RUN):
            run = dirty[start : start + _PAGES_PER_RUN]
            flags_by_page[run] = 0
            yield [(prefix + page.to_bytes(4), pages[page].tobytes()) for page in run.tolist()]


def dirty_blocks(flags: Array) -> Iterator[Array]:
    """The dirty rows of one block after another. Each is searched in well under a millisecond."""
    block = 2**16 if flags.strides[0] <= 64 else 2**13
    for start in range(0, len(flags), block):
        yield start + np.flatnonzero(flags[start : start + block])


def _pages(table: Array) -> Array:
    """The table as rows of bytes, each a power of two of its rows and about 4 KiB at most."""
    rows = min(1 << max((4096 // table.itemsize).bit_length() - 1, 0), len(table) & -len(table))
    return table.view(np.uint8).reshape(-1, rows * table.itemsize)


def _prefix(name: str) -> bytes:
    return b"t%b/" % name.encode()


def _capacity_for(items: int) -> int:
    return max(FIRST_CAPACITY, 1 << items.bit_length())
