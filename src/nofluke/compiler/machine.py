"""What the two ways of running a program have in common: machine code on a CPU, and a replay on any device."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from nofluke.compiler.program import Program

Array = NDArray[Any]


class Outcome(NamedTuple):
    outputs: list[Array]  # each is [replicates, steps, ...]
    faulted: Array  # for each replicate, whether a step met what PyTorch would raise an error for


class Runner(ABC):
    """A program that is bound to a machine's state."""

    def __init__(self, program: Program, replicates: int) -> None:
        self.program, self.replicates = program, replicates
        self._lengths = [0] * len(program.rows)

    def feed(self, number: int, tables: Sequence[Array]) -> None:
        """Give an input its rows: a table for each replicate, all of one shape."""
        buffer, first = self.program.lowered.inputs[number], tables[0]
        recorded = first[0].nbytes * self.program.rows[number] == buffer.size * buffer.dtype.itemsize
        if not recorded or any((each.shape, each.dtype) != (first.shape, first.dtype) for each in tables):
            raise ValueError("a table's rows are not like those that were recorded")
        self._lengths[number] = len(first)
        self._feed(number, [np.ascontiguousarray(each) for each in tables])

    def run(self, orders: Sequence[Array], outputs: int = 1) -> Outcome:
        """Take a step for each of the [replicates, steps, rows] row numbers, and return the first outputs."""
        for order, rows in zip(orders, self.program.rows, strict=True):
            if order.shape != (self.replicates, orders[0].shape[1], rows) or order.dtype != np.int64:
                raise ValueError("the row numbers are not like those that were recorded")
        faults, *results = self._run(orders, 1 + outputs)
        return Outcome(results, np.asarray(faults.any(axis=1)))

    @abstractmethod
    def _feed(self, number: int, tables: Sequence[Array]) -> None: ...

    @abstractmethod
    def _run(self, orders: Sequence[Array], outputs: int) -> list[Array]: ...


class Machine(ABC):
    """The state of a group of replicates. Programs that were recorded on one model can take turns on it."""

    @abstractmethod
    def state(self, replicate: int) -> list[Tensor]:
        """A copy, on the CPU."""

    @abstractmethod
    def copy(self) -> "Machine": ...

    @abstractmethod
    def bind(self, program: Program) -> Runner: ...
