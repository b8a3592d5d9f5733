"""Kernels that only move values: transposing, fetching a batch, keeping an output, and the loop over steps."""

from typing import NamedTuple

from nofluke.compiler.lower.instructions import Instruction
from nofluke.compiler.native.jit import Target
from nofluke.compiler.native.kernels.builder import TYPES, Call, Function, Loop, blocks, loop_numbers

_UNROLLED = 16  # values in a row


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

    Its arguments are the input, its rows, the rows in a table, each lane's table, and each lane's row
    numbers. A row number that is out of range gives the first row.
    """

    size: int  # bytes in a value
    values: int  # in a row
    lanes: int

    def emit(self, function: Function) -> None:
        (target,), (rows, length) = function.arguments(1, "ptr"), function.arguments(2)
        skipped = function.define(f"mul i64 {function.define(f'mul i64 %step, {rows}')}, 8")
        row_bytes, apart = self.size * self.values, self.size * self.lanes

        def fetch_value(pointers: list[str], _: object = None) -> None:
            value = function.define(f"load i{8 * self.size}, ptr {pointers[1]}")
            function.write(f"store i{8 * self.size} {value}, ptr {pointers[0]}")

        def fetch_row(pointers: list[str], _: object) -> None:
            place, numbers, table = pointers
            number = function.define(f"load i64, ptr {numbers}")
            number = function.define(
                f"select i1 {function.define(f'icmp ult i64 {number}, {length}')}, i64 {number}, i64 0"
            )
            source = function.shifted(table, function.define(f"mul i64 {number}, {row_bytes}"))
            if self.lanes == 1:
                _copy_bytes(function, place, source, str(row_bytes))
            elif self.values > _UNROLLED:
                function.nest([Loop(str(self.values), [str(apart), str(self.size)])], [place, source], fetch_value)
            else:
                for n in range(self.values):
                    fetch_value([function.shifted(place, n * apart), function.shifted(source, n * self.size)])

        def fetch_lane(pointers: list[str], _: object) -> None:
            table, order = (
                function.define(f"load ptr, ptr {function.shifted(pointers[1], n)}") for n in (0, 8 * self.lanes)
            )
            each_row = Loop(rows, [str(row_bytes * self.lanes), "8", "0"])
            function.nest([each_row], [pointers[0], function.shifted(order, skipped), table], fetch_row)

        each_lane = Loop(str(self.lanes), [str(self.size), "8"])
        function.nest([each_lane], [target, function.shifted("%arguments", 8 * 3)], fetch_lane)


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
