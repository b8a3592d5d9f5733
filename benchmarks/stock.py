"""The published models in stock PyTorch, for one replicate: peers for the benchmarks, references for the tests."""

import math

import torch
from torch import nn


class StockTransformer(nn.Module):
    def __init__(self, features=6, width=4, heads=2, feedforward=10, layers=2, dropout=0.1):
        super().__init__()
        self.weight = nn.Parameter(torch.empty(features, width).uniform_(-0.01, 0.01))
        self.bias = nn.Parameter(torch.zeros(features, 1))
        values = features * width
        self.register_buffer("ramp", (torch.arange(values) * 0.01 / values).view(features, width), persistent=False)
        layer = nn.TransformerEncoderLayer(width, heads, feedforward, dropout, batch_first=True)
        self.encoder = nn.TransformerEncoder(layer, layers, enable_nested_tensor=False)
        self.head = nn.Sequential(nn.Linear(values, 10), nn.Tanh(), nn.Linear(10, 10), nn.Tanh(), nn.Linear(10, 1))

    def forward(self, x):
        tokens = x.unsqueeze(-1) * self.weight + self.bias + self.ramp
        return self.head(self.encoder(tokens).flatten(1)).squeeze(-1)


class StockForecaster(nn.Module):
    """With the skew weighting."""

    def __init__(self, width, channels=1, window=1):
        super().__init__()
        self.width, self.window = width, window
        self.lift, self.readout = nn.Linear(channels, width), nn.Linear(width, channels)
        for parameter in self.parameters():
            nn.init.normal_(parameter)
        free = width * (width - 1) // 2
        self.entries = nn.Parameter(torch.empty(free).uniform_(-1, 1) * math.sqrt(6 / free))
        self.below = tuple(torch.tril_indices(width, width, -1))

    def forward(self, x):
        z = self.lift(x).tanh().mT
        lower = z.new_zeros(self.width, self.width).index_put(self.below, self.entries)
        c, identity = z.mT @ (lower - lower.T) @ z, torch.eye(x.shape[1])
        mixing = torch.linalg.solve(identity + c, identity - c, left=False)
        return self.readout((z @ mixing).mT[:, -self.window :])


def stock_lstm(inputs, steps, channels):
    from keras import Input, Sequential, layers

    recurrent = [layers.LSTM(128), layers.RepeatVector(steps), layers.LSTM(128, return_sequences=True)]
    return Sequential([Input((inputs, 1)), *recurrent, layers.Dense(channels)])
