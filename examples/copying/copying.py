"""A task and two positional encodings, on nofluke's public interface alone."""

import numpy as np
import torch

from nofluke import PositionalEncoding


def delayed_copy(rng, rows, length, delay=2, symbols=8):
    """At each position, repeat the token from `delay` steps back. Rows are up to `length` long."""
    tokens = rng.integers(symbols, size=(rows, length))
    targets = np.roll(tokens, delay, axis=1)
    targets[:, :delay] = -1  # nothing to predict yet
    real = np.arange(length) < rng.integers(length * 3 // 4, length + 1, size=(rows, 1))
    return tokens, targets, real


class Rotary(PositionalEncoding):
    """Turns queries and keys by an angle in proportion to their position (Su and others, 2021)."""

    def angles(self, length, head_width):
        return torch.arange(length)[:, None] * 10_000.0 ** (-torch.arange(0, head_width, 2) / head_width)


class Alibi(PositionalEncoding):
    """Lowers attention in proportion to distance, by another slope for each head (Press and others, 2021)."""

    def bias(self, length, heads):
        distance = (torch.arange(length)[:, None] - torch.arange(length)).abs()
        return -distance * 2.0 ** (-8 * torch.arange(1, heads + 1) / heads)[:, None, None]
