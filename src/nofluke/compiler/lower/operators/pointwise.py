"""Operators that work on each element by itself."""

import math
from collections.abc import Callable
from typing import Any

import torch

from nofluke.compiler.lower.views import Operand, View, where


def add(x: View, y: Operand, alpha: float = 1) -> View:
    if alpha == 1:
        return x + y
    if not isinstance(y, View) or not x.dtype.is_floating_point:
        return x + y * alpha
    return y.apply("fma", alpha, x)


def lerp(x: View, end: View, weight: Operand) -> View:
    return (end - x).apply("fma", weight, x)


def clamp(x: View, low: "Operand | None" = None, high: "Operand | None" = None) -> View:
    x = x if low is None else x.apply("maximum", low)
    return x if high is None else x.apply("minimum", high)


def power(x: Operand, exponent: Operand) -> View:
    if not isinstance(x, View):
        assert isinstance(exponent, View)
        return exponent.graph.apply("pow", x, exponent)
    literal = x.graph.resolve(exponent).buffer.literal if isinstance(exponent, View) else exponent
    if literal is None or abs(literal) > 16 or literal * 2 % 1:
        assert x.dtype.is_floating_point
        return x.apply("pow", exponent)
    if literal < 0:
        return 1 / power(x, -literal)
    if literal % 1:
        return power(x.apply("sqrt"), literal * 2)
    if literal == 0:
        return x.graph.literal(1, x.dtype).expand(x.shape)
    half = power(x * x, literal // 2)
    return half * x if literal % 2 else half


def divide(x: View, y: Operand, rounding_mode: str | None = None) -> View:
    if rounding_mode is None:
        return x / y if isinstance(y, View) or not y else x * (1 / y)
    assert not x.dtype.is_floating_point  # PyTorch corrects the rounding of a real quotient in its own way
    y = y if isinstance(y, View) else x.graph.literal(y, x.dtype)
    x.graph.require(y.apply("ne", 0))
    traps = y.apply("eq", 0) | y.apply("eq", -1)
    quotient = where(traps, -x, x.apply("quotient", where(traps, 1, y)))
    if rounding_mode == "trunc":
        return quotient
    return where((quotient * y).apply("ne", x) & (x < 0).apply("ne", y < 0), quotient - 1, quotient)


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
    return where(x * beta > threshold, x, (x * beta).apply("exp").apply("log1p") * (1 / beta))


def _primitive(name: str) -> Callable[..., View]:
    return lambda x, *others: x.apply(name, *others)


def _truth(x: View) -> View:
    return x.to(torch.bool)


_PRIMITIVES = "mul neg abs maximum minimum eq ne lt le sqrt exp expm1 log log1p tanh sigmoid erf sin cos tan asin acos"
_PRIMITIVES += " atan atan2 sinh cosh floor ceil trunc round bitwise_and bitwise_or bitwise_xor"

OPERATORS: dict[str, Callable[..., Any]] = {
    **{name: _primitive(name) for name in _PRIMITIVES.split()},
    "add": add,
    "sub": lambda x, y, alpha=1: x - y if alpha == 1 else add(x, y, -alpha),
    "rsub": lambda x, y, alpha=1: y - x * alpha,
    "div": divide,
    "floor_divide": lambda x, y: divide(x, y, "floor"),
    "remainder": lambda x, y: x - y * ((x / y).apply("floor") if x.dtype.is_floating_point else divide(x, y, "floor")),
    "addcmul": lambda x, y, z, value=1: (y * value).apply("fma", z, x),
    "addcdiv": lambda x, y, z, value=1: x + y * value / z,
    "lerp": lerp,
    "pow": power,
    "reciprocal": lambda x: 1 / x,
    "rsqrt": lambda x: 1 / x.apply("sqrt"),
    "exp2": lambda x: (x * math.log(2)).apply("exp"),
    "log2": lambda x: x.apply("log") * (1 / math.log(2)),
    "log10": lambda x: x.apply("log") * (1 / math.log(10)),
    "erfc": lambda x: 1 - x.apply("erf"),
    "sign": sign,
    "sgn": sign,
    "clamp": clamp,
    "clamp_min": clamp,
    "clamp_max": lambda x, high: clamp(x, None, high),
    "gt": lambda x, y: x > y,
    "ge": lambda x, y: x >= y,
    "_assert_async": lambda condition, message="": condition.graph.require(_truth(condition)),
    "isnan": lambda x: x.apply("ne", x),
    "where": where,
    "masked_fill": lambda x, mask, value: where(mask, value, x),
    "logical_not": lambda x: ~_truth(x),
    "logical_and": lambda x, y: _truth(x) & _truth(y),
    "logical_or": lambda x, y: _truth(x) | _truth(y),
    "bitwise_not": lambda x: ~x,
    "__rshift__": lambda x, bits: x.apply("bitwise_right_shift", range(8 * x.dtype.itemsize)[bits]),
    "__lshift__": lambda x, bits: x.apply("bitwise_left_shift", range(8 * x.dtype.itemsize)[bits]),
    "relu": lambda x: where(x < 0, 0, x),
    "threshold_backward": lambda grad, x, threshold: where(x <= threshold, 0, grad),
    "leaky_relu": lambda x, slope=0.01: where(x > 0, x, x * slope),
    "leaky_relu_backward": lambda grad, x, slope, is_result: where(x > 0, grad, grad * slope),
    "tanh_backward": lambda grad, y: grad * (-y).apply("fma", y, 1),
    "sigmoid_backward": lambda grad, y: grad * (1 - y) * y,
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
