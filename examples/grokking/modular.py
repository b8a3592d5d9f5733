"""Modular addition, on which Power and others (2022) saw networks generalise long after they had memorised."""

import numpy as np
from torch import Tensor, nn


def addition(modulus):
    """Every pair of numbers. The function has no `rows` argument, so nofluke splits the whole set."""
    pairs = np.indices((modulus, modulus)).reshape(2, -1).T
    return pairs, pairs.sum(axis=1) % modulus


class Adder(nn.Module):
    def __init__(self, vocabulary: int, outputs: int, embedding: int = 24, width: int = 64) -> None:
        super().__init__()
        self.embedding = nn.Embedding(vocabulary, embedding)
        self.layers = nn.Sequential(nn.Linear(2 * embedding, width), nn.ReLU(), nn.Linear(width, outputs))

    def forward(self, pairs: Tensor) -> Tensor:
        return self.layers(self.embedding(pairs).flatten(1))
