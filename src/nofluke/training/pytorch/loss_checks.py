"""Refuse a user's loss that would run without an error and train the wrong thing."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from nofluke.data.seeds import seed_libraries
from nofluke.errors import UserError
from nofluke.training.batches import Batch
from nofluke.training.pytorch.trainable import Trainable

# By name, since most are functions of `torch` and of `functional`, and methods of a tensor too.
_TAKE_LOGITS = ("cross_entropy", "binary_cross_entropy_with_logits", "softmax", "log_softmax", "sigmoid", "log_sigmoid")


def check_loss(copy: Trainable, rows: Batch) -> None:
    outputs = copy.outputs(rows.take(slice(None)))
    # An untrained model may predict much the same for every row, which would hide how the loss pairs them.
    made_up = torch.rand_like(outputs.raw)
    if not copy.classes:
        made_up = (made_up * rows.targets.abs().max() + rows.targets.reshape(made_up.shape)) / 2
    varied = copy.shaped(outputs.whole(0 * outputs.raw + made_up), rows.targets)
    flipped = rows._replace(targets=rows.targets.flip(0), scored=None if rows.scored is None else rows.scored.flip(0))

    calls, values = _Calls(), []
    with suppress(Exception), calls:  # a real fault shows itself again in training, at the user's own line
        for batch in (rows, flipped):
            seed_libraries(0)
            values.append(copy.loss(varied, batch.take(slice(None)), copy.model))

    if calls.broadcast and len(values) == 2 and torch.isclose(values[0], values[1], atol=0):
        first, second = calls.broadcast
        raise UserError(
            f"the loss combines a tensor of shape {first} with one of {second}, and so compares each row with every "
            "other. It is given the output in the shape of the targets, so it need not squeeze or unsqueeze either."
        )
    for function, given in calls.logits:
        if function is functional.cross_entropy and given.ndim == 1 and copy.classes == 2 and len(given) > 2:
            raise UserError(
                "the loss calls cross_entropy, and the model has one output for two classes. "
                "Give the model two outputs, or call binary_cross_entropy_with_logits."
            )
        if function is functional.cross_entropy and given.ndim > 2 and torch.equal(given, varied.prediction):
            raise UserError(
                f"the loss passes an output of shape {list(given.shape)} to cross_entropy, which would take the second "
                "axis for the classes. They are on the last, so pass `output.flatten(0, -2)` and `target.flatten()`."
            )
        if copy.squashes.training and torch.isin(given, made_up.to(given.dtype)).all():
            raise UserError(
                f"the model gives probabilities, and the loss passes them to {function.__name__}, which would squash "
                f"them a second time. Remove the model's last {copy.squashes.training}, or make logits in the loss."
            )


class _Calls(TorchFunctionMode):
    """Notes what the loss passes as logits, and the shapes of two tensors that broadcast to more than either."""

    def __init__(self) -> None:
        super().__init__()
        self.logits: list[tuple[Callable[..., Any], Tensor]] = []
        self.broadcast: list[list[int]] = []

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        tensors = [value for value in (*args, *(kwargs or {}).values()) if isinstance(value, Tensor)][:2]
        if getattr(function, "__name__", "") in _TAKE_LOGITS:
            self.logits.append((function, tensors[0].detach()))
        if len(tensors) == 2 and _grow_by_broadcasting(*tensors):
            self.broadcast = [list(tensor.shape) for tensor in tensors]
        return function(*args, **kwargs or {})


def _grow_by_broadcasting(first: Tensor, second: Tensor) -> bool:
    """Whether two shapes broadcast to more than either, by what looks like a mistake.

    With as many axes on both sides, the author has asked for it.
    """
    with suppress(RuntimeError):
        size = torch.broadcast_shapes(first.shape, second.shape).numel()
        return first.ndim != second.ndim and size > max(first.numel(), second.numel())
    return False
