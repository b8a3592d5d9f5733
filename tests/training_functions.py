"""Training functions as people write them. None draws random numbers within its step, so each has one right answer."""

import copy
import math
from collections import OrderedDict
from dataclasses import dataclass

import numpy as np
import torch
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, TensorDataset

import nofluke


def problem(rows=40):
    x = torch.randn(rows, 3)
    return nn.Sequential(nn.Linear(3, 8), nn.Tanh(), nn.Linear(8, 1)), x, x[:, :1] * x[:, 1:2]


def descend(optimizer, loss):
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    return loss


def fitting(model, optimizer):
    return nofluke.step(lambda x, y: descend(optimizer, F.mse_loss(model(x), y)))


def weighted():
    """A model, and a function that takes a step on its loss times a weight."""
    model, x, y = problem()
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    return model, lambda weight=1.0: descend(optimizer, weight * F.mse_loss(model(x), y))


def loader_and_scheduler():
    model, x, y = problem()
    optimizer = torch.optim.AdamW(model.parameters(), 0.01)
    schedule, step = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.05, total_steps=30), fitting(model, optimizer)
    losses = []
    for _ in range(10):
        for batch in DataLoader(TensorDataset(x, y), 16, shuffle=True):
            losses.append(step(*batch).item())
            schedule.step()
    return losses, model


def rate_set_by_hand_and_a_temperature():
    model, x, y = problem()
    optimizer, temperature = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9), 1.0
    step = nofluke.step(lambda weight: descend(optimizer, weight * F.mse_loss(model(x) / temperature, y)))
    for number in range(20):
        optimizer.param_groups[0]["lr"], temperature = 0.1 / (1 + number), 1 + math.sin(number) / 2
        step(weight=number / 20)
    return model


def evaluation_and_early_stopping():
    model, x, y = problem()
    model.insert(1, nn.BatchNorm1d(8))
    step, best, kept = fitting(model, torch.optim.SGD(model.parameters(), 0.05)), math.inf, None
    error = nofluke.step(torch.no_grad()(lambda: F.mse_loss(model(x[30:]), y[30:]).item()))
    for epoch in range(np.random.randint(8, 16)):
        model.train()
        step.scan(x[:30].view(3, 10, 3), y[:30].view(3, 10, 1))
        model.eval()
        if error() < best:
            best, kept = error(), copy.deepcopy(model.state_dict())
        if epoch == 5:
            model.load_state_dict(kept)
    return best, kept, model


def accumulated_gradients():
    model, x, y = problem()
    optimizer, kept = torch.optim.Adam(model.parameters(), 0.01), []
    backward = nofluke.step(lambda x, y: F.mse_loss(model(x), y).backward())

    @nofluke.step
    def update():
        optimizer.step()
        optimizer.zero_grad()

    for _ in range(12):
        for part in zip(x.split(10), y.split(10), strict=True):
            backward(*part)
        kept.append(model[0].weight.grad)
        update()
    return kept, model, model[0].weight.grad


def gradients_that_are_kept():
    model, x, y = problem()
    step, kept = fitting(model, torch.optim.SGD(model.parameters(), 0.1)), []
    for _ in range(12):
        step(x, y)
        kept.append(model[0].weight.grad)
    return kept


def two_players():
    (maker, x, y), critic = problem(), nn.Sequential(nn.Linear(1, 4), nn.Tanh(), nn.Linear(4, 1))
    first, second = (torch.optim.SGD(player.parameters(), 0.1) for player in (maker, critic))

    @nofluke.step
    def criticise(x):
        critic.requires_grad_(True)
        return descend(second, F.softplus(-critic(y)).mean() + F.softplus(critic(maker(x).detach())).mean())

    @nofluke.step
    def make(x):
        critic.requires_grad_(False)
        return descend(first, F.softplus(-critic(maker(x))).mean())

    return [(criticise(x), make(torch.randn(40, 3))) for _ in range(15)], maker, critic


def phases_that_freeze_and_prune():
    model, x, y = problem()
    mask, optimizer = torch.ones(8, 3), torch.optim.SGD(model.parameters(), 0.1)

    @nofluke.step
    def step(_):
        descend(optimizer, F.mse_loss(model(x), y))
        model[0].weight.data *= mask

    for phase in range(4):
        step.scan(range(20))
        mask = (model[0].weight.abs() > 0.1 * phase).float()
        model[2].requires_grad_(phase % 2 == 1)
        model[0].bias.data = torch.zeros(8)
        optimizer = torch.optim.SGD(model.parameters(), 0.05, momentum=0.5)
    return model


def growing_shapes():
    model, x, y = problem()
    step = fitting(model, torch.optim.SGD(model.parameters(), 0.1))
    return [step(x[:rows], y[:rows]) for rows in (5, 10, 20) for _ in range(8)], model


def numpy_environment():
    policy, state, states = nn.Linear(2, 2), np.ones(2, np.float32), []

    @nofluke.step
    def act(observation):
        with torch.no_grad():
            push = policy(torch.as_tensor(observation)).tanh()
        return {"push": push.numpy(), "side": push.argmax().item()}

    for _ in range(20):
        action = act(state)
        state = (0.9 * state + action["push"] * (action["side"] - 0.5) + np.random.normal(0, 0.1, 2)).astype(np.float32)
        states.append(state)
    return states


def logging_counting_and_a_rare_branch():
    model, x, y = problem()
    optimizer, losses, count, total = torch.optim.SGD(model.parameters(), 0.1), [], 0, 0.0

    @nofluke.step
    def step(x, y):
        nonlocal count, total
        loss = F.mse_loss(model(x), y)
        if not math.isfinite(loss.item()):
            raise ValueError("diverged")
        count, total = count + 1, total + float(descend(optimizer, loss).detach())
        losses.append(loss.item())
        if count % 25 == 0:
            optimizer.param_groups[0]["lr"] /= 2
        return count, loss

    return step.scan(x.expand(110, -1, -1), [y] * 110), losses, count, total, optimizer.param_groups[0]["lr"]


