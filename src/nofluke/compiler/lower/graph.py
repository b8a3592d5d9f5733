"""Builds instructions. It chooses each result's layout, and computes nothing twice."""

from collections.abc import Iterable, Sequence
from functools import reduce
from math import copysign, frexp, prod
from typing import Any

import numpy as np
import torch
from torch import Tensor

from nofluke.compiler.errors import CannotCompile
from nofluke.compiler.lower.instructions import (
    COMPARISONS,
    COMPUTED,
    ELEMENTWISE,
    GATHER,
    PRODUCT,
    REAL_FUNCTIONS,
    Instruction,
    instruction,
)
from nofluke.compiler.lower.strides import Strided, broadcast_shape, dense
from nofluke.compiler.lower.views import Buffer, Operand, Piece, Scalar, View

_ON_BOOLEANS = {"add": "bitwise_or", "maximum": "bitwise_or", "mul": "bitwise_and", "minimum": "bitwise_and"}
_NEUTRAL = {"add": 0, "sub": 0, "mul": 1, "div": 1}
_LONGEST_SUM, _RUN = 2**14, 2**10  # terms


class Graph:
    def __init__(self) -> None:
        self.instructions: list[Instruction] = []
        self.storages: dict[int, Buffer] = {}  # the present contents of each recorded storage
        self._known: dict[Any, View] = {}
        self.fault = self.literal(False, torch.bool)

    def restart(self) -> None:
        """Begin a new list of instructions, which takes no result from the old one."""
        self.instructions, self._known = [], {}

    def literal(self, value: Scalar, dtype: torch.dtype) -> View:
        key = (value, copysign(1, value), dtype)
        if key not in self._known:
            exact = torch.tensor([value], dtype=torch.float64 if isinstance(value, float) else None).to(dtype)
            self._known[key] = View(0, (), (), Buffer(self, dtype, 1, exact, exact.item()))
        return self._known[key]

    def typed(self, value: Operand, dtype: torch.dtype) -> View:
        return value.to(dtype) if isinstance(value, View) else self.literal(value, dtype)

    def constant(self, values: Tensor) -> View:
        flat = values.contiguous().flatten()
        content = flat.as_strided([flat.numel()], [1]).view(torch.uint8).numpy().tobytes()
        if content == content[: flat.element_size()] * len(flat):
            return self.literal(flat[0].item(), flat.dtype).expand(tuple(values.shape))
        key = (content, flat.dtype)
        if key not in self._known:
            self._known[key] = Buffer(self, flat.dtype, len(flat), flat).view()
        return self._known[key].buffer.view(dense(values.shape))

    def empty(self, place: Strided, dtype: torch.dtype) -> View:
        return Buffer(self, dtype, place.size).view(place)

    def assemble(self, place: Strided, pieces: list[Piece]) -> View:
        assert pieces[0].value.dtype in COMPUTED or not any(piece.adds for piece in pieces)
        return Buffer(self, pieces[0].value.dtype, place.size, pieces=pieces).view(place)

    def assign(self, target: View, value: Operand) -> None:
        """Write into a recorded tensor. Views that were taken before keep the old values."""
        number = target.buffer.storage
        assert number is not None
        old = self.storages[number]
        value = self.typed(value, old.dtype)
        kept = [] if target.footprint == old.size else [each for each in old.pieces or [] if each.place != target.place]
        piece = Piece(target.place, value.expand(target.shape).forwarded())
        self.storages[number] = Buffer(self, old.dtype, old.size, pieces=[*kept, piece], storage=number)

    def emit(
        self,
        primitive: str,
        output: View,
        inputs: Sequence[View],
        order: Sequence[int] | None = None,
        first: bool = False,
    ) -> None:
        self.instructions.append(instruction(primitive, output, inputs, order, first))

    def require(self, condition: View) -> None:
        """Where PyTorch would raise an error, mark the step, so that the plain loop runs and raises it."""
        failed = self.resolve(~condition)
        if failed.buffer.constant is None:
            self.fault |= failed.amax(range(failed.ndim)).reshape(())

    def resolve(self, view: View) -> View:
        """The same values in a real buffer."""
        view = view.forwarded()
        if view.buffer.pieces is None:
            return view
        real = self._carry_out(view.buffer, view.buffer.pieces)
        view.buffer.pieces = [Piece(dense([real.size]), real.view())]
        return real.view(view.place)

    def copy(self, view: View, order: Sequence[int] | None = None) -> View:
        """In a new buffer, which may then be written to."""
        view = self.resolve(view)
        output = self.empty(dense(view.shape, view.order() if order is None else order), view.dtype)
        self.emit("copy", output, [view], view.order())
        return output

    def apply(self, primitive: str, *operands: Operand, dtype: torch.dtype | None = None) -> View:
        """An elementwise primitive, with broadcasting and PyTorch's promotion of types."""
        if primitive == "add" and (total := self._add_sparse(*operands)):
            return total
        condition, numbers = (operands[:1], operands[1:]) if primitive == "where" else ((), operands)
        common = common_dtype(numbers, real=primitive in REAL_FUNCTIONS)
        assert common in COMPUTED or primitive in ("copy", "where")
        assert common != torch.bool or primitive not in ("sub", "neg", "abs", "fma")
        dtype = dtype or (torch.bool if primitive in COMPARISONS else common)
        primitive = _ON_BOOLEANS.get(primitive, primitive) if common == torch.bool else primitive
        typed = [self.typed(number, common) for number in numbers]
        views = [self.resolve(each) for each in (*condition, *typed)]  # type: ignore[arg-type]
        shape = broadcast_shape([view.shape for view in views])
        views = [view.expand(shape) for view in views]

        if primitive == "where" and views[0].buffer.literal is not None:
            return views[1 if views[0].buffer.literal else 2]
        if primitive == "div" and _is_power_of_two(divisor := views[1].buffer.literal):
            return views[0] * (1 / divisor)  # type: ignore[operator]
        if primitive in _NEUTRAL and views[1].buffer.literal == _NEUTRAL[primitive]:
            return views[0]
        if primitive in ("add", "mul") and views[0].buffer.literal == _NEUTRAL[primitive]:
            return views[1]
        views = _without_repeats(views)
        key = (primitive, dtype, *views)
        if (result := self._known.get(key)) is None:
            result = self._known[key] = self._elementwise(primitive, views, dtype)
        return result.expand(shape)

    def reduce(self, primitive: str, x: View, axes: Iterable[int]) -> View:
        axes = {d % x.ndim for d in axes} if x.ndim else set()
        x = self.resolve(x.to(torch.int64) if primitive == "sum" and not x.dtype.is_floating_point else x)
        repeats = prod(x.shape[d] for d in axes if not x.strides[d])
        if primitive == "sum" and prod(x.shape[d] for d in axes) > _LONGEST_SUM * repeats:
            return self._sum_in_stages(x, axes)
        total = self._reduction(primitive, [x], axes, x.order())
        return total * repeats if primitive == "sum" else total

    def contract(self, left: View, right: View, axes: Iterable[int]) -> View:
        """The sum of `left * right` over some axes. Every product of matrices and every convolution is one."""
        shape = broadcast_shape([left.shape, right.shape])
        left, right = (self.resolve(side).expand(shape) for side in (left, right))
        axes = {d % len(shape) for d in axes}
        # What only one side varies along is summed before multiplying.
        for axis in (d for d in axes if shape[d] > 1):
            if not right.strides[axis]:
                return self.contract(left.sum([axis]), right.narrow(axis, 0, 1), axes)
            if not left.strides[axis]:
                return self.contract(left.narrow(axis, 0, 1), right.sum([axis]), axes)
        if all(shape[d] == 1 for d in axes):
            return left * right
        kept = [d for d in range(len(shape)) if d not in axes and (left.strides[d] or right.strides[d])]
        rows, columns = [d for d in kept if not right.strides[d]], [d for d in kept if not left.strides[d]]
        if not rows or not columns:
            return self._reduction("dot", [left, right], axes, _leader([left, right]).order())
        if rows[-1] > columns[-1]:
            left, right, rows, columns = right, left, columns, rows
        others = [d for d in range(len(shape)) if d not in (*rows, *columns, *axes)]
        return self._reduction(PRODUCT, [left, right], axes, [*others, *rows, *columns, *sorted(axes)])

    def gather(self, x: View, indices: Sequence[View]) -> View:
        """Each index picks along one of the last axes of `x`. The other axes broadcast with the indices."""
        start, offsets = self._locate(self.resolve(x), indices)
        output = self.empty(dense(start.shape), x.dtype)
        self.emit(GATHER, output, [start, offsets])
        return output

    def scatter(self, target: View, indices: Sequence[View], values: View, add: bool) -> None:
        """The reverse of `gather`, into a view of what `copy` gave."""
        assert target.dtype in COMPUTED or not add
        start, offsets = self._locate(target, indices)
        values = self.resolve(values.to(target.dtype)).expand(start.shape)
        self.emit("scatter_add" if add else "scatter", start, [values, offsets])

    def _locate(self, x: View, indices: Sequence[View]) -> tuple[View, View]:
        if x.buffer.size >= 2**31:
            raise CannotCompile("it indexes a tensor of more than two billion values")
        offsets = self.literal(0, torch.int32)
        for axis, index in enumerate(indices, x.ndim - len(indices)):
            inside = index.apply("maximum", 0).apply("minimum", x.shape[axis] - 1)
            self.require(inside.apply("eq", index))
            offsets += inside.to(torch.int32) * x.strides[axis]
        start = x.squeeze(range(-len(indices), 0))
        shape = broadcast_shape([start.shape, offsets.shape])
        return start.expand(shape), offsets.expand(shape)

    def _elementwise(self, primitive: str, views: list[View], dtype: torch.dtype) -> View:
        if all(view.buffer.constant is not None for view in views):
            return self.constant(ELEMENTWISE[primitive](*map(values_of, views)).to(dtype))
        order = _leader(views).order()
        output = self.empty(dense(views[0].shape, order), dtype)
        self.emit(primitive, output, views, order)
        return output

    def _reduction(self, primitive: str, views: list[View], axes: set[int], order: Sequence[int]) -> View:
        assert views[0].dtype in COMPUTED
        shape, views = _reduced(views[0].shape, axes), _without_repeats(views)
        if all(views[0].shape[d] == 1 for d in axes):
            return views[0].expand(shape)
        key = (primitive, frozenset(axes), *views)
        if key not in self._known:
            self._known[key] = self.empty(dense(_reduced(views[0].shape, axes), order), views[0].dtype)
            self.emit(primitive, self._known[key].expand(views[0].shape), views, order)
        return self._known[key].expand(shape)

    def _sum_in_stages(self, x: View, axes: set[int]) -> View:
        """A running total of too many terms loses the last ones' digits."""
        outermost = next(d for d in x.order() if d in axes and x.strides[d])
        if any(x.strides[d] for d in axes - {outermost}):
            return x.sum(axes - {outermost}).sum([outermost])
        runs, rest = divmod(x.shape[outermost], _RUN)
        whole = x.narrow(outermost, 0, runs * _RUN).unflatten(outermost, (runs, _RUN))
        total = whole.sum([outermost + 1]).squeeze([outermost + 1]).sum(axes)
        return total + x.narrow(outermost, runs * _RUN, rest).sum(axes) if rest else total

    def _add_sparse(self, first: Operand, second: Operand) -> View | None:
        """The gradient of a slice is mostly zeros, so it is added as its pieces alone."""
        if not isinstance(first, View) or not isinstance(second, View):
            return None
        if (first.shape, first.dtype) != (second.shape, second.dtype):
            return None
        first, second = first.forwarded(), second.forwarded()
        for base, sparse in ((first, second), (second, first)):
            pieces = _pieces_of(sparse)
            if pieces and sum(piece.place.size for piece in pieces) < sparse.size:
                own = (base.place == sparse.place and _pieces_of(base)) or [Piece(sparse.place, base)]
                return self.assemble(sparse.place, own + [piece._replace(adds=True) for piece in pieces])
        return None

    def _carry_out(self, recipe: Buffer, pieces: list[Piece]) -> Buffer:
        values = [self.resolve(piece.value) for piece in pieces]
        real, written = Buffer(self, recipe.dtype, recipe.size), np.zeros(recipe.size, dtype=bool)
        untouched, needs_zeros = [], False
        for piece in pieces:
            region = piece.place.within(written)
            untouched.append(not region.any())
            needs_zeros |= piece.adds and not untouched[-1] and not region.all()
            region[...] = True
        needs_zeros |= not written.all()
        if needs_zeros:
            self.emit("copy", real.view(), [self.literal(0, real.dtype).expand([real.size])])
        for piece, value, first in zip(pieces, values, untouched, strict=True):
            target = real.view(piece.place)
            if piece.adds and not first:
                self.emit("add", target, [target, value], value.order())
            else:
                self.emit("copy", target, [value], value.order(), first and not needs_zeros)
        return real


