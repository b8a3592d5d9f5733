"""Softmax self-attention and the encoder layer, on [replicates, width, positions, rows]."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from nofluke.models.layers import LayerNorm, Linear, linear
from nofluke.training.native import Drop

_NARROW = 4  # up to this head width, multiplying and summing beats a matrix product


class Context(NamedTuple):
    dropout: Drop
    bias: Tensor | None = None  # broadcasts to [replicates, rows, heads, queries, keys]
    angles: Tensor | None = None  # [positions, head_width / 2]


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
        attend = self._narrow if projected.shape[3] <= _NARROW else self._wide
        return self.out_proj(attend(projected, context).flatten(1, 2))

    def _narrow(self, projected: Tensor, context: Context) -> Tensor:
        # Each is [head_width, positions, heads, replicates, rows]: the last three are independent problems.
        queries, keys, values = projected.permute(1, 3, 4, 2, 0, 5).contiguous().unbind()
        if context.angles is not None:
            angles = context.angles.T[..., None, None, None]
            queries, keys = _rotate(queries, angles, 0), _rotate(keys, angles, 0)
        scores = (keys.unsqueeze(2) * (queries * len(queries) ** -0.5).unsqueeze(1)).sum(0)
        if context.bias is not None:
            scores = scores + context.bias.permute(4, 3, 2, 0, 1)
        weights = context.dropout(scores.softmax(0).movedim(3, 0), self.rate).movedim(0, 3)
        return (values.unsqueeze(2) * weights).sum(1).permute(3, 2, 0, 1, 4)

    def _wide(self, projected: Tensor, context: Context) -> Tensor:
        # Each is [replicates, rows, heads, positions, head_width].
        queries, keys, values = projected.permute(1, 0, 5, 2, 4, 3).contiguous().unbind()
        if context.angles is not None:
            queries, keys = _rotate(queries, context.angles, -1), _rotate(keys, context.angles, -1)
        scores = (queries * queries.shape[-1] ** -0.5) @ keys.mT
        if context.bias is not None:
            scores = scores + context.bias
        return (context.dropout(scores.softmax(-1), self.rate) @ values).permute(0, 2, 4, 3, 1)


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


def _rotate(x: Tensor, angles: Tensor, axis: int) -> Tensor:
    first, second = x.chunk(2, axis)
    cos, sin = angles.cos(), angles.sin()
    return torch.cat([first * cos - second * sin, first * sin + second * cos], axis)
