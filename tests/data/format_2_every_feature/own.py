"""A user's task and models."""

import numpy as np
from torch import nn


def tokens(rng, rows):
    inputs = rng.integers(4, size=(rows, 5))
    return inputs, np.roll(inputs, 1, axis=1), np.arange(5) < rng.integers(3, 6, size=(rows, 1))


def normalised(inputs, outputs):
    return nn.Sequential(nn.Linear(inputs, 3), nn.BatchNorm1d(3), nn.ReLU(), nn.Linear(3, outputs))


def in_keras(input_shape, outputs):
    from keras import Input, Sequential, layers

    hidden = [layers.Flatten(), layers.Dense(3), layers.BatchNormalization(), layers.Dropout(0.1)]
    return Sequential([Input(input_shape), *hidden, layers.Dense(outputs, "softmax")])


def fit_predict(train, test_inputs, seed):
    return train[1][((test_inputs[:, None] - train[0]) ** 2).sum(-1).argmin(1)]
