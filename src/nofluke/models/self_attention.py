"""Softmax self-attention and the encoder layer, on [replicates, width, positions, rows]."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from nofluke.models.layers import LayerNorm, Linear, linear
from nofluke.training.native import Drop

_NARROW = 4  # up to this head width, multiplying and summing beats a matrix product


class Context(NamedTuple):
    dropout: Drop
    bias: Tensor | None = None  # broadcasts to [keys, queries, heads, replicates, rows]
    angles: Tensor | None = None  # [head_width / 2, positions]


class SelfAttention(nn.Module):
    """The twin of `nn.MultiheadAttention`."""

    def __init__(self, width: int, heads: int, rate: float) -> None:
        super().__init__()
        self.heads, self.rate = heads, rate
        self.in_proj_weight = nn.Parameter(nn.init.xavier_uniform_(torch.empty(3 * width, width)))
        self.in_proj_bias = nn.Parameter(torch.zeros(3 * width))
        self.out_proj = Linear(width, width)
        nn.init.zeros_(self.out_proj.bias)

    def forward(self, x: Tensor, context: Context) -> Tensor:
        projected = linear(x, self.in_proj_weight, self.in_proj_bias).unflatten(1, (3, self.heads, -1))
        # Each is [head_width, positions, heads, replicates, rows]: the last three are independent problems.
        queries, keys, values = projected.permute(1, 3, 4, 2, 0, 5).contiguous().unbind()
        if context.angles is not None:
            queries, keys = _rotate(queries, context.angles), _rotate(keys, context.angles)
        narrow = len(queries) <= _NARROW
        queries = queries * len(queries) ** -0.5

        if narrow:
            scores = (keys.unsqueeze(2) * queries.unsqueeze(1)).sum(0)
        else:
            scores = (_problems_first(keys).mT @ _problems_first(queries)).permute(3, 4, 0, 1, 2)
        if context.bias is not None:
            scores = scores + context.bias
        weights = context.dropout(scores.softmax(0).movedim(3, 0), self.rate).movedim(0, 3)
        if narrow:
            mixed = (values.unsqueeze(2) * weights).sum(1)
        else:
            mixed = (_problems_first(values) @ _problems_first(weights)).permute(3, 4, 0, 1, 2)
        return self.out_proj(mixed.permute(3, 2, 0, 1, 4).flatten(1, 2))


class EncoderLayer(nn.Module):
    """The twin of a post-norm `nn.TransformerEncoderLayer`."""

    def __init__(self, width: int, heads: int, feedforward: int, rate: float) -> None:
        super().__init__()
        self.rate = rate
        self.self_attn = SelfAttention(width, heads, rate)
        self.linear1, self.linear2 = Linear(width, feedforward), Linear(feedforward, width)
        self.norm1, self.norm2 = LayerNorm(width), LayerNorm(width)

    def forward(self, x: Tensor, context: Context) -> Tensor:
        x = self.norm1(x + context.dropout(self.self_attn(x, context), self.rate))
        hidden = context.dropout(self.linear1(x).relu(), self.rate)
        return self.norm2(x + context.dropout(self.linear2(hidden), self.rate))


def _problems_first(x: Tensor) -> Tensor:
    return x.permute(2, 3, 4, 0, 1).contiguous()


def _rotate(x: Tensor, angles: Tensor) -> Tensor:
    first, second = x.chunk(2)
    cos, sin = angles.cos()[..., None, None, None], angles.sin()[..., None, None, None]
    return torch.cat([first * cos - second * sin, first * sin + second * cos])
