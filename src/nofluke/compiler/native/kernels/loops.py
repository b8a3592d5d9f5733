"""The kernel of a fused group: elementwise steps and reductions in one loop nest."""

import math
from collections.abc import Collection, Sequence
from typing import NamedTuple

import torch

from nofluke.compiler.lower.graph import values_of
from nofluke.compiler.lower.instructions import GATHER, REDUCTIONS, SCATTERS, Instruction
from nofluke.compiler.lower.views import Buffer, View
from nofluke.compiler.native.kernels.builder import BYTES, TYPES, Call, Function, Vector, blocks, loop_numbers
from nofluke.compiler.native.kernels.conversions import convert_dtype
from nofluke.compiler.native.kernels.functions import PRIMITIVES
from nofluke.compiler.native.layout import WIDTH

_COMBINERS = {"sum": "add", "dot": "add", "amax": "maximum", "amin": "minimum"}


class Operand(NamedTuple):
    element: str
    stride: int  # from one lane to the next
    unit: int  # elements that an offset of 1 moves it by


class Step(NamedTuple):
    primitive: str  # or "load", "store" or "literal"
    element: str
    inputs: tuple[int, ...] = ()  # earlier steps
    operand: int = -1
    literal: str = ""
    dtypes: tuple[torch.dtype, ...] = ()  # that a copy converts from and to


class LoopKernel(NamedTuple):
    width: int
    operands: tuple[Operand, ...]
    steps: tuple[Step, ...]
    outer: int
    inner: int  # the loops that reductions run over
    across: bool  # whether they also run over the lanes of a vector
    resumes: bool  # whether they go on from what an earlier call stored

    def emit(self, function: Function) -> None:
        pointers = function.arguments(len(self.operands), "ptr")
        outer, inner = function.loops(self.outer, len(pointers)), function.loops(self.inner, len(pointers))
        reductions = [step for step in self.steps if step.primitive in REDUCTIONS]

        def reduce(pointers: list[str], _: object) -> None:
            starts = [function.splat(_identity(step), step.element, self.width) for step in reductions]
            totals = function.nest(inner, pointers, lambda *turn: self._turn(function, *turn), starts)
            for step, total in zip(reductions, totals, strict=True):
                pointer, combine = pointers[step.operand], PRIMITIVES[_COMBINERS[step.primitive]]
                total = _across_lanes(total, _COMBINERS[step.primitive]) if self.across else total
                total = combine(function.load(pointer, step.element, 1), total) if self.resumes else total
                function.store(total, pointer, self.operands[step.operand].stride)

        function.nest(outer, pointers, reduce)

    def _turn(self, function: Function, pointers: list[str], totals: list[Vector]) -> list[Vector]:
        values: dict[int, Vector] = {}
        updated: list[Vector] = []
        for number, step in enumerate(self.steps):
            inputs, pointer = [values[n] for n in step.inputs], pointers[step.operand]
            if step.primitive == "literal":
                value = float.fromhex(step.literal) if step.element[0] != "i" else int(step.literal)
                values[number] = function.splat(value, step.element, self.width)
            elif step.primitive == "load":
                values[number] = function.load(pointer, step.element, self.width, self.operands[step.operand].stride)
            elif step.primitive == "store":
                function.store(inputs[0], pointer, self.operands[step.operand].stride)
            elif step.primitive == "copy":
                values[number] = convert_dtype(inputs[0], *step.dtypes)
            elif step.primitive == "dot":
                updated.append(PRIMITIVES["fma"](*inputs, totals[len(updated)]))
            elif step.primitive in REDUCTIONS:
                updated.append(PRIMITIVES[_COMBINERS[step.primitive]](totals[len(updated)], *inputs))
            elif step.primitive in PRIMITIVES:
                values[number] = PRIMITIVES[step.primitive](*inputs)
            else:
                values[number] = self._indexed(function, step, pointers, inputs)
        return updated

    def _indexed(self, function: Function, step: Step, pointers: list[str], inputs: list[Vector]) -> Vector:
        """A gather or a scatter, whose offsets are the last operand. Lanes that share one move as a vector."""
        element, stride, unit = self.operands[step.operand]
        offsets, offsets_stride = pointers[-1], self.operands[-1].stride
        shared, places = not offsets_stride, []
        for lane in range(1 if shared else self.width):
            offset = function.define(f"load i32, ptr {function.shifted(offsets, 4 * lane * offsets_stride)}")
            distance = function.define(
                f"mul i64 {function.define(f'zext i32 {offset} to i64')}, {unit * BYTES[element]}"
            )
            places.append(
                function.shifted(function.shifted(pointers[step.operand], distance), lane * stride * BYTES[element])
            )
        value = function.load(places[0], element, self.width, stride) if shared else function.load_each(places, element)
        if step.primitive in SCATTERS:
            value = value + inputs[0] if step.primitive == "scatter_add" else inputs[0]
            if shared:
                function.store(value, places[0], stride)
            else:
                function.store_each(value, places)
        return value


