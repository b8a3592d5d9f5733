"""More training functions. These were written once the compiler had been tuned on the others."""

import copy

import numpy as np
import torch
from torch import nn
from torch.distributions import Categorical
from torch.nn import functional

import nofluke
from benchmarks.own_loops.functions import batches, descend, mlp


def variational_autoencoder(take):
    x = (torch.randn(1024, 3) @ torch.randn(3, 16)).tanh()
    encoder, decoder = mlp(16, 32, 8, activation=nn.ELU), mlp(4, 32, 16, activation=nn.ELU)
    optimizer = torch.optim.Adam([*encoder.parameters(), *decoder.parameters()], 3e-3)

    def loss(x, weight):
        mean, log_variance = encoder(x).chunk(2, dim=1)
        error = (decoder(mean + torch.randn_like(mean) * (log_variance / 2).exp()) - x).square().sum(1).mean()
        return error + weight * (mean.square() + log_variance.exp() - log_variance - 1).sum(1).mean() / 2

    step = nofluke.step(lambda rows, number: descend(optimizer, loss(x[rows], min(number / 500, 1.0))))
    take(step, batches(len(x), 1500), range(1500))
    return loss(x, 1.0).item()


def flow_matching(take):
    net = mlp(3, 48, 48, 2, activation=nn.SiLU)
    average, optimizer = copy.deepcopy(net), torch.optim.Adam(net.parameters(), 3e-3)

    def error(model, rows):
        x, noise, t = functional.normalize(torch.randn(rows, 2), dim=1), torch.randn(rows, 2), torch.rand(rows, 1)
        return functional.mse_loss(model(torch.cat([(1 - t) * x + t * noise, t], 1)), noise - x)

    @nofluke.step
    def step(_):
        descend(optimizer, error(net, 64))
        with torch.no_grad():
            for slow, fast in zip(average.parameters(), net.parameters(), strict=True):
                slow.lerp_(fast, 0.01)

    take(step, range(1500))
    return error(average, 4000).item()


def contrastive(take):
    x, encoder = (
        torch.randn(1024, 12),
        nn.Sequential(nn.Linear(12, 24), nn.BatchNorm1d(24), nn.ReLU(), nn.Linear(24, 8)),
    )
    optimizer = torch.optim.SGD(encoder.parameters(), 0.05, momentum=0.9, weight_decay=1e-4)

    def loss(x):
        first, second = (functional.normalize(encoder(x + torch.randn_like(x) / 2), dim=1) for _ in range(2))
        return functional.cross_entropy(first @ second.T / 0.2, torch.arange(len(x)))

    take(nofluke.step(lambda rows: descend(optimizer, loss(x[rows]))), batches(len(x), 1500))
    return loss(x).item()


def character_lstm(take):
    text = torch.randint(12, (1024, 13)).cumsum(1) // 5 % 12
    embedding, lstm, head = nn.Embedding(12, 8), nn.LSTM(8, 16, batch_first=True), nn.Linear(16, 12)
    weights = [*embedding.parameters(), *lstm.parameters(), *head.parameters()]
    optimizer = torch.optim.RMSprop(weights, 3e-3)

    def loss(text):
        return functional.cross_entropy(head(lstm(embedding(text[:, :-1]))[0]).mT, text[:, 1:])

    @nofluke.step
    def step(rows):
        optimizer.zero_grad()
        loss(text[rows]).backward()
        nn.utils.clip_grad_norm_(weights, 1.0)
        optimizer.step()

    take(step, batches(len(text), 800, size=16))
    return loss(text).item()


def meta_learning(take):
    """One inner step on each sine wave, differentiated through, as in MAML (Finn et al., 2017)."""
    net = mlp(1, 20, 20, 1)
    weights, optimizer = dict(net.named_parameters()), torch.optim.Adam(net.parameters(), 3e-3)

    def loss():
        x = 6 * torch.rand(2, 16, 1) - 3
        y = (x + 3 * torch.rand(())).sin()
        slopes = torch.autograd.grad(functional.mse_loss(net(x[0]), y[0]), [*weights.values()], create_graph=True)
        adapted = {name: weight - 0.05 * slope for (name, weight), slope in zip(weights.items(), slopes, strict=True)}
        return functional.mse_loss(torch.func.functional_call(net, adapted, x[1]), y[1])

    take(nofluke.step(lambda _: descend(optimizer, loss())), range(1000))
    return np.mean([loss().item() for _ in range(20)]).item()


def policy_gradient(take):
    """Sixteen walkers in NumPy, each of which is rewarded for staying near the origin."""
    policy = mlp(2, 16, 4)
    optimizer, moves = torch.optim.Adam(policy.parameters(), 0.01), np.float32([[1, 0], [-1, 0], [0, 1], [0, -1]]) / 4

    @nofluke.step
    @torch.no_grad()
    def act(places):
        return Categorical(logits=policy(torch.from_numpy(places))).sample().numpy()

    @nofluke.step
    def learn(places, actions, gains):
        advantages = gains - gains.mean(1, keepdim=True)
        descend(optimizer, -(Categorical(logits=policy(places)).log_prob(actions) * advantages).mean())

    for _ in range(150):
        places, actions = [np.random.normal(size=(16, 2)).astype(np.float32)], []
        for _ in range(10):
            actions.append(act(places[-1]))
            places.append(places[-1] + moves[actions[-1]])
        path = torch.tensor(np.array(places))
        distances = path[1:].norm(dim=2)
        learn(path[:-1], torch.tensor(np.array(actions)), -distances.flip(0).cumsum(0).flip(0))
    return distances.mean().item()


FUNCTIONS = [variational_autoencoder, flow_matching, contrastive, character_lstm, meta_learning, policy_gradient]
