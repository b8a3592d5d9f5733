"""A physics-informed network (Raissi and others, 2019) for Poisson's equation u'' = f, with u(-1) = u(1) = 0."""

import torch
from torch import nn, pi

import nofluke


def solution(x):
    return torch.sin(pi * x) + 0.2 * torch.sin(4 * pi * x)


def source(x):
    return -(pi**2) * torch.sin(pi * x) - 0.2 * (4 * pi) ** 2 * torch.sin(4 * pi * x)


class Network(nn.Module):
    def __init__(self, activation, width=16):
        super().__init__()
        self.first, self.second, self.last = nn.Linear(1, width), nn.Linear(width, width), nn.Linear(width, 1)
        self.activation = {"tanh": torch.tanh, "sine": torch.sin}[activation]

    def forward(self, x):
        hidden = self.activation(self.second(self.activation(self.first(x))))
        return (1 - x**2) * self.last(hidden)  # which is zero at both ends


def residual(model, x):
    """The mean squared error in the equation. It needs no knowledge of the solution."""
    x = x.clone().requires_grad_()
    (slope,) = torch.autograd.grad(model(x).sum(), x, create_graph=True)
    (curvature,) = torch.autograd.grad(slope.sum(), x, create_graph=True)
    return (curvature - source(x.detach())).square().mean()


def train(seed, activation, lr=0.01, steps=4000):
    torch.manual_seed(seed)
    model = Network(activation)
    optimizer = torch.optim.Adam(model.parameters(), lr)

    @nofluke.step
    def update(rate):
        optimizer.param_groups[0]["lr"] = rate
        optimizer.zero_grad()
        loss = residual(model, 2 * torch.rand(32, 1) - 1)
        loss.backward()
        optimizer.step()
        return loss.detach()

    rates = [lr * (1 - step / steps) for step in range(steps)]
    for start in range(0, steps, 100):
        losses = update.scan(rates[start : start + 100])
        nofluke.log(start + len(losses), train_residual=losses.mean())

    grid = torch.linspace(-1, 1, 1001)[:, None]
    error = (model(grid) - solution(grid)).norm() / solution(grid).norm()
    return {"relative_error": error, "val_residual": residual(model, 2 * torch.rand(1000, 1) - 1)}
