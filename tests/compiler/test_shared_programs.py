"""Replicates that differ only in their numbers, as the trials of a search do, share one program."""

from functools import partial

import pytest
import torch
from groups import assert_same, seeded
from torch import nn
from torch.nn import functional

import nofluke
from nofluke.compiler.group import Group
from nofluke.compiler.replicates.machines import Machines
from nofluke.compiler.stepping import pool
from nofluke.config.training import Training
from nofluke.training.pytorch.optimizers import FusedOptimizer


def built_in(name):
    def optimizer(weights, share):
        numbers = {"lr": share / 20, "betas": [share, 1 - share / 10], "eps": share / 1e6, "momentum": share}
        return FusedOptimizer(list(weights), Training(optimizer=name, weight_decay=share / 10, **numbers))

    return optimizer


def adam(kind, **fixed):
    return lambda weights, share: kind(weights, share / 20, (share, 1 - share / 10), share / 1e6, share / 9, **fixed)


OPTIMIZERS = {name: built_in(name) for name in ("adam", "adamw", "sgd", "keras_adam")} | {
    "Adam": adam(torch.optim.Adam),
    "fused AdamW": adam(torch.optim.AdamW, fused=True, amsgrad=True),
    "SGD": lambda weights, share: torch.optim.SGD(weights, share / 20, share, weight_decay=share / 9),
    "fused SGD": lambda weights, share: torch.optim.SGD(weights, share / 20, share, nesterov=True, fused=True),
    "RMSprop": lambda weights, share: torch.optim.RMSprop(weights, share / 99, 1 - share / 9, momentum=share),
}
LAYERS = {
    "none": lambda share: nn.Identity(),
    "dropout": nn.Dropout,
    "channels": nn.Dropout1d,
    "attention": lambda share: nn.TransformerEncoderLayer(4, 1, 4, share, batch_first=True),
}


def train(share, optimizer, layer):
    x, y = torch.randn(6, 3, 2), torch.randn(6, 3, 1)
    model = nn.Sequential(nn.Linear(2, 4), nn.Tanh(), LAYERS[layer](share), nn.Linear(4, 1))
    optimizer = OPTIMIZERS[optimizer](model.parameters(), share)

    @nofluke.step
    def step(x, y):
        optimizer.zero_grad()
        loss = functional.mse_loss(model(x), y) + share * functional.l1_loss(model(x), y)
        loss.backward()
        optimizer.step()
        return loss.detach()

    return [step(x, y) for _ in range(12)], model


def together(shares, *settings):
    group = Group(train)
    results = group.run([partial(seeded, partial(train, share, *settings), 0) for share in shares])
    assert (group.compiled, group.reasons) == (True, set())
    return results


@pytest.fixture
def company(monkeypatch):
    """The numbers of replicates that were run at a time."""
    sizes, run = set(), Machines.run
    monkeypatch.setattr(Machines, "run", lambda *given: sizes.add(len(given[-1])) or run(*given))
    return sizes


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_an_optimizers_numbers_and_a_losss_weight_are_each_replicates_own(optimizer, company, monkeypatch):
    together([0.2], optimizer, "none")
    monkeypatch.setattr(pool, "record", lambda call: pytest.fail("the step was recorded again"))
    shares = [0.1, 0.3, 0.5, 0.9]
    results = together(shares, optimizer, "none")
    assert max(company) == 4
    assert_same(results, [seeded(partial(train, share, optimizer, "none"), 0) for share in shares], tolerance=1e-4)


@pytest.mark.parametrize("layer", ["dropout", "channels", "attention"])
def test_each_replicate_has_its_own_rate_of_dropout(layer, company):
    shares = [0.1, 0.3, 0.5, 0.8]
    results = together(shares, "adam", layer)
    assert max(company) == 4
    assert_same(results[::-1], [together([share], "adam", layer)[0] for share in shares[::-1]])


def test_dropout_keeps_the_share_that_each_replicate_asks_for():
    def dropped(p):
        layer, weight = nn.Dropout(p), torch.ones(4000, requires_grad=True)
        step = nofluke.step(lambda: layer(weight).detach())
        return torch.stack([step() for _ in range(10)])

    rates, group = [0.0, 0.05, 0.3, 0.9, 1.0], Group(dropped)
    for p, found in zip(rates, group.run([partial(seeded, partial(dropped, p), 0) for p in rates]), strict=True):
        assert (found == 0).float().mean() == pytest.approx(p, abs=0.01)
        assert found.max() == pytest.approx(1 / (1 - p) if p < 1 else 0)
    assert group.compiled
