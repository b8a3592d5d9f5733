"""Copies a block of replicates into the layout that the kernels read, takes their steps, and copies them back."""

import ctypes
from collections.abc import Callable, Sequence
from functools import cache, partial
from itertools import accumulate, groupby
from typing import Any, NamedTuple

import numpy as np
import torch

from nofluke.compiler.calls import Caller, Invocation
from nofluke.compiler.lower.views import Buffer
from nofluke.compiler.machine import Array, Machine, Operands, Outcome, Stretch, outcomes_of
from nofluke.compiler.native.jit import Target, compiled, host
from nofluke.compiler.native.kernels.builder import Kernel
from nofluke.compiler.native.kernels.transfers import DriverKernel, FetchKernel, stream_kernels
from nofluke.compiler.native.memory import LINE, padded
from nofluke.compiler.program import Program

_Driver = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)
TorchCall = Callable[[int], None]
Calls = list[tuple[Kernel | TorchCall, list[int]]]  # each with its arguments


class _InPlace(NamedTuple):
    """The kernels' arguments that point into a replicate's own state, and so are set for each block."""

    positions: Array  # among a step's arguments
    numbers: Array  # of the storages
    offsets: Array  # bytes


def lanes_for(program: Program, replicates: int, target: Target | None = None) -> int:
    """The number changes no result. One lane is the wide layout."""
    if not program.suits_lanes:
        return 1
    return min((target or host()).lanes, 4 if replicates <= 4 else 8 if replicates <= 8 else 16)


