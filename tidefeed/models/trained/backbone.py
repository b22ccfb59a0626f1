"""The transformer that `sasrec` and `bert4rec` share.

The forward pass for one context, with the names of `Weights.arrays` and `Weights.metadata`.
`LN(x, p)` is a layer norm (epsilon 1e-5) with `p.weight` and `p.bias`, and `A(x, p)` is
`p.weight @ x + p.bias`. The inputs x[0], x[1], ... are, in this order:

1. with `two_tower`, `user_tokens[t]` for each non-zero t among the user's first 8 tokens;
2. for each of the last `length` distinct items, oldest first,
   `sqrt(width) * item vector + backbone.actions[the latest action on it]`;
3. for `bert4rec` or with `two_tower`, `backbone.marker`: the mask, or the summary token.

Each block b = `backbone.blocks.N` then does, for every position i:

    q, k, v = the thirds of A(LN(x, b.attention_norm), b.qkv), each cut into `heads` slices
    s[h, i, j] = <q[i, h], k[j, h]> / sqrt(width / heads)
                 + b.distance_bias[h, length + clip(i - j, -length, length)]
    a[i, h] = sum over j of softmax_j(s[h, i, j]) * v[j, h]       j <= i for `sasrec`
    x[i] += A(a[i], b.out)
    x[i] += A(relu(A(LN(x[i], b.feed_norm), b.up)), b.down)

The query is `LN(x[last], backbone.norm)`. Its dot product with an item's vector is that item's
logit. Positions enter by their distance alone, so the last one reads alike at any length.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from tidefeed.models.trained.corpus import ACTION_COUNT
from tidefeed.models.trained.layers import dropout, pad_rows
from tidefeed.models.trained.options import SequenceOptions

INPUT_DROPOUT = 0.4
DROPOUT = 0.2


class Backbone(nn.Module):
    def __init__(self, options: SequenceOptions) -> None:
        super().__init__()
        self.actions = nn.Parameter(torch.zeros(ACTION_COUNT, options.width))
        self.marker = nn.Parameter(0.1 * torch.randn(options.width))
        self.blocks = nn.ModuleList(Block(options) for _ in range(options.blocks))
        self.norm = nn.LayerNorm(options.width)

    def forward(self, inputs: Tensor, distances: Tensor, reads: Tensor) -> Tensor:
        """Inputs [slots, width] to queries [reads, width]. See `Packed` for the other two."""
        states = dropout(inputs, INPUT_DROPOUT, self.training)
        for block in self.blocks:
            states = block(states, distances, pad_rows(reads) if block is self.blocks[-1] else None)
        queries: Tensor = self.norm(states)[: len(reads)]
        return queries


class Block(nn.Module):
    def __init__(self, options: SequenceOptions) -> None:
        super().__init__()
        width, self.heads = options.width, options.heads
        self.attention_norm, self.feed_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.up, self.down = nn.Linear(width, 2 * width), nn.Linear(2 * width, width)
        # The heads start with different reaches, from the whole context to the last few items.
        slopes = torch.linspace(0.25, 1.5, self.heads)[:, None]
        gaps = torch.arange(-options.length, options.length + 1)
        self.distance_bias = nn.Parameter(-slopes * gaps.abs().clamp(min=1).log())

    def forward(self, states: Tensor, distances: Tensor, reads: Tensor | None) -> Tensor:
        qkv = self.qkv(self.attention_norm(states))
        with torch.autocast("cpu", enabled=False):  # products this small are quicker in float32
            attended = self._attend(qkv.float(), distances)
        if reads is not None:
            states, attended = states.index_select(0, reads), attended.index_select(0, reads)
        states = states + dropout(self.out(attended), DROPOUT, self.training)
        fed = self.down(self.up(self.feed_norm(states)).relu())
        return states + dropout(fed, DROPOUT, self.training)

    def _attend(self, qkv: Tensor, distances: Tensor) -> Tensor:
        rows, slots, _ = distances.shape
        # Each is [heads, rows, slots, width / heads].
        q, k, v = qkv.view(rows, slots, 3, self.heads, -1).permute(2, 3, 0, 1, 4)
        table = functional.pad(self.distance_bias, (0, 1), value=-torch.inf)
        bias = table.gather(1, distances.view(1, -1).expand(self.heads, -1))
        logits = torch.add(bias.view(-1, rows, slots, slots), q @ k.mT, alpha=q.shape[-1] ** -0.5)
        attended: Tensor = logits.softmax(dim=-1) @ v
        return attended.permute(1, 2, 0, 3).reshape(rows * slots, -1)
