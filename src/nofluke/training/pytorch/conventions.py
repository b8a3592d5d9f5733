"""Find out from a copy of a model whether it gives probabilities, and check that a user's loss suits it."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from nofluke.data.rows import Rows
from nofluke.training.batches import Batch
from nofluke.training.pytorch.loss_checks import check_loss
from nofluke.training.pytorch.losses import UserLoss
from nofluke.training.pytorch.outputs import Squash, Squashes
from nofluke.training.pytorch.trainable import Trainable

_ROWS = 37  # that are tried, which no other axis is likely to number
_NOISE_SCALES = (0.3, -0.3, 3.0, -3.0, 100.0, -100.0)
_ROUNDING = 0.02  # of probabilities in bfloat16, or of those that are kept away from 0


class Conventions(NamedTuple):
    squashes: Squashes = Squashes()
    flat_targets: bool = False  # whether a loss is given the scored targets in one list


USUAL = Conventions()


def varied_rows(rows: Rows) -> Rows:
    """A few rows, from the lowest target to the highest."""
    order = rows.targets.reshape(len(rows), -1)[:, 0].argsort()
    return rows.take(order[np.linspace(0, len(rows) - 1, min(len(rows), _ROWS), dtype=int)])


def conventions_of(copy: Trainable, rows: Batch, sets: Sequence[Rows]) -> Conventions:
    """Try a copy of the model on a few `rows`. `sets` are all the rows that the loss will see."""
    if copy.classes:
        copy.model.eval()
        predicting = _squash(copy, rows)
        copy.model.train()
        copy.squashes = Squashes(_squash(copy, rows), predicting)
    if not isinstance(copy.loss, UserLoss):
        return Conventions(copy.squashes)
    copy.model.train()
    copy.loss.flat_targets = _may_leave_targets_out(copy, rows, sets)
    check_loss(copy, rows)
    return Conventions(copy.squashes, copy.loss.flat_targets)


def _squash(copy: Trainable, rows: Batch) -> Squash | None:
    """Find out whether the model returns probabilities, and by which function.

    An untrained model's logits may lie between 0 and 1 by chance. Probabilities do so whatever the weights.
    """
    start, seen = [weight.detach().clone() for weight in copy.parameters()], list[Tensor]()
    try:
        for outputs in _outputs_with_noisy_weights(copy, rows, start):
            if ((outputs < 0) | (outputs > 1 + _ROUNDING)).any():
                return None
            seen.append(outputs[outputs.isfinite().all(-1)])
    finally:
        _set_weights(copy, start)
    values = torch.cat(seen)
    if not len(values) or values.min() == values.max():
        return None
    add_up = values.shape[-1] > 1 and ((values.sum(-1) - 1).abs() < _ROUNDING).all()
    return "softmax" if add_up else "sigmoid"


def _outputs_with_noisy_weights(copy: Trainable, rows: Batch, start: list[Tensor]) -> Iterator[Tensor]:
    """Yield the model's [targets, outputs] for each scale of noise on its weights."""

    def outputs() -> Tensor:
        values = copy.outputs(rows.take(slice(None))).raw.detach().float()
        values = values.reshape(rows.targets.numel(), -1)
        return values if rows.scored is None else values[rows.scored.flatten()]

    yield outputs()
    generator = torch.Generator().manual_seed(0)
    noises = [torch.randn(weight.shape, generator=generator) for weight in start]
    for scale in _NOISE_SCALES:
        _set_weights(copy, [weight + scale * noise for weight, noise in zip(start, noises, strict=True)])
        with suppress(Exception):  # the model may refuse such weights, as it may a negative variance
            yield outputs()


@torch.no_grad()
def _set_weights(copy: Trainable, values: list[Tensor]) -> None:
    for weight, value in zip(copy.parameters(), values, strict=True):
        weight.copy_(value)


def _may_leave_targets_out(copy: Trainable, rows: Batch, sets: Sequence[Rows]) -> bool:
    if rows.mask is not None and rows.targets.shape[:2] == rows.mask.shape:
        return True
    if not all(own.scored(bool(copy.classes)).all() for own in sets):
        return True
    with suppress(Exception):  # a real fault shows itself again in training
        return copy.augmented(rows.take(slice(None)), step=0).scored is not None
    return False
