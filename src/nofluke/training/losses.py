"""Losses of a group's batch: [replicates, rows, ...] outputs, targets and 0/1 weights to [replicates]."""

from collections.abc import Callable

import torch
from torch import Tensor

from nofluke.config.imports import accepted, is_import_path, load
from nofluke.errors import unknown

Loss = Callable[[Tensor, Tensor, Tensor], Tensor]


def _mean(values: Tensor, weights: Tensor) -> Tensor:
    return (values * weights).flatten(1).sum(1) / weights.flatten(1).sum(1).clamp(min=1)


def mse(outputs: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
    return _mean((outputs - targets).square(), weights)


def mae(outputs: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
    return _mean((outputs - targets).abs(), weights)


def relative(outputs: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
    """The norm of the batch's errors over the norm of its targets."""
    return ((outputs - targets) * weights).flatten(1).norm(dim=1) / (targets * weights).flatten(1).norm(dim=1)


def cross_entropy(outputs: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
    chosen = outputs.log_softmax(-1).gather(-1, targets.clamp(min=0).unsqueeze(-1))
    return _mean(-chosen.squeeze(-1), weights)


LOSSES: dict[str, Loss] = {"mse": mse, "mae": mae, "relative": relative, "cross_entropy": cross_entropy}


def loss_for(name: str | None, classes: bool) -> Loss:
    name = name or ("cross_entropy" if classes else "mse")
    if is_import_path(name):
        return _one_by_one(load(name))
    suitable = [each for each in LOSSES if (each == "cross_entropy") == classes]
    if name not in suitable:
        raise unknown(f"loss for {'classes' if classes else 'numbers'}", name, [*suitable, "file.py:function"])
    return LOSSES[name]


def _one_by_one(function: Callable[..., Tensor]) -> Loss:
    """A user's `loss(predicted, target)` gets one replicate's scored targets, or with `mask` whole rows."""
    takes_mask = bool(accepted(function, mask=None))

    def one(outputs: Tensor, targets: Tensor, scored: Tensor) -> Tensor:
        rows = scored.reshape(len(scored), -1).any(1)
        if takes_mask:
            return function(outputs[rows], targets[rows], mask=scored[rows])
        chosen = rows if scored[rows].all() else scored
        return function(outputs[chosen], targets[chosen])

    def loss(outputs: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
        return torch.stack([one(*each).mean() for each in zip(outputs, targets, weights > 0, strict=True)])

    return loss
