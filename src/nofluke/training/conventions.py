"""Find out what a user's model returns and what a user's loss expects, by trying them on a spare model."""

from contextlib import suppress
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from nofluke.data.rows import Rows
from nofluke.data.seeds import seed_libraries
from nofluke.training.batches import Batch
from nofluke.training.losses import Form, UserLoss
from nofluke.training.outputs import Outputs, Squash, final_squashes
from nofluke.training.trainable import Trainable

_ROWS = 37  # that are tried, which no other axis is likely to number


class Conventions(NamedTuple):
    squash: Squash | None = None
    form: Form = "logits"


USUAL = Conventions()


def varied_rows(rows: Rows) -> Rows:
    """A few, from the lowest target to the highest."""
    order = rows.targets.reshape(len(rows), -1)[:, 0].argsort()
    return rows.take(order[np.linspace(0, len(rows) - 1, min(len(rows), _ROWS), dtype=int)])


def conventions_of(spare: Trainable, rows: Batch) -> Conventions:
    spare.model.train()
    outputs = spare.outputs(rows)
    one_output = spare.classes == 2 and outputs.raw.numel() == rows.targets.numel()
    squashes = final_squashes(outputs.raw) if spare.classes else set()
    if squashes and (one_output or spare.may_end_in_softmax):
        spare.squash = "sigmoid" if one_output or squashes == {"sigmoid"} else "softmax"
    if not isinstance(spare.loss, UserLoss):
        return Conventions(spare.squash)
    # An untrained model may predict much the same for every row, which would hide how the loss pairs them.
    made_up = torch.rand_like(outputs.raw)
    if not spare.classes:
        made_up = (made_up * rows.targets.abs().max() + rows.targets.reshape(made_up.shape)) / 2
    varied = spare.shaped(outputs.whole(0 * outputs.raw + made_up), rows.targets)
    form = spare.loss.form = _form(spare, spare.loss, varied, rows)
    if one_output and _needs_probabilities(spare, outputs, rows):
        return Conventions("sigmoid", form)
    return Conventions(spare.squash, form)


def _needs_probabilities(spare: Trainable, outputs: Outputs, rows: Batch) -> bool:
    """Whether the loss has a value only for outputs from 0 to 1, as `BCELoss` has, however the model makes them."""

    def has_value(output: float) -> bool:
        with suppress(Exception):
            shaped = spare.shaped(outputs.whole(0 * outputs.raw + output), rows.targets)
            return bool(spare.loss(shaped, rows, spare.model).isfinite())
        return False

    return has_value(0.5) and not has_value(-1.0) and not has_value(2.0)


def _form(spare: Trainable, loss: UserLoss, outputs: Outputs, rows: Batch) -> Form:
    """The first in which the loss runs and pairs each row with its own target.

    A loss that broadcasts `[rows]` against `[rows, 1]` gives the same value whatever the order of the targets.
    """

    def value(batch: Batch) -> Tensor:
        seed_libraries(0)
        return loss(outputs, batch, spare.model)

    forms: list[Form] = ["returned", "reshaped"] if loss.targets_first else ["logits", "reshaped", "returned"]
    flipped = rows._replace(targets=rows.targets.flip(0), scored=None if rows.scored is None else rows.scored.flip(0))
    running = []
    for form in forms:
        loss.form = form
        with suppress(Exception):  # a real fault shows itself again in training, at the user's own line
            if not torch.isclose(value(rows), value(flipped), atol=0, equal_nan=True):
                return form
            running.append(form)
    return [*running, *forms][0]
