"""Models that return more than a tensor, losses that ask for more, and augmentation."""

from dataclasses import dataclass, replace

import numpy as np
import pytest
import torch
from awkward_modules import Base
from jobs import batches_of, by_hand, job_for, method_of, own, start_of
from numpy.testing import assert_allclose, assert_array_equal
from torch import nn
from torch.nn import functional

from nofluke.data.rows import Rows, TaskMetadata
from nofluke.errors import UserError
from nofluke.models.mlp import MLP
from nofluke.studies.last_digit.task import LastDigit
from nofluke.studies.positional.task import Teacher
from nofluke.training.batches import Batch


def small_job(**training):
    return job_for(Teacher(train_rows=25, test_rows=30), **{"batch_size": 10, "epochs": 4, "lr": 0.02} | training)


@dataclass(frozen=True)
class Routed:
    load: torch.Tensor
    prediction: torch.Tensor


class Experts(nn.Module):
    def __init__(self, form="tuple"):
        super().__init__()
        self.gate, self.experts, self.form = nn.Linear(6, 4), nn.Linear(6, 4), form

    def forward(self, x):
        shares = self.gate(x).softmax(-1)
        best, chosen = shares.topk(2)
        mixed, load = (best * self.experts(x).gather(1, chosen)).sum(1, keepdim=True), shares.mean(0)
        return {"tuple": (mixed, load), "dict": {"load": load, "y": mixed}, "dataclass": Routed(load, mixed)}[self.form]


def balanced(output, target, model, inputs, weight=1.0):
    mixed, load = (
        output
        if isinstance(output, tuple)
        else reversed([*(output if isinstance(output, dict) else vars(output)).values()])
    )
    penalty = load.square().sum() + model.gate.weight.abs().mean() * inputs.square().mean()
    return functional.mse_loss(mixed, target) + weight * penalty


@pytest.mark.parametrize("form", ["tuple", "dict", "dataclass"])
def test_a_mixture_of_experts_is_compiled_with_its_own_loss(form):
    job = small_job(loss=f"{__name__}:balanced", loss_options={"weight": 0.3})
    fitted = own(Experts, form=form).fit(job)
    assert method_of(fitted) == "compiled"
    model, rows = start_of(own(Experts), job), job.train[0]
    optimizer = torch.optim.Adam(model.parameters(), 0.02)
    for batch in batches_of(job, 0, 4):
        x, y = torch.tensor(rows.inputs[batch]).float(), torch.tensor(rows.targets[batch]).float().view(-1, 1)
        optimizer.zero_grad()
        balanced(model(x), y, model, x, 0.3).backward()
        optimizer.step()
    expected = model(torch.tensor(job.validation[0].inputs).float())[0].detach()
    assert_allclose(fitted.predict(job.validation)[0].ravel(), expected.ravel(), atol=3e-5)


def test_early_stopping_goes_by_the_whole_loss():
    compiled, plain = (
        own(Experts).fit(small_job(loss=f"{__name__}:balanced", patience=1, lr=0.3, epochs=30, compile=each))
        for each in (True, False)
    )
    assert (method_of(compiled), compiled.history.steps) == ("compiled", plain.history.steps)
    assert max(plain.history.steps) < 90


class Variational(Base):
    def forward(self, x):
        mean = self.first(x)
        return self.last(mean + torch.randn_like(mean) / 10), mean


def evidence(output, target):
    return functional.mse_loss(output[0], target) + output[1].square().mean() / 100


class CountsEveryCall(Base):
    def setup(self):
        self.register_buffer("calls", torch.zeros(()))

    def before(self, x):
        self.calls += 1
        return functional.dropout(x + self.calls / 100, 0.2, self.training)


@pytest.mark.parametrize("compile", [True, False])
@pytest.mark.parametrize(
    ("model", "loss"), [(Variational, f"{__name__}:evidence"), (CountsEveryCall, "mse"), (Base, "mse")]
)
def test_curves_never_steer_training(model, loss, compile):
    job, seen = small_job(loss=loss, compile=compile), {}

    def observe(step, place, predict, model):
        seen[step, place] = predict(job.validation[place])
        with torch.no_grad():
            next(model().parameters()).zero_()

    quiet = own(model).fit(job)
    watched = own(model).fit(replace(small_job(loss=loss, compile=compile, eval_every=5), observe=observe))
    assert (method_of(watched) == "compiled", sorted({step for step, _ in seen})) == (compile, [5, 10, 12])
    assert_array_equal(watched.predict(job.validation), final := quiet.predict(job.validation))
    assert_allclose(seen[12, 1], final[1], atol=1e-6)
    shorter = own(model).fit(small_job(loss=loss, compile=compile, steps=5))
    assert_allclose(seen[5, 1], shorter.predict(job.validation)[1], atol=1e-6)


class TwoAnswers(Base):
    def forward(self, x):
        return {"mean": super().forward(x), "spread": super().forward(x).exp()}


def test_an_output_that_could_be_either_is_refused():
    with pytest.raises(UserError, match="Name the right one `prediction`"):
        own(TwoAnswers).fit(small_job())