def values_of(view: View) -> Tensor:
    """Of a constant."""
    assert view.buffer.constant is not None
    return view.buffer.constant.as_strided(view.shape, view.strides, view.offset)


def common_dtype(operands: Sequence[Operand], real: bool = False) -> torch.dtype:
    dtype = reduce(
        torch.promote_types, {operand.dtype for operand in operands if isinstance(operand, View)}, torch.bool
    )
    kinds = set(map(type, operands))
    if not dtype.is_floating_point and (real or float in kinds):
        return torch.get_default_dtype()
    return torch.int64 if dtype == torch.bool and int in kinds else dtype


def _is_power_of_two(number: Scalar | None) -> bool:
    """Only then is multiplying by the reciprocal the same as dividing."""
    return number is not None and 2**-100 < abs(number) < 2**100 and abs(frexp(number)[0]) == 0.5


def _leader(views: Sequence[View]) -> View:
    """The operand whose layout a result follows."""
    return max(views, key=lambda view: (view.footprint, view.buffer.constant is None))


def _without_repeats(views: list[View]) -> list[View]:
    """Cut each axis along which nothing varies to length 1."""
    if all(views[0].strides):
        return views
    shape = tuple(
        [n if any(steps) else 1 for n, *steps in zip(views[0].shape, *(view.strides for view in views), strict=True)]
    )
    return views if shape == views[0].shape else [View(view.offset, shape, view.strides, view.buffer) for view in views]


def _reduced(shape: Sequence[int], axes: set[int]) -> tuple[int, ...]:
    return tuple(1 if d in axes else n for d, n in enumerate(shape))


def _pieces_of(view: View) -> list[Piece] | None:
    """If the view is a whole recipe, in which no piece replaces another."""
    whole = view.buffer.storage is None and view.footprint == view.size == view.buffer.size
    return view.buffer.pieces if whole else None
