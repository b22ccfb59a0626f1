"""Disjoint pools for a page's first slots, such that any draw of one from each obeys the rules."""

from collections import Counter
from collections.abc import Hashable, Mapping

from tidefeed.serving.page import Entry, Page

Group = tuple[str, Hashable]


def deal(
    page: Page, caps: Mapping[str, int], spare: list[Entry], slots: int, size: int
) -> list[list[Entry]]:
    """A pool for every position. Those of pins, and those after the first `slots`, hold one item.

    Pools shrink where the page could not otherwise be filled.
    """
    for tried in range(size, 1, -1):
        if pools := _deal(page, caps, spare, slots, tried):
            return pools
    return [[entry] for entry in page.finished()]


def _deal(
    page: Page, caps: Mapping[str, int], spare: list[Entry], slots: int, size: int
) -> list[list[Entry]] | None:
    entries, pinned = page.finished(), {entry.item_id for _, entry in page.pinned}
    pools: list[list[Entry]] = [[] for _ in entries]
    # A pool counts once towards the cap of each group that it might put on the page.
    groups: list[set[Group]] = [set() for _ in entries]
    held = Counter[Group]()

    def add(position: int, entry: Entry) -> None:
        held.update(set(page.groups(entry.number)) - groups[position])
        groups[position].update(page.groups(entry.number))
        pools[position].append(entry)

    def add_next(position: int) -> bool:
        for index, entry in enumerate(waiting):
            new = set(page.groups(entry.number)) - groups[position]
            if all(held[group] < caps[group[0]] for group in new):
                add(position, waiting.pop(index))
                return True
        return False

    free = [position for position, entry in enumerate(entries) if entry.item_id not in pinned]
    drawn, later = [one for one in free if one < slots], [one for one in free if one >= slots]
    waiting = [entries[position] for position in later] + spare
    for position, entry in enumerate(entries):
        if position < slots or entry.item_id in pinned:
            add(position, entry)
    # The best of the rest goes to the last slot, whose usual item it is likeliest to displace.
    for position in drawn[::-1] * (size - 1):
        add_next(position)
    return pools if all(map(add_next, later)) else None
