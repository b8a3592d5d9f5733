"""The elementwise primitives on vectors.

The common functions are written out in IEEE arithmetic, so they give the same bits on every processor.
The rest, and in float64 all but the exponentials, are the C library's.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from nofluke.compiler.lower.instructions import APPROXIMATED
from nofluke.compiler.native.kernels.builder import Vector
from nofluke.compiler.native.kernels.conversions import convert

_LN2_HIGH, _LN2_LOW = 0.693359375, -2.1219444005469057e-4  # the first has few bits, so its multiples are exact


class _Format(NamedTuple):
    bits: str  # the integer type of the same size
    mantissa: int
    bias: int
    terms: int  # of the exponential's series


_FORMATS = {"float": _Format("i32", 23, 127, 7), "double": _Format("i64", 52, 1023, 13)}


def _maximum(x: Vector, y: Vector) -> Vector:
    larger = x.replaced(y > x, y)
    return larger.replaced(y.compare("uno", "", y), y) if x.real else larger


def _minimum(x: Vector, y: Vector) -> Vector:
    smaller = x.replaced(y < x, y)
    return smaller.replaced(y.compare("uno", "", y), y) if x.real else smaller


def _clamped(x: Vector, low: float, high: float) -> Vector:
    """NaN stays NaN."""
    x = x.replaced(x.like(low) > x, low)
    return x.replaced(x.like(high) < x, high)


def _polynomial(x: Vector, coefficients: Sequence[float]) -> Vector:
    """From the constant term upwards."""
    total = x.like(coefficients[-1])
    for each in reversed(coefficients[:-1]):
        total = total.fma(x, each)
    return total


def _exponential_parts(x: Vector, limit: float | None = None) -> tuple[Vector, Vector]:
    """A power of two and a small number, with exp(x) = power · (1 + small), for x up to the limit if there is one.

    At the low end of the range the power is zero. At the high end it stays finite, and the product overflows.
    """
    bits, mantissa, bias, terms = _FORMATS[x.element]
    x = _clamped(x, -bias * math.log(2), limit or (bias + 1.25) * math.log(2))
    rounder = 1.5 * 2**mantissa + bias  # adding it rounds to a whole number, and leaves that in the low bits
    shifted = x.fma(1 / math.log(2), rounder)
    if limit is None:
        shifted = shifted.replaced(x.like(rounder + bias) < shifted, rounder + bias)
    exponent = shifted - rounder
    rest = exponent.fma(-_LN2_LOW, exponent.fma(-_LN2_HIGH, x))
    small = _polynomial(rest, [1 / math.factorial(n) for n in range(1, terms + 1)]) * rest
    return shifted.cast("bitcast", bits).binary("shl", mantissa).cast("bitcast", x.element), small


def _exp(x: Vector, limit: float | None = None) -> Vector:
    power, small = _exponential_parts(x, limit)
    return power * (small + 1)


def _expm1(x: Vector) -> Vector:
    power, small = _exponential_parts(x)
    return power.fma(small, power - 1)


def _sigmoid(x: Vector, exp: Callable[[Vector], Vector] | None = None) -> Vector:
    grown = exp(-x) if exp else _exp(-x, limit=(_FORMATS[x.element].bias + 1.25) * math.log(2))
    return x.like(1) / (grown + 1)


def _tanh(x: Vector) -> Vector:
    power, small = _exponential_parts(x + x, limit=40)
    grown = power.fma(small, power - 1)
    return grown / (grown + 2)


def _log(x: Vector) -> Vector:
    bits = x.cast("bitcast", "i32")
    exponent = (bits - 0x3F3504F3).binary("ashr", 23)  # which leaves a mantissa between √½ and √2
    mantissa = (bits - exponent.binary("shl", 23)).cast("bitcast", "float")
    ratio = (mantissa - 1) / (mantissa + 1)
    series = _polynomial(ratio * ratio, [2 / n for n in (1, 3, 5, 7, 9)]) * ratio
    result = convert(exponent, "float").fma(math.log(2), series)
    result = result.replaced(x.compare("ult", "", 0), math.nan).replaced(x.equals(0), -math.inf)
    return result.replaced(x.equals(math.inf), x)


def _log1p(x: Vector) -> Vector:
    rounded = x + 1
    corrected = _log(rounded) * (x / (rounded - 1))
    return corrected.replaced(rounded.equals(1), x).replaced(x.equals(math.inf), x)


def _erf(x: Vector) -> Vector:
    """Taylor's series near zero, and formula 7.1.26 of Abramowitz and Stegun elsewhere."""
    size, square = x.intrinsic("fabs"), x * x
    t = x.like(1) / size.fma(0.3275911, 1)
    tail = _polynomial(t, [0.254829592, -0.284496736, 1.421413741, -1.453152027, 1.061405429]) * t
    far = (-tail).fma(_exp(-square, limit=1), 1).intrinsic("copysign", x)
    terms = [2 / math.sqrt(math.pi) * (-1) ** n / (math.factorial(n) * (2 * n + 1)) for n in range(6)]
    return far.replaced(size < 0.5, _polynomial(square, terms) * x)