def loop_calls(instructions: Sequence[Instruction], stored: Collection[Buffer], lanes: int) -> list[Call]:
    """The views have one shape. With more than one lane, its last axis is the replicates."""
    steps, views = _steps(instructions, stored)
    reduced = next(
        (instruction.output.strides for instruction in instructions if instruction.primitive in REDUCTIONS), None
    )
    axis = views[0].ndim - 1 if lanes > 1 else _vector_axis(instructions, views, reduced)
    across = reduced is not None and not reduced[axis] and views[0].shape[axis] > 1
    operands = tuple(
        Operand(TYPES[view.dtype], view.strides[axis], lanes if view.buffer.constant is None else 1) for view in views
    )
    calls: list[Call] = []
    for width, parts in blocks(views, axis, lanes if lanes > 1 else WIDTH):
        axes = [d for d in (*range(axis), *range(axis + 1, views[0].ndim), axis) if parts[0].shape[d] > 1]
        inner = [d for d in axes if reduced is not None and not reduced[d]]
        outer = [d for d in axes if d not in inner]
        kernel = LoopKernel(width, operands, steps, len(outer), len(inner), across, across and bool(calls))
        calls.append(Call(kernel, parts, loop_numbers(parts, outer + inner)))
    return calls


def _steps(instructions: Sequence[Instruction], stored: Collection[Buffer]) -> tuple[tuple[Step, ...], list[View]]:
    steps: list[Step] = []
    operands: dict[View, int] = {}
    known: dict[View, int] = {}  # the step that holds each view's element
    results: dict[View, None] = {}

    def add(step: Step) -> int:
        steps.append(step)
        return len(steps) - 1

    def operand(view: View) -> int:
        return operands.setdefault(view, len(operands))

    def value(view: View) -> int:
        literal, element = view.buffer.literal, TYPES[view.dtype]
        if view not in known and literal is not None:
            if element == "i16":
                literal = values_of(view.buffer.view()).view(torch.int16).item()
            text = literal.hex() if isinstance(literal, float) else str(int(literal))
            known[view] = add(Step("literal", element, literal=text))
        elif view not in known:
            known[view] = add(Step("load", element, operand=operand(view)))
        return known[view]

    for primitive, output, inputs, *_ in instructions:
        element = TYPES[output.dtype]
        if primitive == GATHER:
            gathered = add(Step(GATHER, element, operand=operand(inputs[0])))
            add(Step("store", element, (gathered,), operand(output)))
        elif primitive in SCATTERS:
            add(Step(primitive, element, (value(inputs[0]),), operand(output)))
        elif primitive in REDUCTIONS:
            add(Step(primitive, element, tuple(map(value, inputs)), operand(output)))
        else:
            dtypes = (inputs[0].dtype, output.dtype) if primitive == "copy" else ()
            known[output] = add(Step(primitive, element, tuple(map(value, inputs)), dtypes=dtypes))
            results[output] = None
    for view in (each for each in results if each.buffer in stored):
        add(Step("store", TYPES[view.dtype], (known[view],), operand(view)))
    offsets = [instructions[0].offsets] if instructions[0].indexed else []
    return tuple(steps), [*operands, *offsets]


def _vector_axis(instructions: Sequence[Instruction], views: list[View], reduced: Sequence[int] | None) -> int:
    """The cheapest for the wide layout. The last axis has length 1, and means no vectors."""
    first, shape = instructions[0], views[0].shape

    def cost(axis: int) -> float:
        width = min(shape[axis], WIDTH)
        apart = [view.strides[axis] > 1 for view in views]
        if first.indexed and first.offsets.strides[axis]:
            apart.append(True)
        scatters_lanes = first.primitive in SCATTERS and width > 1
        if scatters_lanes and (first.offsets.strides[axis] or not first.output.strides[axis]):
            return math.inf  # two lanes could write to one place
        turn = len(instructions) + len(views) + width * sum(apart)
        total = turn * math.ceil(shape[axis] / WIDTH) / shape[axis]
        if reduced is not None and not reduced[axis] and width > 1:
            total += 8 / math.prod(n for n, stride in zip(shape, reduced, strict=True) if not stride)
        return total

    return min(reversed(range(len(shape))), key=cost)


def _identity(step: Step) -> float:
    if step.primitive in ("sum", "dot"):
        return 0
    if step.element == "i1":
        return step.primitive == "amin"
    limit = math.inf if step.element[0] != "i" else 2 ** (8 * BYTES[step.element] - 1)
    return -limit if step.primitive == "amax" else limit - 1


def _across_lanes(total: Vector, combiner: str) -> Vector:
    """In a fixed order: by halves, with any odd lane last."""
    if total.width == 1:
        return total
    half, combine = total.width // 2, PRIMITIVES[combiner]
    result = _across_lanes(combine(total.shuffle(range(half)), total.shuffle(range(half, 2 * half))), combiner)
    return combine(result, total.shuffle([total.width - 1])) if total.width % 2 else result
