"""Rewrites that need to know who reads each buffer."""

from collections import Counter

import torch

from nofluke.compiler.lower.instructions import APPROXIMATED, ELEMENTWISE, PRODUCT, Instruction, Lowered, instruction
from nofluke.compiler.lower.strides import Shape, dense, refine
from nofluke.compiler.lower.views import Buffer, View

_ROUNDINGS = {"floor", "ceil", "trunc", "round", "fmod"}


def simplify(lowered: Lowered) -> Lowered:
    kept = {*lowered.state, *(each.buffer for each in lowered.outputs)}
    instructions = _precise_before_rounding(_without_dead_code(lowered.instructions, kept))
    return lowered._replace(instructions=_without_dead_code(_merge_into_products(instructions, kept, lowered), kept))


def _without_dead_code(instructions: list[Instruction], kept: set[Buffer]) -> list[Instruction]:
    live, needed = set(kept), []
    for each in reversed(instructions):
        if each.output.buffer in live:
            needed.append(each)
            live.update(view.buffer for view in each.inputs)
    return needed[::-1]


def _precise_before_rounding(instructions: list[Instruction]) -> list[Instruction]:
    """In `floor(log(x) / log(2))`, the last bit of the logarithm decides a whole unit."""
    rounded: set[Buffer] = set()
    precise = []
    for step in reversed(instructions):
        reals = [view.buffer for view in step.inputs if view.dtype.is_floating_point]
        truncates = step.primitive == "copy" and step.output.dtype in (torch.int32, torch.int64)
        if (
            truncates
            or step.primitive in _ROUNDINGS
            or (step.primitive in ELEMENTWISE and step.output.buffer in rounded)
        ):
            rounded.update(reals)
            if step.primitive in APPROXIMATED:
                step = step._replace(primitive=f"precise_{step.primitive}")
        precise.append(step)
    return precise[::-1]


def _merge_into_products(instructions: list[Instruction], kept: set[Buffer], lowered: Lowered) -> list[Instruction]:
    """A product's only reader may be a sum, an addition or a copy, which the product can do on its way."""
    readers = Counter(view.buffer for each in instructions for view in each.inputs)
    products: dict[Buffer, Instruction] = {}
    merged: list[Instruction] = []
    for each in instructions:
        replacement = None
        # By the time that the state is written, a product's inputs may have been overwritten.
        if each.primitive in ("add", "copy", "sum") and each.output.buffer not in lowered.state:
            for view in reversed(each.inputs):
                if not replacement and view.buffer in products:
                    replacement = _merge(products[view.buffer], each, view)
        merged += replacement or [each]
        result = each.output.buffer
        if each.primitive == PRODUCT and readers[result] == 1 and result not in kept:
            products[result] = each
    return merged


def _merge(product: Instruction, reader: Instruction, result: View) -> list[Instruction] | None:
    kept = product.output.shape[: sum(map(bool, product.output.strides))]
    summed, shape = product.output.shape[len(kept) :], refine(kept, result.shape)
    if shape is None or result.place != dense(result.shape) or result.dtype != reader.output.dtype:
        return None
    left, right = (_refined(each, shape + summed) for each in product.inputs)
    output, *others = (_refined(each, shape) for each in reader.views if each is not result)
    if reader.primitive == "sum":
        return _sum_first(left, right, output, len(summed))
    # Vectors run along the last axis, so it has to stay whole and contiguous.
    if shape[-1] != kept[-1] or output.strides[-1] != 1 or any(each.strides[-1] > 1 for each in others):
        return None
    output, *others = (each.unsqueeze(-1, len(summed)).expand(shape + summed) for each in (output, *others))
    return [instruction(PRODUCT, output, [left, right, *others], first_write=reader.first_write)]


def _sum_first(left: View, right: View, total: View, summed: int) -> list[Instruction] | None:
    """Summing a product's rows is the same as multiplying the sum of the rows, which is less work."""
    axes = [d for d, stride in enumerate(total.strides) if not stride]
    if any(left.strides[d] and right.strides[d] for d in axes):
        return None
    graph = total.graph
    graph.restart()
    result = graph.contract(left, right, [*axes, *range(-summed, 0)]).squeeze([*axes, *range(-summed, 0)])
    graph.emit("copy", total.squeeze(axes), [result])
    return graph.instructions


def _refined(view: View, shape: Shape) -> View:
    refined = view.restride(shape)
    assert refined
    return refined
