"""The kernel of a product: a tile of sums that stays in registers.

Each sum takes its terms in order, by fused multiply-add, so the tile's shape cannot change a result.
"""

from functools import cache
from math import prod
from typing import NamedTuple

from nofluke.compiler.lower.instructions import Instruction
from nofluke.compiler.lower.views import View
from nofluke.compiler.native.jit import Target
from nofluke.compiler.native.kernels.builder import TYPES, Call, Function, Vector, blocks, loop_numbers
from nofluke.compiler.native.kernels.functions import PRIMITIVES

_OUTPUT, _LEFT, _RIGHT, _ADDEND = range(4)  # a kernel's pointers, of which the last is optional
_RUN, _MOST_RUNS = 128, 64  # terms in a run, and runs in a sum
_LATENCY = 8  # multiply-adds that a core has under way at once
_CACHED = 2**18  # bytes of factors that stay in the second cache


class ProductKernel(NamedTuple):
    element: str
    width: int
    rows: int
    columns: int
    lane_strides: tuple[int, ...]
    spacing: tuple[int, ...]  # each pointer's bytes from row to row, then from column to column; else arguments
    outer: int
    inner: int

    def emit(self, function: Function) -> None:
        count = len(self.lane_strides)
        pointers = function.arguments(count, "ptr")
        outer, inner = function.loops(self.outer, count), function.loops(self.inner, 2)
        spacing = self.spacing or function.arguments(2 * count)
        cells = [(row, column) for row in range(self.rows) for column in range(self.columns)]
        down, along = (
            [[_times(function, step, n) for n in range(size)] for step in steps]
            for steps, size in ((spacing[:count], self.rows), (spacing[count:], self.columns))
        )

        def address(start: str, operand: int, row: int, column: int) -> str:
            return function.shifted(function.shifted(start, down[operand][row]), along[operand][column])

        def load(start: str, operand: int, row: int, column: int) -> Vector:
            pointer = address(start, operand, row, column)
            return function.load(pointer, self.element, self.width, self.lane_strides[operand])

        def accumulate(factors: list[str], sums: list[Vector]) -> list[Vector]:
            left_start, right_start = factors
            right = [load(right_start, _RIGHT, 0, column) for column in range(self.columns)]
            left = cache(lambda row: load(left_start, _LEFT, row, 0))  # each when it is needed, to spare registers
            return [PRIMITIVES["fma"](left(row), right[n], total) for (row, n), total in zip(cells, sums, strict=True)]

        def tile(pointers: list[str], _: object) -> None:
            zero = function.splat(0, self.element, self.width)
            starts = [load(pointers[_ADDEND], _ADDEND, *cell) if count > _ADDEND else zero for cell in cells]
            totals = function.nest(inner, [pointers[_LEFT], pointers[_RIGHT]], accumulate, starts)
            for cell, total in zip(cells, totals, strict=True):
                function.store(total, address(pointers[_OUTPUT], _OUTPUT, *cell))

        function.nest(outer, pointers, tile)


def product_calls(product: Instruction, lanes: int, target: Target) -> list[Call]:
    """With more than one lane, the last axis is the replicates. Otherwise vectors run along the output's rows."""
    parts = _in_runs(product) if lanes == 1 else [list(product.views)]
    return [call for views in parts for call in _tiled(views, lanes, target)]


