"""The arguments of a scan, as streams that a machine can read without coming back to Python."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import groupby
from typing import Any

import numpy as np
import torch
from torch import Tensor

from nofluke.compiler.record.forms import OBJECT, Leaf, as_tensor, form_of

_MOST_BYTES = 2**23  # of a replicate's arguments for one run of a machine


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

    def __init__(self, bound: tuple[Any, ...], columns: Sequence[Any]) -> None:
        self.bound, self._columns, self.steps = bound, columns, min(map(len, columns))
        self._batches = next((column for column in columns if type(column) is Batches), None)
        self.tensors = [column for column in columns if type(column) is Tensor]
        self.most_at_once = max(_MOST_BYTES // sum(as_tensor(value).nbytes for value in self.row(0)[len(bound) :]), 1)

    @classmethod
    def of(cls, bound: tuple[Any, ...], columns: Sequence[Any]) -> Columns | None:
        are_objects = all(form_of(value, [], []) == OBJECT for value in bound)
        is_ragged = sum(type(column) is Batches for column in columns)
        return cls(bound, columns) if are_objects and is_ragged < 2 and all(map(_is_even, columns)) else None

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


def _is_even(column: Any) -> bool:
    if type(column) not in (Batches, Tensor, np.ndarray, range, list, tuple) or not len(column):
        return False
    rows = column if type(column) in (list, tuple) else [column[0]]
    first, *others = {form_of(row, [], []) for row in rows}
    return not others and type(first) is Leaf and first.kind is not object
