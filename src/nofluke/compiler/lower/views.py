"""The values that lowerings compute with. Arithmetic on them adds instructions to their graph."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import Tensor

from nofluke.compiler.lower.strides import Strided, dense, normalised, overlap, translate

if TYPE_CHECKING:
    from nofluke.compiler.lower.graph import Graph

type Scalar = bool | int | float
type Operand = View | Scalar


class Piece(NamedTuple):
    place: Strided
    value: View
    adds: bool = False  # to what is there, and does not replace it


@dataclass(slots=True, eq=False)
class Buffer:
    """A flat array. One with `pieces` is a recipe: zeros, with each piece put in its place in turn.

    Copies, concatenations, padding and writes in place are all recipes. Most are never carried out,
    because a reader finds what it wants in one of the pieces.
    """

    graph: Graph = field(repr=False)
    dtype: torch.dtype
    size: int
    constant: Tensor | None = None  # the same for every replicate
    literal: Scalar | None = None  # a constant's only value
    pieces: list[Piece] | None = None
    storage: int | None = None  # the number of the recorded storage that it stands for

    def view(self, place: Strided | None = None) -> View:
        place = place or dense([self.size])
        return View(place.offset, place.shape, place.strides, self)


@dataclass(slots=True, unsafe_hash=True)
class View(Strided):
    buffer: Buffer

    def at(self, offset: int, shape: Iterable[int], strides: Iterable[int]) -> View:
        return View(*normalised(offset, shape, strides), self.buffer)

    @property
    def dtype(self) -> torch.dtype:
        return self.buffer.dtype

    @property
    def graph(self) -> Graph:
        return self.buffer.graph

    @property
    def place(self) -> Strided:
        return Strided(self.offset, self.shape, self.strides)

    def forwarded(self) -> View:
        """The same values, from as far inside recipes as strides can follow."""
        view = self
        while (pieces := view.buffer.pieces) is not None:
            for piece in reversed(pieces):
                if not piece.adds and (inside := translate(view, piece.place, piece.value)):
                    view = View(*inside, piece.value.buffer)
                    break
                if piece.place.size == view.buffer.size or overlap(view, piece.place):
                    return view
            else:
                return view.graph.literal(0, view.dtype).expand(view.shape)
        return view

    def reshape(self, shape: Sequence[int]) -> View:
        return self.restride(shape) or self.graph.assemble(dense(shape), [Piece(dense(self.shape), self)])

    def to(self, dtype: torch.dtype) -> View:
        return self if dtype == self.dtype else self.graph.apply("copy", self, dtype=dtype)

    def apply(self, primitive: str, *others: Operand) -> View:
        return self.graph.apply(primitive, self, *others)

    def sum(self, axes: Iterable[int] | None = None) -> View:
        """Reductions keep their axes, at length 1."""
        return self.graph.reduce("sum", self, range(self.ndim) if axes is None else axes)

    def mean(self, axes: Iterable[int] | None = None) -> View:
        total = self.sum(axes)
        return total / (self.size // total.size)

    def amax(self, axes: Iterable[int]) -> View:
        return self.graph.reduce("amax", self, axes)

    def amin(self, axes: Iterable[int]) -> View:
        return self.graph.reduce("amin", self, axes)

    def __add__(self, other: Operand) -> View:
        return self.graph.apply("add", self, other)

    def __sub__(self, other: Operand) -> View:
        return self.graph.apply("sub", self, other)

    def __rsub__(self, other: Operand) -> View:
        return self.graph.apply("sub", other, self)

    def __mul__(self, other: Operand) -> View:
        return self.graph.apply("mul", self, other)

    def __truediv__(self, other: Operand) -> View:
        return self.graph.apply("div", self, other)

    def __rtruediv__(self, other: Operand) -> View:
        return self.graph.apply("div", other, self)

    def __neg__(self) -> View:
        return self.graph.apply("neg", self)

    def __abs__(self) -> View:
        return self.graph.apply("abs", self)

    def __lt__(self, other: Operand) -> View:
        return self.graph.apply("lt", self, other)

    def __le__(self, other: Operand) -> View:
        return self.graph.apply("le", self, other)

    def __gt__(self, other: Operand) -> View:
        return self.graph.apply("lt", other, self)

    def __ge__(self, other: Operand) -> View:
        return self.graph.apply("le", other, self)

    def __and__(self, other: Operand) -> View:
        return self.graph.apply("bitwise_and", self, other)

    def __or__(self, other: Operand) -> View:
        return self.graph.apply("bitwise_or", self, other)

    def __invert__(self) -> View:
        return self.graph.apply("bitwise_xor", self, True if self.dtype == torch.bool else -1)

    __radd__, __rmul__ = __add__, __mul__


def where(condition: View, chosen: Operand, otherwise: Operand) -> View:
    return condition.apply("where", chosen, otherwise)
