"""Dropout and the fused optimisers take only plain numbers. Here they take tensors, so that trials share a program."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from nofluke.compiler.internals import DispatchMode, Operator, unwatched
from nofluke.compiler.record.numbers import is_symbolic, pinned, tensor_of

_aten = torch.ops.aten
# Where each has its probability of dropping a value.
_DROPOUTS = dict.fromkeys(["dropout", "dropout_", "feature_dropout", "feature_dropout_"], (1, "p"))
_DROPOUTS["scaled_dot_product_attention"] = (4, "dropout_p")

_ADAM = (
    "(Tensor(a!)[] weights, Tensor(b!)[] gradients, Tensor(c!)[] means, Tensor(d!)[] squares, Tensor(e!)[] largest, "
    "Tensor[] steps, *, Tensor lr, Tensor beta1, Tensor beta2, Tensor? weight_decay, Tensor eps, "
    "bool amsgrad, bool maximize) -> ()"
)
_SGD = (
    "(Tensor(a!)[] weights, Tensor(b!)[] gradients, Tensor(c!)[] velocities, *, Tensor? weight_decay, "
    "Tensor? momentum, Tensor lr, Tensor dampening, bool nesterov, bool maximize, bool is_first_step) -> ()"
)
_FUSED = {"_fused_adam_": _ADAM, "_fused_adamw_": _ADAM, "_fused_sgd_": _SGD}
_OFF_AT_ZERO = ("weight_decay", "momentum")


def call_with_hyperparameters(func: Callable[..., Any], args: list[Any], kwargs: dict[str, Any]) -> Any:
    """NotImplemented if it is another function, or a use that is left to the guards."""
    name = getattr(func, "__name__", "")
    if name in _FUSED:
        return _fused(name, args, kwargs)
    return _with_dropout(func, args, kwargs, *_DROPOUTS[name]) if name in _DROPOUTS else NotImplemented


def _fused(name: str, args: list[Any], kwargs: dict[str, Any]) -> Any:
    given = {key: value for key, value in kwargs.items() if value is not None}
    if given.keys() & {"grad_scale", "found_inf"} or not any(map(is_symbolic, given.values())):
        return NotImplemented
    for key, value in given.items():
        if isinstance(value, int | float) and not isinstance(value, bool):
            given[key] = None if key in _OFF_AT_ZERO and not value else tensor_of(value, torch.float64)
    return getattr(torch.ops.nofluke, name)(*args, **given)


def _by_pytorch(name: str, *args: Any, **kwargs: Any) -> None:
    with unwatched():  # as a kernel's own reading of a number is
        numbers = {key: torch._C.TensorBase.item(own) for key, own in kwargs.items() if isinstance(own, Tensor)}
    getattr(torch, name)(*args, **kwargs | {key: 0.0 for key in kwargs if kwargs[key] is None} | numbers)


_library = torch.library.Library("nofluke", "FRAGMENT")
for _name, _schema in _FUSED.items():
    _library.define(_name + _schema)
    _library.impl(_name, partial(_by_pytorch, _name), "CPU")


def _with_dropout(func: Callable[..., Any], args: list[Any], kwargs: dict[str, Any], position: int, key: str) -> Any:
    is_positional = len(args) > position
    p = args[position] if is_positional else kwargs.get(key)
    if p is None or not is_symbolic(p) or not 0 < p < 1:
        return NotImplemented
    if is_positional:
        args = [*args[:position], p.stands_for, *args[position + 1 :]]
    else:
        kwargs = kwargs | {key: p.stands_for}
    is_on = key == "dropout_p" or bool(args[2] if len(args) > 2 else kwargs["train"])
    args, kwargs = pinned(args), {name: pinned(value) for name, value in kwargs.items()}
    with _Masks(1 - p.tensor) as masks:
        result = func(*args, **kwargs)
    if is_on and not masks.were_scaled:  # so PyTorch made some other use of it
        p.pinned()
    return result


class _Masks(DispatchMode):
    """PyTorch draws a mask with `bernoulli_(kept)`, and then divides it by `kept`."""

    def __init__(self, kept: Tensor) -> None:
        super().__init__()
        self._kept = kept
        self._mask: Tensor | None = None
        self.were_scaled = False

    def __torch_dispatch__(self, func: Operator, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is _aten.bernoulli_.float and args[0].dtype in (torch.float32, torch.float64):
            self._mask = args[0]
            return args[0].bernoulli_(self._kept)
        if func is _aten.div_.Scalar and (mask := args[0]) is self._mask and mask is not None:
            self.were_scaled = True
            return mask.mul_(1 / self._kept.to(mask.dtype))  # the same for 0 and 1, and cheaper
        return func(*args, **kwargs or {})
