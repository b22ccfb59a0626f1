"""The latest counted interactions, in order: what the retrained models learn from.

It is state like any other, so it is already free of repeats, capped events and forgotten users,
and it does not depend on how much of the log is left.
"""

from tidefeed.models.kernels import Array, Row, kernel, row_type
from tidefeed.models.online import past
from tidefeed.models.online.users import TRAITS

STEPS = 2**21
FOOTSTEP = row_type(("deed", "u1"), ("owner", "u4"), ("item", "i4"), ("traits", "u2", TRAITS))


@kernel
def learn(trail: Array, totals: Row, user: Row, step: Row) -> None:
    row = trail[totals.footsteps % len(trail)]
    row.owner, row.item, row.deed, row.dirty = user.serial, step.item, past.deed_of(step), 1
    for index in range(TRAITS):
        row.traits[index] = user.traits[index]
    totals.footsteps += 1
