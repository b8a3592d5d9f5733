"""Operators that work on each element by itself."""

import math
import operator
from collections.abc import Callable
from typing import Any

import torch

from nofluke.compiler.lower.graph import common_dtype
from nofluke.compiler.lower.views import Operand, View, where

_SIXTH = torch.tensor(1 / 6, dtype=torch.float32).item()  # which PyTorch's kernel uses in float64 too


def add(x: View, y: Operand, alpha: Operand = 1) -> View:
    return x + y if alpha == 1 else _multiply_add(y, alpha, x)


def _multiply_add(x: Operand, y: Operand, total: Operand) -> View:
    """With one rounding, as in PyTorch's kernels."""
    return next(each for each in (x, y, total) if isinstance(each, View)).graph.apply("fma", x, y, total)


def lerp(x: View, end: View, weight: Operand) -> View:
    """From the nearer end, so that a weight of 1 gives `end` itself."""
    weight = weight if isinstance(weight, View) else x.graph.literal(weight, x.dtype)
    is_small = abs(weight) < 0.5
    return (end - x).apply("fma", where(is_small, weight, weight - 1), where(is_small, x, end))


def clamp(x: View, low: Operand | None = None, high: Operand | None = None) -> View:
    x = x if low is None else x.apply("maximum", low)
    return x if high is None else x.apply("minimum", high)


