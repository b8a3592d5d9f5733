"""Training functions as researchers write them. Each returns a loss, and is told how to take its steps."""

from itertools import pairwise

import torch
from torch import nn
from torch.nn import functional
from torch.utils.data import DataLoader, TensorDataset

import nofluke


def calls(step, *columns):
    for row in zip(*columns, strict=True):
        step(*row)


def scan(step, *columns):
    step.scan(*columns)


def mlp(*sizes, activation=nn.Tanh):
    layers = [layer for pair in pairwise(sizes) for layer in (nn.Linear(*pair), activation())]
    return nn.Sequential(*layers[:-1])


def descend(optimizer, loss):
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    return loss


def batches(rows, steps, size=32):
    return torch.cat([torch.randperm(rows) for _ in range(-(-steps * size // rows))])[: steps * size].view(steps, size)


def regress(take, model, x, y, steps):
    optimizer = torch.optim.AdamW(model.parameters(), 3e-3)
    step = nofluke.step(lambda rows: descend(optimizer, functional.mse_loss(model(x[rows]), y[rows])))
    take(step, batches(len(x), steps))
    return functional.mse_loss(model(x), y).item()


def mlp_with_a_loader(take):
    x = torch.randn(1024, 8)
    model, y = mlp(8, 32, 32, 1), x[:, :1] * x[:, 1:2]
    optimizer = torch.optim.AdamW(model.parameters(), 3e-3)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 1024)
    step = nofluke.step(lambda x, y: descend(optimizer, functional.mse_loss(model(x), y)))
    for _ in range(32):
        for batch in DataLoader(TensorDataset(x, y), 32, shuffle=True):
            step(*batch).item()
            schedule.step()
    return functional.mse_loss(model(x), y).item()


def mlp_with_indices(take):
    x = torch.randn(1024, 8)
    return regress(take, mlp(8, 32, 32, 1), x, x[:, :1] * x[:, 1:2], steps=2000)


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.gru, self.head = nn.GRU(2, 16, batch_first=True), nn.Linear(16, 1)

    def forward(self, x):
        return self.head(self.gru(x)[0][:, -1])


def gru(take):
    x = torch.randn(1024, 16, 2)
    return regress(take, Recurrent(), x, x[:, -4:, 0].mean(1, keepdim=True), steps=500)


def transformer(take):
    x, layer = torch.randn(1024, 8, 16), nn.TransformerEncoderLayer(16, 2, 32, 0.0, batch_first=True)
    model = nn.TransformerEncoder(layer, 2, enable_nested_tensor=False)
    return regress(take, model, x, x.mean(1, keepdim=True).repeat(1, 8, 1), steps=500)


def physics_informed(take):
    """u'' = -4u, with u(0) = 0 and u'(0) = 2."""
    net = mlp(1, 20, 20, 1)
    optimizer = torch.optim.Adam(net.parameters(), 5e-3)

    @nofluke.step
    def step(_):
        t = torch.cat([torch.zeros(1, 1), 2 * torch.rand(63, 1)]).requires_grad_()
        u = net(t)
        (slope,) = torch.autograd.grad(u.sum(), t, create_graph=True)
        (bend,) = torch.autograd.grad(slope.sum(), t, create_graph=True)
        return descend(optimizer, (bend + 4 * u).square().mean() + u[0, 0] ** 2 + (slope[0, 0] - 2) ** 2)

    take(step, range(2000))
    t = torch.linspace(0, 2, 100)[:, None]
    return functional.mse_loss(net(t), (2 * t).sin()).item()


def gan(take):
    """The real points lie on a circle."""
    maker, critic = mlp(4, 32, 32, 2, activation=nn.ReLU), mlp(2, 32, 32, 1, activation=nn.ReLU)
    making, judging = (torch.optim.Adam(net.parameters(), 1e-3, (0.5, 0.99)) for net in (maker, critic))

    @nofluke.step
    def step(_):
        real, fake = functional.normalize(torch.randn(64, 2), dim=1), maker(torch.randn(64, 4))
        descend(judging, functional.softplus(-critic(real)).mean() + functional.softplus(critic(fake.detach())).mean())
        return descend(making, functional.softplus(-critic(fake)).mean())

    take(step, range(1500))
    return (maker(torch.randn(1000, 4)).norm(dim=1) - 1).abs().mean().item()


def large_data_set(take):
    """It has the size of MNIST, and each replicate makes its own copy."""
    x, model = torch.rand(60_000, 784), mlp(784, 16, 10, activation=nn.ReLU)
    y, optimizer = x[:, :10].argmax(1), torch.optim.Adam(model.parameters())
    step = nofluke.step(lambda rows: descend(optimizer, functional.cross_entropy(model(x[rows]), y[rows])))
    take(step, batches(len(x), 1000))
    return functional.cross_entropy(model(x), y).item()


FUNCTIONS = [mlp_with_a_loader, mlp_with_indices, gru, transformer, physics_informed, gan]
