"""The arithmetic of strided arrays. Nothing here knows what the elements are."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from math import prod
from operator import mul
from typing import Self

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

Shape = tuple[int, ...]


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
        return prod(n for n, stride in zip(self.shape, self.strides, strict=True) if stride)

    def order(self) -> list[int]:
        """Its axes from the outermost in memory to the innermost. Those that repeat keep their places."""
        moving = iter(sorted((d for d in range(self.ndim) if self.strides[d]), key=lambda d: -self.strides[d]))
        return [next(moving) if stride else d for d, stride in enumerate(self.strides)]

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
        strides: list[int] = []
        wanted = list(shape)
        sizes, (steps,) = collapse(self.shape, [self.strides])
        for size, step in zip(reversed(sizes), reversed(steps), strict=True):
            taken = 1
            while taken < size:
                strides.append(step * taken)
                taken *= wanted.pop()
            if taken != size:
                return None
        return self.at(self.offset, shape, [0] * len(wanted) + strides[::-1])

    def within(self, array: NDArray[np.bool_]) -> NDArray[np.bool_]:
        return as_strided(array[self.offset :], self.shape, self.strides)


def normalised(offset: int, shape: Iterable[int], strides: Iterable[int]) -> tuple[int, Shape, Shape]:
    shape = tuple(shape)
    return offset, shape, tuple([stride if n != 1 else 0 for n, stride in zip(shape, strides, strict=True)])


def dense(shape: Sequence[int], order: Sequence[int] | None = None) -> Strided:
    """A layout without gaps, whose axes lie in memory in the given order."""
    strides, step = [0] * len(shape), 1
    for axis in reversed(range(len(shape)) if order is None else order):
        strides[axis] = step
        step *= shape[axis]
    return Strided(*normalised(0, shape, strides))


def broadcast_shape(shapes: Iterable[Shape]) -> Shape:
    distinct = set(shapes)
    return distinct.pop() if len(distinct) == 1 else np.broadcast_shapes(*distinct)


def collapse(shape: Shape, strides: Sequence[Shape]) -> tuple[Shape, list[Shape]]:
    """Drop axes of length 1, and merge neighbours that every array steps through evenly."""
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
    return tuple(sizes), list(zip(*steps, strict=True)) if steps else [()] * len(strides)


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
    if (wanted.offset, wanted.shape, wanted.strides) == (place.offset, place.shape, place.strides):
        return source.offset, source.shape, source.strides
    order = place.order()
    sizes, (ours, theirs) = collapse(
        tuple(place.shape[d] for d in order), [tuple(each.strides[d] for d in order) for each in (place, source)]
    )
    reach, translated = [0] * len(sizes), []
    for count, distance in [
        (1, wanted.offset - place.offset),
        *zip([n - 1 for n in wanted.shape], wanted.strides, strict=True),
    ]:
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
    if any(index >= n for index, n in zip(reach, sizes, strict=True)):
        return None
    return source.offset + translated[0], wanted.shape, tuple(translated[1:])


def overlap(first: Strided, second: Strided) -> bool:
    ends = [
        each.offset + sum((n - 1) * stride for n, stride in zip(each.shape, each.strides, strict=True))
        for each in (first, second)
    ]
    if ends[0] < second.offset or ends[1] < first.offset:
        return False
    memory = np.empty(max(ends) + 1, dtype=np.bool_)
    return bool(np.shares_memory(first.within(memory), second.within(memory)))
