"""Kernels that only move values: transposing, fetching a batch, keeping an output, and the loop over steps."""

from typing import NamedTuple

from nofluke.compiler.lower.instructions import Instruction
from nofluke.compiler.native.jit import Target
from nofluke.compiler.native.kernels.builder import BYTES, TYPES, Call, Function, Loop, blocks, loop_numbers


class TransposeKernel(NamedTuple):
    element: str
    size: int  # of a square block
    depth: int

    def emit(self, function: Function) -> None:
        pointers = function.arguments(2, "ptr")
        loops, (written, read) = function.loops(self.depth, 2), function.arguments(2)
        half = self.size // 2

        def row(pointer: str, step: str, n: int) -> str:
            return function.shifted(pointer, function.define(f"mul i64 {step}, {n}"))

        def block(pointers: list[str], _: object) -> None:
            rows = [function.load(row(pointers[1], read, n), self.element, self.size) for n in range(self.size)]
            for _ in range(half.bit_length()):  # each round interleaves the upper rows with the lower ones
                rows = [
                    rows[n].shuffle([start + k + side for k in range(half) for side in (0, self.size)], rows[n + half])
                    for n in range(half)
                    for start in (0, half)
                ]
            for n, each in enumerate(rows):
                function.store(each, row(pointers[0], written, n))

        function.nest(loops, pointers, block)


def transpose_call(copy: Instruction, reads: int, writes: int, target: Target) -> Call:
    output, source = copy.views
    size = max(n for n in (4, 8, 16) if n <= target.lanes and output.shape[reads] % n == output.shape[writes] % n == 0)
    views = blocks(blocks(copy.views, reads, size)[0][1], writes, size)[0][1]
    axes = [d for d in range(output.ndim) if views[0].shape[d] > 1]
    steps = [output.strides[reads] * output.dtype.itemsize, source.strides[writes] * output.dtype.itemsize]
    return Call(TransposeKernel(TYPES[output.dtype], size, len(axes)), views, loop_numbers(views, axes) + steps)


class FetchKernel(NamedTuple):
    """Copies this step's rows into an input.

    Its arguments are the input, its rows, the values in a row, each lane's table, and each lane's row numbers.
    """

    element: str
    lanes: int

    def emit(self, function: Function) -> None:
        (target,), (rows, values) = function.arguments(1, "ptr"), function.arguments(2)
        tables, orders = function.arguments(self.lanes, "ptr"), function.arguments(self.lanes, "ptr")
        size = BYTES[self.element]
        row_bytes = function.define(f"mul i64 {values}, {size}")
        skipped = function.define(f"mul i64 {function.define(f'mul i64 %step, {rows}')}, 8")

        def fetch_row(pointers: list[str], _: object) -> None:
            place, sources = function.define(f"ptrtoint ptr {pointers[1]} to i64"), []
            for table, order in zip(tables, orders, strict=True):
                number = function.define(f"load i64, ptr {function.shifted(order, place)}")
                sources.append(function.shifted(table, function.define(f"mul i64 {number}, {row_bytes}")))
            if self.lanes == 1:
                _copy_bytes(function, pointers[0], sources[0], row_bytes)
                return

            def fetch_value(pointers: list[str], _: object) -> None:
                column = function.define(f"ptrtoint ptr {pointers[1]} to i64")
                function.store(function.load_each([function.shifted(each, column) for each in sources], self.element), pointers[0])

            function.nest([Loop(values, [str(size * self.lanes), str(size)])], [pointers[0], "null"], fetch_value)

        row_loop = Loop(rows, [function.define(f"mul i64 {row_bytes}, {self.lanes}"), "8"])
        function.nest([row_loop], [target, function.shifted("null", skipped)], fetch_row)


class KeepKernel(NamedTuple):
    """Copies an output to this step's place in a log. Its arguments are the output, the log and the bytes."""

    def emit(self, function: Function) -> None:
        (source, log), (size,) = function.arguments(2, "ptr"), function.arguments(1)
        _copy_bytes(function, function.shifted(log, function.define(f"mul i64 %step, {size}")), source, size)


class DriverKernel(NamedTuple):
    """Takes as many steps as its step argument says. Its arguments are a table of calls, and their number."""

    def emit(self, function: Function) -> None:
        (table,), (calls,) = function.arguments(1, "ptr"), function.arguments(1)

        def step(counter: list[str], _: object) -> None:
            number = function.define(f"ptrtoint ptr {counter[0]} to i64")

            def call(entry: list[str], _: object) -> None:
                kernel, arguments = (function.define(f"load ptr, ptr {function.shifted(entry[0], n)}") for n in (0, 8))
                function.write(f"call void {kernel}(ptr {arguments}, i64 {number})")

            function.nest([Loop(calls, ["16"])], [table], call)

        function.nest([Loop("%step", ["1"])], ["null"], step)


def _copy_bytes(function: Function, target: str, source: str, size: str) -> None:
    function.declarations.add("declare void @llvm.memcpy.p0.p0.i64(ptr, ptr, i64, i1)")
    function.write(f"call void @llvm.memcpy.p0.p0.i64(ptr {target}, ptr {source}, i64 {size}, i1 false)")
