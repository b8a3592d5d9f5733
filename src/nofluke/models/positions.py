"""How a Transformer is told where each token stands."""

import torch
from torch import Tensor


class PositionalEncoding:
    """Tells the built-in Transformer where each token stands. Override any of the three methods.

    Each returns a tensor or None. Its arguments are `length`, the number of positions in the rows at hand,
    and one of `width`, the size of a token; `head_width`, that size over the heads; or `heads`, their number.

    >>> class Alibi(PositionalEncoding):
    ...     def bias(self, length, heads):
    ...         distance = (torch.arange(length)[:, None] - torch.arange(length)).abs()
    ...         return -distance * 2.0 ** -torch.arange(1, heads + 1)[:, None, None]
    """

    dropout = 0.0  # applied after `added`

    def added(self, length: int, width: int) -> Tensor | None:
        """[length, width], added to the tokens."""
        return None

    def angles(self, length: int, head_width: int) -> Tensor | None:
        """[length, head_width / 2]. Feature i of each query and key turns with feature i + head_width / 2."""
        return None

    def bias(self, length: int, heads: int) -> Tensor | None:
        """[heads, queries, keys], added to the attention scores."""
        return None


class Ramp(PositionalEncoding):
    """Rises from 0 towards 0.01 over all the values of a row."""

    def added(self, length: int, width: int) -> Tensor:
        return (torch.arange(length * width) * (0.01 / (length * width))).view(length, width)


class Sinusoidal(PositionalEncoding):
    dropout = 0.01

    def added(self, length: int, width: int) -> Tensor:
        angles = torch.arange(length)[:, None] * 10_000.0 ** (-torch.arange(0, width, 2) / width)
        return torch.stack([angles.sin(), angles.cos()], dim=-1).flatten(1)[:, :width]


class RowIndexed(Sinusoidal):
    """The sinusoidal table looked up by a row's place in its batch, which is 0 when predicting."""


ENCODINGS: dict[str, type[PositionalEncoding]] = {
    "none": PositionalEncoding,
    "ramp": Ramp,
    "sinusoidal": Sinusoidal,
    "row_indexed": RowIndexed,
    "learned": PositionalEncoding,  # the network holds the table
}
