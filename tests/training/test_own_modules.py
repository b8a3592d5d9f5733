"""Users' modules give what a loop written by hand gives, whether they are compiled or not."""

import itertools
import random
from dataclasses import replace

import numpy as np
import pytest
import torch
from jobs import by_hand, job_for, method_of, start_of
from numpy.testing import assert_allclose, assert_array_equal
from torch import nn
from torch.utils.checkpoint import checkpoint

from nofluke.compiler.lower.operators import OPERATORS, lowering_of
from nofluke.compiler.program import program_of
from nofluke.data.rows import Rows, TaskMetadata
from nofluke.errors import TrainApart, UserError
from nofluke.models.user_network import UserNetwork
from nofluke.studies.positional.task import Teacher

TEACHER = Teacher(train_rows=25, test_rows=30)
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


class Sorting(Base):
    def before(self, x):
        return x.sort(1).values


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
            return x.sort(1).values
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
PLAIN = {
    Counter: "it changes `calls`",
    CounterInABuffer: "reads a value that changes",
    CounterInAGlobal: "it changes `so far`",
    CounterInAClosure: "it changes `calls`",
    CounterInAnIterator: "it changes `count`",
    CounterInAGenerator: "it changes `counts`",
    CounterInAHook: "it changes `seen`",
    Branching: "a branch on data",
    ThroughNumPy: "reads a value that changes",
    Selecting: "shape depends on the data",
    Sorting: "the operator `sort`",
    NumPyNoise: "`numpy.random`",
    RarelySkips: "`random`",
    OwnGenerator: "`torch.Generator`",
    Reseeding: "random seed",
    WritesAGlobal: "all replicates share",
    ListsItsRows: "reads a value that changes",
    StartsWithoutAWeight: "in some steps only",
    Complex: "complex numbers",
    Graph: "not an ordinary dense tensor",
    Forgiving: "the operator `sort`",
    AttendsToNothing: "fused kernels",
}


def own(model, **arguments):
    return UserNetwork(source=f"{__name__}:{model.__name__}", arguments=arguments)


def small_job(**training):
    return job_for(TEACHER, [0, 1, 2], **{"batch_size": 10, "epochs": 5, "lr": 0.02} | training)


def expected(model, job, **options):
    return [by_hand(start_of(own(model), job, k), job, k, **options) for k in range(len(job.seeds))]


@pytest.mark.parametrize("model", COMPILED)
def test_a_module_is_compiled_and_trains_as_by_hand(model):
    job = small_job()
    fitted = own(model).fit(job)
    assert method_of(fitted) == "compiled"
    assert_allclose(fitted.predict(job.validation), expected(model, job), atol=3e-5)


@pytest.mark.parametrize("model", PLAIN)
def test_what_a_recording_would_miss_runs_the_plain_loop_and_says_why(model):
    job = small_job()
    fitted = own(model).fit(job)
    assert method_of(fitted).startswith("plain loop: ")
    assert PLAIN[model] in method_of(fitted)
    assert_array_equal(fitted.predict(job.validation), expected(model, job))


class Dropping(Base):
    def before(self, x):
        return nn.functional.dropout(x, 0.3, self.training)


@pytest.mark.parametrize("model", [Dropping, BatchNorm, MaxNorm])
def test_without_compiling_the_bits_are_those_of_a_loop_by_hand(model):
    job = small_job(compile=False)
    assert_array_equal(own(model).fit(job).predict(job.validation), expected(model, job))


class Checkpointed(Base):
    def __init__(self, saves_memory):
        super().__init__()
        self.saves_memory = saves_memory

    def forward(self, x):
        def block(x):
            return nn.functional.dropout(self.first(x), 0.5, self.training).tanh()

        return self.last(checkpoint(block, x, use_reentrant=False) if self.saves_memory else block(x))


def test_checkpointing_draws_the_same_dropout_again():
    job = small_job()
    saving, plain = (own(Checkpointed, saves_memory=each).fit(job) for each in (True, False))
    assert method_of(saving) == "compiled"
    assert_allclose(saving.predict(job.validation), plain.predict(job.validation), atol=1e-6)


@pytest.mark.parametrize("model", [BatchNorm, KeepsStatisticsInContainers])
def test_early_stopping_goes_back_to_all_of_the_best_state(model):
    compiled, plain = (own(model).fit(small_job(patience=1, lr=0.1, epochs=30, compile=each)) for each in (True, False))
    assert (method_of(compiled), compiled.history.steps) == ("compiled", plain.history.steps)
    assert_allclose(compiled.predict(small_job().validation), plain.predict(small_job().validation), atol=1e-4)