def power(x: Operand, exponent: Operand) -> View:
    if not isinstance(x, View):
        assert isinstance(exponent, View)
        assert isinstance(x, float) or exponent.dtype.is_floating_point
        return exponent.graph.apply("pow", x, exponent)
    literal = x.graph.resolve(exponent).buffer.literal if isinstance(exponent, View) else exponent
    assert x.dtype.is_floating_point or (literal is not None and 0 <= literal <= 16)
    if literal is None or abs(literal) > 16 or literal * 2 % 1:
        return x.apply("pow", exponent)
    if literal < 0:
        return 1 / power(x, -literal)
    if literal == 0.5:
        return x.apply("sqrt")
    if literal % 1:
        return power(where(x.apply("eq", -math.inf), math.inf, x).apply("sqrt"), literal * 2)
    if literal == 0:
        return x.graph.literal(1, x.dtype).expand(x.shape)
    half = power(x * x, literal // 2)
    return half * x if literal % 2 else half


def divide(x: View, y: Operand, rounding_mode: str | None = None) -> View:
    if rounding_mode is None:
        return x / y
    x, y = _alike(x, y)
    if x.dtype.is_floating_point:
        return (x / y).apply("trunc") if rounding_mode == "trunc" else _floor_of_quotient(x, y)
    x.graph.require(y.apply("ne", 0))
    traps = y.apply("eq", 0) | y.apply("eq", -1)
    quotient = where(traps, -x, x.apply("quotient", where(traps, 1, y)))
    if rounding_mode == "trunc":
        return quotient
    return where(_signs_differ(x - quotient * y, y), quotient - 1, quotient)


def _floor_of_quotient(x: View, y: View) -> View:
    """Python's rule, by which 1 // 0.1 is 9."""
    rest = x.apply("fmod", y)
    quotient = (x - rest) / y
    quotient = where(_signs_differ(rest, y), quotient - 1, quotient)
    floor = quotient.apply("floor")
    return where(y.apply("eq", 0), x / y, where(quotient - floor > 0.5, floor + 1, floor))


def _fmod(x: Operand, y: Operand) -> View:
    x, y = _alike(x, y)
    return x.apply("fmod", y) if x.dtype.is_floating_point else x - y * divide(x, y, "trunc")


def _remainder(x: Operand, y: Operand) -> View:
    x, y = _alike(x, y)
    rest = _fmod(x, y)
    return where(_signs_differ(rest, y), rest + y, rest)


def _signs_differ(rest: View, divisor: View) -> View:
    return rest.apply("ne", 0) & (rest < 0).apply("ne", divisor < 0)


def _alike(*operands: Operand) -> list[View]:
    """As views of one type."""
    graph, dtype = next(operand.graph for operand in operands if isinstance(operand, View)), common_dtype(operands)
    return [graph.typed(operand, dtype) for operand in operands]


def _rounding(name: str) -> Callable[[View], View]:
    return lambda x: x.apply(name) if x.dtype.is_floating_point else x


def _shift(name: str) -> Callable[[View, int], View]:
    def shift(x: View, bits: int) -> View:
        assert 0 <= bits < 8 * x.dtype.itemsize
        return x.apply(name, operator.index(bits))

    return shift


def sign(x: View) -> View:
    return (x > 0).to(x.dtype) - (x < 0).to(x.dtype)


def _normal_cdf(x: View, approximate: str) -> View:
    if approximate == "tanh":
        return (x * (x * x * 0.044715 + 1) * math.sqrt(8 / math.pi)).apply("sigmoid")
    return (x * math.sqrt(0.5)).apply("erf").apply("fma", 0.5, 0.5)


def _gelu_backward(grad: View, x: View, approximate: str = "none") -> View:
    cdf = _normal_cdf(x, approximate)
    if approximate == "tanh":
        density = cdf * (1 - cdf) * (x * x * (3 * 0.044715) + 1) * math.sqrt(8 / math.pi)
    else:
        density = (x * x * -0.5).apply("exp") * (1 / math.sqrt(2 * math.pi))
    return grad * x.apply("fma", density, cdf)


def _softplus(x: View, beta: float = 1, threshold: float = 20) -> View:
    return where(x * beta > threshold, x, (x * beta).apply("exp").apply("log1p") / beta)


def _primitive(name: str) -> Callable[..., View]:
    return lambda x, *others: x.apply(name, *others)


def _truth(x: View) -> View:
    return x.to(torch.bool)


_PRIMITIVES = "mul neg abs maximum minimum eq ne lt le sqrt exp expm1 log log1p tanh sigmoid erf sin cos tan asin acos"
_PRIMITIVES += " atan atan2 sinh cosh asinh acosh atanh exp2 log2 log10 erfc lgamma hypot"
_PRIMITIVES += " bitwise_and bitwise_or bitwise_xor"

OPERATORS: dict[str, Callable[..., Any]] = {
    **{name: _primitive(name) for name in _PRIMITIVES.split()},
    **{name: _rounding(name) for name in ("floor", "ceil", "trunc", "round")},
    "frac": lambda x: x - x.apply("trunc"),
    "add": add,
    "sub": lambda x, y, alpha=1: x - y if alpha == 1 else add(x, y, -alpha),
    "rsub": lambda x, y, alpha=1: y - x if alpha == 1 else _multiply_add(x, -alpha, y),
    "div": divide,
    "floor_divide": lambda x, y: divide(x, y, "floor"),
    "remainder": _remainder,
    "fmod": _fmod,
    "addcmul": lambda x, y, z, value=1: (y * value).apply("fma", z, x),
    "addcdiv": lambda x, y, z, value=1: x + y * value / z,
    "lerp": lerp,
    "pow": power,
    "reciprocal": lambda x: 1 / x,
    "rsqrt": lambda x: 1 / x.apply("sqrt"),
    "sign": sign,
    "sgn": sign,
    "clamp": clamp,
    "clamp_min": clamp,
    "clamp_max": lambda x, high: clamp(x, None, high),
    "gt": lambda x, y: x > y,
    "ge": lambda x, y: x >= y,
    "_assert_async": lambda condition, message="": condition.graph.require(_truth(condition)),
    "isinf": lambda x: abs(x).apply("eq", math.inf),
    "isnan": lambda x: x.apply("ne", x),
    "where": where,
    "masked_fill": lambda x, mask, value: where(mask, x.graph.typed(value, x.dtype), x),
    "logical_not": lambda x: ~_truth(x),
    "logical_and": lambda x, y: _truth(x) & _truth(y),
    "logical_or": lambda x, y: _truth(x) | _truth(y),
    "bitwise_not": lambda x: ~x,
    "__rshift__": _shift("bitwise_right_shift"),
    "__lshift__": _shift("bitwise_left_shift"),
    "relu": lambda x: where(x < 0, 0, x),
    "threshold_backward": lambda grad, x, threshold: where(x <= threshold, 0, grad),
    "leaky_relu": lambda x, slope=0.01: where(x > 0, x, x * slope),
    "leaky_relu_backward": lambda grad, x, slope, is_result: where(x > 0, grad, grad * slope),
    "tanh_backward": lambda grad, y: grad * (-y).apply("fma", y, 1),
    "sigmoid_backward": lambda grad, y: grad * (1 - y) * y,
    "hardsigmoid_backward": lambda grad, x: where((x > -3) & (x < 3), grad * _SIXTH, 0),
    "silu": lambda x: x * x.apply("sigmoid"),
    "silu_backward": lambda grad, x: grad * (x.apply("sigmoid") * (1 - x.apply("sigmoid")).apply("fma", x, 1)),
    "gelu": lambda x, approximate="none": x * _normal_cdf(x, approximate),
    "gelu_backward": _gelu_backward,
    "softshrink_backward": lambda grad, x, limit: where(abs(x) <= limit, 0, grad),
    "softplus": _softplus,
    "softplus_backward": lambda grad, x, beta, threshold: where(
        x * beta > threshold, grad, grad * (x * beta).apply("sigmoid")
    ),
}
