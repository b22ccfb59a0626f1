"""A place on the page for each lasting interest that it would otherwise miss.

The ranker bets on what comes next, so it can give a whole page to the live session, by a margin
that no mild diversity overcomes. An interest is a good part of the user's past that is close to
one candidate. It is missed if nothing on the page is related to it.
"""

from tidefeed.models.kernels import Array, copy, dot, kernel
from tidefeed.models.rerank.explore import PROTECTED

SAMPLE = 12  # of the user's items
RELATED, CLOSE = 0.4, 0.65  # cosines
LEAST_SHARE = 0.2


@kernel
def cover(vectors: Array, own: Array, picks: Array) -> None:
    """Replace up to two late `picks` with candidates for missed interests. Mutates `own` too.

    `vectors` are the candidates', best first, and `own` are those of a sample of the user's items.
    """
    needed, missed = max(2.0, LEAST_SHARE * len(own)), len(own)
    spare = (0, 0)  # the last positions whose items cover nothing new
    for position, pick in enumerate(picks):
        before, missed = missed, _drop_related(own[:missed], vectors[pick])
        if missed == before and position >= PROTECTED:
            spare = (position, spare[0])
    for position in spare:
        best = _best_for(vectors, own[:missed], needed) if position and missed >= needed else -1
        if best < 0:
            return
        picks[position] = best
        missed = _drop_related(own[:missed], vectors[best])


@kernel
def _best_for(vectors: Array, own: Array, needed: float) -> int:
    for candidate in range(len(vectors)):
        close = 0
        for item in range(len(own)):
            close += dot(vectors[candidate], own[item]) > CLOSE
        if close >= needed:
            return candidate
    return -1


@kernel
def _drop_related(own: Array, vector: Array) -> int:
    """Move the rows that are not related to `vector` to the front, and count them."""
    kept = 0
    for item in range(len(own)):
        if dot(own[item], vector) < RELATED:
            copy(own[kept], own[item])
            kept += 1
    return kept
