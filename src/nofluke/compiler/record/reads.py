"""The ways in which values pass between tensors and Python without an operator, and what each does in a recording."""

import math
import operator
from collections.abc import Callable
from functools import wraps
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from nofluke.compiler.internals import unwatched
from nofluke.compiler.record.forms import items_in
from nofluke.compiler.record.guards import Guards, recording_guards
from nofluke.compiler.record.indexing import get_item, set_item
from nofluke.compiler.record.number_calls import call_with_numbers, factor_of
from nofluke.compiler.record.numbers import MATH, Number, is_symbolic, pinned, tensor_of, value_of
from nofluke.compiler.record.tripwires import Array
from nofluke.compiler.state.tensors import address, whole_storage

_BASE: Any = torch._C.TensorBase
_CONSTRUCTORS = (torch.tensor, torch.as_tensor, torch.asarray, torch.scalar_tensor, Tensor.new_tensor)
_MOST_LISTED = 256  # numbers that `tolist` keeps symbolic


def _while_recording(original: Callable[..., Any], recorded: Callable[..., Any]) -> Callable[..., Any]:
    """`recorded` is also given the guards, and returns NotImplemented to leave the call to the original."""

    @wraps(original)
    def replacement(*args: Any, **kwargs: Any) -> Any:
        guards = recording_guards.get()
        result = recorded(guards, *args, **kwargs) if guards else NotImplemented
        return original(*args, **kwargs) if result is NotImplemented else result

    return replacement


def _item(guards: Guards, tensor: Tensor) -> Any:
    if not guards.symbolic or not guards.recorder.varies(tensor) or tensor.dtype == torch.bool or tensor.is_complex():
        return NotImplemented
    if guards.is_seed(tensor):
        return NotImplemented
    with unwatched():
        value = _BASE.item(tensor)
    scalar = tensor.detach().reshape(())

    def widened() -> Tensor:
        return scalar.to(torch.float64 if isinstance(value, float) else torch.int64, copy=True)

    is_count = guards.recorder.is_source(tensor) and not tensor.ndim and isinstance(value, float) and value.is_integer()
    return Number(value, guards.merged(value, scalar, widened) if is_count else widened(), guards)


def _tolist(guards: Guards, tensor: Tensor) -> Any:
    if guards.symbolic and guards.recorder.varies(tensor) and tensor.numel() <= _MOST_LISTED:
        return [row.tolist() for row in tensor.detach()] if tensor.ndim else tensor.item()
    return _read(guards, tensor)


def _numpy(guards: Guards, tensor: Tensor, force: bool = False) -> Any:
    if not guards.recorder.varies(tensor) or (tensor.requires_grad and not force):
        return NotImplemented
    array = Array(tensor.detach(), guards)
    return array if guards.symbolic else np.asarray(array)


def _as_array(guards: Guards, tensor: Tensor, dtype: Any = None) -> Any:
    return np.asarray(tensor.numpy(), dtype) if guards.recorder.varies(tensor) else NotImplemented


def _truth(guards: Guards, tensor: Tensor) -> Any:
    if tensor.dtype == torch.bool or tensor.numel() != 1:
        return _read(guards, tensor)
    return bool(tensor != 0)


def _read(guards: Guards, tensor: Tensor, *args: Any, **kwargs: Any) -> Any:
    guards.pin(tensor)
    return NotImplemented


def _split(guards: Guards, tensor: Tensor, *args: Any, **kwargs: Any) -> Any:
    for cuts in (*args, *kwargs.values()):
        if isinstance(cuts, Tensor):
            guards.pin(cuts)
    return NotImplemented


def _deepcopy(guards: Guards, tensor: Tensor, memo: dict[Any, Any]) -> Any:
    """PyTorch's own makes a storage that no mode sees."""
    if type(tensor) is not Tensor or not guards.recorder.varies(tensor) or tensor.requires_grad or vars(tensor):
        return NotImplemented
    key = (address(tensor), tensor.dtype)
    if key not in memo:
        memo[key] = whole_storage(tensor).clone()
    return memo[key].as_strided(tensor.shape, tensor.stride(), tensor.storage_offset()).detach()


def _from_numpy(guards: Guards, array: Any) -> Any:
    return array.tensor.detach() if type(array) is Array else NotImplemented


def _one_hot(guards: Guards, tensor: Tensor, num_classes: int = -1) -> Tensor:
    """PyTorch's own reads the values, to check their range. A compiled scatter checks that by itself."""
    count = num_classes if num_classes > 0 else int(tensor.max()) + 1
    return tensor.new_zeros(*tensor.shape, count).scatter(-1, tensor.unsqueeze(-1), 1)


def _of_a_number(function: Callable[[Any], Any]) -> Callable[..., Any]:
    def recorded(guards: Guards, *args: Any, **kwargs: Any) -> Any:
        if len(args) != 1 or kwargs:
            return NotImplemented
        value = args[0]
        if guards.symbolic and isinstance(value, Tensor) and value.numel() == 1 and guards.recorder.varies(value):
            value = (value.long() if value.dtype == torch.bool else value).item()
        return function(value) if is_symbolic(value) else NotImplemented

    return recorded


