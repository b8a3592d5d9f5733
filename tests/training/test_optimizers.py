"""Users' optimisers and schedules give what a loop written by hand gives."""

import math
from functools import partial

import pytest
import torch
from awkward_modules import Base
from jobs import by_hand, job_for, method_of, own, start_of
from numpy.testing import assert_allclose
from torch.optim import lr_scheduler

from nofluke.config.imports import load
from nofluke.config.training import Training
from nofluke.studies.positional.task import Teacher


class Lion(torch.optim.Optimizer):
    def __init__(self, params, lr=1e-4, betas=(0.9, 0.99), weight_decay=0.0):
        super().__init__(params, {"lr": lr, "betas": betas, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure=None):
        for group in self.param_groups:
            for weight in group["params"]:
                mean = self.state[weight].setdefault("mean", torch.zeros_like(weight))
                weight.data.mul_(1 - group["lr"] * group["weight_decay"])
                weight.add_(mean.lerp(weight.grad, 1 - group["betas"][0]).sign_(), alpha=-group["lr"])
                mean.mul_(group["betas"][1]).add_(weight.grad, alpha=1 - group["betas"][1])


class CountsInPython(torch.optim.Optimizer):
    def __init__(self, params, lr=0.01):
        super().__init__(params, {"lr": lr})

    @torch.no_grad()
    def step(self):
        for weight in self.param_groups[0]["params"]:
            self.state[weight]["step"] = count = self.state[weight].get("step", 0) + 1
            weight.add_(weight.grad, alpha=-self.param_groups[0]["lr"] / math.sqrt(count))


class ChangesItsCountInPlace(CountsInPython):
    @torch.no_grad()
    def step(self):
        for weight in self.param_groups[0]["params"]:
            self.state[weight]["step"] = count = self.state[weight].get("step", 0) + 1
            count -= 1
            weight -= self.param_groups[0]["lr"] * 0.5**count * weight.grad


def grouped(model, lr, ratio=0.1):
    rest = [*model.middle.parameters(), *model.last.parameters()]
    return torch.optim.AdamW([{"params": model.first.parameters(), "lr": lr * ratio}, {"params": rest}], lr)


def halving(step, steps, parts=3):
    return 0.5 ** (step * parts // steps)


def compare_with_hand(make, method="compiled", scheduler=None, every=1, **training):
    job = job_for(Teacher(train_rows=25, test_rows=30), batch_size=10, epochs=4, **training)
    fitted = own(Base).fit(job)
    assert method in method_of(fitted)
    for place, found in enumerate(fitted.predict(job.validation)):
        model = start_of(own(Base), job, place)
        optimizer, steps = make(model), iter(range(1, 13))
        moving = scheduler and scheduler(optimizer)
        after_step = moving and (lambda: next(steps) % every or moving.step())  # noqa: B023
        assert_allclose(found, by_hand(model, job, place, optimizer, after_step=after_step), atol=3e-5)


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (torch.optim.RMSprop, {"lr": 0.003, "alpha": 0.9, "momentum": 0.5, "centered": True}),
        (torch.optim.Adagrad, {"lr_decay": 0.1}),
        (torch.optim.Adadelta, {}),
        (torch.optim.Adam, {"lr": 0.01}),
        (torch.optim.SGD, {"lr": 0.1, "momentum": 0.9, "nesterov": True}),
        (Lion, {"lr": 0.01, "weight_decay": 0.5}),
        (CountsInPython, {}),
        (torch.optim.RAdam, {"lr": 0.01}),
        (ChangesItsCountInPlace, {"lr": 0.1}),
    ],
)
def test_a_class(kind, options):
    settings = {"optimizer": f"{kind.__module__}:{kind.__name__}", "optimizer_options": options}
    compare_with_hand(lambda model: kind(model.parameters(), **options), **settings)


GROUPED = {"optimizer": f"{__name__}:grouped", "optimizer_options": {"lr": 0.02}}


@pytest.mark.parametrize("compile", [True, False])
@pytest.mark.parametrize(
    ("settings", "scheduler", "every"),
    [
        ({"schedule": "linear"}, lambda each: lr_scheduler.LinearLR(each, 1, 0, 12), 1),
        ({"schedule": f"{__name__}:halving"}, lambda each: lr_scheduler.StepLR(each, 4, 0.5), 1),
        (
            {"schedule": "torch.optim.lr_scheduler:CosineAnnealingLR"},
            lambda each: lr_scheduler.CosineAnnealingLR(each, 12),
            1,
        ),
        (
            {
                "schedule": "torch.optim.lr_scheduler:StepLR",
                "schedule_options": {"step_size": 2},
                "schedule_unit": "epoch",
            },
            lambda each: lr_scheduler.StepLR(each, 2),
            3,
        ),
    ],
)
def test_parameter_groups_keep_their_own_rates_under_a_schedule(settings, scheduler, every, compile):
    method = "compiled" if compile else "plain loop"
    compare_with_hand(
        lambda model: grouped(model, 0.02), method, scheduler, every, compile=compile, **GROUPED, **settings
    )


