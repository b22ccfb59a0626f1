"""Embedding tables, of which a step reads and updates only a few rows."""

from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from tidefeed.models.trained.content import token_shares
from tidefeed.models.trained.corpus import Array

DECAY = 0.99
SHRINK = 0.1


class Table(nn.Parameter):
    """Marks a parameter for `RowOptimiser`. Row 0 stands for nothing and stays zero."""


def new_table(rows: int, width: int) -> Table:
    return Table(torch.zeros(rows, width))


def look_up(table: Tensor, rows: Tensor) -> Tensor:
    return functional.embedding(rows, table, sparse=True)


def sum_rows(rows: Tensor, indexes: Array, counts: Array, weights: Array) -> Tensor:
    """A weighted sum of `rows` for each of `counts`, which takes the next so many `indexes`."""
    starts = counts.cumsum() - counts
    at, offsets, shares = (
        torch.as_tensor(one, device=rows.device) for one in (indexes, starts, weights)
    )
    return functional.embedding_bag(at, rows, offsets, mode="sum", per_sample_weights=shares)


def sum_tokens(table: Tensor, tokens: Array) -> Tensor:
    """For each row of tokens, their sum over the root of their number."""
    distinct, indexes = np.unique(tokens[tokens > 0], return_inverse=True)
    rows = look_up(table, torch.as_tensor(distinct.astype(np.int64), device=table.device))
    counts = np.count_nonzero(tokens, axis=1)
    return sum_rows(rows, indexes, counts, np.repeat(token_shares(tokens), counts))


class RowOptimiser:
    """RMSprop with one mean square for each row: a third of Adam's memory, at a batch's cost."""

    def __init__(self, tables: Iterable[Tensor]) -> None:
        # Each row's decayed sum of mean squares, and the decayed count that divides it.
        self._states = [(table, table.new_zeros(len(table), 2)) for table in tables]

    @torch.no_grad()
    def step(self, rate: float) -> None:
        for table, state in self._states:
            if table.grad is None:
                continue
            sparse, table.grad = table.grad.coalesce(), None
            rows, gradients = sparse.indices()[0], sparse.values()
            sums = state.index_select(0, rows) * DECAY
            sums[:, 0] += gradients.square().mean(dim=1)
            sums[:, 1] += 1
            state.index_copy_(0, rows, sums)
            sizes = rate / ((sums[:, :1] / sums[:, 1:]).sqrt() + 1e-9)
            shrunk = table.index_select(0, rows).mul_(1 - rate * SHRINK)
            table.index_copy_(0, rows, shrunk.addcmul_(gradients, sizes, value=-1))
