"""The arithmetic of strided arrays. Nothing here knows what the elements are.

An unrolled loop asks the same questions at every turn, only at other offsets, so the answers are remembered.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate, compress, pairwise
from math import prod, sumprod
from operator import mul
from typing import Self

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

Shape = tuple[int, ...]
_remembered = lru_cache(maxsize=2**14)


@dataclass(slots=True, unsafe_hash=True)
class Strided:
    """Where an array's elements lie in a flat buffer. An axis of length 1 has stride 0."""

    offset: int
    shape: Shape
    strides: Shape

    def at(self, offset: int, shape: Iterable[int], strides: Iterable[int]) -> Self:
        """Another place in the same buffer."""
        return type(self)(*normalised(offset, shape, strides))

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def footprint(self) -> int:
        """Its size without the axes along which it only repeats."""
        return prod(compress(self.shape, self.strides))

    def order(self) -> Shape:
        """Its axes from the outermost in memory to the innermost. Those that repeat keep their places."""
        return _order(self.strides)

    def permute(self, axes: Sequence[int]) -> Self:
        return self.at(self.offset, [self.shape[d] for d in axes], [self.strides[d] for d in axes])

    def movedim(self, source: int, destination: int) -> Self:
        axes = [d for d in range(self.ndim) if d != source % self.ndim]
        axes.insert(destination % self.ndim, source % self.ndim)
        return self.permute(axes)

    def unsqueeze(self, axis: int, count: int = 1) -> Self:
        axis %= self.ndim + 1
        shape, strides = self.shape, self.strides
        return self.at(
            self.offset, shape[:axis] + (1,) * count + shape[axis:], strides[:axis] + (0,) * count + strides[axis:]
        )

    def squeeze(self, axes: Iterable[int]) -> Self:
        """Keep the first element along each of these axes, and drop the axes."""
        dropped = {d % max(self.ndim, 1) for d in axes}
        return self.permute([d for d in range(self.ndim) if d not in dropped])

    def narrow(self, axis: int, start: int, length: int, step: int = 1) -> Self:
        shape, strides = list(self.shape), list(self.strides)
        shape[axis], strides[axis] = length, strides[axis] * step
        return self.at(self.offset + start * self.strides[axis], shape, strides)

    def select(self, axis: int, index: int) -> Self:
        return self.narrow(axis, index % self.shape[axis], 1).squeeze([axis])

    def unflatten(self, axis: int, sizes: Sequence[int]) -> Self:
        axis %= self.ndim
        inner = [self.strides[axis] * each for each in dense(sizes).strides]
        shape, strides = self.shape, self.strides
        return self.at(
            self.offset, (*shape[:axis], *sizes, *shape[axis + 1 :]), (*strides[:axis], *inner, *strides[axis + 1 :])
        )

    def expand(self, shape: Sequence[int]) -> Self:
        if shape == self.shape:
            return self
        return self.at(self.offset, shape, (0,) * (len(shape) - self.ndim) + self.strides)

    def windows(self, axis: int, size: int, count: int, step: int, dilation: int = 1) -> Self:
        """`count` windows along an axis, with their elements on a new last axis."""
        starts = self.narrow(axis, 0, count, step)
        return self.at(self.offset, (*starts.shape, size), (*starts.strides, self.strides[axis] * dilation))

    def restride(self, shape: Sequence[int]) -> Self | None:
        """The same elements in another shape, if strides can express that."""
        shape = tuple(shape)
        strides = _restrided(self.shape, self.strides, shape)
        return None if strides is None else self.at(self.offset, shape, strides)

    def within(self, array: NDArray[np.bool_]) -> NDArray[np.bool_]:
        return as_strided(array[self.offset :], self.shape, self.strides)


@_remembered
def _order(strides: Shape) -> Shape:
    moving = iter(sorted((d for d, stride in enumerate(strides) if stride), key=lambda d: -strides[d]))
    return tuple(next(moving) if stride else d for d, stride in enumerate(strides))


@_remembered
def _restrided(shape: Shape, strides: Shape, new_shape: Shape) -> Shape | None:
    found: list[int] = []
    wanted = list(new_shape)
    sizes, (steps,) = collapse(shape, strides)
    for size, step in zip(reversed(sizes), reversed(steps), strict=True):
        taken = 1
        while taken < size:
            found.append(step * taken)
            taken *= wanted.pop()
        if taken != size:
            return None
    return (0,) * len(wanted) + tuple(reversed(found))