def hidden_state_that_is_carried():
    cell, x = nn.LSTMCell(3, 4), torch.randn(30, 5, 3)
    optimizer, hidden, seen = torch.optim.SGD(cell.parameters(), 0.1), None, []

    @nofluke.step
    def step(x):
        nonlocal hidden
        hidden = cell(x, hidden and tuple(part.detach() for part in hidden))
        return descend(optimizer, hidden[0].square().mean())

    for row in x[:10]:
        step(row)
        seen.append(hidden)
    return step.scan(x[10:]), seen, hidden


def derivatives_by_the_inputs():
    model, _, _ = problem()
    optimizer, gradients = torch.optim.SGD(model.parameters(), 0.05), []

    @nofluke.step
    def step(points):
        (slope,) = torch.autograd.grad(model(points.requires_grad_()).sum(), points, create_graph=True)
        return descend(optimizer, (slope - points).square().mean())

    for points in torch.randn(12, 6, 3):
        step(points := points.clone())
        gradients.append(points.grad)
    return gradients, model


class Learner:
    def __init__(self):
        self.model, self.x, self.y = problem()
        self.optimizer = torch.optim.RMSprop(self.model.parameters(), 0.003)

    @nofluke.step
    def learn(self, start):
        self.model.train()
        return descend(self.optimizer, F.mse_loss(self.model(self.x[start : start + 10]), self.y[start : start + 10]))


def methods_of_two_objects():
    first, second = Learner(), Learner()
    calls = [(first.learn(start), second.learn(start)) for start in range(12)]
    return calls, first.learn.scan(range(0, 30, 2)), second.model


def a_data_set_as_an_argument():
    model, x, y = problem(rows=30_000)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    step = nofluke.step(lambda x, rows: descend(optimizer, F.mse_loss(model(x[rows]), y[rows])))
    return [step(x.roll(number, 0), torch.randint(len(x), (16,))) for number in range(12)]


def an_argument_that_is_changed():
    total, step = torch.zeros(3), nofluke.step(lambda total, x: total.add_(x).sum())
    return [step(total, x) for x in torch.randn(12, 3)], total


def metrics_that_are_passed_in():
    (_, descend), totals, losses = weighted(), {"loss": 0.0, "steps": 0}, []

    @nofluke.step
    def step(totals, losses):
        losses.append(loss := descend().item())
        totals.update(loss=totals["loss"] + loss, steps=totals["steps"] + 1)

    for _ in range(40):
        step(totals, losses=losses)
    return totals, losses


@dataclass
class Batch:
    x: torch.Tensor
    weight: float


@dataclass(frozen=True, slots=True)
class Report:
    loss: torch.Tensor
    extras: dict


def dataclasses_in_and_out():
    model, descend = weighted()

    @nofluke.step
    def step(batch):
        loss = descend(batch.weight * model(batch.x).sigmoid().mean()).detach()
        return Report(loss, OrderedDict(rows=batch.x.shape, twice=2 * loss.item()))

    batches = [Batch(torch.randn(4, 3), np.random.rand()) for _ in range(60)]
    return [(report.loss, report.extras) for report in map(step, batches)], step.scan(batches[:5]).loss


COMPILED = [
    an_argument_that_is_changed,
    metrics_that_are_passed_in,
    dataclasses_in_and_out,
    loader_and_scheduler,
    rate_set_by_hand_and_a_temperature,
    evaluation_and_early_stopping,
    accumulated_gradients,
    gradients_that_are_kept,
    two_players,
    phases_that_freeze_and_prune,
    growing_shapes,
    numpy_environment,
    logging_counting_and_a_rare_branch,
    hidden_state_that_is_carried,
    derivatives_by_the_inputs,
    methods_of_two_objects,
    a_data_set_as_an_argument,
]


def backward_outside_the_step():
    model, x, y = problem()
    optimizer, loss = torch.optim.SGD(model.parameters(), 0.1), nofluke.step(lambda: F.mse_loss(model(x), y))
    return [descend(optimizer, loss()) for _ in range(10)], model


def features_from_outside_the_step():
    model, x, y = problem()
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    step = nofluke.step(lambda features: descend(optimizer, F.mse_loss(model[2](features), y)))
    return [step(model[:2](x)) for _ in range(10)], model


def batches_drawn_within_the_step():
    model, x, y = problem()
    batches, optimizer = iter(zip(x.split(4), y.split(4), strict=True)), torch.optim.SGD(model.parameters(), 0.1)

    @nofluke.step
    def step(_):
        x, y = next(batches)
        return descend(optimizer, F.mse_loss(model(x), y))

    return step.scan(range(10))


def under_autocast():
    model, x, y = problem()
    step = fitting(model, torch.optim.SGD(model.parameters(), 0.1))
    with torch.autocast("cpu", torch.bfloat16):
        return [step(x, y) for _ in range(10)]


def with_a_closure():
    model, x, y = problem()
    optimizer = torch.optim.LBFGS(model.parameters(), 0.01, max_iter=3)

    def closure():
        optimizer.zero_grad()
        (loss := F.mse_loss(model(x), y)).backward()
        return loss

    return nofluke.step(lambda _: optimizer.step(closure).detach()).scan(range(6))


AS_WRITTEN = {
    with_a_closure: "L-BFGS",
    backward_outside_the_step: "a later backward pass",
    features_from_outside_the_step: "graph",
    batches_drawn_within_the_step: "`batches`",
    under_autocast: "autocast",
}