def scripted():
    return torch.jit.script(nn.Sequential(nn.BatchNorm1d(6), nn.Linear(6, 1)))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(
    "model",
    [
        AssignedBuffer,
        SwappedBuffers,
        BatchNorm,
        StartsFromData,
        Counter,
        Lazy,
        Tied,
        KeepsStatisticsInContainers,
        ScaledByItsFirstBatch,
        Complex,
        Graph,
        scripted,
    ],
)
def test_stored_weights_give_the_same_predictions(model):
    job = small_job()
    fitted = own(model).fit(job)
    restored = own(model).restore(job, fitted.weights)
    assert_allclose(restored.predict(job.validation), fitted.predict(job.validation), atol=1e-5)


def test_a_wrong_lowering_is_caught_by_the_check(monkeypatch, request):
    for forget in (lowering_of.cache_clear, program_of.cache_clear):
        forget()
        request.addfinalizer(forget)
    monkeypatch.setitem(OPERATORS, "tanh_backward", lambda grad, y: grad * (1.01 - y * y))
    assert method_of(own(Base).fit(small_job(epochs=1))) == "plain loop: a compiled step did not give PyTorch's result"


def lazy_batch_norm():
    return nn.Sequential(nn.LazyLinear(4), nn.BatchNorm1d(4), nn.Linear(4, 1))


def test_batch_norm_with_unequal_splits_and_a_last_batch_of_one_row():
    job = small_job()
    job.train[1], job.train[2] = job.train[1].take(np.arange(14)), job.train[2].take(np.arange(21))
    fitted = own(BatchStatistics).fit(job)
    assert (method_of(fitted), fitted.history.steps) == ("compiled", [15, 10, 10])
    for k in range(2):
        wanted = by_hand(start_of(own(BatchStatistics), job, k), job, k)
        assert_allclose(fitted.predict(job.validation)[k], wanted, atol=1e-5)
    plain = own(BatchStatistics).fit(replace(job, training=job.training.model_copy(update={"compile": False})))
    assert_allclose(fitted.predict(job.validation), plain.predict(job.validation), atol=1e-5)
    assert own(Base).fit(job).history.steps == [15, 10, 15]
    assert own(lazy_batch_norm).fit(job).history.steps == [15, 10, 10]


class Padded(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.last = nn.Embedding(6, 4, padding_idx=0), nn.Linear(4, 1)

    def forward(self, x):
        return self.last(self.embedding(x).sum(1))


def token_job():
    tokens = np.random.default_rng(0).integers(6, size=(3, 40, 5))
    rows = [Rows(each, np.float32(each.sum(1) / 10)) for each in tokens]
    return replace(small_job(), metadata=TaskMetadata(vocabulary=6), train=rows, validation=rows[::-1])


def test_the_padding_row_of_an_embedding_stays_zero_in_every_replicate():
    job = token_job()
    fitted = own(Padded).fit(job)
    assert method_of(fitted) == "compiled"
    assert not any(each["embedding.weight"][0].any() for each in fitted.weights)
    assert_allclose(fitted.predict(job.validation), expected(Padded, job), atol=1e-5)


def test_a_token_outside_the_vocabulary_raises_pytorchs_own_error():
    job = token_job()
    fitted = own(Padded).fit(job)
    job.train[2].inputs[17, 3] = 10**9
    with pytest.raises(IndexError):
        own(Padded).fit(job)
    with pytest.raises(IndexError):
        fitted.predict(job.train)


def smooth(predicted, target):
    return nn.functional.smooth_l1_loss(predicted.view_as(target), target, beta=0.1)


def test_a_users_loss_is_compiled_too():
    job = small_job(loss=f"{__name__}:smooth")
    fitted = own(Base).fit(job)
    assert method_of(fitted) == "compiled"
    assert_allclose(fitted.predict(job.validation), expected(Base, job, loss=smooth), atol=1e-5)


def test_replicates_that_are_trained_one_by_one_ask_for_a_core_each():
    own(Base).fit(replace(small_job(), may_split=True))
    with pytest.raises(TrainApart):
        own(Branching).fit(replace(small_job(), may_split=True))


def too_wide():
    return nn.Linear(6, 3)


def test_a_wrong_output_shape_is_not_broadcast():
    with pytest.raises(UserError, match=r"returns \[25, 3\], but the task needs \[25\]"):
        own(too_wide).fit(job_for(TEACHER, [0]))
