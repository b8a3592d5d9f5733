"""Run a program with PyTorch's own kernels and a leading replicate axis. On a GPU, a step is one CUDA graph."""

import gc
from collections.abc import Callable, Sequence
from functools import reduce

import torch
from torch import Tensor

from nofluke.compiler.calls import Caller
from nofluke.compiler.lower.instructions import ELEMENTWISE, GATHER, PRODUCT, REDUCTIONS, Instruction, Lowered
from nofluke.compiler.lower.views import Buffer, View
from nofluke.compiler.machine import Machine, Operands, Outcome, Stretch, outcomes_of
from nofluke.compiler.program import Program

_SMALL_PRODUCT = 4096  # terms for a replicate, up to which multiplying and summing beats a batched matrix product


class ReplayMachine(Machine):
    """Runs `size` replicates at a time. Spare places repeat the last replicate."""

    def __init__(self, programs: Sequence[Program], size: int, device: str) -> None:
        super().__init__(programs)
        lowered, self._size, self._device = programs[0].lowered, size, torch.device(device)
        self._state = [torch.zeros(size, home.size, dtype=home.dtype, device=device) for home in lowered.state]
        self._changed = [number for number, home in enumerate(lowered.state) if home in lowered.changed]
        self._steps = [_Step(program.lowered, self._state, size, self._device) for program in programs]

    def run(self, stretches: Sequence[Stretch], replicates: Sequence[Operands]) -> list[Outcome]:
        blocks = (replicates[first : first + self._size] for first in range(0, len(replicates), self._size))
        return [outcome for block in blocks for outcome in self._run_block(stretches, block)]

    def _run_block(self, stretches: Sequence[Stretch], block: Sequence[Operands]) -> list[Outcome]:
        for number, home in enumerate(self._state):
            home.copy_(self._stacked([_plain(operands.state.storage(number)) for operands in block]))
        order = [self._steps[program] for program, count in stretches for _ in range(count)]
        inputs = []
        for number in range(len(order[0].inputs)):
            sizes = [step.inputs[number].shape[1] for step in order]
            streams = [_plain(operands.inputs[number])[: sum(sizes)] for operands in block]
            inputs.append(self._stacked(streams).split(sizes, dim=1))

        outputs = [step.take(given) for step, *given in zip(order, *inputs, strict=True)]
        logs = [torch.stack(log, dim=1).cpu().numpy() for log in zip(*outputs, strict=True)]
        overflowed = torch.zeros(self._size, dtype=torch.bool, device=self._device)
        for number in self._changed:
            overflowed |= ~self._state[number].isfinite().all(dim=1)
        watched = torch.tensor([operands.stays_finite for operands in block])
        outcomes = outcomes_of(logs, (watched & overflowed[: len(block)].cpu()).numpy())
        for number in self._changed:
            for operands, outcome, values in zip(block, outcomes, self._state[number].cpu(), strict=False):
                if outcome.outputs is not None:
                    _plain(operands.state.storage(number)).copy_(values)
        return outcomes

    def _stacked(self, tensors: list[Tensor]) -> Tensor:
        """What all replicates share crosses to the device once."""
        if len({tensor.data_ptr() for tensor in tensors}) == 1:
            return tensors[0].to(self._device).expand(self._size, -1)
        return torch.stack(tensors + tensors[-1:] * (self._size - len(tensors))).to(self._device)


def _plain(tensor: Tensor) -> Tensor:
    """A program sees a complex number as two real ones."""
    return (torch.view_as_real(tensor) if tensor.is_complex() else tensor).flatten()


def _strides(view: View) -> tuple[int, ...]:
    """With the replicates first. They share constants."""
    return (view.buffer.size if view.buffer.constant is None else 0, *view.strides)


def captured(work: Callable[[], None]) -> torch.cuda.CUDAGraph:
    """CUDA forbids destroying a graph during another's capture, which the garbage collector might do at any time."""
    work()  # libraries set themselves up on their first call, which cannot be captured
    graph, was_collecting = torch.cuda.CUDAGraph(), gc.isenabled()
    gc.collect()  # which also returns the memory of graphs that are no longer used
    gc.disable()
    try:
        with torch.cuda.graph(graph):
            work()
    finally:
        if was_collecting:
            gc.enable()
    return graph