def normalised(offset: int, shape: Iterable[int], strides: Iterable[int]) -> tuple[int, Shape, Shape]:
    shape = tuple(shape)
    return offset, shape, _still_where_single(shape, tuple(strides))


@_remembered
def _still_where_single(shape: Shape, strides: Shape) -> Shape:
    return tuple(stride if n != 1 else 0 for n, stride in zip(shape, strides, strict=True))


def dense(shape: Sequence[int], order: Sequence[int] | None = None) -> Strided:
    """A layout without gaps, whose axes lie in memory in the given order."""
    return _dense(tuple(shape), None if order is None else tuple(order))


@_remembered
def _dense(shape: Shape, order: Shape | None) -> Strided:
    strides, step = [0] * len(shape), 1
    for axis in reversed(range(len(shape)) if order is None else order):
        strides[axis] = step
        step *= shape[axis]
    return Strided(*normalised(0, shape, strides))


def broadcast_shape(shapes: Iterable[Shape]) -> Shape:
    distinct = set(shapes)
    return distinct.pop() if len(distinct) == 1 else np.broadcast_shapes(*distinct)


@_remembered
def collapse(shape: Shape, *strides: Shape, order: Shape | None = None) -> tuple[Shape, tuple[Shape, ...]]:
    """In this order, drop axes of length 1, and merge neighbours that every array steps through evenly."""
    if order is not None:
        return collapse(*(tuple(each[d] for d in order) for each in (shape, *strides)))
    sizes: list[int] = []
    steps: list[Shape] = []
    for n, step in zip(shape, zip(*strides, strict=True), strict=True):
        if n == 1:
            continue
        if sizes and steps[-1] == tuple([each * n for each in step]):
            sizes[-1], steps[-1] = sizes[-1] * n, step
        else:
            sizes.append(n)
            steps.append(step)
    return tuple(sizes), tuple(zip(*steps, strict=True)) if steps else ((),) * len(strides)


@_remembered
def refine(first: Shape, second: Shape) -> Shape | None:
    """The coarsest shape that splits the axes of both, if there is one."""
    if first == second:
        return first
    if prod(first) != prod(second):
        return None
    cuts = sorted({1, *accumulate(first, mul), *accumulate(second, mul)})
    if any(outer % inner for inner, outer in pairwise(cuts)):
        return None
    return tuple(outer // inner for inner, outer in pairwise(cuts))


def translate(wanted: Strided, place: Strided, source: Strided) -> tuple[int, Shape, Shape] | None:
    """Where `wanted` lies in `source`, given that `source` was copied to `place`.

    It is None if `wanted` reaches outside `place`, or if strides cannot express it.
    """
    start = wanted.offset - place.offset
    if not start and wanted.shape == place.shape and wanted.strides == place.strides:
        return source.offset, source.shape, source.strides
    moves = _translated(start, wanted.shape, wanted.strides, place.shape, place.strides, source.strides)
    return None if moves is None else (source.offset + moves[0], wanted.shape, moves[1:])


@_remembered
def _translated(
    start: int, shape: Shape, strides: Shape, copied: Shape, in_place: Shape, in_source: Shape
) -> Shape | None:
    """How far the start, and then a step along each axis, lead in the source."""
    sizes, (ours, theirs) = collapse(copied, in_place, in_source, order=_order(in_place))
    reach, translated = [0] * len(sizes), []
    for count, distance in [(1, start), *zip([n - 1 for n in shape], strides, strict=True)]:
        if distance < 0:
            return None
        moved = 0
        for axis, stride in enumerate(ours):
            index, distance = divmod(distance, stride)
            reach[axis] += count * index
            moved += index * theirs[axis]
        if distance:
            return None
        translated.append(moved)
    return None if any(index >= n for index, n in zip(reach, sizes, strict=True)) else tuple(translated)


def overlap(first: Strided, second: Strided) -> bool:
    if first.offset > second.offset:
        first, second = second, first
    return _overlap(first.shape, first.strides, second.offset - first.offset, second.shape, second.strides)


@_remembered
def _overlap(shape: Shape, strides: Shape, gap: int, later_shape: Shape, later_strides: Shape) -> bool:
    first, second = Strided(0, shape, strides), Strided(gap, later_shape, later_strides)
    ends = [each.offset + int(sumprod(each.shape, each.strides)) - sum(each.strides) for each in (first, second)]
    if ends[0] < gap:
        return False
    memory = np.empty(max(ends) + 1, dtype=np.bool_)
    return bool(np.shares_memory(first.within(memory), second.within(memory)))
