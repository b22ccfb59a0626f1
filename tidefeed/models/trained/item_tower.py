"""Item vectors in torch. `content.item_vectors` computes the same in numpy."""

import torch
from torch import Tensor, nn

from tidefeed.models.trained import content
from tidefeed.models.trained.corpus import Array, Corpus
from tidefeed.models.trained.tables import look_up, new_table, sum_tokens

ID_DROPOUT = 0.1
FIRST_SPREAD = 0.03


class ItemTower(nn.Module):
    """An item's vector is e / |e|, where

        e = ids[item] + sum of tokens[t] / sqrt(number of tokens) + projection @ unit embedding

    and the two-tower form adds `down @ relu(up @ e)` to e. An item that training never read has
    a zero id row, so its content alone places it.
    """

    def __init__(self, corpus: Corpus, width: int, mlp: bool = False) -> None:
        super().__init__()
        self._tokens, self._embeddings = corpus.item_tokens, corpus.item_embeddings
        self._mlp = mlp
        self.ids = new_table(corpus.item_count + 1, width)
        if self._tokens is not None:
            self.tokens = new_table(content.VOCABULARY, width)
        if self._embeddings is not None:
            self.projection = nn.Linear(self._embeddings.shape[1], width, bias=False)
            nn.init.zeros_(self.projection.weight)
        if self._mlp:
            self.up = nn.Linear(width, 2 * width, bias=False)
            self.down = nn.Linear(2 * width, width, bias=False)
            nn.init.zeros_(self.down.weight)

    def forward(self, items: Array) -> Tensor:
        with torch.autocast("cpu", enabled=False):  # a new shape on every step; see `SIZE_STEP`
            total = torch.add(*self.parts(items))
            if self._mlp:
                total = total + self.down(self.up(total).relu())
        return total * total.square().sum(1, keepdim=True).clamp(content.SMALLEST_NORM**2).rsqrt()

    def parts(self, items: Array) -> tuple[Tensor, Tensor]:
        """The items' id rows, and what their content adds."""
        rows = self._tensor(items)
        if self.training:
            self._admit(rows)
        ids = look_up(self.ids, rows)
        if not (parts := self._content(items)):
            return ids, torch.zeros_like(ids)
        described = torch.stack(parts).sum(dim=0)
        if self.training:
            # Hiding some ids teaches content to stand alone, as it must for a new item.
            hidden = torch.rand_like(ids[:, :1]) < ID_DROPOUT
            ids = ids * ~(hidden & (described.norm(dim=1, keepdim=True) > FIRST_SPREAD))
        return ids, described

    @torch.no_grad()
    def _admit(self, rows: Tensor) -> None:
        """An id row starts when training first reads it, so no untrained noise is served."""
        fresh = rows[self.ids.index_select(0, rows).abs().sum(dim=1) == 0]
        self.ids[fresh] = self.ids.new_empty(len(fresh), self.ids.shape[1]).normal_(0, FIRST_SPREAD)

    def _content(self, items: Array) -> list[Tensor]:
        parts = []
        if self._tokens is not None:
            parts.append(sum_tokens(self.tokens, self._tokens[items]))
        if self._embeddings is not None:
            parts.append(self.projection(self._tensor(content.unit(self._embeddings[items]))))
        return parts

    def _tensor(self, array: Array) -> Tensor:
        return torch.as_tensor(array, device=self.ids.device)
