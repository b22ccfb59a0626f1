"""Taking retired items out of every table, so that their numbers can pass to new ones.

A table that holds item numbers needs a line in `vacate`. Users on disk cannot be reached then, so
each number notes the sweep that last freed it, and a user catches up on being loaded.
"""

import numpy as np

from tidefeed.models.kernels import Array, blank_rows, kernel
from tidefeed.models.online import cohorts
from tidefeed.models.online.crowd import Crowd
from tidefeed.models.online.tables import LAYOUT, PER_ITEM, Tables

_ROWS_AT_ONCE = 2**14


def vacate(tables: Tables, numbers: Array, sweep: int) -> None:
    totals, gone = tables.totals[0], np.zeros(len(tables.shelf), np.bool_)
    gone[numbers] = True
    for name, table in tables._asdict().items():
        if LAYOUT[name][1] == PER_ITEM:
            blank_rows(table, numbers)
    tables.shelf["vacant"][numbers], tables.content["freed_by"][numbers] = True, sweep
    totals["restricted"] = True

    lists = tables.neighbours[: totals["items"] + 1]
    _close_up(gone, lists["dirty"], lists["items"], lists["priorities"], lists["counts"])
    _close_up(gone, tables.boards["dirty"], tables.boards["items"], tables.boards["keys"])
    leaders = (tables.cohorts[name][:, cohorts.ITEMS] for name in ("ids", "priorities", "counts"))
    _close_up(gone, tables.cohorts["dirty"], *leaders)
    baskets = tables.baskets[: totals["baskets"] + 1]
    changed = _close_up(gone, baskets["dirty"], baskets["items"])
    baskets["size"][changed] = np.count_nonzero(baskets["items"][changed], axis=1)

    shared = tables.shared_factors[0]
    shared["echoes"][gone[shared["echoes"]]], shared["dirty"] = 0, 1
    trail, lessons = tables.trail[: totals["footsteps"]], tables.lessons
    blank_rows(trail, np.flatnonzero(gone[trail["item"]]))
    mentions = gone[lessons["items"]].any(axis=1) | gone[lessons["recent"]].any(axis=1)
    blank_rows(lessons, np.flatnonzero(mentions))
    # These are hashed, so an item's cannot be told from the others.
    blank_rows(tables.group_arms, np.flatnonzero(tables.group_arms["key"]))


def _close_up(gone: Array, dirty: Array, items: Array, *beside: Array) -> Array:
    """Drop entries from lists that end at their first 0, keeping the order. Returns the rows."""
    changed = []
    for start in range(0, len(items), _ROWS_AT_ONCE):
        dropped = gone[items[start : start + _ROWS_AT_ONCE]]
        hit = np.flatnonzero(dropped.any(axis=1))
        rows, order = start + hit, np.argsort(dropped[hit], axis=1, kind="stable")
        for column in (items, *beside):
            entries = column[rows]
            entries[dropped[hit]] = 0
            column[rows] = entries[np.arange(len(rows))[:, None], order]
        dirty[rows] = 1
        changed.append(rows)
    return np.concatenate(changed)


@kernel
def catch_up(crowd: Crowd, first_slot: int, end_slot: int, content: Array, sweeps: int) -> None:
    """Drop these users' ties and visits to numbers that were freed since they last caught up."""
    for slot in range(first_slot, end_slot):
        user = crowd.users[slot]
        if user.sweeps == sweeps:
            continue
        ties, kept = crowd.ties[crowd.starts[slot] :], 0
        for place in range(user.ties):
            if content[ties[place].item].freed_by <= user.sweeps:
                ties[kept] = ties[place]
                kept += 1
        user.ties, kept = kept, 0
        for place in range(user.visits):
            if content[user.history[place].item].freed_by <= user.sweeps:
                user.history[kept] = user.history[place]
                kept += 1
        user.visits, user.sweeps = kept, sweeps
