"""The built-in loop gives an augmentation the step, and calls an optimiser's `train` and `eval`."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from awkward_modules import Base
from jobs import batches_of, job_for, method_of, own, start_of
from numpy.testing import assert_allclose
from torch.nn.functional import mse_loss

from nofluke.studies.positional.task import Teacher

compiled_or_not = pytest.mark.parametrize("compile", [True, False])
STEPS_PER_EPOCH = 3


def small_job(**training):
    return job_for(Teacher(train_rows=25, test_rows=30), **{"batch_size": 10, "epochs": 8} | training)


def tensors(rows):
    return torch.tensor(rows.inputs).float(), torch.tensor(rows.targets).float().view(-1, 1)


def steps_by_hand(model, optimizer, job, place, augment=lambda x, y, step: (x, y)):
    """Yields the number of steps taken, after each."""
    inputs, targets = tensors(job.train[place])
    for step, batch in enumerate(batches_of(job, place, job.training.epochs)):
        x, y = augment(inputs[batch], targets[batch], step)
        optimizer.zero_grad()
        mse_loss(model(x), y).backward()
        optimizer.step()
        yield step + 1


def predictions(model, rows):
    return model(tensors(rows)[0]).detach().numpy().reshape(rows.targets.shape)


def fitted_as_asked(job):
    fitted = own(Base).fit(job)
    assert method_of(fitted) == ("compiled" if job.training.compile else "plain loop: `compile` is false")
    return fitted


def fading_in(inputs, step):
    return inputs * (step + 1) / 24


def in_two_phases(inputs, targets, step):
    return (inputs, -targets) if step < 10 else (inputs, targets)


def hiding_columns_in_turn(inputs, targets, step):
    return inputs * (torch.arange(6) != step % 6), targets


@compiled_or_not
@pytest.mark.parametrize(
    ("augment", "by_hand"),
    [
        (fading_in, lambda x, y, step: (fading_in(x, step), y)),
        (in_two_phases, in_two_phases),
        (hiding_columns_in_turn, hiding_columns_in_turn),
    ],
)
def test_an_augmentation_is_given_the_step_from_zero_and_across_epochs(augment, by_hand, compile):
    job = small_job(lr=0.02, augment=f"{__name__}:{augment.__name__}", compile=compile)
    for place, found in enumerate(fitted_as_asked(job).predict(job.validation)):
        model = start_of(own(Base), job, place)
        list(steps_by_hand(model, torch.optim.Adam(model.parameters(), 0.02), job, place, by_hand))
        assert_allclose(found, predictions(model, job.validation[place]), atol=3e-5)


class ScheduleFree(torch.optim.Optimizer):
    """SGD as in Defazio and others (2024): it trains halfway between its iterate and their average, and predicts
    with the average."""

    def __init__(self, params, lr=0.2):
        super().__init__(params, {"lr": lr, "count": 0, "is_training": False})
        for weight in self.param_groups[0]["params"]:
            self.state[weight]["iterate"] = weight.detach().clone()

    def train(self):
        self._switch(True, 0.5)

    def eval(self):
        self._switch(False, -1.0)

    @torch.no_grad()
    def _switch(self, is_training, towards_iterate):
        (group,) = self.param_groups
        if group["is_training"] != is_training:
            group["is_training"] = is_training
            for weight in group["params"]:
                weight.lerp_(self.state[weight]["iterate"], towards_iterate)

    @torch.no_grad()
    def step(self):
        (group,) = self.param_groups
        if not group["is_training"]:
            raise RuntimeError("call train() first")
        group["count"] += 1
        for weight in group["params"]:
            iterate = self.state[weight]["iterate"]
            average = 2 * weight - iterate
            iterate -= group["lr"] * weight.grad
            weight.copy_((average.lerp(iterate, 1 / group["count"]) + iterate) / 2)


def averaged_by_hand(job, place):
    """By the number of steps taken, what the averaged weights predict for the validation rows."""
    model, found = start_of(own(Base), job, place), {}
    optimizer = ScheduleFree(model.parameters())
    optimizer.train()
    for taken in steps_by_hand(model, optimizer, job, place):
        while_training = predictions(model, job.validation[place])
        optimizer.eval()
        found[taken] = predictions(model, job.validation[place])
        optimizer.train()
    assert abs(found[taken] - while_training).max() > 1e-3
    return found


@compiled_or_not
def test_an_optimiser_with_modes_is_scored_in_its_evaluation_mode_at_the_end_and_in_curves(compile):
    job, curves = small_job(optimizer=f"{__name__}:ScheduleFree", eval_every=5, compile=compile), {}

    def observe(step, place, predict, model):
        curves.setdefault(place, {})[step] = predict(job.validation[place])

    for place, found in enumerate(fitted_as_asked(replace(job, observe=observe)).predict(job.validation)):
        expected = averaged_by_hand(job, place)
        assert_allclose(found, expected[24], atol=3e-5)
        assert list(curves[place]) == [5, 10, 15, 20, 24]
        for step, seen in curves[place].items():
            assert_allclose(seen, expected[step], atol=3e-5)


@compiled_or_not
def test_early_stopping_judges_and_keeps_the_weights_of_the_evaluation_mode(compile):
    job = small_job(optimizer=f"{__name__}:ScheduleFree", patience=8, compile=compile)
    for place, found in enumerate(fitted_as_asked(job).predict(job.validation)):
        epochs = [each for step, each in averaged_by_hand(job, place).items() if step % STEPS_PER_EPOCH == 0]
        losses = [np.mean((each - job.validation[place].targets) ** 2) for each in epochs]
        assert_allclose(found, epochs[np.argmin(losses)], atol=3e-5)
