"""The learning rate at each step: a built-in schedule, a user's function, or one of PyTorch's schedulers."""

import warnings
from copy import deepcopy
from typing import Any

import numpy as np
import torch

from nofluke.compiler.errors import CannotCompile
from nofluke.config.imports import accepted, is_import_path, load, option_names, parameters_of
from nofluke.config.objects import resolved
from nofluke.config.recipe import Training
from nofluke.data.rows import Array
from nofluke.errors import UserError
from nofluke.training.batches import Epoch


def has_scheduler(training: Training) -> bool:
    """As opposed to a function of the step."""
    if not is_import_path(training.schedule):
        return False
    source = load(training.schedule)
    return isinstance(source, type) or [each.name for each in parameters_of(source)[:1]] in (["optimizer"], ["opt"])


def is_constant(training: Training) -> bool:
    return training.schedule == "constant" and not training.warmup


def check_schedule(training: Training) -> None:
    if is_import_path(training.schedule):
        option_names(load(training.schedule), training.schedule_options, positional=1)
    if training.warmup and has_scheduler(training):
        raise UserError("a scheduler sets every learning rate, so `warmup` would have no effect: set it to 0")


def factors(training: Training, steps: Array, epoch: Epoch) -> Array:
    """What the learning rate is multiplied by, in the updates that follow `steps` earlier ones."""
    if is_constant(training):
        return np.ones(len(steps))
    budget = epoch.budget(training)
    warmup = int(training.warmup * budget)
    rise = np.minimum((steps + 1) / max(warmup, 1), 1)
    if is_import_path(training.schedule):
        function, unit = load(training.schedule), _unit(training, epoch)
        arguments = _arguments(function, training, epoch)
        return rise * [float(function(step // unit, **arguments)) for step in steps.tolist()]
    past = np.clip((steps - warmup) / (budget - warmup), 0, 1)
    return rise * {"constant": 1.0, "linear": 1 - past, "cosine": (1 + np.cos(np.pi * past)) / 2}[training.schedule]


class Scheduler:
    """Moves a `torch.optim.lr_scheduler` on, after each step or each epoch."""

    def __init__(self, optimizer: torch.optim.Optimizer, training: Training, epoch: Epoch) -> None:
        source = load(training.schedule)
        self._scheduler = source(optimizer, **_arguments(source, training, epoch))
        self.follows_loss = isinstance(self._scheduler, torch.optim.lr_scheduler.ReduceLROnPlateau)
        self._unit, self._steps = _unit(training, epoch), 0

    def after_step(self) -> None:
        self._steps += 1
        if not self.follows_loss and self._steps % self._unit == 0:
            self._scheduler.step()

    def after_epoch(self, loss: float) -> None:
        if self.follows_loss:
            self._scheduler.step(loss)


def scheduled_rates(optimizer: torch.optim.Optimizer, training: Training, epoch: Epoch) -> Array:
    """[steps, groups] rates for the whole budget, from a dry run of the scheduler on a spare optimiser."""
    groups, rates = optimizer.param_groups, []
    others = [{key: deepcopy(each[key]) for key in each.keys() - {"lr", "params"}} for each in groups]
    scheduler = Scheduler(optimizer, training, epoch)
    if scheduler.follows_loss:
        raise CannotCompile("its scheduler follows each replicate's own loss")
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Detected call of `lr_scheduler.step")
        for _ in range(epoch.budget(training)):
            if changed := [key for was, now in zip(others, groups, strict=True) for key in was if was[key] != now[key]]:
                raise CannotCompile(f"its scheduler changes `{changed[0]}` as well as the learning rate")
            rates.append([float(each["lr"]) for each in groups])
            scheduler.after_step()
    return np.array(rates)


def _unit(training: Training, epoch: Epoch) -> int:
    return epoch.steps if training.schedule_unit == "epoch" else 1


def _arguments(source: Any, training: Training, epoch: Epoch) -> dict[str, Any]:
    """The length of the training, under whichever name it is asked for, and the schedule's options."""
    length = -(-epoch.budget(training) // _unit(training, epoch))
    return accepted(source, 1, steps=length, total_steps=length, T_max=length) | resolved(training.schedule_options)
