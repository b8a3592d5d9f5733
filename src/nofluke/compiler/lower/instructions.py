"""The instruction set. Each instruction is a loop nest, in which all its views have the same shape."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from nofluke.compiler.calls import Invocation
from nofluke.compiler.lower.strides import collapse
from nofluke.compiler.lower.views import Buffer, View

COMPARISONS = {"eq", "ne", "lt", "le"}
# These take and give floating-point numbers only.
REAL_FUNCTIONS = {"div", "sqrt", "exp", "expm1", "log", "log1p", "tanh", "sigmoid", "erf", "sin", "cos", "pow"}
REAL_FUNCTIONS |= {"floor", "ceil", "trunc", "round", "tan", "asin", "acos", "atan", "atan2", "sinh", "cosh"}
REAL_FUNCTIONS |= {"asinh", "acosh", "atanh", "exp2", "log2", "log10", "erfc", "lgamma", "hypot", "fmod"}
# These have a quick form, which may be off in its last bits, and one named `precise_...`, which is not.
APPROXIMATED = {"exp", "expm1", "log", "log1p", "tanh", "sigmoid", "erf", "sin", "cos"}
_ARITHMETIC = {"add", "sub", "mul", "neg", "abs", "maximum", "minimum", "where"}
_BITWISE = {"bitwise_and", "bitwise_or", "bitwise_xor", "bitwise_left_shift", "bitwise_right_shift"}

# What each elementwise primitive means. A copy also converts to the type of its output.
ELEMENTWISE: dict[str, Callable[..., Tensor]] = {
    **{name: getattr(torch, name) for name in COMPARISONS | REAL_FUNCTIONS | _ARITHMETIC | _BITWISE},
    **{f"precise_{name}": getattr(torch, name) for name in APPROXIMATED},
    "copy": lambda x: x,
    # In float32, PyTorch's vectorised kernel gives NaN where the quotient overflows.
    "fmod": lambda x, y, out=None: _written(torch.fmod(x.double(), y.double()).to(x.dtype), out),
    "fma": lambda x, y, z, out=None: torch.addcmul(z, x, y, out=out),
    "quotient": partial(torch.div, rounding_mode="trunc"),  # of integers, by neither 0 nor -1
}
# The output has stride 0 along the reduced axes. A dot sums the product of two inputs.
REDUCTIONS = {"sum", "amax", "amin", "dot"}
PRODUCT = "product"  # a dot that uses each element many times, with the reduced axes last, plus any third input
GATHER = "gather"  # reads its first input, shifted by the number of elements in its second
SCATTERS = {"scatter", "scatter_add"}  # write their first input to the output, shifted likewise
# A call of PyTorch is no loop nest. Its inputs and results are whole buffers, and its output says whether it failed.
CALL = "call"

COMPUTED = {torch.float32, torch.float64, torch.int32, torch.int64, torch.bool}
NARROW = {torch.uint8, torch.int8, torch.int16, torch.float16, torch.bfloat16}  # which are only moved and converted


def _written(values: Tensor, out: Tensor | None) -> Tensor:
    return values if out is None else out.copy_(values)


class Instruction(NamedTuple):
    primitive: str
    output: View
    inputs: tuple[View, ...]
    first_write: bool = False  # whether no earlier instruction has written these elements
    invocation: Invocation | None = None  # of a call
    results: tuple[View, ...] = ()  # of a call

    @property
    def views(self) -> tuple[View, ...]:
        return (self.output, *self.inputs, *self.results)

    @property
    def left(self) -> View:
        """Of a product, as are the next two."""
        return self.inputs[0]

    @property
    def right(self) -> View:
        return self.inputs[1]

    @property
    def addend(self) -> View | None:
        return self.inputs[2] if len(self.inputs) > 2 else None

    @property
    def indexed(self) -> View | None:
        """What a gather reads or a scatter writes, before its offsets shift it."""
        return self.inputs[0] if self.primitive == GATHER else self.output if self.primitive in SCATTERS else None

    @property
    def offsets(self) -> View:
        """Of a gather or a scatter."""
        return self.inputs[1]


def instruction(
    primitive: str, output: View, inputs: Sequence[View], order: Sequence[int] | None = None, first_write: bool = False
) -> Instruction:
    """With its axes in the given order, and as few of them as possible."""
    views = [output, *inputs]
    shape, strides = collapse(output.shape, *[view.strides for view in views], order=tuple(order) if order else None)
    if shape != output.shape or strides != tuple([view.strides for view in views]):
        output, *inputs = [
            View(view.offset, shape, steps, view.buffer) for view, steps in zip(views, strides, strict=True)
        ]
    return Instruction(primitive, output, tuple(inputs), first_write)


class Lowered(NamedTuple):
    instructions: list[Instruction]
    state: list[Buffer]
    inputs: list[Buffer]
    outputs: list[View]  # each fills its buffer. The first is true if a guard failed, or PyTorch would raise an error
    changed: frozenset[Buffer] = frozenset()  # the state that it writes
    tables: frozenset[Buffer] = frozenset()  # the state that it only gathers from