def test_a_scheduler_that_also_cycles_the_momentum():
    compare_with_hand(
        lambda model: torch.optim.Adam(model.parameters()),
        "compiled",
        lambda each: lr_scheduler.OneCycleLR(each, 0.05, 12),
        schedule="torch.optim.lr_scheduler:OneCycleLR",
        schedule_options={"max_lr": 0.05},
    )


def test_a_scheduler_can_follow_the_loss():
    def weights(epochs):
        options = {"patience": 0, "threshold": 0.99, "factor": 1e-9, "eps": 0}
        schedule = {"schedule": "torch.optim.lr_scheduler:ReduceLROnPlateau", "schedule_options": options}
        return own(Base).fit(job_for(Teacher(train_rows=25), [0], epochs=epochs, **schedule)).weights[0]["last.weight"]

    assert abs(weights(1) - weights(2)).max() > 1e-4
    assert_allclose(weights(2), weights(5), atol=1e-7)


def test_an_optimiser_that_needs_a_closure():
    job = job_for(Teacher(train_rows=25), [0], epochs=3, optimizer="torch.optim:LBFGS")
    losses = own(Base).fit(job).history.losses[0].loss
    assert losses[-1] < losses[0] / 100


class HalvesItsRateLater(CountsInPython):
    @torch.no_grad()
    def step(self):
        group = self.param_groups[0]
        group["step"] = group.get("step", 0) + 1
        group["lr"] = group["lr"] * 0.5 ** (group["step"] // 6)
        for weight in group["params"]:
            weight.add_(weight.grad, alpha=-group["lr"])


def test_an_optimiser_that_sets_its_own_rate_keeps_it():
    path = f"{__name__}:HalvesItsRateLater"
    compare_with_hand(lambda model: HalvesItsRateLater(model.parameters()), optimizer=path)


class PassesAllOn(torch.optim.SGD):
    def __init__(self, params, **options):
        super().__init__(params, **options)


SLOW = partial(torch.optim.SGD, lr=0.001)
SHORT_COSINE = partial(lr_scheduler.CosineAnnealingLR, T_max=5)


def test_settings_reach_an_optimiser_that_takes_any_but_yield_to_its_own():
    def options(**training):
        return own(Base).settled(Training(lr=0.1, momentum=0.9, **training)).optimizer_options

    assert options(optimizer=f"{__name__}:PassesAllOn") == {"lr": 0.1, "momentum": 0.9}
    assert options(optimizer=f"{__name__}:SLOW") == {"momentum": 0.9}
    assert "lr" not in own(Base).uses(Training(optimizer="torch.optim:SGD", optimizer_options={"lr": 0.1}))


@pytest.mark.parametrize(
    ("schedule", "options"),
    [
        (f"{__name__}:SHORT_COSINE", {}),
        (
            "torch.optim.lr_scheduler:OneCycleLR",
            {"max_lr": 0.1, "epochs": 8, "steps_per_epoch": 3, "cycle_momentum": False},
        ),
    ],
)
def test_a_scheduler_keeps_the_length_that_it_was_given(schedule, options):
    compare_with_hand(
        lambda model: torch.optim.SGD(model.parameters(), 0.05),
        scheduler=partial(load(schedule), **options),
        optimizer="sgd",
        lr=0.05,
        schedule=schedule,
        schedule_options=options,
    )


@pytest.mark.parametrize(("optimizer", "kept"), [("sgd", (0.9, [0.9, 0.999], 1e-8)), ("adam", (0.0, [0.5, 0.6], 0.1))])
def test_a_recipe_keeps_the_settings_of_its_own_optimiser(optimizer, kept):
    settled = own(Base).settled(Training(optimizer=optimizer, momentum=0.9, betas=[0.5, 0.6], eps=0.1))
    assert (settled.momentum, settled.betas, settled.eps) == kept


class DecaysWithTheSchedule(torch.optim.Optimizer):
    def __init__(self, params, lr=0.05):
        super().__init__(params, {"lr": lr})

    @torch.no_grad()
    def step(self):
        (group,) = self.param_groups
        share = group["lr"] / group.get("initial_lr", group["lr"])
        for weight in group["params"]:
            weight.mul_(1 - 0.05 * share).sub_(group["lr"] * weight.grad)


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (lr_scheduler.CosineAnnealingLR, {"T_max": 12}),
        (lr_scheduler.OneCycleLR, {"max_lr": 0.01, "total_steps": 13, "cycle_momentum": False}),
    ],
)
def test_an_optimiser_may_read_what_its_scheduler_adds(kind, options):
    compare_with_hand(
        lambda model: DecaysWithTheSchedule(model.parameters()),
        "compiled",
        partial(kind, **options),
        optimizer=f"{__name__}:DecaysWithTheSchedule",
        schedule=f"torch.optim.lr_scheduler:{kind.__name__}",
        schedule_options=options,
    )
