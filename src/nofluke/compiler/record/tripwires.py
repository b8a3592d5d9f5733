"""Stand-ins for objects that a recording cannot follow into, which tell when they are used."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from nofluke.compiler.effects import side_effect
from nofluke.compiler.internals import unwatched
from nofluke.compiler.record.guards import Guards
from nofluke.compiler.record.numbers import Number, pinned
from nofluke.compiler.state.slots import StandIn

LARGEST_READ = 2**20  # bytes of an array that NumPy may compute with, all of which each call then has to check
_BINARY = ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul", "and", "or", "xor"]
_SPECIAL = ["len", "iter", "next", "call", "contains", "getitem", "setitem", "delitem", "reversed", "enter"]
_SPECIAL += ["bool", "float", "int", "index", "array", "repr", "format", "neg", "abs", "invert", "str"]
_SPECIAL += ["lt", "le", "gt", "ge", "eq", "ne", "iadd", "isub", "ior", "imul", "itruediv"]
_SPECIAL += [f"{side}{name}" for name in _BINARY for side in ("", "r")]


class Tripwire(StandIn):
    """`touched` raises an error, or gives the object to go on with."""

    __slots__ = ("_touched",)

    def __init__(self, value: Any, touched: Callable[[], Any]) -> None:
        object.__setattr__(self, "stands_for", value)
        object.__setattr__(self, "_touched", touched)

    def __getattr__(self, name: str) -> Any:
        getattr(self.stands_for, name)  # asking for an attribute that it lacks is no use of it
        return getattr(self._touched(), name)

    def __hash__(self) -> int:
        kind: Any = type(self.stands_for)
        return id(self) if kind.__hash__ in (None, object.__hash__) else hash(self._touched())

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._touched(), name, value)


def _forwarding(name: str) -> Callable[..., Any]:
    def method(self: Tripwire, *args: Any, **kwargs: Any) -> Any:
        value = self._touched()
        return operator.truth(value) if name == "__bool__" else getattr(value, name)(*args, **kwargs)

    return method


for _name in _SPECIAL:
    setattr(Tripwire, f"__{_name}__", _forwarding(f"__{_name}__"))


class Log(Tripwire):
    """A list that the step only appends to."""

    __slots__ = ("append",)

    def __init__(self, value: Any, touched: Callable[[], Any], append: Callable[[Any], None]) -> None:
        super().__init__(value, touched)
        object.__setattr__(self, "append", append)


class Array(Tripwire):
    """A NumPy array that lies in a tensor. Its values are read only if NumPy computes with them."""

    __slots__ = ("_guards", "tensor")

    def __init__(self, tensor: Tensor, guards: Guards, original: Any = None) -> None:
        with unwatched():
            super().__init__(torch._C.TensorBase.numpy(tensor.detach()) if original is None else original, self.read)
        object.__setattr__(self, "tensor", tensor)
        object.__setattr__(self, "_guards", guards)

    def read(self) -> Any:
        if self.stands_for.nbytes > LARGEST_READ:
            side_effect("NumPy computes with a large array within it")
        self._guards.pin(self.tensor)
        values = self.stands_for.view()
        values.flags.writeable = False  # no operator would record a change
        return values

    def __getattr__(self, name: str) -> Any:
        return (
            getattr(self.stands_for, name) if name in ("shape", "ndim", "dtype", "size") else super().__getattr__(name)
        )

    def __len__(self) -> int:
        return len(self.stands_for)

    def __getitem__(self, index: Any) -> Any:
        places = _as_tensor_index(index)
        if places is None:
            return self.read()[pinned(index)]
        part = self.tensor[places]
        if part.ndim:
            return Array(part, self._guards)
        if part.dtype != torch.float64:  # a float stands for no other type of NumPy
            return Array(part, self._guards).read()[()]
        number = part.item()
        return number.as_type(np.float64) if type(number) is Number else np.float64(number)

    def __setitem__(self, index: Any, value: Any) -> None:
        places, value = _as_tensor_index(index), value.tensor if type(value) is Array else value
        is_in_order = places is not None and not any(isinstance(entry, Tensor) for entry in places)
        if is_in_order and self.tensor.is_floating_point() and isinstance(value, Tensor | int | float):
            self.tensor[places] = value.detach() if isinstance(value, Tensor) else value
        else:
            side_effect("it changes a NumPy array")

    def astype(self, dtype: Any) -> Array:
        return Array(self.tensor.to(torch.from_numpy(np.empty(0, dtype)).dtype, copy=True), self._guards)

    def reshape(self, *shape: Any) -> Array:
        return Array(self.tensor.reshape(*shape), self._guards)

    def copy(self) -> Array:
        return Array(self.tensor.clone(), self._guards)

    def item(self) -> Any:
        return self.tensor.item()

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        """It is an index, or an operand of a tensor."""

        def unwrapped(value: Any) -> Any:
            return tuple(map(unwrapped, value)) if type(value) is tuple else getattr(value, "tensor", value)

        return func(*unwrapped(tuple(args)), **kwargs or {})


def _as_tensor_index(index: Any) -> tuple[Any, ...] | None:
    """None unless it means the same to PyTorch as to NumPy."""
    entries = list(index) if type(index) is tuple else [index]
    picks_rows = bool(entries) and isinstance(entries[0], np.ndarray) and entries[0].dtype == np.int64
    if not all(map(_is_basic, entries[picks_rows:])):
        return None
    if picks_rows:
        entries[0] = entries[0].tensor if type(entries[0]) is Array else torch.tensor(entries[0])
    return tuple(entries)


def _is_basic(entry: Any) -> bool:
    if isinstance(entry, slice):
        return entry.step is None
    return entry is None or entry is Ellipsis or entry.__class__ is int
