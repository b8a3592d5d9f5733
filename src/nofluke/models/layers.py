"""Layers for a group of replicates. Activations are [replicates, features, ..., rows].

Each is built, named and initialised like its stock twin, for one replicate, and is called with a
leading replicate axis on its parameters. With rows last, even a 4-wide layer fills the processor's
vector registers.
"""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Literal

import torch
from torch import Tensor, nn

from nofluke.training.native import Drop

Activation = Literal["relu", "gelu", "silu", "tanh"]
ACTIVATIONS: dict[Activation, Callable[[Tensor], Tensor]] = {
    "relu": torch.relu,
    "gelu": nn.functional.gelu,
    "silu": nn.functional.silu,
    "tanh": torch.tanh,
}


def linear(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return torch.baddbmm(bias.unsqueeze(-1), weight, x.flatten(2)).unflatten(2, x.shape[2:])


class Linear(nn.Linear):
    def forward(self, x: Tensor) -> Tensor:
        return linear(x, self.weight, self.bias)


class LayerNorm(nn.LayerNorm):
    def forward(self, x: Tensor) -> Tensor:
        flat = x.flatten(2)
        centred = flat - flat.mean(1, keepdim=True)
        scaled = centred * ((centred * centred).mean(1, keepdim=True) + self.eps).rsqrt()
        return torch.addcmul(self.bias.unsqueeze(-1), scaled, self.weight.unsqueeze(-1)).view(x.shape)


class Embedding(nn.Embedding):
    def forward(self, tokens: Tensor) -> Tensor:
        """[replicates, ...] tokens to [replicates, width, ...]."""
        places = tokens.flatten(1).unsqueeze(1).expand(-1, self.embedding_dim, -1)
        return self.weight.mT.gather(2, places).unflatten(2, tokens.shape[1:])


class Dense(nn.Module):
    """Linear layers of the given widths, with an activation and dropout between them."""

    def __init__(self, widths: Sequence[int], activation: Activation, rate: float = 0.0) -> None:
        super().__init__()
        self.layers = nn.ModuleList(Linear(*pair) for pair in pairwise(widths))
        self.activation, self.rate = activation, rate

    def forward(self, x: Tensor, dropout: Drop) -> Tensor:
        *hidden, last = self.layers
        for layer in hidden:
            x = dropout(ACTIVATIONS[self.activation](layer(x)), self.rate)
        return last(x)
