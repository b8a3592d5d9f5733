"""The losses. Each takes a batch's outputs and targets, and a mask of the targets that count unless all do."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from nofluke.config.imports import accepted, is_import_path, load
from nofluke.config.recipe import Training
from nofluke.errors import unknown

Loss = Callable[[Tensor, Tensor, Tensor | None], Tensor]


def mse(outputs: Tensor, targets: Tensor, scored: Tensor | None) -> Tensor:
    return functional.mse_loss(outputs, targets) if scored is None else _mean((outputs - targets).square(), scored)


def mae(outputs: Tensor, targets: Tensor, scored: Tensor | None) -> Tensor:
    return functional.l1_loss(outputs, targets) if scored is None else _mean((outputs - targets).abs(), scored)


def relative(outputs: Tensor, targets: Tensor, scored: Tensor | None) -> Tensor:
    """The norm of the batch's errors over the norm of its targets."""
    if scored is not None:
        outputs, targets = outputs * scored, targets * scored
    return (outputs - targets).norm() / targets.norm()


def cross_entropy(outputs: Tensor, targets: Tensor, scored: Tensor | None) -> Tensor:
    logits, classes = outputs.flatten(0, -2), targets.flatten()
    if scored is None:
        return functional.cross_entropy(logits, classes)
    return _mean(functional.cross_entropy(logits, classes.clamp(min=0), reduction="none"), scored.flatten())


def _mean(values: Tensor, scored: Tensor) -> Tensor:
    return values.where(scored, 0).sum() / scored.sum().clamp(min=1)


LOSSES: dict[str, Loss] = {"mse": mse, "mae": mae, "relative": relative, "cross_entropy": cross_entropy}


def loss_for(training: Training, classes: bool) -> Loss:
    name = training.loss_name(classes)
    if is_import_path(name):
        return _users_loss(load(name))
    suitable = [each for each in LOSSES if (each == "cross_entropy") == classes]
    if name not in suitable:
        raise unknown(f"loss for {'classes' if classes else 'numbers'}", name, [*suitable, "file.py:function"])
    return LOSSES[name]


def selects_targets(name: str | None) -> bool:
    return name is not None and is_import_path(name) and not accepted(load(name), mask=None)


def _users_loss(function: Callable[..., Tensor]) -> Loss:
    """`function(predicted, target)` gets the scored targets, or with a `mask` argument whole rows."""
    takes_mask = bool(accepted(function, mask=None))

    def loss(outputs: Tensor, targets: Tensor, scored: Tensor | None) -> Tensor:
        if takes_mask:
            mask = torch.ones_like(targets, dtype=torch.bool) if scored is None else scored
            return function(outputs, targets, mask=mask).mean()
        if scored is not None and not scored.all():
            outputs, targets = outputs[scored], targets[scored]
        return function(outputs, targets).mean()

    return loss
