"""The learning rate at each step: a built-in schedule, a user's function, or one of PyTorch's schedulers."""

import warnings
from collections.abc import Callable
from copy import deepcopy
from typing import Any

import numpy as np
import torch

from nofluke.compiler.errors import CannotCompile
from nofluke.config.imports import accepted, bound_arguments, is_import_path, load, option_names, parameters_of
from nofluke.config.objects import resolved
from nofluke.config.recipe import Training
from nofluke.data.rows import Array
from nofluke.errors import UserError
from nofluke.training.batches import Epoch

RatesAt = Callable[[Array], Array]  # from some steps to their [steps, groups] learning rates
_OPTIMIZER = ("optimizer", "optimiser", "optim", "opt", "o")


def has_scheduler(training: Training) -> bool:
    """As opposed to a function of the step."""
    if not is_import_path(training.schedule):
        return False
    source = load(training.schedule)
    return isinstance(source, type) or any(each.name in _OPTIMIZER for each in parameters_of(source)[:1])


def is_constant(training: Training) -> bool:
    return training.schedule == "constant" and not training.warmup


def check_schedule(training: Training) -> None:
    if is_import_path(training.schedule):
        source = load(training.schedule)
        if any(base.__name__ == "LearningRateSchedule" for base in getattr(source, "__mro__", type(source).__mro__)):
            raise UserError("a Keras schedule is no factor: give it as the `learning_rate` of a Keras optimiser")
        if not callable(source):
            raise UserError(
                "give the scheduler's class or a function that makes it, so that each replicate has its own"
            )
        option_names(source, training.schedule_options, positional=1)
        given = _arguments(source, training, Epoch(1, 1))
        required = [
            each
            for each in parameters_of(source)[1:]
            if each.kind == each.POSITIONAL_OR_KEYWORD and each.default is each.empty
        ]
        if missing := [each.name for each in required if each.name not in given]:
            raise UserError(f"{training.schedule} needs `{missing[0]}` among the `schedule_options`")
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


def formula_rates(base_rates: tuple[float, ...], training: Training, epoch: Epoch) -> RatesAt:
    return lambda steps: np.outer(factors(training, steps, epoch), base_rates)


def scheduled_rates(optimizer: torch.optim.Optimizer, training: Training, epoch: Epoch) -> RatesAt:
    """From a dry run of the scheduler on a spare optimiser."""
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
    table = np.array(rates)
    return lambda steps: table[steps]


def _unit(training: Training, epoch: Epoch) -> int:
    return epoch.steps if training.schedule_unit == "epoch" else 1


def _arguments(source: Any, training: Training, epoch: Epoch) -> dict[str, Any]:
    """The schedule's options, and unless they give it, the length of the training under the name that is asked for."""
    given = bound_arguments(source) | resolved(training.schedule_options)
    length = -(-epoch.budget(training) // _unit(training, epoch))
    offered = {"T_max": length}
    if "steps_per_epoch" not in given:  # OneCycleLR would prefer our total
        offered["total_steps"] = length
    if not isinstance(getattr(source, "func", source), type):
        offered["steps"] = length
    return accepted(source, 1, **offered) | given
