"""Call a function of PyTorch with numbers that may change: as tensors where it takes those, and else under guards."""

from collections.abc import Callable
from types import FunctionType
from typing import Any

import torch
from torch import Tensor

from nofluke.compiler.record.hyperparameters import call_with_hyperparameters
from nofluke.compiler.record.numbers import Number, is_symbolic, pinned, value_of

# Each of these takes a tensor wherever it takes a number.
_ARITHMETIC = {"add", "radd", "sub", "rsub", "mul", "rmul", "multiply", "pow", "rpow", "mod", "remainder"}
_ARITHMETIC |= {"div", "rdiv", "truediv", "rtruediv", "true_divide", "divide", "floordiv", "floor_divide"}
_ARITHMETIC |= {"lt", "le", "gt", "ge", "eq", "ne", "lerp", "where", "clamp", "clip", "clamp_min", "clamp_max"}
_FILLS = {"fill", "masked_fill", "copy", "setitem"}  # whose value takes the type of the first argument
_FACTORS = {"add": "alpha", "sub": "alpha", "addcmul": "value", "addcdiv": "value"}
_FOREACH_NAMES = {"maximum": "clamp_min", "minimum": "clamp_max"}


def factor_of(func: Callable[..., Any]) -> str | None:
    """The keyword of the number that it multiplies an operand by."""
    return _FACTORS.get(getattr(func, "__name__", "").strip("_"))


def call_with_numbers(func: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    full_name, args, kwargs = getattr(func, "__name__", ""), list(args), dict(kwargs)
    name = full_name.strip("_")
    if (
        not isinstance(func, FunctionType)
        and (called := call_with_hyperparameters(func, args, kwargs)) is not NotImplemented
    ):
        return called
    if name.startswith("foreach_") and name.removeprefix("foreach_") in {*_ARITHMETIC, *_FACTORS, *_FOREACH_NAMES}:
        return _one_by_one(name.removeprefix("foreach_"), full_name.endswith("_"), args, kwargs)
    if name in _FACTORS and (called := _with_factor(name, func, full_name.endswith("_"), args, kwargs)) is not None:
        return called
    if (
        name in ("pow", "rpow")
        and args[-1].__class__ in (int, float)
        and is_symbolic(args[-1])
        and not isinstance(args[0], Number)
    ):
        is_base = name == "rpow"
        args[-1] = args[-1] if is_base or (2 * args[-1]) % 1 else pinned(args[-1])  # squares and roots are special
    if name in ("full", "full_like", "new_full") and is_symbolic(kwargs.get("fill_value", args and args[-1])):
        value = kwargs.pop("fill_value") if "fill_value" in kwargs else args.pop()
        return func(*pinned(args), fill_value=value_of(value), **kwargs).fill_(value)
    if name in _ARITHMETIC or name in _FILLS:
        args, kwargs = _with_tensors(name, args, kwargs)
    elif name.startswith("fused_") and is_symbolic(kwargs.get("lr")):
        kwargs["lr"] = kwargs["lr"].tensor.double()
    if isinstance(func, FunctionType) and name not in _ARITHMETIC and not _is_calling(func):
        return _calling(func, args, kwargs)
    return func(*pinned(args), **{key: pinned(value) for key, value in kwargs.items()})


_being_called: list[Callable[..., Any]] = []


def _is_calling(func: Callable[..., Any]) -> bool:
    return func in _being_called


def _calling(func: Callable[..., Any], args: list[Any], kwargs: dict[str, Any]) -> Any:
    """A function in Python may do arithmetic with the numbers. If it hands itself back, they are pinned."""
    _being_called.append(func)
    try:
        return func(*args, **kwargs)
    finally:
        _being_called.pop()


def _with_tensors(name: str, args: list[Any], kwargs: dict[str, Any]) -> tuple[list[Any], dict[str, Any]]:
    """Each takes the type that its number would, since a tensor of no dimensions is promoted by other rules."""
    first = 2 if name == "setitem" else int(name in ("where", *_FILLS))  # the arguments before it are no operands
    keys = [key for key in kwargs if key in ("other", "min", "max", "weight", "value", "exponent")]
    operands = [*args[first:], *(kwargs[key] for key in keys)]
    numbers = [value_of(operand) for operand in operands if isinstance(operand, int | float)]
    if not any(map(is_symbolic, operands)):
        return args, kwargs
    like = args[0] if name in _FILLS else next((own for own in operands if isinstance(own, Tensor)), numbers[0])
    widest = 0.5 if any(isinstance(number, float) for number in numbers) else 1
    dtype = like.dtype if name in _FILLS else torch.result_type(like, widest)
    if dtype.itemsize < 4 or dtype.is_complex:  # PyTorch would keep the number more precisely than the tensor
        return args, kwargs

    def converted(operand: Any) -> Any:
        if is_symbolic(operand):
            return operand.tensor.to(dtype)
        return torch.scalar_tensor(value_of(operand), dtype=dtype) if isinstance(operand, int | float) else operand

    return [*args[:first], *map(converted, args[first:])], kwargs | {key: converted(kwargs[key]) for key in keys}


def _with_factor(name: str, func: Any, in_place: bool, args: list[Any], kwargs: dict[str, Any]) -> Tensor | None:
    """`alpha` and `value` have to be numbers, so one that changes is multiplied in."""
    key, tensors = _FACTORS[name], 2 if name in ("add", "sub") else 3
    if len(args) > tensors and isinstance(args[1], int | float):  # the older order, as in `add_(alpha, other)`
        kwargs[key] = args.pop(1)
    if not is_symbolic(kwargs.get(key)) or len(args) != tensors:
        return None
    factor, (target, operand, *others) = kwargs.pop(key), args
    if tensors == 2 and isinstance(operand, Tensor) and operand.is_floating_point() and operand.itemsize >= 4:
        factor = (factor if name == "add" else -factor).tensor.to(torch.result_type(target, operand))
        return (Tensor.addcmul_ if in_place and not func.__name__.startswith("__") else torch.addcmul)(
            target, operand, factor, **kwargs
        )
    return func(target, operand * factor, *others, **kwargs)


def _one_by_one(name: str, in_place: bool, args: list[Any], kwargs: dict[str, Any]) -> Any:
    name = _FOREACH_NAMES.get(name, name)
    if name in ("addcmul", "addcdiv") and len(args) == 4:
        kwargs["value"] = args.pop()
    elif "scalars" in kwargs:
        kwargs["value"] = kwargs.pop("scalars")

    def at(value: Any, n: int) -> Any:
        return value[n] if isinstance(value, list | tuple) else value

    function = getattr(Tensor, f"{name}_") if in_place else getattr(torch, name)
    count = len(next(value for value in args if isinstance(value, list | tuple)))
    return tuple(
        function(*(at(value, n) for value in args), **{key: at(value, n) for key, value in kwargs.items()})
        for n in range(count)
    )