def _extreme(beats: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    """`min` or `max` of floats, without the branch that would need a recording for each winner."""

    def recorded(guards: Guards, *numbers: Any, **kwargs: Any) -> Any:
        are_floats = all(isinstance(number, float) for number in numbers)
        if kwargs or len(numbers) < 2 or not are_floats or not any(map(is_symbolic, numbers)):
            return NotImplemented
        value, tensor = value_of(numbers[0]), tensor_of(numbers[0], torch.float64)
        for number in numbers[1:]:
            other = tensor_of(number, torch.float64)
            value = value_of(number) if beats(value_of(number), value) else value
            tensor = torch.where(beats(other, tensor), other, tensor)
        return Number(value, tensor, guards)

    return recorded


_OF_NUMBERS: dict[Any, Callable[[Any], Any]] = {
    **{getattr(math, name): lambda number, name=name: number.applied(name) for name in MATH},
    math.isnan: lambda number: number != number,
    math.isinf: lambda number: abs(number) == math.inf,
    math.isfinite: lambda number: abs(number) < math.inf,
    math.fabs: lambda number: abs(number) * 1.0,
    float: lambda number: number * 1.0,
    int: math.trunc,
}
_RECORDED: dict[Any, Callable[..., Any]] = {
    **{original: _of_a_number(function) for original, function in _OF_NUMBERS.items()},
    math.pow: lambda guards, x, y: (x * 1.0) ** y if is_symbolic(x) or is_symbolic(y) else NotImplemented,
    min: _extreme(operator.lt),
    max: _extreme(operator.gt),
    torch.from_numpy: _from_numpy,
    torch.nn.functional.one_hot: _one_hot,
    torch.tensor_split: _split,
}
# What takes the place of a function, wherever the step finds it.
REPLACEMENTS = {original: _while_recording(original, recorded) for original, recorded in _RECORDED.items()}
_METHODS: dict[str, Any] = {"item": _item, "tolist": _tolist, "numpy": _numpy, "__array__": _as_array}
_METHODS.update(__bool__=_truth, __deepcopy__=_deepcopy)
_METHODS.update(dict.fromkeys(("__float__", "__int__", "__index__", "__dlpack__", "data_ptr"), _read))
PATCHES: list[Any] = [(Tensor, name, _while_recording(getattr(Tensor, name), own)) for name, own in _METHODS.items()]
PATCHES += [(Tensor, "tensor_split", _while_recording(Tensor.tensor_split, _split))]
PATCHES += [(torch.nn.utils.clip_grad, "float", REPLACEMENTS[float])]  # which it applies to its bound
PATCHES += [
    (module, name, REPLACEMENTS[value])
    for module in (math, torch, torch.nn.functional)
    for name, value in vars(module).items()
    if type(value) is type(math.sqrt) and value in REPLACEMENTS
]


class SymbolicCalls(TorchFunctionMode):
    """Sees the calls that take numbers without asking them: indexing, and making a tensor."""

    def __init__(self, guards: Guards, gathers: bool) -> None:
        """Unless it `gathers`, an index that may change is read as a Python value."""
        super().__init__()
        self._guards, self._gathers = guards, gathers

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        try:
            return self._call(func, args, kwargs or {})
        except RuntimeError, IndexError:  # the step may catch it, and so learn something of the values
            for value in items_in((args, kwargs)):
                if isinstance(pinned(value), Tensor):
                    self._guards.pin(value)
            raise

    def _call(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        guards = self._guards
        if func is torch._is_all_true:  # with which distributions check their arguments
            return args[0].all()
        if func is _BASE.__getitem__ and self._gathers and (found := get_item(args[0], args[1], guards)) is not None:
            return found
        if func is _BASE.__setitem__ and self._gathers and set_item(args[0], args[1], args[2], guards):
            return None
        if func in _CONSTRUCTORS and args and not isinstance(args[-1], Tensor) and _has_stand_ins(args[-1]):
            return _constructed(func, args, kwargs)
        if guards.symbolic and kwargs and (key := factor_of(func)) and isinstance(kwargs.get(key), Tensor):
            return call_with_numbers(func, args, kwargs | {key: kwargs[key].item()})  # or PyTorch would read it
        return func(*args, **kwargs)


def _has_stand_ins(data: Any) -> bool:
    return any(map(_has_stand_ins, data)) if type(data) in (list, tuple) else type(data) in (Number, Array, Tensor)


def _constructed(func: Any, args: Any, kwargs: dict[str, Any]) -> Tensor:
    def values(data: Any) -> Any:
        return list(map(values, data)) if type(data) in (list, tuple) else _plain(data)

    def stacked(data: Any, dtype: torch.dtype) -> Tensor:
        if type(data) in (list, tuple):
            return torch.stack([stacked(item, dtype) for item in data])
        tensor = data.tensor if type(data) is Array or is_symbolic(data) else torch.as_tensor(pinned(data), dtype=dtype)
        return (tensor.reshape(()) if type(data) is Tensor else tensor).detach().to(dtype)

    with unwatched():
        like = func(*args[:-1], values(args[-1]), **kwargs)
    made = stacked(args[-1], like.dtype)
    shares_memory = type(args[-1]) is Array and func in (torch.as_tensor, torch.asarray)
    return (made if shares_memory else made.clone()).requires_grad_(like.requires_grad)


def _plain(data: Any) -> Any:
    if type(data) is Tensor:
        return _BASE.numpy(data.detach().reshape(()))[()]
    return data.stands_for.copy() if type(data) is Array else value_of(data)
