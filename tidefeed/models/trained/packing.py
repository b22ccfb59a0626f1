"""Windows as the backbone's input: several to a row, so that little of a batch is padding."""

from typing import NamedTuple

import numpy as np

from tidefeed.models.trained.corpus import Array
from tidefeed.models.trained.histories import NOWHERE, Histories
from tidefeed.models.trained.samplers import Windows

USER_TOKENS = 8
_NARROWEST_ROW = 24


class Form(NamedTuple):
    length: int
    causal: bool
    two_tower: bool

    @property
    def hidden(self) -> int:
        """The entry of `Packed.distances` for a pair that does not attend."""
        return 2 * self.length + 1


class Packed(NamedTuple):
    """A slot is a position in the flattened [rows, width] grid."""

    places: Array  # the events that are read, and their slots
    event_slots: Array
    user_tokens: Array
    user_slots: Array
    read_slots: Array  # where each asked item is predicted, in the order of `Windows.asked`
    distances: Array  # [rows, width, width]: length + query's position - key's, or `hidden`


def pack(histories: Histories, windows: Windows, form: Form) -> Packed:
    """Lay each window out as user tokens, then a marker and an event for each column."""
    tokens = _user_tokens(histories, windows, form)
    events, markers = _events_and_markers(windows, form)
    present = _interleave(tokens > 0, markers, events)
    # A causal model's markers only look on, so that one window can hold many of them.
    visible = _interleave(tokens > 0, markers & (not form.causal), events)
    starts, shape = _place_in_rows(present.sum(axis=1))
    slots = starts[:, None] + present.cumsum(axis=1) - 1
    user_slots, marker_slots, event_slots = (
        slots[:, : tokens.shape[1]],
        slots[:, tokens.shape[1] :: 2],
        slots[:, tokens.shape[1] + 1 :: 2],
    )
    return Packed(
        places=windows.places[events],
        event_slots=event_slots[events],
        user_tokens=tokens[tokens > 0].astype(np.int64),
        user_slots=user_slots[tokens > 0],
        # Where there is no marker, its slot is that of the event before.
        read_slots=marker_slots[windows.asked],
        distances=_distances(slots, present, visible, shape, form),
    )


def _user_tokens(histories: Histories, windows: Windows, form: Form) -> Array:
    table = histories.corpus.user_tokens
    if table is None or not form.two_tower:
        return np.zeros((len(windows.places), 0), np.int64)
    return table[histories.users[windows.places[:, -1]], :USER_TOKENS]


def _events_and_markers(windows: Windows, form: Form) -> tuple[Array, Array]:
    events = windows.places != NOWHERE
    if not form.causal:
        return events & ~windows.asked, windows.asked
    events[:, -1] = False
    # With no context, only a marker gives the prediction a slot.
    return events, windows.asked & (form.two_tower | ~events.any(axis=1, keepdims=True))


def _interleave(tokens: Array, markers: Array, events: Array) -> Array:
    return np.hstack([tokens, np.stack([markers, events], axis=2).reshape(len(events), -1)])


def _place_in_rows(sizes: Array) -> tuple[Array, tuple[int, int]]:
    """Each window's first slot, and the grid's shape. Best fit, the longest window first."""
    width = max(int(sizes.max()), _NARROWEST_ROW)
    waiting: list[list[int]] = [[] for _ in range(width + 1)]
    for window, size in enumerate(sizes.tolist()):
        waiting[size].append(window)
    starts, rows, left = np.zeros(len(sizes), np.int64), 0, len(sizes)
    while left:
        rows, room = rows + 1, width
        size = width
        while size:
            while waiting[size] and size <= room:
                starts[waiting[size].pop()] = rows * width - room
                room, left = room - size, left - 1
            size = min(size - 1, room)
    return starts, (rows, width)


def _distances(
    slots: Array, present: Array, visible: Array, shape: tuple[int, int], form: Form
) -> Array:
    def spread(values: Array, padding: int) -> Array:
        grid = np.full(shape[0] * shape[1], padding, np.int16)
        grid[slots[present]] = values
        return grid.reshape(shape)

    windows = spread(present.nonzero()[0], -1)
    positions = spread((visible.cumsum(axis=1) - visible)[present], 0)
    attends = windows[:, :, None] == windows[:, None, :]
    attends &= spread(visible[present], 0).astype(bool)[:, None, :]
    if form.causal:
        attends &= np.tri(shape[1], dtype=bool)
    attends |= np.eye(shape[1], dtype=bool)
    gaps = (positions[:, :, None] - positions[:, None, :]).clip(-form.length, form.length)
    return np.where(attends, gaps + form.length, form.hidden)
