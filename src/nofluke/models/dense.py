"""A stack of linear layers, which is both the MLP and the Transformer's head."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Literal

from torch import Tensor, nn

from nofluke.training.pytorch.network import check_parameters

Activation = Literal["relu", "gelu", "silu", "tanh"]
_ACTIVATIONS = {"relu": nn.ReLU, "gelu": nn.GELU, "silu": nn.SiLU, "tanh": nn.Tanh}


class Dense(nn.Module):
    """Linear layers of the given widths, with an activation and dropout between them."""

    def __init__(self, widths: Sequence[int], activation: Activation, dropout: float = 0.0) -> None:
        super().__init__()
        check_parameters(sum((inputs + 1) * outputs for inputs, outputs in pairwise(widths)))
        self.layers = nn.ModuleList(nn.Linear(*pair) for pair in pairwise(widths))
        self.activation, self.dropout = _ACTIVATIONS[activation](), nn.Dropout(dropout)

    def forward(self, x: Tensor) -> Tensor:
        *hidden, last = self.layers
        for layer in hidden:
            x = self.dropout(self.activation(layer(x)))
        return last(x)
