"""Random modules of random shapes give the same outputs, gradients and state when they are compiled.

`NOFLUKE_RANDOM_MODULES=5000` runs more of them.
"""

import os
import random

import pytest
import torch
from compiled import assert_compiles_right
from torch import nn
from torch.nn import functional

SIZES = [1, 2, 3, 4, 5, 7, 8, 12, 16, 17, 24, 32, 33, 64]
ACTIVATIONS = [nn.Tanh, nn.Sigmoid, nn.GELU, nn.SiLU, nn.Softplus, nn.ELU, nn.ReLU, nn.LeakyReLU, nn.Mish]


class Function(nn.Module):
    def __init__(self, function, *layers):
        super().__init__()
        self.function, self.layers = function, nn.ModuleList(layers)

    def forward(self, x):
        return self.function(x, *self.layers)


def divisor(rng, n):
    return rng.choice([d for d in range(1, n + 1) if n % d == 0])


def partly_overwritten(x, start, step):
    y = x.clone()
    y[..., start::step] = (y[..., start::step] * 2).sin()
    y[:, 0] += x[:, -1]
    return y


def random_layer(rng, length, width):
    """From and to [rows, length, width], in any sizes and any layout."""
    size, axis, kernel, step = rng.choice(SIZES), rng.choice([1, 2]), rng.randint(1, 3), rng.randint(1, 2)
    groups, shift, start = divisor(rng, length), rng.randint(-3, 3), rng.randrange(width)
    window, rows = min(kernel, width), divisor(rng, width)
    picked = torch.tensor([rng.randrange(width) for _ in range(size)])
    recurrent = rng.choice([nn.GRU, nn.LSTM, nn.RNN])

    def as_image(x, layer):
        return layer(x.unflatten(2, (rows, -1))).flatten(2)

    choices = [
        lambda: nn.Linear(width, size, bias=step == 1),
        lambda: Function(lambda x, a, b: x + b(a(x).tanh()), nn.Linear(width, size), nn.Linear(size, width)),
        lambda: rng.choice(ACTIVATIONS)(),
        lambda: rng.choice([nn.LayerNorm, nn.RMSNorm])(width, eps=0.1),
        lambda: nn.GroupNorm(groups, length, eps=0.1),
        lambda: nn.BatchNorm1d(length, eps=0.1),
        lambda: nn.Dropout(0.2),
        lambda: nn.Conv1d(length, groups * kernel, kernel, step, kernel, rng.randint(1, 2), groups),
        lambda: nn.ConvTranspose1d(length, size, kernel, step),
        lambda: Function(as_image, nn.Conv2d(length, groups * step, (kernel, 2), step, 1, groups=groups)),
        lambda: Function(as_image, rng.choice([nn.MaxPool2d, nn.AvgPool2d])(2 + step % 2, step, 1)),
        lambda: rng.choice([nn.MaxPool1d, nn.AvgPool1d])(window, step),
        lambda: nn.AdaptiveAvgPool1d(kernel),
        lambda: Function(lambda x, layer: layer(x[:, :5])[0], recurrent(width, size, batch_first=True)),
        lambda: nn.TransformerEncoderLayer(width, divisor(rng, width), size, 0.1, layer_norm_eps=0.1, batch_first=True),
        lambda: Function(lambda x: x.transpose(1, 2)),
        lambda: Function(lambda x: x.reshape(len(x), width, length)),
        lambda: Function(lambda x: x.transpose(0, 1).contiguous().view(x.shape)),
        lambda: Function(lambda x: x[..., start::step] * x[:, :1, start::step].cos()),
        lambda: Function(lambda x: torch.cat([x, x.sin(), x.flip(axis)][:kernel], axis)),
        lambda: Function(lambda x: torch.stack([each.tanh() for each in x.unbind(axis)[:4]], 3 - axis)),
        lambda: Function(lambda x: x.softmax(axis) + x.log_softmax(3 - axis) / 4),
        lambda: Function(lambda x: x - x.mean(axis, keepdim=True) / 2 + x.amax(0) / 4),
        lambda: Function(lambda x: x.cumsum(axis) / x.shape[axis] + x.roll(shift, axis)),
        lambda: Function(lambda x: functional.pad(x, (kernel, max(shift, -width + 1), 0, step), value=0.1 * shift)),
        lambda: Function(lambda x: torch.einsum("bij,bkj->bik", x, x.sin()) / width),
        lambda: Function(lambda x: x[..., picked]),
        lambda: Function(lambda x, layer: layer(x[:, :1].expand(-1, kernel, -1)), nn.Linear(width, size)),
        lambda: Function(lambda x: x.repeat(1, step, 1).where(x.repeat(1, step, 1) > 0.1, 0.3)),
        lambda: Function(lambda x: partly_overwritten(x, start, step)),
    ]
    return rng.choice(choices)()


def random_module(seed):
    rng, layers = random.Random(seed), []
    torch.manual_seed(seed)
    dtype = torch.float64 if seed % 2 else torch.float32
    x = inputs = torch.randn(rng.choice([2, 3, 4, 8, 13, 16]), rng.choice(SIZES[:10]), rng.choice(SIZES), dtype=dtype)
    if rng.random() < 0.2:
        inputs, layers = torch.randint(9, x.shape[:2]), [nn.Embedding(9, x.shape[2], padding_idx=0).to(dtype)]
    for _ in range(rng.randint(1, 6)):
        layer = random_layer(rng, *x.shape[1:]).to(dtype)
        with torch.no_grad():
            following = layer(x)
        if following.numel() <= 20_000:
            x, layers = following, [*layers, layer]
    return nn.Sequential(*layers, nn.Linear(x.shape[2], 2).to(dtype)), inputs


@pytest.mark.parametrize("seed", range(int(os.environ.get("NOFLUKE_RANDOM_MODULES", 40))))
def test_a_random_module(seed):
    module, inputs = random_module(seed)
    assert_compiles_right(module, [inputs], module, tolerance=1e-10 if seed % 2 else 1e-4)
