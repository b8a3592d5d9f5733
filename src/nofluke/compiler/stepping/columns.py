"""The arguments of a scan, as streams that a machine can read without coming back to Python."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import groupby
from math import prod
from typing import Any

import numpy as np
import torch
from torch import Tensor

from nofluke.compiler.record.forms import OBJECT, Leaf, as_tensor, form_of

_MOST_VALUES = 2**20  # of a replicate's arguments for one run of a machine


class Batches(Sequence[Tensor]):
    """The rows of an [epochs, rows] table in batches. The last batch of each epoch may be short."""

    def __init__(self, epochs: Tensor, size: int, first: int = 0, last: int | None = None) -> None:
        self._flat, self._rows, self._size = epochs.reshape(-1), epochs.shape[1], size
        self._per_epoch = -(-self._rows // size)
        self._first, self._last = first, len(epochs) * self._per_epoch if last is None else last

    def __len__(self) -> int:
        return self._last - self._first

    def __getitem__(self, step: Any) -> Any:
        if step >= len(self):
            raise IndexError(step)
        return self.stream(step, step + 1)

    def leaf(self, is_short: bool) -> Leaf:
        return Leaf(Tensor, (self._rows % self._size if is_short else self._size,), self._flat.dtype)

    def stream(self, first: int, last: int) -> Tensor:
        return self._flat[self._start(first) : self._start(last)]

    def runs(self, first: int, last: int) -> tuple[tuple[bool, int], ...]:
        """For each run of batches of one size: whether they are short, and how many they are."""
        period = self._per_epoch if self._rows % self._size else 0
        return _runs(period, (self._first + first) % self._per_epoch, last - first)

    def _start(self, step: int) -> int:
        epoch, within = divmod(self._first + step, self._per_epoch)
        return epoch * self._rows + within * self._size


@lru_cache(maxsize=64)
def _runs(period: int, phase: int, steps: int) -> tuple[tuple[bool, int], ...]:
    if not period:
        return ((False, steps),)
    short = (step % period == period - 1 for step in range(phase, phase + steps))
    return tuple((is_short, len(list(run))) for is_short, run in groupby(short))


class Columns:
    """Each argument is one leaf, and has the same form at every step unless it is from `Batches`."""

    def __init__(self, bound: tuple[Any, ...], columns: Sequence[Any], leaves: list[Leaf]) -> None:
        self.bound, self._columns, self._leaves, self.steps = bound, columns, leaves, min(map(len, columns))
        self._batches = next((column for column in columns if type(column) is Batches), None)
        self.tensors = [column for column in columns if type(column) is Tensor]
        self.most_at_once = max(_MOST_VALUES // sum([prod(leaf.shape) for leaf in leaves]), 1)

    @classmethod
    def of(cls, bound: tuple[Any, ...], columns: Sequence[Any]) -> Columns | None:
        leaves = [leaf for column in columns if (leaf := _leaf_of(column))]
        is_even = len(leaves) == len(columns) and [type(column) for column in columns].count(Batches) < 2
        return cls(bound, columns, leaves) if is_even and all(form_of(own, [], []) == OBJECT for own in bound) else None

    def form(self, is_short: bool) -> Any:
        """Of one step's arguments."""
        pairs = zip(self._columns, self._leaves, strict=True)
        leaves = [column.leaf(is_short) if type(column) is Batches else leaf for column, leaf in pairs]
        return (*[OBJECT] * len(self.bound), *leaves), ()

    def row(self, step: int) -> tuple[Any, ...]:
        return (*self.bound, *(column[step] for column in self._columns))

    def runs(self, first: int, last: int) -> tuple[tuple[bool, int], ...]:
        return self._batches.runs(first, last) if self._batches else ((False, last - first),)

    def stream(self, index: int, first: int, last: int) -> Tensor:
        column = self._columns[index]
        if type(column) is Batches:
            return column.stream(first, last)
        part = column[first:last]
        if type(part) is range:
            return torch.arange(part.start, part.stop, part.step)
        return torch.stack(part) if type(part) is not Tensor and type(part[0]) is Tensor else as_tensor(part)


def _leaf_of(column: Any) -> Leaf | None:
    """The form of each of its rows, if they are all leaves of one form."""
    if type(column) not in (Batches, Tensor, np.ndarray, range, list, tuple) or not len(column):
        return None
    if type(column) is Batches:
        return column.leaf(is_short=False)
    rows = column if type(column) in (list, tuple) else [column[0]]
    first, *others = {form_of(row, [], []) for row in rows}
    return first if not others and type(first) is Leaf and first != OBJECT else None
