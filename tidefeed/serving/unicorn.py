"""UniCoRn (Nandy et al., 2021): one list in which each producer is ranked by its own variant."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from itertools import zip_longest
from typing import Generic, NamedTuple, TypeVar

Entry = TypeVar("Entry", bound=Hashable)


class Split(NamedTuple, Generic[Entry]):
    producer_of: Callable[[Entry], str]
    is_treated: Callable[[str], bool]
    treated_share: float


def blend(
    control: Sequence[Entry],
    treatment: Sequence[Entry],
    split: Split[Entry],
    mixing: float,
    random: Callable[[], float],
) -> Iterator[Entry]:
    """Merge two rankings. An item that its own variant does not rank is left out.

    A control item is open to being moved with the chance `mixing`, and else keeps its position.
    """
    kept = {
        item
        for item in (control if mixing < 1 else ())
        if not split.is_treated(split.producer_of(item)) and random() >= mixing
    }
    mixed = (item for item in _by_own_rank(control, treatment, split, random) if item not in kept)
    for item in control:
        if (placed := item if item in kept else next(mixed, None)) is not None:
            yield placed
    yield from mixed


def _by_own_rank(
    control: Sequence[Entry],
    treatment: Sequence[Entry],
    split: Split[Entry],
    random: Callable[[], float],
) -> Iterator[Entry]:
    # For each producer, how many more of its items the treatment has ranked so far.
    lead: Counter[str] = Counter()
    for ours, theirs in zip_longest(control, treatment):
        claims, producers = [], []
        for item, wants_treated in ((ours, False), (theirs, True)):
            if item is not None:
                producers.append(split.producer_of(item))
                claims += [item] * (split.is_treated(producers[-1]) == wants_treated)
        if len(claims) == 2:
            chance = control_first(split.treated_share, lead[producers[0]], lead[producers[1]])
            claims = claims if random() < chance else claims[::-1]
        yield from claims
        if len(producers) == 2:
            lead[producers[0]] -= 1
            lead[producers[1]] += 1


def control_first(treated_share: float, control_lead: int, treated_lead: int) -> float:
    """The chance that the control item wins a tie, such that a rank is worth the same in each arm.

    It solves E[position of x | x is control] = E[position of y | y is treated], for x and y of
    the same rank. Only the items of their two producers count differently on the two sides.
    A fair coin would favour the larger arm. Past 0 or 1, no chance can make up the difference.
    """
    return treated_share * (1 - control_lead) - (1 - treated_share) * treated_lead
