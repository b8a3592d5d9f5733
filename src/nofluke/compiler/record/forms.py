"""Splits a step's arguments and results into their values, which change from call to call, and their form."""

from collections.abc import Callable, Container, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from nofluke.compiler.state.branches import assembled, is_branch, is_record, parts_of

_LARGEST_INPUT = 2**16  # elements. A larger argument is read where it lies, as the model's own tensors are
_MOST_ITEMS = 64
_new: Any = tuple.__new__  # a fifth of the cost of calling a named tuple's class
_CONSTANTS = {type(None), bool, str}
_DATA = (Tensor, np.ndarray, np.generic, int, float, str, type(None))
_NUMBER_TYPES = {float: torch.float64, int: torch.int64}
_ARRAY_TYPES = {np.dtype(name) for name in ("bool", "uint8", "int8", "int16", "int32", "int64", "float32", "float64")}


class Leaf(NamedTuple):
    """The place of a tensor, an array or a number."""

    kind: type
    shape: tuple[int, ...] = ()
    dtype: Any = None


class Branch(NamedTuple):
    kind: type
    items: tuple[Any, ...]
    keys: tuple[Any, ...] = ()  # of a dict or a dataclass


class Constant(NamedTuple):
    value: Any


OBJECT = Leaf(object)  # the place of anything else, which a snapshot has to look into
Form = Leaf | Branch | Constant


def form_of_call(
    args: Sequence[Any], kwargs: dict[str, Any], leaves: list[Any], objects: list[Any], changed: Container[int] = ()
) -> Any:
    """The forms of all the arguments, and the names of the last ones. Those that the step has `changed` stay whole."""
    forms = []
    for position, value in enumerate((*args, *kwargs.values())):
        if position in changed:
            objects.append(value)
        forms.append(OBJECT if position in changed else form_of(value, leaves, objects))
    return tuple(forms), tuple(kwargs)


def form_of(value: Any, leaves: list[Any], objects: list[Any]) -> Any:
    """Of an argument. Its leaves and its other objects are added to the two lists."""
    kind = type(value)
    if kind is Tensor:
        if is_input(value) and 0 < value.numel() <= _LARGEST_INPUT:
            leaves.append(value)
            return _new(Leaf, (Tensor, value.shape, value.dtype))
    elif kind in _CONSTANTS:
        return Constant(value)
    elif kind is float or kind is np.float64 or (kind in (int, np.int64) and abs(value) < 2**62):
        leaves.append(value)
        return Leaf(float if isinstance(value, float) else int)
    elif kind is np.ndarray or isinstance(value, np.generic):
        if value.dtype in _ARRAY_TYPES and 0 < value.size <= _LARGEST_INPUT:
            leaves.append(value)
            return Leaf(np.ndarray, value.shape, value.dtype)
    elif _is_taken_apart(value):
        return branch_of(value, lambda item: form_of(item, leaves, objects))
    objects.append(value)
    return OBJECT


def is_input(tensor: Tensor) -> bool:
    """Whether its values are all there is to it."""
    is_plain = tensor.is_cpu and tensor.layout is torch.strided and not (tensor.is_nested or tensor.is_complex())
    return is_plain and not tensor.requires_grad


def _is_taken_apart(value: Any) -> bool:
    """Of an argument. A dataclass is, if it is a batch, and not if it holds settings or a model."""
    if not is_branch(value) or len(items := parts_of(value)[1]) > _MOST_ITEMS:
        return False
    kind: Any = type(value)
    if not is_record(kind):
        return True
    items = [part for item in items for part in (item.values() if type(item) is dict else [item])]
    has_rows = any(type(item) in (Tensor, np.ndarray) and item.ndim for item in items)
    return has_rows and all(isinstance(item, _DATA) for item in items)


def branch_of(value: Any, form_of_item: Callable[[Any], Any]) -> Branch:
    keys, items = parts_of(value)
    return Branch(type(value), tuple(map(form_of_item, items)), keys)


def filled(form: Any, leaves: Iterator[Any], objects: Iterator[Any] = iter(())) -> Any:  # noqa: B008
    """The value of that form which has these leaves."""
    if type(form) is Leaf:
        return next(objects if form.kind is object else leaves)
    if type(form) is Constant:
        return form.value
    items = [filled(item, leaves, objects) for item in form.items]
    return assembled(form.kind, form.keys, items)


def items_in(value: Any) -> list[Any]:
    """All that lies in its containers, to tell whether they have been changed."""
    if not is_branch(value) or len(items := parts_of(value)[1]) > _MOST_ITEMS:
        return [value]
    return [part for item in items for part in items_in(item)]


def leaves_in(form: Any) -> list[Leaf]:
    if type(form) is Branch:
        return [leaf for item in form.items for leaf in leaves_in(item)]
    return [form] if type(form) is Leaf and form.kind is not object else []


def as_tensor(leaf: Any) -> Tensor:
    """Contiguous, as a machine reads it."""
    if type(leaf) is Tensor:
        return leaf.contiguous()
    return torch.from_numpy(np.array(leaf, order="C"))


def from_array(leaf: Leaf, log: Any, step: int) -> Any:
    """One step's result, from what a machine has logged."""
    if leaf.kind is Tensor:
        return torch.from_numpy(log[step, ...])
    return log[step, ...] if leaf.kind is np.ndarray else leaf.kind(log[step])


def number_type(value: float) -> torch.dtype:
    return _NUMBER_TYPES[float if isinstance(value, float) else int]