def focal(inputs, targets):
    return (inputs.view_as(targets) - targets).abs()


@pytest.mark.parametrize("loss", [f"{__name__}:focal", "torch.nn:L1Loss"])
def test_a_loss_may_be_a_class_or_call_its_first_argument_inputs(loss):
    job = small_job(loss=loss)
    expected = by_hand(start_of(own(Base), job), job, 0, loss=lambda *each: focal(*each).mean())
    assert_allclose(own(Base).fit(job).predict(job.validation)[0], expected, atol=1e-5)


def mirrored(inputs, targets, scale=1.0):
    return inputs.mul_(-scale), -targets


@pytest.mark.parametrize("compile", [True, False])
def test_augmentation_changes_only_training_batches(compile):
    job = small_job(augment=f"{__name__}:mirrored", augment_options={"scale": 2.0}, compile=compile)
    rows = job.train[0]
    changed = replace(job, train=[replace(rows, inputs=-2 * rows.inputs, targets=-rows.targets)])
    expected, fitted = by_hand(start_of(own(Base), job), changed, 0), own(Base).fit(job)
    assert (method_of(fitted) == "compiled") == compile
    assert_allclose(fitted.predict(job.validation)[0], expected, atol=1e-5)


def noise(inputs):
    return torch.rand_like(inputs)


def numpy_noise(inputs, rng):
    return torch.tensor(rng.random(inputs.shape), dtype=inputs.dtype)


class SumsItsInputs(Base):
    def __init__(self, dropout=0.0):
        super().__init__()
        self.dropout = nn.Dropout(dropout)
        self.register_buffer("total", torch.zeros(()))

    def before(self, x):
        self.total += x.sum() * self.training
        return self.dropout(x)


@pytest.mark.parametrize(("augment", "compile"), [("noise", True), ("noise", False), ("numpy_noise", True)])
def test_each_replicate_has_its_own_augmentations_and_variants_share_them(augment, compile):
    job = small_job(augment=f"{__name__}:{augment}", compile=compile)
    plain, dropping = (
        [each["total"] for each in own(SumsItsInputs, dropout=rate).fit(job).weights] for rate in (0.0, 0.5)
    )
    assert plain == dropping
    assert plain[0] != plain[1]
    assert plain == pytest.approx([300, 300], abs=30)


def mixup(inputs, targets):
    other, share = torch.randperm(len(inputs)), torch.rand(())
    classes = functional.one_hot(targets, 10).float()
    return inputs.float().lerp(inputs[other].float(), share / 10), classes.lerp(classes[other], share / 10)


def test_mixup_is_compiled_and_learns():
    job = job_for(LastDigit(length=1), lr=0.03, epochs=5, augment=f"{__name__}:mixup")
    job = replace(job, metadata=job.metadata.model_copy(update={"vocabulary": None}))
    fitted = MLP().fit(job)
    assert method_of(fitted) == "compiled"
    assert np.mean(fitted.predict(job.validation)[0].argmax(-1) == job.validation[0].targets) > 0.5


def tags():
    return nn.Embedding(4, 3)


def flipped_and_doubled(inputs, targets, mask=None):
    return tuple(None if each is None else torch.cat([each.flip(1)] * 2) for each in (inputs, targets, mask))


@pytest.mark.parametrize("by_mask", [False, True])
def test_padding_follows_an_augmentation_that_moves_it(by_mask):
    tokens, real = np.random.default_rng(0).integers(1, 4, (20, 6)), np.tile(np.arange(6) < 3, (20, 1))
    rows = Rows(tokens * real, (tokens - 1) * real, real) if by_mask else Rows(tokens, np.where(real, tokens - 1, -100))
    data = {"metadata": TaskMetadata(labels=[0, 1, 2], vocabulary=4), "train": [rows] * 2}
    plain, moved = (
        own(tags).fit(replace(small_job(augment=each), **data)) for each in (None, f"{__name__}:flipped_and_doubled")
    )
    assert method_of(moved) == "compiled"
    assert_allclose(moved.weights[0]["weight"], plain.weights[0]["weight"], atol=2e-5)


def with_gradient_penalty(output, target, model, inputs):
    inputs = inputs.clone().requires_grad_()
    (slopes,) = torch.autograd.grad(model(inputs).sum(), inputs, create_graph=True)
    return functional.mse_loss(output, target) + slopes.square().mean()


@pytest.mark.parametrize("compile", [True, False])
def test_a_loss_that_differentiates_can_be_validated(compile):
    job = small_job(loss=f"{__name__}:with_gradient_penalty", patience=2, compile=compile)
    trainable = own(Base).trainable(job, 0)
    rows = Batch.of(job.validation[0], job.metadata, job.training)
    expected = with_gradient_penalty(
        trainable.model(rows.inputs).view_as(rows.targets), rows.targets, trainable.model, rows.inputs
    )
    assert trainable.validation_loss(rows) == pytest.approx(expected.item())
    assert min(own(Base).fit(job).history.steps) >= 9
