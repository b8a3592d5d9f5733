"""What the two ways of running programs have in common: machine code on a CPU, and a replay on any device."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from nofluke.compiler.program import Program
from nofluke.compiler.state.tensors import address, whole_storage

Array = NDArray[Any]


class State:
    """One replicate's memory: a tensor in each storage of a program's state."""

    def __init__(self, tensors: Sequence[Tensor]) -> None:
        self.tensors = list(tensors)
        self.addresses = np.array([address(tensor) for tensor in tensors], dtype=np.int64)

    def storage(self, number: int) -> Tensor:
        return whole_storage(self.tensors[number])


class Operands(NamedTuple):
    state: State
    inputs: Sequence[Tensor]  # contiguous, and long enough: each step takes its input from where the last one ended
    stays_finite: bool = False  # whether an infinity or a NaN in the new state counts as trouble


class Stretch(NamedTuple):
    program: int  # among the machine's
    steps: int


class Outcome(NamedTuple):
    """A replicate's state is changed only if it has outputs."""

    outputs: list[Array] | None  # each is [steps, ...]
    clean_steps: int = 0  # without outputs: how many steps are known to give no trouble
    overflowed: bool = False  # whether the trouble is its own state, which would not be finite


class Machine(ABC):
    """Takes steps for several replicates at once. It keeps no state: it reads theirs, and writes it back.

    A step gives trouble if a guard fails, or if PyTorch would raise an error. Replicates that run together then
    all stay as they were, so that they remain in step. If only one step was asked for, the others do take it.
    """

    def __init__(self, programs: Sequence[Program]) -> None:
        """The programs have one `signature`, and so can take turns on one state."""
        self.programs = programs

    @abstractmethod
    def run(self, stretches: Sequence[Stretch], replicates: Sequence[Operands]) -> list[Outcome]: ...


def outcomes_of(logs: Sequence[Array], overflowed: Array) -> list[Outcome]:
    """Judge replicates that ran together. Each log is [replicates, steps, ...], and the first is of faults."""
    faults, *outputs = logs
    taken = [Outcome([log[replicate] for log in outputs]) for replicate in range(len(overflowed))]
    if not np.count_nonzero(faults) and not np.count_nonzero(overflowed):
        return taken
    faults = faults[: len(overflowed)]
    if faults.shape[1] > 1:
        return [Outcome(None, clean_steps=int(faults.any(axis=0).argmax()))] * len(taken)
    return [
        Outcome(None, overflowed=not fault) if fault or overflow else outcome
        for outcome, fault, overflow in zip(taken, faults[:, 0], overflowed, strict=True)
    ]