def _in_runs(product: Instruction) -> list[list[View]]:
    """A weight's gradient reads its left factor across the rows, which stay in the cache only for a short run of terms.

    Each run goes on from the totals so far, so the terms keep their order.
    """
    output, left, right = product.output, product.left, product.right
    summed = [d for d, n in enumerate(output.shape) if n > 1 and not output.strides[d]]
    axis, terms = summed[0], prod(output.shape[d] for d in summed)
    is_cached = (left.footprint + right.footprint) * output.dtype.itemsize <= _CACHED
    if terms <= _RUN or is_cached or left.strides[summed[-1]] == 1:
        return [list(product.views)]
    length = output.shape[axis]
    run = max(length * _RUN // terms, -(-length // _MOST_RUNS))
    return [
        [view.narrow(axis, start, min(run, length - start)) for view in views]
        for start in range(0, length, run)
        for views in [(output, left, right, output) if start else product.views]
    ]


def _tiled(views: list[View], lanes: int, target: Target) -> list[Call]:
    shape, (output, left, right, *_) = views[0].shape, views
    summed = [d for d, n in enumerate(shape) if n > 1 and not output.strides[d]]
    kept = [d for d in range(len(shape) - 1) if output.strides[d]]
    vector_axis = len(shape) - 1 if lanes > 1 else kept[-1]
    register_width = target.lanes * 4 // max(output.dtype.itemsize, 4)
    calls = []
    for width, parts in blocks(views, vector_axis, lanes if lanes > 1 else register_width):
        registers = target.registers // -(-width // register_width)
        row_axes, column_axes = [d for d in kept if not right.strides[d]], [d for d in kept if not left.strides[d]]
        _, row_axis, column_axis, rows, columns = min(
            (cost, row_axis, column_axis, rows, columns)
            for row_axis in row_axes
            for column_axis in (column_axes if lanes > 1 else [vector_axis])
            for cost, rows, columns in [_tile(parts[0].shape[row_axis], parts[0].shape[column_axis], registers)]
        )
        steps = [part.strides[d] * part.dtype.itemsize for d in (row_axis, column_axis) for part in parts]
        # The right factor's panel stays in the cache while the rows pass by it.
        order = [*(d for d in kept if d not in row_axes and d != column_axis), column_axis]
        order += [*(d for d in row_axes if d != row_axis), row_axis]
        for height, strip in _strips(parts, row_axis, rows, columns):
            for length, tiles in blocks(strip, column_axis, columns):
                outer = [d for d in order if tiles[0].shape[d] > 1]
                kernel = ProductKernel(
                    TYPES[output.dtype],
                    width,
                    height,
                    length,
                    tuple(view.strides[vector_axis] for view in views),
                    () if lanes > 1 else tuple(steps),
                    len(outer),
                    len(summed),
                )
                calls.append(Call(kernel, tiles, _numbers(tiles, outer, summed) + (steps if lanes > 1 else [])))
    return calls


def _strips(views: list[View], axis: int, rows: int, columns: int) -> list[tuple[int, list[View]]]:
    """A last strip that is too thin to keep the processor busy shares rows with the one before it."""
    length = views[0].shape[axis]
    last_two = rows + length % rows
    if not 0 < length % rows * columns < _LATENCY or last_two > length or last_two % 2:
        return blocks(views, axis, rows)
    earlier = blocks([view.narrow(axis, 0, length - last_two) for view in views], axis, rows)
    return earlier + blocks([view.narrow(axis, length - last_two, last_two) for view in views], axis, last_two // 2)


def _numbers(views: list[View], outer: list[int], summed: list[int]) -> list[int]:
    return loop_numbers(views, outer) + loop_numbers([views[_LEFT], views[_RIGHT]], summed)


@cache
def _tile(rows: int, columns: int, registers: int) -> tuple[float, int, int]:
    """The cost for each sum, and the shape, of the best tile."""

    def parts(length: int, size: int) -> list[tuple[int, int]]:
        return [(count, part) for count, part in ((length // size, size), (1, length % size)) if count and part]

    def cost(height: int, length: int) -> float:
        shapes = [(m * n, p, q) for m, p in parts(rows, height) for n, q in parts(columns, length)]
        # A turn is bound by its multiplications, its loads or its latency. Each shape is one more kernel.
        turns = sum(count * (max(p * q, 1.5 * (p + q), _LATENCY) + 0.1 * (p + q) + 1) for count, p, q in shapes)
        return turns / (rows * columns) + 0.04 * len(shapes)

    return min(
        (cost(height, length), height, length)
        for height in range(1, min(rows, 12) + 1)
        for length in range(1, min(columns, 6) + 1)
        if height * length + length + 1 <= registers
    )


def _times(function: Function, step: int | str, count: int) -> int | str:
    if isinstance(step, int) or not count:
        return int(count and step) * count
    return function.define(f"mul i64 {step}, {count}")
