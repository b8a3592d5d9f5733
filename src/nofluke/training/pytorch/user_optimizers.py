"""An optimiser that is named by its import path: a class, or a function that returns one."""

from typing import Any

import torch
from torch import nn

from nofluke.config.imports import bound_arguments, load, option_names, parameters_of
from nofluke.config.objects import unwrapped
from nofluke.config.training import OPTIMIZER_SETTINGS, Training
from nofluke.errors import UserError

PARAMETERS = ("params", "parameters", "weights", "ps", "p")  # as a first argument
_KERAS_NAMES = {"lr": "learning_rate", "eps": "epsilon"}


def settings_taken(training: Training) -> dict[str, str]:
    """Map each of `lr`, `momentum` and the like that the optimiser takes to the name of its argument."""
    source = load(training.optimizer)
    if not callable(source):
        raise UserError("give the optimiser's class or a function that makes it, so that each replicate has its own")
    parameters = parameters_of(source)
    names = {parameter.name for parameter in parameters}
    takes_any = "learning_rate" not in names and any(
        parameter.kind == parameter.VAR_KEYWORD for parameter in parameters
    )
    taken = {}
    for key in sorted(OPTIMIZER_SETTINGS):
        if _KERAS_NAMES.get(key) in names and key not in names:
            taken[key] = _KERAS_NAMES[key]
        elif key in names or takes_any:
            taken[key] = key
    already_given = bound_arguments(source) | training.optimizer_options
    return {key: name for key, name in taken.items() if name not in already_given}


def with_settings_as_options(training: Training) -> dict[str, Any]:
    """Return the optimiser's options, with only those settings that the params give or that it requires."""
    source = load(training.optimizer)
    option_names(source, training.optimizer_options)
    required = {parameter.name for parameter in parameters_of(source) if parameter.default is parameter.empty}
    taken = settings_taken(training).items()
    given = {
        name: getattr(training, key) for key, name in taken if key in training.model_fields_set or name in required
    }
    return given | training.optimizer_options


def make_user_optimizer(model: nn.Module, training: Training) -> torch.optim.Optimizer:
    """Make the user's optimiser for a PyTorch model.

    A class is given the model's parameters, and a function the model, unless its first argument says otherwise.
    """
    source = load(training.optimizer)
    first = next((parameter.name for parameter in parameters_of(source)), "")
    wants_model = first == "model" or not (isinstance(source, type) or first in PARAMETERS)
    optimizer = None
    if first != "learning_rate":  # as in Keras's optimisers
        optimizer = source(model if wants_model else model.parameters(), **unwrapped(training.optimizer_options))
    if not isinstance(optimizer, torch.optim.Optimizer):
        raise UserError(f"{training.optimizer} must give a torch.optim.Optimizer for a PyTorch model")
    return optimizer


def needs_closure(optimizer: torch.optim.Optimizer) -> bool:
    return any(
        parameter.name == "closure" and parameter.default is parameter.empty
        for parameter in parameters_of(optimizer.step)
    )
