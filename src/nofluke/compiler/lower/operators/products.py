"""Products of matrices and vectors."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

from nofluke.compiler.lower.strides import Shape, collapse, refine
from nofluke.compiler.lower.views import View


def matmul(left: View, right: View, bias: View | None = None, beta: float = 1, alpha: float = 1) -> View:
    """Of [..., m, k] and [..., k, n].

    PyTorch copies an operand in order to merge its batch axes. Splitting them again reads the original.
    """
    assert left.dtype.is_floating_point or beta == alpha == 1
    left, right = left.unsqueeze(-1), right.unsqueeze(-3)
    shape, summed = (*left.shape[:-2], right.shape[-1]), 1
    bias = bias and bias.expand(shape)
    for axis in reversed(range(left.ndim - 1)):
        splits = [_unmerged(side, axis) for side in (left, right) if side.shape[axis] > 1]
        if splits and (sizes := refine(splits[0], splits[-1])):
            left, right = (
                side.unflatten(axis, sizes if side.shape[axis] > 1 else [1] * len(sizes)) for side in (left, right)
            )
            if axis == len(shape) - 1:
                summed = len(sizes)
            elif bias:
                bias = bias.unflatten(axis, sizes)
    axes = range(-1 - summed, -1)
    product = left.graph.contract(left, right, axes).squeeze(axes) * alpha
    return product + bias * beta if bias and beta else product


def _unmerged(x: View, axis: int) -> Shape:
    """The axes that a copy merged into this one."""
    x = x.forwarded()
    step, length = x.strides[axis], x.shape[axis]
    if not step or not x.buffer.pieces or len(x.buffer.pieces) > 1:
        return (length,)
    place, value, _ = x.buffer.pieces[0]
    _, (boundaries, _) = collapse(place.shape, place.strides, value.strides, order=place.order())
    cuts = [boundary // step for boundary in boundaries if step < boundary < step * length and boundary % step == 0]
    cuts = [length, *(each for each in cuts if length % each == 0), 1]
    return tuple(outer // inner for outer, inner in pairwise(cuts))


def _with_bias(bias: View, left: View, right: View, beta: float = 1, alpha: float = 1) -> View:
    return matmul(left, right, bias, beta, alpha)


OPERATORS: dict[str, Callable[..., Any]] = {
    "mm": matmul,
    "bmm": matmul,
    "addmm": _with_bias,
    "baddbmm": _with_bias,
    "mv": lambda matrix, vector: matrix.graph.contract(matrix, vector, [-1]),
    "dot": lambda left, right: left.graph.contract(left, right, [-1]),
}
