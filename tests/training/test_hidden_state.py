"""What a model, a loss or an augmentation keeps outside its parameters belongs to one replicate, and is saved."""

import copy
from dataclasses import dataclass, replace

import numpy as np
import pytest
import torch
from jobs import by_hand, job_for, method_of, own, start_of
from numpy.testing import assert_allclose, assert_array_equal
from torch import nn
from torch.nn import functional

from nofluke.errors import UserError
from nofluke.studies.positional.task import Teacher


def small_job(**training):
    return job_for(Teacher(train_rows=25, test_rows=30), batch_size=10, epochs=4, lr=0.05, **training)


def line():
    return nn.Linear(6, 1)


@dataclass(frozen=True)
class Average:
    module: nn.Module
    rate: float = 0.3


class AveragedInAHelper(nn.Module):
    def __init__(self):
        super().__init__()
        self.net = line()
        self.average = Average(copy.deepcopy(self.net).requires_grad_(False))

    def forward(self, x):
        if not self.training:
            return self.average.module(x)
        for mean, weight in zip(self.average.module.parameters(), self.net.parameters(), strict=True):
            mean.lerp_(weight.detach(), self.average.rate)
        return self.net(x)


class SwapsInItsAverage(nn.Linear):
    def __init__(self):
        super().__init__(6, 1)
        self.other = self.weight.detach().clone()

    def train(self, mode=True):
        if mode != self.training:
            self.weight.data, self.other = self.other, self.weight.data
        return super().train(mode)

    def forward(self, x):
        if self.training:
            self.other.lerp_(self.weight.detach(), 0.3)
        return super().forward(x)


class HalvesItsInputs(nn.Linear):
    def __init__(self):
        super().__init__(6, 1)

    def forward(self, x):
        x /= 2
        return super().forward(x)


class ScaledByTheLargestRow(nn.Linear):
    def __init__(self):
        super().__init__(6, 1)

    def forward(self, x):
        return super().forward(x / x.max())


MODELS = [AveragedInAHelper, SwapsInItsAverage, HalvesItsInputs, ScaledByTheLargestRow]


@pytest.mark.parametrize("compile", [True, False])
@pytest.mark.parametrize("model", MODELS)
def test_curves_and_stored_weights_give_what_the_model_itself_does(model, compile):
    job, seen = small_job(compile=compile, eval_every=4), {}
    expected = by_hand(start_of(own(model), job), job, 0)
    test = [replace(rows, inputs=rows.inputs.astype(np.float32)) for rows in job.validation]

    def observe(step, place, predict, model):
        seen[step, place] = predict(test[place])

    fitted = own(model).fit(replace(job, observe=observe))
    restored = own(model).restore(job, fitted.weights)
    for found in (seen[12, 0], fitted.predict(test)[0], restored.predict(test)[0]):
        assert_allclose(found, expected, atol=2e-5)


@pytest.mark.parametrize("model", MODELS)
def test_early_stopping_keeps_the_whole_model(model):
    job = small_job(patience=2)
    fitted, plain = own(model).fit(job), own(model).fit(small_job(patience=2, compile=False))
    expected = plain.predict(job.validation)
    assert_allclose(fitted.predict(job.validation), expected, atol=2e-5)
    assert_array_equal(own(model).restore(job, plain.weights).predict(job.validation), expected)


class Rescaled(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("mean", torch.ones(()))

    def forward(self, output, target):
        loss = functional.mse_loss(output.view_as(target), target)
        return loss / self.mean.lerp_(loss.detach(), 0.1).clone()


class Fading:
    scale = 1.0

    def __call__(self, inputs):
        self.scale *= 0.9
        return inputs * self.scale


RESCALED, FADING = Rescaled(), Fading()


def test_each_replicate_has_its_own_copy_of_a_loss_or_an_augmentation():
    job = small_job(loss=f"{__name__}:RESCALED", optimizer="sgd")
    model = start_of(own(line), job, 1)
    expected = by_hand(model, job, 1, torch.optim.SGD(model.parameters(), 0.05), Rescaled())
    assert_allclose(own(line).fit(job).predict(job.validation)[1], expected, atol=2e-5)

    given, made = (own(line).fit(small_job(augment=f"{__name__}:{name}")) for name in ("FADING", "Fading"))
    assert_array_equal(given.weights[1]["weight"], made.weights[1]["weight"])


def test_validation_changes_a_loss_with_a_state_as_it_does_in_the_plain_loop():
    jobs = [small_job(loss=f"{__name__}:Rescaled", patience=2, compile=compile) for compile in (True, False)]
    compiled, plain = (own(line).fit(job) for job in jobs)
    assert method_of(compiled) == "compiled"
    assert_allclose(compiled.predict(jobs[0].validation), plain.predict(jobs[0].validation), atol=1e-5)


class LearntNoise(nn.Module):
    def __init__(self):
        super().__init__()
        self.log_variance = nn.Parameter(torch.zeros(()))

    def forward(self, output, target):
        return functional.mse_loss(output, target) / self.log_variance.exp() + self.log_variance


def test_a_loss_whose_parameters_would_never_be_trained_is_refused():
    with pytest.raises(UserError, match="Move them into the model"):
        own(line).fit(small_job(loss=f"{__name__}:LearntNoise"))
