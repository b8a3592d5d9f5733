"""What a vector holds: the same value of several replicates (lanes), or neighbouring values of one (wide)."""

from collections import Counter
from math import ceil, prod

from nofluke.compiler.lower.instructions import CALL, GATHER, PRODUCT, SCATTERS, Instruction, Lowered, instruction
from nofluke.compiler.lower.strides import dense
from nofluke.compiler.lower.views import View

# The order of a sum depends on these, so they are the same on every machine.
WIDTH = 16
_PANEL = 2 * WIDTH
_CACHE = 2**15  # bytes in the nearest cache


def suits_lanes(lowered: Lowered) -> bool:
    """Lanes fill every vector, but multiply the memory in use. This is decided from the model alone."""
    values = float(sum(each.size for each in lowered.state if each not in lowered.tables))
    work = wide_work = 0.0
    for each in lowered.instructions:
        size, length = each.output.size, _vector_length(each)
        values += each.output.footprint / 4  # most intermediates are fused away or short-lived
        weight = 0.5 if each.primitive == PRODUCT else 1.0
        work += weight * size / WIDTH
        wide_work += weight * size / length * ceil(length / WIDTH) + 10
    slowdown = 1 + min(values / 40_000, 3)  # of lanes, as their values outgrow the caches
    return values < 2**20 and work * slowdown < wide_work


def _vector_length(each: Instruction) -> int:
    axes = [n for n, stride in zip(each.output.shape, each.output.strides, strict=True) if stride]
    lengths = axes if each.primitive == PRODUCT else each.output.shape
    return lengths[-1] if lengths else 1


def aligned(instructions: list[Instruction]) -> list[Instruction]:
    """For the wide layout, copy each operand that would have to be read across its rows."""
    rows = Counter[View]()
    for each in instructions:
        if each.primitive == PRODUCT:
            rows[_compact(each.right)] += each.output.size // each.right.footprint
    result: list[Instruction] = []
    copies: dict[tuple[View, tuple[int, ...]], View] = {}

    def copied(view: View, order: list[int]) -> View:
        source = _compact(view)
        varying = [d for d in range(view.ndim) if view.strides[d]]
        key = (source, tuple(varying.index(d) for d in order if d in varying))
        if key not in copies:
            copies[key] = view.graph.empty(dense(source.shape, key[1]), view.dtype)
            result.append(instruction("copy", copies[key], [source], source.order()))
        strides = dict(zip(varying, copies[key].strides, strict=True))
        return copies[key].at(0, view.shape, [strides.get(d, 0) for d in range(view.ndim)])

    for each in instructions:
        if each.primitive == PRODUCT:
            axis, right = sum(map(bool, each.output.strides)) - 1, each.right
            span = prod(right.shape[axis + 1 :]) * right.strides[-1] * right.dtype.itemsize
            if right.strides[axis] != 1 or (span > _CACHE and rows[_compact(right)] >= 48):
                each = _in_panels(each, axis)
                left, right, *addend = each.inputs
                axis = sum(map(bool, each.output.strides)) - 1
                order = [*range(axis), *range(axis + 1, right.ndim), axis]
                each = each._replace(inputs=(left, copied(right, order), *addend))
        elif (
            each.primitive not in ("copy", CALL, GATHER, *SCATTERS) and each.output.ndim and each.output.shape[-1] >= 4
        ):
            order = list(range(each.output.ndim))
            inputs = tuple(copied(view, order) if _is_crosswise(view, each) else view for view in each.inputs)
            if inputs != each.inputs:
                each = instruction(each.primitive, each.output, inputs, first_write=each.first_write)
        result.append(each)
    return result


def transposed_axes(each: Instruction) -> tuple[int, int] | None:
    """For a copy that can be done in square blocks: the axes along which it reads and writes."""
    if each.primitive != "copy" or each.output.dtype != each.inputs[0].dtype or each.output.dtype.itemsize < 4:
        return None
    if 1 not in each.output.strides or 1 not in each.inputs[0].strides:
        return None
    reads, writes = each.inputs[0].strides.index(1), each.output.strides.index(1)
    divides = each.output.shape[reads] % 4 == each.output.shape[writes] % 4 == 0
    return (reads, writes) if reads != writes and divides else None


def _is_crosswise(view: View, each: Instruction) -> bool:
    return view.strides[-1] > 1 and 1 in view.strides and view.buffer is not each.output.buffer


def _in_panels(product: Instruction, axis: int) -> Instruction:
    columns = product.output.shape[axis]
    if columns % _PANEL or columns == _PANEL:
        return product
    output, *inputs = (view.unflatten(axis, (columns // _PANEL, _PANEL)) for view in product.views)
    return product._replace(output=output, inputs=tuple(inputs))


def _compact(view: View) -> View:
    return view.squeeze(d for d in range(view.ndim) if not view.strides[d])
