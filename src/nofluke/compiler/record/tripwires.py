"""Stand-ins for objects that a recording cannot follow into, which tell when they are used."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from nofluke.compiler.internals import unwatched
from nofluke.compiler.record.guards import Guards
from nofluke.compiler.state.slots import StandIn

_BINARY = ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul", "and", "or", "xor"]
_SPECIAL = ["len", "iter", "next", "call", "contains", "getitem", "setitem", "delitem", "reversed", "enter"]
_SPECIAL += ["bool", "float", "int", "index", "array", "repr", "format", "neg", "abs", "invert"]
_SPECIAL += ["lt", "le", "gt", "ge", "eq", "ne", "iadd", "isub", "imul", "itruediv"]
_SPECIAL += [f"{side}{name}" for name in _BINARY for side in ("", "r")]


class Tripwire(StandIn):
    """`touched` raises an error, or gives the object to go on with."""

    __slots__ = ("_touched",)
    __hash__ = object.__hash__

    def __init__(self, value: Any, touched: Callable[[], Any]) -> None:
        object.__setattr__(self, "stands_for", value)
        object.__setattr__(self, "_touched", touched)

    def __getattr__(self, name: str) -> Any:
        getattr(self.stands_for, name)  # asking for an attribute that it lacks is no use of it
        return getattr(self._touched(), name)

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
    """A NumPy array that the step is given or gives back. Its values are read only if NumPy computes with them."""

    __slots__ = ("_guards", "tensor")

    def __init__(self, tensor: Tensor, guards: Guards) -> None:
        with unwatched():
            values = torch._C.TensorBase.numpy(tensor.detach().clone())
        values.flags.writeable = False  # a change would not reach the tensor
        super().__init__(values, lambda: guards.pin(tensor) or values)  # type: ignore[func-returns-value]
        object.__setattr__(self, "tensor", tensor)
        object.__setattr__(self, "_guards", guards)

    def __getattr__(self, name: str) -> Any:
        return (
            getattr(self.stands_for, name) if name in ("shape", "ndim", "dtype", "size") else super().__getattr__(name)
        )

    def __len__(self) -> int:
        return len(self.stands_for)

    def __getitem__(self, index: Any) -> Any:
        entries = index if type(index) is tuple else (index,)
        is_basic = all(entry is None or entry is Ellipsis or type(entry) in (int, slice) for entry in entries)
        if is_basic and all(getattr(entry, "step", None) is None for entry in entries) and self.tensor[index].ndim:
            return Array(self.tensor[index], self._guards)
        return self._touched()[index]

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
