"""Find the prediction in what a model returns: a tensor, or a tuple, dict or dataclass that holds one."""

import copy
import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor

from nofluke.errors import UserError

_NAMES = ("prediction", "predictions", "logits", "output", "outputs", "pred", "out", "reconstruction", "recon")
Squash = Literal["sigmoid", "softmax"]
_EPSILON = 1e-7  # a sigmoid is kept this far from 0 and 1, as in Keras's losses
_TINY = 1e-30  # and a softmax this far from 0, which leaves its logarithm a finite gradient


class Squashes(NamedTuple):
    """How a model turns logits into probabilities in each of its modes, if it does."""

    training: Squash | None = None
    predicting: Squash | None = None


class Outputs(NamedTuple):
    prediction: Tensor  # shaped like the targets, with a last axis of logits for classes
    returned: Any  # by the model
    position: Any = None  # of the prediction in that, unless it is all there is

    @property
    def raw(self) -> Tensor:
        """The prediction as the model returned it."""
        if self.position is None:
            return self.returned
        return _items(self.returned)[self.position]

    def whole(self, prediction: Tensor, likewise: Callable[[Tensor], Tensor] = lambda item: item) -> Any:
        """What the model returned, with this prediction. Items of its shape, such as a variance, change `likewise`."""
        if self.position is None:
            return prediction
        returned, items, shape = self.returned, _items(self.returned), self.raw.shape
        alike = {key: item for key, item in items.items() if isinstance(item, Tensor) and item.shape == shape}
        changes = {key: prediction if key == self.position else likewise(item) for key, item in alike.items()}
        if isinstance(returned, tuple | list):
            return getattr(returned, "_make", type(returned))((items | changes).values())
        changed = copy.copy(returned)
        for key, item in changes.items():
            if isinstance(returned, Mapping):
                changed[key] = item
            else:
                object.__setattr__(changed, key, item)  # it may be frozen
        return changed


def outputs_of(returned: Any, shape: torch.Size, classes: int, dtype: torch.dtype, squash: Squash | None) -> Outputs:
    """Find and shape the prediction in what a model returned. `shape` is that of the targets.

    A prediction of a wrong shape is refused, since a loss would broadcast it.
    """
    position, found = _prediction_in(returned, shape, classes)
    if not _fits(found, shape, classes):
        what = "returns" if position is None else f"returns a {type(returned).__name__} whose item {position!r} is"
        wanted = [*shape, classes] if classes else list(shape)
        raise UserError(f"the model {what} {list(found.shape)}, but the task needs {wanted}")
    found = found.to(dtype)
    if squash == "softmax":
        found = found.clamp(min=_TINY).log()
    if squash == "sigmoid":
        found = found.clamp(_EPSILON, 1 - _EPSILON)
        found = found.log() - (1 - found).log()
    if classes == 2 and found.numel() == shape.numel():  # one logit, for the second class
        found = torch.stack([torch.zeros_like(found), found], dim=-1)
    return Outputs(found.reshape(*shape, classes) if classes else found.reshape(shape), returned, position)


def _items(returned: Any) -> dict[Any, Any]:
    if isinstance(returned, tuple | list):
        return dict(enumerate(returned))
    if isinstance(returned, Mapping):
        return dict(returned)
    return {field.name: getattr(returned, field.name) for field in dataclasses.fields(returned)}


def _prediction_in(returned: Any, shape: torch.Size, classes: int) -> tuple[Any, Tensor]:
    """Find the prediction, and return its position and its value.

    The first item of a tuple. Among named items, the one with a usual name, or else the only one that fits.
    """
    if isinstance(returned, Tensor):
        return None, returned
    if isinstance(returned, tuple | list) and returned and isinstance(returned[0], Tensor):
        return 0, returned[0]
    if not (isinstance(returned, Mapping) or dataclasses.is_dataclass(returned)):
        kind = type(returned).__name__
        raise UserError(f"the model must return a tensor, a tuple that starts with one or a dict, not this {kind}")
    tensors = {name: item for name, item in _items(returned).items() if isinstance(item, Tensor)}
    fitting = [name for name, item in tensors.items() if _fits(item, shape, classes)]
    named = [name for name in _NAMES if name in fitting]
    if len(named or fitting) != 1:
        shapes = ", ".join(f"{name} {list(item.shape)}" for name, item in tensors.items())
        if not fitting:
            raise UserError(f"the model returns {shapes}, and none has the shape of the task's predictions")
        raise UserError(
            f"the model returns {shapes}, and more than one could be the prediction. Name the right one `prediction`."
        )
    return (named or fitting)[0], tensors[(named or fitting)[0]]


def _fits(found: Tensor, shape: torch.Size, classes: int) -> bool:
    if classes == 2 and found.numel() == shape.numel():
        return True
    wanted = torch.Size((*shape, classes)) if classes else shape
    flattened = found.ndim == 2 and found.numel() == wanted.numel() and len(found) == shape[0]
    return flattened or [n for n in found.shape if n != 1] == [n for n in wanted if n != 1]
