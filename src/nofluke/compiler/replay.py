"""Run a program with PyTorch's own kernels and a leading replicate axis. On a GPU, a step is one CUDA graph."""

import copy
from collections.abc import Callable, Sequence
from functools import reduce

import numpy as np
import torch
from torch import Tensor

from nofluke.compiler.lower.instructions import ELEMENTWISE, GATHER, PRODUCT, REDUCTIONS, Instruction
from nofluke.compiler.lower.views import Buffer, View
from nofluke.compiler.machine import Array, Machine, Runner
from nofluke.compiler.program import Program

_SMALL_PRODUCT = 4096  # terms for a replicate, up to which multiplying and summing beats a batched matrix product


class ReplayMachine(Machine):
    def __init__(self, states: Sequence[Sequence[Tensor]], device: str) -> None:
        self.device, self.replicates = torch.device(device), len(states)
        self.slots = [torch.stack(values).to(device) for values in zip(*states, strict=True)]
        self.on_cpu: list[Tensor] = []  # fetched at once for all replicates

    def state(self, replicate: int) -> list[Tensor]:
        self.on_cpu = self.on_cpu or [each.cpu() for each in self.slots]
        return [each[replicate].clone() for each in self.on_cpu]

    def copy(self) -> Machine:
        other = copy.copy(self)
        other.slots = [each.clone() for each in self.slots]
        return other

    def bind(self, program: Program) -> Runner:
        return _ReplayRunner(self, program)


class _ReplayRunner(Runner):
    def __init__(self, machine: ReplayMachine, program: Program) -> None:
        super().__init__(program, machine.replicates)
        self._tables: dict[int, Tensor] = {}
        self._machine, lowered = machine, program.lowered
        buffers = [view.buffer for each in lowered.instructions for view in each.views]
        self._memory = {each: each.constant.to(machine.device)[None] for each in buffers if each.constant is not None}
        self._memory |= zip(lowered.state, machine.slots, strict=True)
        self._memory |= {
            each: self._new(each) for each in (*lowered.inputs, *(view.buffer for view in lowered.outputs))
        }
        self._last_use = {
            view.buffer: turn
            for turn, each in enumerate(lowered.instructions)
            for view in each.views
            if view.buffer not in self._memory
        }
        self._step = self._captured() if machine.device.type == "cuda" else self._interpret

    def _feed(self, number: int, tables: Sequence[Array]) -> None:
        self._tables[number] = torch.from_numpy(np.concatenate(tables)).to(self._machine.device)

    def _run(self, orders: Sequence[Array], outputs: int) -> list[Array]:
        lowered, device = self.program.lowered, self._machine.device
        replicates = np.arange(self.replicates)[:, None, None]
        rows = [
            torch.from_numpy(order + replicates * n).to(device) for order, n in zip(orders, self._lengths, strict=True)
        ]
        self._machine.on_cpu, logs = [], []
        for step in range(orders[0].shape[1]):
            for number, (buffer, chosen) in enumerate(zip(lowered.inputs, rows, strict=True)):
                self._memory[buffer].copy_(self._tables[number][chosen[:, step]].reshape(-1, buffer.size))
            self._step()
            logs.append([self._tensor(view).clone() for view in lowered.outputs[:outputs]])
        return [torch.stack(each, dim=1).cpu().numpy() for each in zip(*logs, strict=True)]

    def _captured(self) -> Callable[[], None]:
        before = [each.clone() for each in self._machine.slots]
        self._interpret()  # libraries set themselves up on their first call, which cannot be captured
        for slot, values in zip(self._machine.slots, before, strict=True):
            slot.copy_(values)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            self._interpret()
        return graph.replay

    def _interpret(self) -> None:
        for turn, each in enumerate(self.program.lowered.instructions):
            if each.output.buffer not in self._memory:
                self._memory[each.output.buffer] = self._new(each.output.buffer, torch.empty)
            self._execute(each)
            for buffer in {view.buffer for view in each.views if self._last_use.get(view.buffer) == turn}:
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
        elif primitive == GATHER:
            self._tensor(output).copy_(self._memory[inputs[0].buffer].view(-1)[self._places(inputs[0], inputs[1])])
        else:
            flat, places = self._memory[output.buffer].view(-1), self._places(output, inputs[1])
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

    def _places(self, start: View, offsets: View) -> Tensor:
        """Positions in the flattened memory of all replicates."""
        memory = self._memory[start.buffer]
        numbering = torch.arange(memory.numel(), device=memory.device).view(memory.shape)
        return self._strided(numbering, start, start.shape) + self._tensor(offsets)

    def _tensor(self, view: View, repeats: bool = True) -> Tensor:
        shape = [n if stride or repeats else 1 for n, stride in zip(view.shape, view.strides, strict=True)]
        return self._strided(self._memory[view.buffer], view, shape)

    def _strided(self, memory: Tensor, view: View, shape: Sequence[int]) -> Tensor:
        apart = memory.shape[1] if view.buffer.constant is None else 0
        return memory.as_strided((self._machine.replicates, *shape), (apart, *view.strides), view.offset)

    def _new(self, buffer: Buffer, make: Callable[..., Tensor] = torch.zeros) -> Tensor:
        return make((self._machine.replicates, buffer.size), dtype=buffer.dtype, device=self._machine.device)
