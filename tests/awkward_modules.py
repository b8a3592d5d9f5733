"""Modules that do what a recording could miss: those that must compile, and those that must not."""

import itertools
import random

import numpy as np
import torch
from torch import nn

CALLS = {"so far": 0}
SHARED = torch.zeros(6)


class Base(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.middle, self.last = nn.Linear(6, 8), nn.Linear(8, 8), nn.Linear(8, 1)
        self.setup()

    def setup(self):
        pass

    def before(self, x):
        return x

    def forward(self, x):
        return self.last(self.middle(self.first(self.before(x)).tanh()).tanh())


class Frozen(Base):
    def setup(self):
        self.first.requires_grad_(False)
        self.unused = nn.Linear(2, 2)


class Lazy(Base):
    def setup(self):
        self.first = nn.LazyLinear(8)


class Tied(Base):
    def setup(self):
        self.other = nn.Linear(6, 8)
        self.other.weight = self.first.weight

    def before(self, x):
        return x + self.other(x)[:, :6]


class GradientHook(Base):
    def setup(self):
        kept = torch.rand(8, 8) < 0.5
        self.middle.weight.register_hook(lambda gradient: gradient * kept)


class MaxNorm(Base):
    def before(self, x):
        self.middle.weight.data = torch.renorm(self.middle.weight.data, 2, 0, 0.25)
        return x


class AssignedBuffer(Base):
    def setup(self):
        self.register_buffer("mean", torch.zeros(6))

    def before(self, x):
        if self.training:
            self.mean = 0.9 * self.mean + 0.1 * x.mean(0)
        return x - self.mean


class SwappedBuffers(Base):
    def setup(self):
        self.one, self.other = torch.zeros(6), torch.rand(6)

    def before(self, x):
        if self.training:
            self.one, self.other = self.other, self.one
        return x + self.one


class ThroughAList(Base):
    def setup(self):
        self.listed = [self.first.weight, self.first.bias]

    def before(self, x):
        return x + (x @ self.listed[0].T + self.listed[1])[:, 2:]


class BatchNorm(Base):
    def setup(self):
        self.norm = nn.BatchNorm1d(6)

    def before(self, x):
        return self.norm(x)


class BatchStatistics(BatchNorm):
    def setup(self):
        self.norm = nn.BatchNorm1d(6, track_running_stats=False)


class RandomFeatures(Base):
    def setup(self):
        self.projection, self.order, self.scale = torch.randn(6, 6), np.random.permutation(6), random.random()

    def before(self, x):
        return (x[:, self.order] @ self.projection * self.scale).cos()


class StartsFromData(Base):
    def setup(self):
        self.shift, self.ready = nn.Parameter(torch.zeros(6)), False

    def before(self, x):
        if not self.ready:
            self.shift.data, self.ready = 3 - x.mean(0), True
        return x + self.shift


class StartsFromDataByABuffer(Base):
    def setup(self):
        self.register_buffer("ready", torch.tensor(False))

    def before(self, x):
        if not self.ready:
            self.first.bias.data += x.sum()
            self.ready.fill_(True)
        return x


class ReadsASetting(Base):
    def setup(self):
        self.register_buffer("power", torch.randint(1, 4, ()))

    def before(self, x):
        return x ** self.power.item()


class SpectralNorm(Base):
    def setup(self):
        nn.utils.parametrizations.spectral_norm(self.middle)


class ScaledInEval(Base):
    def train(self, mode=True):
        if mode != self.training:
            self.last.weight.data *= 0.5 if mode else 2
        return super().train(mode)


class Reversal(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return x.round()

    @staticmethod
    def backward(context, gradient):
        return -gradient


class OwnBackward(Base):
    def forward(self, x):
        return self.last(Reversal.apply(3 * self.first(x)))


class Counter(Base):
    def setup(self):
        self.calls = 0

    def count(self):
        self.calls += 1
        return self.calls

    def before(self, x):
        return -x if self.count() > 10 else x


class CounterInABuffer(Counter):
    def setup(self):
        self.register_buffer("calls", torch.tensor(0))


class CounterInAGlobal(Counter):
    def setup(self):
        CALLS["so far"] = 0

    def count(self):
        CALLS["so far"] += 1
        return CALLS["so far"] if self.training else 99


class CounterInAClosure(Counter):
    def setup(self):
        calls = 0

        def count():
            nonlocal calls
            return (calls := calls + 1)

        self.count = count


class CounterInAnIterator(Counter):
    def setup(self):
        self.count = itertools.count().__next__


class CounterInAGenerator(Counter):
    def setup(self):
        self.counts = (n for n in range(1000))

    def count(self):
        return next(self.counts)


class CounterInAHook(Base):
    def setup(self):
        seen = []
        self.last.weight.register_hook(lambda gradient: seen.append(1) or gradient * (len(seen) < 8))


class Branching(Base):
    def before(self, x):
        return x if x.max() < 0.97 else -x


class ThroughNumPy(Base):
    def before(self, x):
        return x * float(np.asarray(x).max() < 0.99)


class Selecting(Base):
    def before(self, x):
        return x - x[x > 0].mean()


class RunningMaximum(Base):
    def before(self, x):
        return x.cummax(1).values


class NumPyNoise(Base):
    def before(self, x):
        return x + torch.tensor(np.random.normal(size=6), dtype=x.dtype) * self.training


class RarelySkips(Base):
    def before(self, x):
        return x * (not self.training or random.random() < 0.8)


class OwnGenerator(Base):
    def before(self, x):
        return x + torch.randn(6, generator=torch.Generator().manual_seed(0))


class Reseeding(Base):
    def before(self, x):
        with torch.random.fork_rng():
            torch.manual_seed(0)
            return x + torch.randn(6)


class WritesAGlobal(Base):
    def before(self, x):
        return x - SHARED.copy_(x.mean(0))


class WholeNumbersFirst(Base):
    def setup(self):
        self.order = nn.Parameter(torch.randperm(6), requires_grad=False)

    def before(self, x):
        return x[:, self.order]


class FrozenStatistics(BatchNorm):
    def train(self, mode=True):
        super().train(mode).norm.eval()
        return self


class Pretrained(BatchNorm):
    def __init__(self):
        super().__init__()
        self.eval()


class ReadsWithoutDispatch(Base):
    def setup(self):
        self.angle, self.order, self.cuts = torch.rand(()), torch.randperm(6), torch.randint(1, 6, (1,))

    def before(self, x):
        x = x[:, list(self.order)] * torch.tensor([self.angle.cos(), 1, 1, 1, 1, self.angle])
        return torch.cat(torch.tensor_split(x, self.cuts, 1)[::-1], 1)


class ScaledByItsFirstBatch(Base):
    def setup(self):
        self.scale = None

    def before(self, x):
        self.scale = self.scale or x.std().item() * np.random.rand()
        return x * self.scale


class KeepsStatisticsInContainers(Base):
    def setup(self):
        self.seen = {"mean": [torch.zeros(6)]}
        self.register_buffer("shared", torch.zeros(6))
        self.first.register_buffer("shared", self.shared)

    def before(self, x):
        if self.training:
            self.seen["mean"][0] = self.seen["mean"][0] / 2 + x.mean(0)
            self.shared.lerp_(x.amax(0), 0.5)
        return x - self.seen["mean"][0] + self.first.shared


class ListsItsRows(Base):
    def before(self, x):
        return x * torch.tensor([(row > -9).sum() for row in x])[:, None]


class StartsWithoutAWeight(Counter):
    def setup(self):
        self.gain, self.ready = nn.Parameter(torch.ones(6)), False

    def before(self, x):
        x, self.ready = x * self.gain if self.ready else x, True
        return x


class Complex(Base):
    def setup(self):
        self.poles = nn.Parameter(torch.randn(6, dtype=torch.complex64))

    def before(self, x):
        return (x * self.poles).abs()


class Graph(Base):
    def setup(self):
        self.register_buffer("adjacency", torch.eye(6).roll(1, 0).to_sparse())

    def before(self, x):
        return (self.adjacency @ x.T).T


class Forgiving(Base):
    def before(self, x):
        try:
            return x.cummax(1).values
        except Exception:
            return x


class AttendsToNothing(Base):
    def forward(self, x):
        tokens, hidden = self.first(x).view(-1, 1, 4, 2), torch.tensor([0, 0, 0, -1e9])[:, None].expand(4, 4)
        return self.last(nn.functional.scaled_dot_product_attention(tokens, tokens, tokens, hidden).flatten(1))


COMPILED = [Base, Frozen, Lazy, Tied, GradientHook, MaxNorm, AssignedBuffer, SwappedBuffers, ThroughAList, BatchNorm]
COMPILED += [BatchStatistics, RandomFeatures, StartsFromData, StartsFromDataByABuffer, ReadsASetting, SpectralNorm]
COMPILED += [ScaledInEval, OwnBackward, WholeNumbersFirst, FrozenStatistics, Pretrained, ReadsWithoutDispatch]
COMPILED += [ScaledByItsFirstBatch, KeepsStatisticsInContainers]
COMPILED += [Counter, CounterInABuffer, CounterInAClosure, Branching, RunningMaximum, ListsItsRows, Complex, Graph]
COMPILED += [StartsWithoutAWeight, Forgiving, CounterInAGlobal, WritesAGlobal]
PLAIN = {
    CounterInAnIterator: "`count`",
    CounterInAGenerator: "it uses `counts`",
    CounterInAHook: "it changes `seen`",
    ThroughNumPy: "needs the exact value",
    Selecting: "shape depends on the data",
    NumPyNoise: "`numpy.random`",
    RarelySkips: "`random`",
    OwnGenerator: "`torch.Generator`",
    Reseeding: "random seed",
    AttendsToNothing: "did not give PyTorch's result",
}
