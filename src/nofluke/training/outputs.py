"""Find the prediction in what a model returns: a tensor, or a tuple, dict or dataclass that holds one."""

import copy
import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

from nofluke.errors import UserError

_NAMES = ("prediction", "predictions", "logits", "output", "outputs", "pred", "out", "reconstruction", "recon")


class Outputs(NamedTuple):
    prediction: Tensor  # shaped like the targets, with a last axis of logits for classes
    returned: Any = None  # by the model
    place: Any = None  # of the prediction in that, unless it is all there is

    def whole(self, prediction: Tensor) -> Any:
        """What the model returned, with this for its prediction."""
        returned, place = self.returned, self.place
        if place is None:
            return prediction
        if isinstance(returned, tuple | list):
            parts = [prediction if n == place else each for n, each in enumerate(returned)]
            return getattr(returned, "_make", type(returned))(parts)
        changed = copy.copy(returned)
        if isinstance(returned, Mapping):
            changed[place] = prediction
        else:
            object.__setattr__(changed, place, prediction)  # it may be frozen
        return changed


def outputs_of(returned: Any, shape: torch.Size, classes: int, dtype: torch.dtype) -> Outputs:
    """`shape` is that of the targets. A prediction of a wrong shape is refused, since a loss would broadcast it."""
    place, found = _prediction_in(returned, shape, classes)
    if not _fits(found, shape, classes):
        what = "returns" if place is None else f"returns a {type(returned).__name__} whose item {place!r} is"
        raise UserError(
            f"the model {what} {list(found.shape)}, but the task needs {[*shape, *[classes] * bool(classes)]}"
        )
    found = found.to(dtype)
    if classes == 2 and found.numel() == shape.numel():  # one logit, for the second class
        found = torch.stack([torch.zeros_like(found), found], dim=-1)
    return Outputs(found.reshape(*shape, classes) if classes else found.reshape(shape), returned, place)


def _prediction_in(returned: Any, shape: torch.Size, classes: int) -> tuple[Any, Tensor]:
    """The first item of a tuple. Among named items, the one with a usual name, or else the only one that fits."""
    if isinstance(returned, Tensor):
        return None, returned
    if isinstance(returned, tuple | list) and returned and isinstance(returned[0], Tensor):
        return 0, returned[0]
    if dataclasses.is_dataclass(returned) and not isinstance(returned, Mapping):
        returned = {each.name: getattr(returned, each.name) for each in dataclasses.fields(returned)}
    if not isinstance(returned, Mapping):
        kind = type(returned).__name__
        raise UserError(f"the model must return a tensor, a tuple that starts with one or a dict, not this {kind}")
    tensors = {name: each for name, each in returned.items() if isinstance(each, Tensor)}
    fitting = [name for name, each in tensors.items() if _fits(each, shape, classes)]
    named = [name for name in _NAMES if name in fitting]
    if len(named or fitting) != 1:
        shapes = ", ".join(f"{name} {list(each.shape)}" for name, each in tensors.items())
        problem = "more than one has" if fitting else "none has"
        advice = "Name the right one `prediction`, and give no other a name like `logits` or `output`." * bool(fitting)
        raise UserError(f"the model returns {shapes}, and {problem} the shape of the task's predictions. {advice}")
    return (named or fitting)[0], tensors[(named or fitting)[0]]


def _fits(found: Tensor, shape: torch.Size, classes: int) -> bool:
    if classes == 2 and found.numel() == shape.numel():
        return True
    wanted = torch.Size((*shape, classes)) if classes else shape
    flattened = found.ndim == 2 and found.numel() == wanted.numel() and len(found) == shape[0]
    return flattened or [n for n in found.shape if n != 1] == [n for n in wanted if n != 1]
