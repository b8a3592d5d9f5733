"""Holds a group's state in the layout that the kernels read, and runs programs on it."""

import copy
import ctypes
from collections.abc import Sequence
from functools import cache, cached_property
from itertools import accumulate
from typing import Any

import numpy as np
import torch
from numpy.lib.stride_tricks import as_strided
from torch import Tensor

from nofluke.compiler.lower.views import Buffer, View
from nofluke.compiler.machine import Array, Machine, Runner
from nofluke.compiler.native.jit import Target, compiled, host
from nofluke.compiler.native.kernels.builder import Kernel
from nofluke.compiler.native.kernels.transfers import DriverKernel, FetchKernel, KeepKernel
from nofluke.compiler.native.memory import LINE, padded
from nofluke.compiler.program import Program

_Driver = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)


def lanes_for(program: Program, replicates: int, target: Target | None = None) -> int:
    """The number changes no result. One lane is the wide layout."""
    if not program.suits_lanes:
        return 1
    return min((target or host()).lanes, 4 if replicates <= 4 else 8 if replicates <= 8 else 16)


class NativeMachine(Machine):
    """The replicates lie in blocks of `lanes`. Spare lanes repeat the last replicate."""

    def __init__(self, states: Sequence[Sequence[Tensor]], lanes: int, target: Target | None = None) -> None:
        self.lanes, self.target, self.replicates = lanes, target or host(), len(states)
        blocks = -(-len(states) // lanes)
        self.members = np.minimum(np.arange(blocks * lanes), len(states) - 1).reshape(blocks, lanes)
        self._sizes = [(each.nbytes * lanes, _numpy(each.dtype)) for each in states[0]]
        *self.offsets, size = accumulate((padded(size) for size, _ in self._sizes), initial=0)
        self.memory = _aligned(blocks * size).reshape(blocks, size)
        for slot, values in zip(self._slots, zip(*states, strict=True), strict=True):
            slot[...] = torch.stack(values).numpy()[self.members].swapaxes(1, 2)

    @cached_property
    def _slots(self) -> list[Array]:
        """Each part of the state, as [blocks, values, lanes]."""
        return [
            self.memory[:, offset : offset + size].view(dtype).reshape(len(self.memory), -1, self.lanes)
            for offset, (size, dtype) in zip(self.offsets, self._sizes, strict=True)
        ]

    def copy(self) -> Machine:
        other = copy.copy(self)
        other.memory = self.memory.copy()
        vars(other).pop("_slots", None)
        return other

    def state(self, replicate: int) -> list[Tensor]:
        block, lane = divmod(replicate, self.lanes)
        return [torch.from_numpy(slot[block, :, lane].copy()) for slot in self._slots]

    def bind(self, program: Program) -> Runner:
        return _NativeRunner(self, program)


class _NativeRunner(Runner):
    """A step is a table of calls: one to fetch each input, the program's own, and one to keep each output."""

    def __init__(self, machine: NativeMachine, program: Program) -> None:
        super().__init__(program, machine.replicates)
        lowered, lanes = program.lowered, machine.lanes
        plan = program.schedule(lanes, machine.target)
        self._machine, self._scratch = machine, _aligned(plan.size)
        self._rows: dict[int, Sequence[Array]] = {}  # kept alive for the kernels
        in_state = dict(zip(lowered.state, machine.offsets, strict=True))
        kernels: list[Kernel] = []
        starts, arguments, relative = list[int](), list[int](), list[int]()

        def add_call(kernel: Kernel, pointers: Sequence[View], numbers: Sequence[int]) -> int:
            kernels.append(kernel)
            starts.append(len(arguments))
            for view in pointers:
                if view.buffer in in_state:
                    relative.append(len(arguments))
                arguments.append(address(view.buffer) + view.offset * view.dtype.itemsize)
            arguments.extend(numbers)
            return starts[-1]

        def address(buffer: Buffer) -> int:
            if buffer.constant is not None:
                return buffer.constant.data_ptr()
            return in_state[buffer] if buffer in in_state else scratch + plan.offsets[buffer]

        scratch = self._scratch.ctypes.data
        self._fetches = [
            add_call(
                FetchKernel(each.dtype.itemsize, each.size // rows, lanes), [each.view()], [rows, 0, *[0] * 2 * lanes]
            )
            + 3
            for each, rows in zip(lowered.inputs, program.rows, strict=True)
        ]
        for call in plan.calls:
            add_call(*call)
        self._keeps = [
            add_call(KeepKernel(), [each.buffer.view()], [0, each.buffer.size * each.dtype.itemsize * lanes]) + 1
            for each in lowered.outputs
        ]
        driver, *addresses = compiled([DriverKernel(), *kernels], machine.target)
        self._driver = _Driver(driver)
        self._arguments = np.tile(np.array(arguments, dtype=np.int64), (len(machine.memory), 1))
        self._arguments[:, relative] += np.array([[each.ctypes.data] for each in machine.memory])
        self._tables = [
            np.stack([addresses, own.ctypes.data + 8 * np.array(starts)], axis=1) for own in self._arguments
        ]
        self._headers = [(ctypes.c_int64 * 2)(table.ctypes.data, 0) for table in self._tables]

    def _feed(self, number: int, tables: Sequence[Array]) -> None:
        self._rows[number], start = tables, self._fetches[number]
        self._arguments[:, start - 1] = len(tables[0])
        addresses = np.array([each.ctypes.data for each in tables])
        self._arguments[:, start : start + self._machine.lanes] = addresses[self._machine.members]

    def _run(self, orders: Sequence[Array], outputs: int) -> list[Array]:
        machine, steps = self._machine, orders[0].shape[1]
        lanes, kept = machine.lanes, self.program.lowered.outputs[:outputs]
        orders = [each if each[0].flags.c_contiguous else each.copy() for each in orders]
        for start, order in zip(self._fetches, orders, strict=True):
            self._arguments[:, start + lanes : start + 2 * lanes] = (
                order.ctypes.data + machine.members * order.strides[0]
            )
        logs = [np.empty((len(self._headers), steps, each.buffer.size, lanes), _numpy(each.dtype)) for each in kept]
        # A moment that decays towards zero would otherwise slow every update many times over.
        torch.set_flush_denormal(True)
        try:
            for block, header in enumerate(self._headers):
                for start, log in zip(self._keeps, logs, strict=False):
                    self._arguments[block, start] = log.ctypes.data + block * log.strides[0]
                header[1] = len(self._tables[block]) - len(self._keeps) + outputs
                self._driver(header, steps)
        finally:
            torch.set_flush_denormal(False)
        return [_by_replicate(log, view)[: machine.replicates] for log, view in zip(logs, kept, strict=True)]


def _by_replicate(log: Array, view: View) -> Array:
    """From [blocks, steps, values, lanes] to [replicates, steps, *shape]."""
    flat = log.transpose(0, 3, 1, 2).reshape(-1, *log.shape[1:3])[..., view.offset :]
    if not view.ndim:
        return flat[..., 0]
    strides = [each * flat.strides[2] for each in view.strides]
    return as_strided(flat, (*flat.shape[:2], *view.shape), (*flat.strides[:2], *strides))


def _aligned(size: int) -> Array:
    memory = np.zeros(size + LINE, dtype=np.uint8)
    return memory[-memory.ctypes.data % LINE :][:size]


@cache
def _numpy(dtype: torch.dtype) -> np.dtype[Any]:
    return torch.empty(0, dtype=dtype).numpy().dtype
