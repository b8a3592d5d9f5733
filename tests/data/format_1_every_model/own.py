"""A user's task, encoding and models."""

import numpy as np
import torch
from torch import nn

from nofluke import PositionalEncoding


def tokens(rng, rows):
    inputs = rng.integers(4, size=(rows, 5))
    return inputs, np.roll(inputs, 1, axis=1), np.arange(5) < rng.integers(3, 6, size=(rows, 1))


def vectors(rng, rows):
    inputs = rng.normal(size=(rows, 4, 2))
    return inputs, inputs[:, :, 0].sum(1) > 0, np.arange(4) < rng.integers(2, 5, size=(rows, 1))


class Relative(PositionalEncoding):
    def angles(self, length, head_width):
        return torch.arange(length)[:, None] * torch.linspace(1, 0.1, head_width // 2)

    def bias(self, length, heads):
        distance = torch.arange(length)[:, None] - 2 * torch.arange(length)
        return -distance.abs() * torch.arange(1, heads + 1)[:, None, None] / 8


def stacked(inputs, outputs):
    return nn.Sequential(nn.Linear(inputs, 3), nn.Tanh(), nn.Linear(3, outputs))


def normalised(inputs, outputs):
    return nn.Sequential(nn.Linear(inputs, 3), nn.BatchNorm1d(3), nn.ReLU(), nn.Linear(3, outputs))


def in_keras(input_shape, outputs):
    from keras import Input, Sequential, layers

    hidden = [layers.Flatten(), layers.Dense(3), layers.BatchNormalization(), layers.Dropout(0.1)]
    return Sequential([Input(input_shape), *hidden, layers.Dense(outputs, "softmax")])


def fit_predict(train, test_inputs, seed):
    return train[1][((test_inputs[:, None] - train[0]) ** 2).sum(-1).argmin(1)]