class _Step:
    """One program, on a machine's state."""

    def __init__(self, lowered: Lowered, state: list[Tensor], size: int, device: torch.device) -> None:
        self._lowered, self._size, self._device = lowered, size, device
        buffers = [view.buffer for instruction in lowered.instructions for view in instruction.views]
        self._memory = {buffer: buffer.constant.to(device)[None] for buffer in buffers if buffer.constant is not None}
        self._memory |= zip(lowered.state, state, strict=True)
        self._memory |= {
            each: self._new(each) for each in (*lowered.inputs, *(view.buffer for view in lowered.outputs))
        }
        self._last_use = {
            view.buffer: turn
            for turn, instruction in enumerate(lowered.instructions)
            for view in instruction.views
            if view.buffer not in self._memory
        }
        self.inputs = [self._memory[buffer] for buffer in lowered.inputs]
        invocations = {instruction.invocation for instruction in lowered.instructions}
        self._callers = {invocation: Caller(invocation, size) for invocation in invocations if invocation}
        self._graph = captured(self._interpret) if device.type == "cuda" and not self._callers else None

    def take(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        for home, values in zip(self.inputs, inputs, strict=True):
            home.copy_(values)
        if self._graph:
            self._graph.replay()
        else:
            self._interpret()
        return [self._tensor(view).clone() for view in self._lowered.outputs]

    def _interpret(self) -> None:
        for turn, instruction in enumerate(self._lowered.instructions):
            for view in (instruction.output, *instruction.results):
                if view.buffer not in self._memory:
                    self._memory[view.buffer] = self._new(view.buffer, torch.empty)
            self._execute(instruction)
            for buffer in {view.buffer for view in instruction.views if self._last_use.get(view.buffer) == turn}:
                del self._memory[buffer]

    def _execute(self, instruction: Instruction) -> None:
        primitive, output, inputs = instruction.primitive, instruction.output, instruction.inputs
        if primitive in ELEMENTWISE:
            tensors = [self._tensor(each) for each in inputs]
            if primitive == "copy":
                self._tensor(output).copy_(tensors[0])
            else:
                ELEMENTWISE[primitive](*tensors, out=self._tensor(output))
        elif primitive in REDUCTIONS or primitive == PRODUCT:
            self._reduce(instruction)
        elif instruction.invocation:
            failed, *buffers = (self._memory[view.buffer] for view in instruction.views)
            self._callers[instruction.invocation](self._size, failed, buffers[: len(inputs)], buffers[len(inputs) :])
        elif primitive == GATHER:
            self._tensor(output).copy_(self._memory[inputs[0].buffer].view(-1)[self._places(instruction)])
        else:
            flat, places = self._memory[output.buffer].view(-1), self._places(instruction)
            # Unlike scatter_add_, this gives the same sums on every run on a GPU.
            flat.index_put_((places,), self._tensor(inputs[0]), accumulate=primitive == "scatter_add")

    def _reduce(self, instruction: Instruction) -> None:
        primitive, output = instruction.primitive, instruction.output
        first, *others = (self._tensor(each, repeats=False) for each in instruction.inputs)
        axes = [d for d, stride in enumerate(output.strides, 1) if not stride]
        target = self._tensor(output, repeats=False)
        if primitive == PRODUCT and output.size > _SMALL_PRODUCT:
            every = list(range(target.ndim))
            total = torch.einsum(first, every, others[0], every, [d for d in every if d not in axes]).view_as(target)
        elif primitive in (PRODUCT, "dot"):
            total = (first * others[0]).sum(axes, keepdim=True)
        else:
            total = getattr(torch, primitive)(first, axes, keepdim=True)
        target.copy_(reduce(torch.add, others[1:], total))

    def _places(self, instruction: Instruction) -> Tensor:
        """Of a gather or a scatter, in the flattened memory of all replicates."""
        start = instruction.indexed
        assert start
        places = self._tensor(instruction.offsets).long() + start.offset
        for axis, (length, stride) in enumerate(zip(places.shape, _strides(start), strict=True)):
            if stride:
                steps = torch.arange(length, device=self._device) * stride
                places = places + steps.view(-1, *[1] * (start.ndim - axis))
        return places

    def _tensor(self, view: View, repeats: bool = True) -> Tensor:
        shape = [n if stride or repeats else 1 for n, stride in zip(view.shape, view.strides, strict=True)]
        return self._memory[view.buffer].as_strided((self._size, *shape), _strides(view), view.offset)

    def _new(self, buffer: Buffer, make: Callable[..., Tensor] = torch.zeros) -> Tensor:
        return make((self._size, buffer.size), dtype=buffer.dtype, device=self._device)
