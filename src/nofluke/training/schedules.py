"""The learning rate at each step: a built-in schedule, a user's function, or one of PyTorch's schedulers."""

from copy import deepcopy
from typing import Any

import numpy as np
import torch

from nofluke.compiler.internals import mark_as_stepped
from nofluke.config.imports import accepted, bound_arguments, is_code, load, option_names, parameters_of
from nofluke.config.objects import unwrapped
from nofluke.config.training import Training
from nofluke.data.rows import Array
from nofluke.errors import UserError
from nofluke.training.batches import Epoch

_OPTIMIZER = ("optimizer", "optimiser", "optim", "opt", "o")


def has_scheduler(training: Training) -> bool:
    """As opposed to a function of the step."""
    if not is_code(training.schedule):
        return False
    source = load(training.schedule)
    return isinstance(source, type) or any(parameter.name in _OPTIMIZER for parameter in parameters_of(source)[:1])


def is_constant(training: Training) -> bool:
    return training.schedule == "constant" and not training.warmup


def check_schedule(training: Training) -> None:
    if is_code(training.schedule):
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
            parameter
            for parameter in parameters_of(source)[1:]
            if parameter.kind == parameter.POSITIONAL_OR_KEYWORD and parameter.default is parameter.empty
        ]
        if missing := [parameter.name for parameter in required if parameter.name not in given]:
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
    if is_code(training.schedule):
        function, unit = load(training.schedule), _unit(training, epoch)
        arguments = _arguments(function, training, epoch)
        return rise * [float(function(step // unit, **arguments)) for step in steps.tolist()]
    past = np.clip((steps - warmup) / (budget - warmup), 0, 1)
    decays = {"constant": 1.0, "linear": 1 - past, "cosine": (1 + np.cos(np.pi * past)) / 2}
    return rise * decays[str(training.schedule)]


class Schedule:
    """A table of every step's rates, which a step reads for itself. Without one, the rates are the optimiser's own."""

    period: int | None = None  # steps between the calls of `after` that it needs
    follows_loss = False

    def __init__(self, rates: Array | None) -> None:
        self.rates = None if rates is None else torch.from_numpy(rates)  # [steps, parameter groups]

    def after(self, steps: int) -> None:
        """Once this many steps have been taken."""

    def after_epoch(self, loss: float) -> None:
        """Given the mean training loss, or with `patience` the validation loss."""


class Scheduler(Schedule):
    """Moves a `torch.optim.lr_scheduler` on, after each step or each epoch."""

    def __init__(self, optimizer: torch.optim.Optimizer, training: Training, epoch: Epoch) -> None:
        super().__init__(None)
        source = load(training.schedule)
        self._scheduler = source(optimizer, **_arguments(source, training, epoch))
        self.follows_loss = isinstance(self._scheduler, torch.optim.lr_scheduler.ReduceLROnPlateau)
        self.period = None if self.follows_loss else _unit(training, epoch)
        self.is_pytorchs = type(self._scheduler).__module__.startswith("torch.")
        mark_as_stepped(optimizer)

    def after(self, steps: int) -> None:
        if self.period and steps % self.period == 0:
            self._scheduler.step()

    def after_epoch(self, loss: float) -> None:
        if self.follows_loss:
            self._scheduler.step(loss)


class Schedules:
    """Gives each replicate its schedule. They share a table, which is worked out once."""

    def __init__(self, training: Training) -> None:
        self._training, self._tables = training, dict[object, Array | None]()

    def of(self, trainable: Any, epoch: Epoch) -> Schedule:
        training, key = self._training, (epoch, trainable.base_rates)
        if is_constant(training):
            return Schedule(None)
        if not has_scheduler(training):
            if key not in self._tables:
                steps = np.arange(epoch.budget(training))
                self._tables[key] = np.outer(factors(training, steps, epoch), trainable.base_rates)
            return Schedule(self._tables[key])
        if trainable.is_recordable and key not in self._tables:
            self._tables[key] = self._dry_run(trainable.optimizer, epoch)
        scheduler = Scheduler(trainable.optimizer, training, epoch)  # which may also set a momentum, once
        table = self._tables[key] if trainable.is_recordable else None
        return scheduler if table is None else Schedule(table)

    def _dry_run(self, optimizer: torch.optim.Optimizer, epoch: Epoch) -> Array | None:
        """The rates that a scheduler will set, if it is sure to set those and nothing else."""
        if not type(optimizer).__module__.startswith("torch."):
            return None
        copy = deepcopy(optimizer)
        scheduler, groups, rates = Scheduler(copy, self._training, epoch), copy.param_groups, []
        settings = deepcopy(_other_settings(groups))
        if scheduler.follows_loss or not scheduler.is_pytorchs:
            return None
        for step in range(epoch.budget(self._training)):
            if _other_settings(groups) != settings:
                return None
            rates.append([float(group["lr"]) for group in groups])
            scheduler.after(step + 1)
        return np.array(rates)


def _other_settings(groups: list[dict[str, Any]]) -> list[dict[str, Any]]:
    return [{key: value for key, value in group.items() if key not in ("lr", "params")} for group in groups]


def _unit(training: Training, epoch: Epoch) -> int:
    return epoch.steps if training.schedule_unit == "epoch" else 1


def _arguments(source: Any, training: Training, epoch: Epoch) -> dict[str, Any]:
    """The schedule's options, and unless they give it, the length of the training under the name that is asked for."""
    given = bound_arguments(source) | unwrapped(training.schedule_options)
    length = -(-epoch.budget(training) // _unit(training, epoch))
    offered = {"T_max": length}
    if "steps_per_epoch" not in given:  # OneCycleLR would prefer our total
        offered["total_steps"] = length
    if not isinstance(getattr(source, "func", source), type):
        offered["steps"] = length
    return accepted(source, 1, **offered) | given
