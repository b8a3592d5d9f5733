"""Where a last bit, a tail, an overflow or a NaN decides much, compiled code gives what PyTorch gives."""

import math

import pytest
import torch
from compiled import MACHINES, recorded, run, with_gradients
from torch.nn import functional as F

WHOLE = torch.arange(1.0, 1201)
WITH_NAN = torch.tensor([[1, math.nan, -2, 1], [0, -math.inf, 3, 3]])
PLACES = torch.tensor([0, 0, 1, 1, 1, 2])


def resized(x):
    options = [{"size": (22, 9)}, {"scale_factor": 1.1}, {"scale_factor": 7.1 / 7, "mode": "bilinear"}]
    return [F.interpolate(x, **each) for each in options]


EXACT = {
    "division by a constant": (lambda x: [(x / n).ceil() for n in (3, 7, 49, 97)] + [(x / 97).long()], WHOLE),
    "mean": (lambda x: [x.expand(n, -1).contiguous().mean(0).floor() for n in (7, 41, 97)], WHOLE),
    "floor division": (lambda x: [x // 0.1, x % 0.1, -x // 7, (x * 1e30) // 1e-20], WHOLE),
    "logarithms": (lambda x: [(x.log() / math.log(2)).floor(), x.log2().ceil(), x.log10().long()], WHOLE),
    "halves": (lambda x: [(x / 2).round(), (-x / 2).round(), (x / 2).long()], WHOLE),
    "wide integers": (lambda n: [n * 3 + 1, n // 3, n % 1000, n.int(), n.sum(), n > 2**53], WHOLE.long() + 2**53 - 9),
    "whole products": (lambda n: [n.addmm(n, n, beta=0.5, alpha=2.5), F.avg_pool1d(n, 2)], WHOLE[:9].long().view(3, 3)),
    "promotion": (lambda n: [n / 3, n * 0.5, n + torch.tensor(0.1).double(), n.int() + n], WHOLE.long()),
    "adding Booleans": (lambda b: [b[:3].index_add(0, PLACES, b), F.pad(b, (0, 2)) + F.pad(b, (2, 0))], PLACES < 2),
    "functions of Booleans": (lambda b: [b.sign(), b.isinf(), b.sum(), b.cumsum(0)], PLACES < 2),
    "ties and NaN": (lambda x: [*x.max(1), x.argmin(1), *x.sort(stable=True), x.relu(), x.clamp(0, 2)], WITH_NAN),
    "a NaN in a loss": (with_gradients(lambda x: F.smooth_l1_loss(x, torch.ones(2, 4), reduction="sum")), WITH_NAN),
    "resizing": (resized, WHOLE[: 26 * 7].double().view(1, 1, 26, 7)),
}


@pytest.mark.parametrize("machine", MACHINES)
@pytest.mark.parametrize("name", EXACT)
def test_every_bit_agrees(name, machine):
    function, x = EXACT[name]
    found, _ = run(recorded(function, [x]), MACHINES[machine])
    torch.testing.assert_close(found, [y.detach() for y in function(x)], rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("machine", MACHINES)
@pytest.mark.parametrize(
    "function",
    [lambda x: torch.erfc(-x / 9), torch.sigmoid, F.softplus, F.logsigmoid, F.silu, lambda x: F.elu(x / 1e9)],
)
def test_tails_keep_their_digits(function, machine):
    x = torch.linspace(-80, 0, 400)
    (found,), _ = run(recorded(lambda x: [function(x)], [x]), MACHINES[machine])
    torch.testing.assert_close(found, function(x), rtol=2e-6, atol=0)


@pytest.mark.parametrize("machine", MACHINES)
@pytest.mark.parametrize("options", [{"fused": True}, {"foreach": True}])
def test_adam_recovers_from_a_gradient_whose_square_overflows(options, machine):
    def steps(gradients):
        weight = torch.zeros_like(gradients[0]) + gradients[0]
        optimizer = torch.optim.Adam([weight], lr=0.1, **options)
        for weight.grad in gradients:
            optimizer.step()
        return [weight]

    gradients = torch.tensor([[1, 2, 3], [1e20, -1e25, 1], [1, 1, 1]])
    (found,), _ = run(recorded(steps, [gradients]), MACHINES[machine])
    assert found.isfinite().all()
    torch.testing.assert_close(found, *steps(gradients))
