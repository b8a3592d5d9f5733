"""From a lowered program to the calls of one step, for a number of lanes."""

from collections import Counter
from functools import lru_cache
from typing import NamedTuple

from nofluke.compiler.lower.instructions import PRODUCT, Instruction, Lowered
from nofluke.compiler.lower.strides import Shape, Strided
from nofluke.compiler.lower.views import Buffer, View
from nofluke.compiler.native.fusion import fuse
from nofluke.compiler.native.jit import Target
from nofluke.compiler.native.kernels.builder import Call
from nofluke.compiler.native.kernels.loops import loop_calls
from nofluke.compiler.native.kernels.products import product_calls
from nofluke.compiler.native.kernels.transfers import fetch_call, transpose_call
from nofluke.compiler.native.layout import aligned, transposed_axes
from nofluke.compiler.native.memory import plan_memory


class Schedule(NamedTuple):
    calls: list[Call]
    offsets: dict[Buffer, int]  # of the temporary buffers, in their block
    size: int


def schedule(lowered: Lowered, lanes: int, target: Target) -> Schedule:
    """One lane means the wide layout."""
    groups = fuse(lowered.instructions if lanes > 1 else aligned(lowered.instructions), wide=lanes == 1)
    outputs = [output.buffer for output in lowered.outputs]
    users = Counter(buffer for group in groups for buffer in group.accesses)
    stored = {*lowered.state, *outputs, *(buffer for buffer, count in users.items() if count > 1)}

    calls, uses, replaces = [], [lowered.inputs], {}
    state = set(lowered.state)
    for group in groups:
        if invocation := group.instructions[0].invocation:
            calls.append(Call(invocation, group.instructions[0].views, ()))
            uses.append([view.buffer for view in calls[-1].pointers])
            continue
        instructions = [
            _with_lanes(instruction, group.shape, lanes, lowered.tables) for instruction in group.instructions
        ]
        first = instructions[0]
        if first.primitive == PRODUCT:
            own = product_calls(first, lanes, target)
            if first.addend and _can_overwrite(first.output, first.addend, (first.left, first.right)):
                replaces[first.output.buffer] = first.addend.buffer
        elif lanes == 1 and (axes := transposed_axes(first)):
            own = [transpose_call(first, *axes, target)]
        elif lanes > 1 and first.indexed and first.indexed.buffer in lowered.tables:
            own = [fetch_call(first, lanes)]
        else:
            own = loop_calls(instructions, stored, lanes)
        calls += own
        buffers = dict.fromkeys(view.buffer for view in own[0].pointers)
        uses.append([buffer for buffer in buffers if buffer not in state and buffer.constant is None])
    return Schedule(calls, *plan_memory(uses, replaces, set(outputs), lanes))


def _with_lanes(instruction: Instruction, shape: Shape, lanes: int, tables: frozenset[Buffer]) -> Instruction:
    """In its group's shape, with the replicates as one more axis. Constants and tables have no lanes."""

    def extended(view: View) -> View:
        apart = 1 if view.buffer.constant is not None or view.buffer in tables else lanes
        return View(view.offset * apart, with_lanes, _lane_strides(view.shape, view.strides, shape, apart), view.buffer)

    with_lanes = (*shape, lanes)
    return Instruction(instruction.primitive, extended(instruction.output), tuple(map(extended, instruction.inputs)))


@lru_cache(maxsize=2**12)
def _lane_strides(shape: Shape, strides: Shape, refined: Shape, lanes: int) -> Shape:
    place = Strided(0, shape, strides).restride(refined)
    assert place
    return (*(stride * lanes for stride in place.strides), int(lanes > 1))


def _can_overwrite(output: View, addend: View, factors: tuple[View, ...]) -> bool:
    same = output.place == addend.place and output.buffer.size == addend.buffer.size
    return same and all(factor.buffer is not addend.buffer for factor in factors)
