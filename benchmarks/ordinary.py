"""Research models as people write them, and tasks for them. None has a line for the compiler's sake."""

import numpy as np
import torch
from torch import nn
from torch.nn import functional


def vectors(rng, rows, features=32):
    x = rng.normal(size=(rows, features))
    return x, np.tanh(x[:, 0] * x[:, 1]) + np.sin(x[:, 2]) + 0.3 * rng.normal(size=rows)


def series(rng, rows, length=16, channels=4):
    x = rng.normal(size=(rows, length, channels))
    return x, x[:, -4:, 0].mean(1) + np.tanh(x[:, -1, 1]) + 0.3 * rng.normal(size=rows)


def images(rng, rows, size=8, channels=1):
    """The class is the direction of some noisy stripes."""
    classes, (y, x) = rng.integers(4, size=rows), np.mgrid[:size, :size]
    angle = (classes * np.pi / 4)[:, None, None, None]
    stripes = np.sin(x * np.cos(angle) + y * np.sin(angle) + rng.uniform(0, 7, angle.shape))
    return stripes * 3 / size + rng.normal(size=(rows, channels, size, size)), classes


def tokens(rng, rows, length=16):
    """Each target is the token before, four times out of five."""
    x = rng.integers(16, size=(rows, length))
    return x, np.where(rng.random(x.shape) < 0.8, np.roll(x, 1, axis=1), rng.integers(16, size=x.shape))


def mlp(inputs, outputs, width):
    hidden = [nn.Linear(width, width), nn.LayerNorm(width), nn.GELU(), nn.Dropout(0.1)]
    return nn.Sequential(nn.Linear(inputs, width), nn.GELU(), *hidden, nn.Linear(width, outputs))


class Recurrent(nn.Module):
    def __init__(self, inputs, outputs, kind, width, layers=1):
        super().__init__()
        self.rnn = getattr(nn, kind)(inputs, width, layers, batch_first=True)
        self.head = nn.Linear(width, outputs)

    def forward(self, x):
        return self.head(self.rnn(x)[0][:, -1])


def cnn(input_shape, outputs, width):
    def block(inputs, outputs):
        return [nn.Conv2d(inputs, outputs, 3, padding=1), nn.BatchNorm2d(outputs), nn.ReLU(), nn.MaxPool2d(2)]

    head = [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(2 * width, outputs)]
    return nn.Sequential(*block(input_shape[0], width), *block(width, 2 * width), *head)


class TemporalConvolution(nn.Module):
    def __init__(self, inputs, outputs, width):
        super().__init__()
        self.first, self.head = nn.Conv1d(inputs, width, 1), nn.Linear(width, outputs)
        self.layers = nn.ModuleList(nn.Conv1d(width, width, 3, dilation=2**n) for n in range(3))

    def forward(self, x):
        x = self.first(x.transpose(1, 2))
        for layer in self.layers:
            x = x + layer(functional.pad(x, (2 * layer.dilation[0], 0))).relu()
        return self.head(x[:, :, -1])


class GPT(nn.Module):
    def __init__(self, vocabulary, input_shape, outputs, width, heads, dropout=0.0):
        super().__init__()
        self.tokens, self.positions = nn.Embedding(vocabulary, width), nn.Embedding(input_shape[0], width)
        layer = nn.TransformerEncoderLayer(width, heads, 4 * width, dropout, "gelu", batch_first=True, norm_first=True)
        self.encoder = nn.TransformerEncoder(layer, 2, nn.LayerNorm(width), enable_nested_tensor=False)
        self.head = nn.Linear(width, outputs)

    def forward(self, x):
        mask = nn.Transformer.generate_square_subsequent_mask(x.shape[1])
        x = self.tokens(x) + self.positions(torch.arange(x.shape[1]))
        return self.head(self.encoder(x, mask, is_causal=True))


class SelectiveStateSpace(nn.Module):
    """One block in the manner of Mamba (Gu and Dao, 2023), with its scan as a loop."""

    def __init__(self, vocabulary, outputs, width, state=8):
        super().__init__()
        inner = 2 * width
        self.embedding, self.norm, self.head = (
            nn.Embedding(vocabulary, width),
            nn.RMSNorm(width),
            nn.Linear(width, outputs),
        )
        self.up, self.down = nn.Linear(width, 2 * inner), nn.Linear(inner, width)
        self.conv = nn.Conv1d(inner, inner, 4, padding=3, groups=inner)
        self.select, self.step = nn.Linear(inner, 2 * state), nn.Linear(inner, inner)
        self.log_decay = nn.Parameter(torch.arange(1.0, state + 1).log().repeat(inner, 1))

    def forward(self, tokens):
        x = self.embedding(tokens)
        u, gate = self.up(self.norm(x)).chunk(2, dim=-1)
        u = functional.silu(self.conv(u.transpose(1, 2))[..., : x.shape[1]].transpose(1, 2))
        (b, c), step = self.select(u).chunk(2, dim=-1), functional.softplus(self.step(u))
        state, read = torch.zeros(len(x), *self.log_decay.shape), []
        for t in range(x.shape[1]):
            decay = torch.exp(-step[:, t, :, None] * self.log_decay.exp())
            state = decay * state + (step[:, t] * u[:, t])[..., None] * b[:, t, None]
            read.append(torch.einsum("bdn,bn->bd", state, c[:, t]))
        return self.head(x + self.down((torch.stack(read, dim=1) + u) * functional.silu(gate)))


def keras_mlp(input_shape, outputs, width):
    from keras import Input, Sequential, layers

    hidden = [
        layers.Dense(width, "relu"),
        layers.BatchNormalization(),
        layers.Dropout(0.1),
        layers.Dense(width, "relu"),
    ]
    return Sequential([Input(input_shape), *hidden, layers.Dense(outputs)])


def keras_conv_gru(input_shape, outputs, width):
    from keras import Input, Sequential, layers

    hidden = [layers.Conv1D(width, 3, padding="causal", activation="relu"), layers.GRU(width)]
    return Sequential([Input(input_shape), *hidden, layers.Dense(outputs)])
