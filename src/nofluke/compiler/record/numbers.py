"""A Python number that may be another at the next step, such as a learning rate, a count or a loss."""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from nofluke.compiler.record.guards import Guards, recording_guards
from nofluke.compiler.state.slots import StandIn

_COMPARISONS = ("lt", "le", "gt", "ge", "eq", "ne")
_ARITHMETIC = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow")
_DIVISIONS = ("truediv", "floordiv", "mod")
_UFUNCS = {"add": "add", "subtract": "sub", "multiply": "mul", "divide": "truediv", "power": "pow"}
MATH = ("sqrt", "exp", "expm1", "log", "log1p", "log2", "log10", "sin", "cos", "tan", "tanh")
_REAL_MATH = {name: getattr(math, name) for name in MATH}


class Number(StandIn):
    """Its arithmetic is done twice: by Python, and on a tensor of no dimensions, where it is recorded."""

    __slots__ = ("_guards", "_tensor")

    def __init__(self, value: float, tensor: Tensor | Callable[[], Tensor], guards: Guards) -> None:
        self.stands_for, self._tensor, self._guards = value, tensor, guards

    @property
    def is_live(self) -> bool:
        """One that outlasts its recording, as in a cache, is only its value."""
        return recording_guards.get() is self._guards

    @property
    def tensor(self) -> Tensor:
        """In float64 or int64."""
        if not isinstance(self._tensor, Tensor):
            self._tensor = self._tensor()
        return self._tensor

    def pinned(self) -> Any:
        """The plain value, on which the recording then depends."""
        if self.is_live:
            self._guards.pin(self.tensor)
        return self.stands_for

    def as_type(self, kind: type) -> Number:
        return Number(kind(self.stands_for), self._tensor, self._guards)

    def applied(self, name: str) -> Any:
        """A function of `math`."""
        value = _computed(_REAL_MATH[name], self)
        if not self.is_live or not math.isfinite(value):
            return _REAL_MATH[name](self.pinned())
        return self._finite(value, getattr(torch, name)(self.tensor.double()))

    def _finite(self, value: float, tensor: Tensor) -> Number:
        self._guards.require(tensor.abs() < math.inf)  # or else Python might have raised an error
        return Number(value, tensor, self._guards)

    def _binary(self, name: str, left: Any, right: Any) -> Any:
        function, operands = getattr(operator, name), (left, right)
        if any(isinstance(operand, Tensor) for operand in operands):
            return NotImplemented
        if not self.is_live or not all(map(_is_real, operands)):
            return function(*map(pinned, operands)) if all(map(_is_numeric, operands)) else NotImplemented
        values = [value_of(operand) for operand in operands]
        if name in _DIVISIONS and values[1] == 0:  # the step may catch the error, which tells no more than that
            self._guards.pin(tensor_of(right, torch.float64) == 0)
            function(*values)
        value = _computed(function, *operands)
        is_whole = name != "truediv" and not any(isinstance(own, float) for own in values)
        is_huge = any(not isinstance(own, float) and abs(own) >= 2**53 for own in (*values, value))
        if is_huge or isinstance(value, complex) or (name == "pow" and (is_whole or not math.isfinite(value))):
            return function(*map(pinned, operands))
        first, second = (tensor_of(operand, torch.int64 if is_whole else torch.float64) for operand in operands)
        if name in _COMPARISONS:
            self._guards.pin(function(first, second))
            return value
        if name in _DIVISIONS:
            self._guards.require(second != 0)
        if name == "mul" and is_whole:
            self._guards.require((first.double() * second.double()).abs() < 2.0**62)
        result = function(first, second)
        return self._finite(value, result) if name == "pow" else Number(value, result, self._guards)

    def _rounded(self, function: Callable[[float], int], on_tensor: Callable[[Tensor], Tensor]) -> Any:
        if isinstance(self.stands_for, int):
            return self
        if not self.is_live or not abs(self.stands_for) < 2**53:
            return function(self.pinned())
        self._guards.require(self.tensor.abs() < 2.0**53)
        return Number(function(self.stands_for), on_tensor(self.tensor).long(), self._guards)

    def __floor__(self) -> Any:
        return self._rounded(math.floor, torch.floor)

    def __ceil__(self) -> Any:
        return self._rounded(math.ceil, torch.ceil)

    def __trunc__(self) -> Any:
        return self._rounded(math.trunc, torch.trunc)

    def __round__(self, digits: int | None = None) -> Any:
        return self._rounded(round, torch.round) if digits is None else round(self.pinned(), digits)

    def __neg__(self) -> Any:
        return self._binary("mul", self, -1)

    def __pos__(self) -> Any:
        return self

    def __abs__(self) -> Any:
        return Number(abs(self.stands_for), self.tensor.abs(), self._guards) if self.is_live else abs(self.stands_for)

    def __bool__(self) -> bool:
        return bool(self._binary("ne", self, 0))

    def __float__(self) -> float:
        return float(self.pinned())

    def __int__(self) -> int:
        return int(self.pinned())

    def __index__(self) -> int:
        operator.index(self.stands_for)  # a float is no index, whatever its value
        return self.pinned()

    def __hash__(self) -> int:
        return hash(self.pinned())

    def __repr__(self) -> str:
        return repr(self.pinned())

    def __format__(self, specification: str) -> str:
        return format(self.pinned(), specification)

    def __getattr__(self, name: str) -> Any:
        getattr(self.stands_for, name)  # asking for an attribute that it lacks tells nothing about its value
        return getattr(self.pinned(), name)

    def __deepcopy__(self, memo: object) -> Number:
        return self

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        return np.array(self.pinned(), dtype)

    def __array_ufunc__(self, ufunc: Any, method: str, *operands: Any, **options: Any) -> Any:
        if method == "__call__" and not options and all(map(_is_real, operands)):
            if ufunc.__name__ in _UFUNCS:
                return self._binary(_UFUNCS[ufunc.__name__], *operands)
            if ufunc.__name__ in MATH:
                return self.applied(ufunc.__name__)
        return getattr(ufunc, method)(*map(pinned, operands), **options)

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        from nofluke.compiler.record.number_calls import call_with_numbers  # which needs this class

        return call_with_numbers(func, args, kwargs or {})


def _add_operators() -> None:
    for name in (*_COMPARISONS, *_ARITHMETIC):
        setattr(Number, f"__{name}__", lambda self, other, name=name: self._binary(name, self, other))
    for name in _ARITHMETIC:
        setattr(Number, f"__r{name}__", lambda self, other, name=name: self._binary(name, other, self))


_add_operators()


def is_symbolic(value: Any) -> bool:
    return type(value) is Number and value.is_live


def value_of(value: Any) -> Any:
    """Without a guard."""
    return value.stands_for if type(value) is Number else value


def pinned(value: Any) -> Any:
    """With each number in it as a plain one."""
    if type(value) is Number:
        return value.pinned()
    if type(value) in (tuple, list):
        return type(value)(map(pinned, value))
    return value


def _computed(function: Callable[..., Any], *operands: Any) -> Any:
    try:
        return function(*map(value_of, operands))
    except ArithmeticError, ValueError:  # the step may catch it, and so learn something of the values
        return function(*map(pinned, operands))


def _is_real(value: Any) -> bool:
    return isinstance(value, int | float | np.integer)


def _is_numeric(value: Any) -> bool:
    return _is_real(value) or isinstance(value, complex | np.generic | np.ndarray)


def tensor_of(value: Any, dtype: torch.dtype) -> Tensor:
    return value.tensor.to(dtype) if is_symbolic(value) else torch.scalar_tensor(value_of(value), dtype=dtype)
