"""Ways to turn [replicates, features, rows] numbers into [replicates, width, tokens, rows] tokens."""

import torch
from torch import Tensor, nn

from nofluke.models.layers import Linear


class LinearTokens(nn.Module):
    """A token for each feature, x·w + b, with a vector w and a scalar b of its own."""

    def __init__(self, features: int, width: int, scale: float) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(width, features).uniform_(-scale, scale))
        self.bias = nn.Parameter(torch.zeros(1, features))

    def forward(self, x: Tensor) -> Tensor:
        return torch.addcmul(self.bias.unsqueeze(-1), x.unsqueeze(1), self.weight.unsqueeze(-1))


class PeriodicTokens(nn.Module):
    """A token for each feature: sines and cosines of it, at learnt frequencies of its own."""

    def __init__(self, features: int, width: int) -> None:
        super().__init__()
        self.frequencies = nn.Parameter(torch.randn(width // 2, features))

    def forward(self, x: Tensor) -> Tensor:
        angles = x.unsqueeze(1) * self.frequencies.unsqueeze(-1)
        return torch.cat([angles.sin(), angles.cos()], dim=1)


class RepeatedTokens(nn.Module):
    """No embedding: each feature's value fills its token."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.width = width

    def forward(self, x: Tensor) -> Tensor:
        return x.unsqueeze(1).expand(-1, self.width, -1, -1)


class PooledTokens(Linear):
    """Fewer tokens than features, each a linear map of them all, since attention's cost is quadratic."""

    def __init__(self, features: int, width: int, tokens: int) -> None:
        super().__init__(features, width * tokens)
        self.width = width

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x).unflatten(1, (self.width, -1))