def _sine(x: Vector, phase: float) -> Vector:
    """sin(x + phase·π). The nearest multiple of π is taken off in float64."""
    precise = convert(x, "double")
    shifted = precise.fma(1 / math.pi, phase) + 1.5 * 2**52
    turns = shifted - 1.5 * 2**52 - phase
    rest = _clamped(convert(turns.fma(-1.2246467991473532e-16, turns.fma(-math.pi, precise)), "float"), -1.6, 1.6)
    sine = _polynomial(rest * rest, [(-1) ** n / math.factorial(2 * n + 1) for n in range(7)]) * rest
    return sine.replaced(shifted.cast("bitcast", "i64").cast("trunc", "i1"), -sine)


def _from_c_library(name: str) -> Callable[..., Vector]:
    def call(*vectors: Vector) -> Vector:
        function, precise = vectors[0].function, [convert(vector, "double") for vector in vectors]
        function.declarations.add(f"declare double @{name}({', '.join(['double'] * len(vectors))})")
        result = Vector(function, "double", vectors[0].width, "poison")
        for lane in range(result.width):
            scalars = [f"double {function.define(f'extractelement {each}, i32 {lane}')}" for each in precise]
            value = function.define(f"call double @{name}({', '.join(scalars)})")
            result = result.derive(f"insertelement {result}, double {value}, i32 {lane}")
        return convert(result, vectors[0].element)

    return call


def _elementary(name: str, single: Callable[[Vector], Vector]) -> Callable[[Vector], Vector]:
    return lambda x: single(x) if x.element == "float" else _from_c_library(name)(x)


_RARE_FUNCTIONS = "pow tan asin acos atan atan2 sinh cosh asinh acosh atanh exp2 log2 log10 erfc lgamma hypot fmod"

PRIMITIVES: dict[str, Callable[..., Vector]] = {
    "add": lambda x, y: x + y,
    "sub": lambda x, y: x - y,
    "mul": lambda x, y: x * y,
    "div": lambda x, y: x / y,
    "fma": lambda x, y, z: x.fma(y, z) if x.real else x * y + z,
    "quotient": lambda x, y: x.binary("sdiv", y),
    "neg": lambda x: -x,
    "abs": lambda x: x.intrinsic("fabs") if x.real else _maximum(x, -x),
    "maximum": _maximum,
    "minimum": _minimum,
    "where": lambda condition, chosen, otherwise: otherwise.replaced(condition, chosen),
    "eq": lambda x, y: x.equals(y),
    "ne": lambda x, y: x.compare("une", "ne", y),
    "lt": lambda x, y: x < y,
    "le": lambda x, y: x.compare("ole", "sle", y),
    "bitwise_and": lambda x, y: x.binary("and", y),
    "bitwise_or": lambda x, y: x.binary("or", y),
    "bitwise_xor": lambda x, y: x.binary("xor", y),
    "bitwise_left_shift": lambda x, y: x.binary("shl", y),
    "bitwise_right_shift": lambda x, y: x.binary("ashr", y),
    "sqrt": lambda x: x.intrinsic("sqrt"),
    "floor": lambda x: x.intrinsic("floor"),
    "ceil": lambda x: x.intrinsic("ceil"),
    "trunc": lambda x: x.intrinsic("trunc"),
    "round": lambda x: x.intrinsic("roundeven"),
    "sigmoid": _sigmoid,
    "exp": _exp,
    "expm1": _expm1,
    "tanh": _tanh,
    "log": _elementary("log", _log),
    "log1p": _elementary("log1p", _log1p),
    "erf": _elementary("erf", _erf),
    "sin": _elementary("sin", lambda x: _sine(x, 0.0)),
    "cos": _elementary("cos", lambda x: _sine(x, 0.5)),
    **{name: _from_c_library(name) for name in _RARE_FUNCTIONS.split()},
    **{f"precise_{name}": _from_c_library(name) for name in APPROXIMATED - {"sigmoid"}},
    "precise_sigmoid": lambda x: _sigmoid(x, _from_c_library("exp")),
}
