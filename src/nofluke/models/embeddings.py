"""Ways to turn [rows, features] numbers into [rows, tokens, width] tokens."""

import torch
from torch import Tensor, nn


class LinearTokens(nn.Module):
    """A token for each feature, x·w + b, with a vector w and a scalar b of its own."""

    def __init__(self, features: int, width: int, scale: float) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(features, width).uniform_(-scale, scale))
        self.bias = nn.Parameter(torch.zeros(features, 1))

    def forward(self, x: Tensor) -> Tensor:
        return x.unsqueeze(-1) * self.weight + self.bias


class PeriodicTokens(nn.Module):
    """A token for each feature: sines and cosines of it, at learnt frequencies of its own."""

    def __init__(self, features: int, width: int) -> None:
        super().__init__()
        self.frequencies = nn.Parameter(torch.randn(features, width // 2))

    def forward(self, x: Tensor) -> Tensor:
        angles = x.unsqueeze(-1) * self.frequencies
        return torch.cat([angles.sin(), angles.cos()], dim=-1)


class RepeatedTokens(nn.Module):
    """No embedding: each feature's value fills its token."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.width = width

    def forward(self, x: Tensor) -> Tensor:
        return x.unsqueeze(-1).expand(-1, -1, self.width)


class PooledTokens(nn.Linear):
    """Fewer tokens than features, each a linear map of them all, since attention's cost is quadratic."""

    def __init__(self, features: int, width: int, tokens: int) -> None:
        super().__init__(features, tokens * width)
        self.width = width

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x).unflatten(-1, (-1, self.width))