class NativeMachine(Machine):
    """Runs `lanes` replicates at a time. Spare lanes repeat the last replicate.

    Kernels reach a replicate's own memory through cursors, which hold an address for each lane.
    """

    def __init__(self, programs: Sequence[Program], lanes: int, target: Target | None = None) -> None:
        super().__init__(programs)
        self.lanes, self.target = lanes, target or host()
        lowered = programs[0].lowered
        state = self._buffers = lowered.state
        self._changed = [number for number, home in enumerate(state) if home in lowered.changed]
        self._changed_numbers = np.array(self._changed, dtype=np.intp)
        in_place = lowered.tables if lanes > 1 else set(state) - lowered.changed
        # What changes comes first, type by type, so that it is quick to see whether all of it is finite.
        copied = sorted(
            (number for number, home in enumerate(state) if home not in in_place),
            key=lambda number: (state[number] not in lowered.changed, str(state[number].dtype)),
        )
        *starts, size = accumulate((padded(self._bytes(state[number])) for number in copied), initial=0)
        self._memory, self._offsets = _aligned(size), dict(zip(copied, starts, strict=True))
        self._reals = [number for number in copied if number in self._changed and _is_real(state[number])]
        self._real_spans = [self._span(numbers) for numbers in self._by_type(self._reals)]

        counts = (len(state), len(self._changed), len(lowered.inputs), len(lowered.outputs))
        self._sources, self._targets, self._inputs, self._outputs = (np.zeros((n, lanes), np.int64) for n in counts)
        loads = [call for n in copied for call in self._stream(state[n], self._home(n), self._sources[n], True)]
        stores = [
            call
            for number, cursors in zip(self._changed, self._targets, strict=True)
            for call in self._stream(state[number], self._home(number), cursors, False)
        ]
        self._scratch = _aligned(max(program.schedule(lanes, self.target).size for program in programs))
        self._torch_calls = _TorchCalls(self._scratch, lanes)
        steps, self._in_place = zip(*map(self._step, programs), strict=True)
        kernels = (kernel for calls in (loads, stores, *steps) for kernel, _ in calls if not callable(kernel))
        compiled([DriverKernel(), *kernels], self.target)
        self._load, self._store, *self._steps = (_Table(calls, self.target) for calls in (loads, stores, *steps))
        self._logs = [(view.shape, _numpy(view.dtype)) for view in lowered.outputs]

    def run(self, stretches: Sequence[Stretch], replicates: Sequence[Operands]) -> list[Outcome]:
        blocks = (replicates[first : first + self.lanes] for first in range(0, len(replicates), self.lanes))
        steps = sum([stretch.steps for stretch in stretches])
        return [outcome for block in blocks for outcome in self._run_block(stretches, steps, block)]

    def _run_block(self, stretches: Sequence[Stretch], steps: int, block: Sequence[Operands]) -> list[Outcome]:
        members = _members(len(block), self.lanes)
        addresses = np.array([block[member].state.addresses for member in members])
        self._sources[...] = addresses.T
        self._inputs.T.flat = [tensor.data_ptr() for member in members for tensor in block[member].inputs]
        logs = [np.empty((len(block), steps, *shape), dtype) for shape, dtype in self._logs]
        starts = [(log.ctypes.data, log.strides[0]) for log in logs]
        self._outputs.flat = [start + member * stride for start, stride in starts for member in members]
        if self.lanes == 1:
            for table, in_place in zip(self._steps, self._in_place, strict=True):
                table.arguments[in_place.positions] = addresses[0, in_place.numbers] + in_place.offsets

        self._torch_calls.replicates = len(block)
        self._load.run(1)
        # A moment that decays towards zero would otherwise slow every update many times over.
        torch.set_flush_denormal(True)
        try:
            for program, count in stretches:
                self._steps[program].run(count)
        finally:
            torch.set_flush_denormal(False)

        outcomes = outcomes_of(logs, self._overflowed(block))
        if kept := [lane for lane, outcome in enumerate(outcomes) if outcome.outputs is not None]:
            self._targets[...] = addresses.take(self._changed_numbers, axis=1).T
            if len(kept) < len(block):
                sink = np.empty(len(self._memory) // self.lanes, np.uint8)
                self._targets[:, ~np.isin(members, kept)] = sink.ctypes.data
            self._store.run(1)
        return outcomes

    def _overflowed(self, block: Sequence[Operands]) -> Array:
        watched = [operands.stays_finite for operands in block]
        if not any(watched) or all(np.isfinite(span).all() for span in self._real_spans):
            return np.zeros(len(block), dtype=bool)
        finite = [np.isfinite(self._span([number])).reshape(-1, self.lanes).all(axis=0) for number in self._reals]
        return np.array(watched) & ~np.all(finite, axis=0)[: len(block)]

    def _step(self, program: Program) -> tuple[Calls, _InPlace]:
        lowered, plan = program.lowered, program.schedule(self.lanes, self.target)
        numbers, scratch = {home: number for number, home in enumerate(lowered.state)}, self._scratch.ctypes.data

        def address(buffer: Buffer) -> int:
            if buffer.constant is not None:
                return buffer.constant.data_ptr()
            if buffer not in numbers:
                return scratch + plan.offsets[buffer]
            return self._home(numbers[buffer]) if numbers[buffer] in self._offsets else 0

        calls: Calls = []
        for buffer, cursors in zip(lowered.inputs, self._inputs, strict=True):
            calls += self._stream(buffer, address(buffer), cursors, True)
        in_place, position = [], sum(len(arguments) for _, arguments in calls)
        for kernel, pointers, sizes in plan.calls:
            if isinstance(kernel, Invocation):
                calls.append((self._torch_calls.bound(kernel, [view.buffer for view in pointers], plan.offsets), []))
                continue
            arguments = [address(view.buffer) + view.offset * view.dtype.itemsize for view in pointers]
            for index, view in enumerate(pointers):
                if view.buffer in numbers and numbers[view.buffer] not in self._offsets:
                    in_place.append((position + index, numbers[view.buffer], arguments[index]))
            arguments += sizes
            if isinstance(kernel, FetchKernel):
                _, table, _ = pointers
                arguments.append(self._sources[numbers[table.buffer]].ctypes.data)
            calls.append((kernel, arguments))
            position += len(arguments)
        for view, cursors in zip(lowered.outputs, self._outputs, strict=True):
            calls += self._stream(view.buffer, address(view.buffer), cursors, False)
        return calls, _InPlace(*np.array(in_place, dtype=np.int64).reshape(-1, 3).T)

    def _stream(self, buffer: Buffer, address: int, cursors: Array, inwards: bool) -> Calls:
        parts = stream_kernels(buffer.dtype.itemsize, buffer.size, self.lanes, inwards)
        return [(kernel, [address + offset, cursors.ctypes.data, count]) for kernel, offset, count in parts]

    def _home(self, number: int) -> int:
        return self._memory.ctypes.data + self._offsets[number]

    def _bytes(self, buffer: Buffer) -> int:
        return buffer.size * buffer.dtype.itemsize * self.lanes

    def _by_type(self, numbers: list[int]) -> list[list[int]]:
        dtypes = {self._buffers[number].dtype for number in numbers}
        return [[number for number in numbers if self._buffers[number].dtype == dtype] for dtype in dtypes]

    def _span(self, numbers: list[int]) -> Array:
        """The memory of neighbouring parts of the state, with the zeros between them."""
        last = self._buffers[numbers[-1]]
        memory = self._memory[self._offsets[numbers[0]] : self._offsets[numbers[-1]] + self._bytes(last)]
        return memory.view(_numpy(last.dtype))


class _Table:
    """Calls of kernels, which native code makes in turn, as often as it is asked to. Python makes those of PyTorch."""

    def __init__(self, calls: Calls, target: Target) -> None:
        self.arguments = np.array([value for _, arguments in calls for value in arguments], dtype=np.int64)
        starts = np.cumsum([0, *(len(arguments) for _, arguments in calls)])[:-1]
        self._entries: list[Array] = []  # which the native code reads
        self._parts: list[Callable[[int], None]] = []
        addressed = zip((kernel for kernel, _ in calls), self.arguments.ctypes.data + 8 * starts, strict=True)
        for is_python, run in groupby(addressed, lambda call: callable(call[0])):
            kernels, addresses = zip(*run, strict=True)
            self._parts += kernels if is_python else [self._native(kernels, addresses, target)]

    def run(self, times: int) -> None:
        if len(self._parts) == 1:
            self._parts[0](times)
            return
        for _ in range(times):
            for part in self._parts:
                part(1)

    def _native(self, kernels: Sequence[Kernel], arguments: Sequence[int], target: Target) -> Callable[[int], None]:
        driver, *functions = compiled([DriverKernel(), *kernels], target)
        self._entries.append(np.array(list(zip(functions, arguments, strict=True)), np.int64))
        return partial(_Driver(driver), (ctypes.c_int64 * 2)(self._entries[-1].ctypes.data, len(kernels)))


class _TorchCalls:
    """Lets PyTorch work on buffers in a machine's scratch memory."""

    def __init__(self, scratch: Array, lanes: int) -> None:
        self.replicates = lanes  # in the block that is running
        self._scratch, self._lanes = torch.from_numpy(scratch), lanes
        self._caller = cache(partial(Caller, replicates=lanes))

    def bound(self, invocation: Invocation, buffers: Sequence[Buffer], offsets: dict[Buffer, int]) -> TorchCall:
        failed, *tensors = (self._tensor(buffer, offsets[buffer]) for buffer in buffers)
        caller, count = self._caller(invocation), len(invocation.storages)
        return lambda _: caller(self.replicates, failed, tensors[:count], tensors[count:])

    def _tensor(self, buffer: Buffer, offset: int) -> torch.Tensor:
        memory = self._scratch[offset : offset + buffer.size * buffer.dtype.itemsize * self._lanes]
        return memory.view(buffer.dtype).view(buffer.size, self._lanes).T


@cache
def _members(replicates: int, lanes: int) -> list[int]:
    return [min(lane, replicates - 1) for lane in range(lanes)]


def _is_real(buffer: Buffer) -> bool:
    return buffer.dtype in (torch.float32, torch.float64)


def _aligned(size: int) -> Array:
    memory = np.zeros(size + LINE, dtype=np.uint8)
    return memory[-memory.ctypes.data % LINE :][:size]


@cache
def _numpy(dtype: torch.dtype) -> np.dtype[Any]:
    return torch.empty(0, dtype=dtype).numpy().dtype
