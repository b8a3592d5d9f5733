"""Kernels that only move values: transposing, fetching rows, copying replicates in and out, and the loop over steps."""

from typing import NamedTuple

from nofluke.compiler.lower.instructions import Instruction
from nofluke.compiler.native.jit import Target
from nofluke.compiler.native.kernels.builder import TYPES, Call, Function, Loop, Vector, blocks, loop_numbers

_UNROLLED = 16  # values in a row


class TransposeKernel(NamedTuple):
    element: str
    size: int  # of a square block
    depth: int

    def emit(self, function: Function) -> None:
        pointers = function.arguments(2, "ptr")
        loops, (written, read) = function.loops(self.depth, 2), function.arguments(2)

        def row(pointer: str, step: str, n: int) -> str:
            return function.shifted(pointer, function.define(f"mul i64 {step}, {n}"))

        def block(pointers: list[str], _: object) -> None:
            rows = [function.load(row(pointers[1], read, n), self.element, self.size) for n in range(self.size)]
            for n, each in enumerate(_transposed(rows)):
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
    """A gather from a table that stays in each replicate's own memory, so that a data set is never copied.

    Its pointers are the output, the start within a table, and the offsets. Its last argument is the lanes' tables.
    """

    size: int  # bytes in a value
    lanes: int
    depth: int
    run: int  # neighbouring values that share an offset, and are copied without a loop
    shared_offsets: bool

    def emit(self, function: Function) -> None:
        output, start, offsets = function.arguments(1, "ptr") + function.arguments(1) + function.arguments(1, "ptr")
        loops, (tables,) = function.loops(self.depth, 3), function.arguments(1, "ptr")

        def fetch(pointers: list[str], _: object) -> None:
            offset = function.define(f"zext i32 {function.define(f'load i32, ptr {pointers[2]}')} to i64")
            source = function.shifted(pointers[1], function.define(f"mul i64 {offset}, {self.size}"))
            for n in range(self.run):
                target = function.shifted(pointers[0], n * self.size * self.lanes)
                _move(function, self.size, function.shifted(source, n * self.size), target)

        def fetch_lane(pointers: list[str], _: object) -> None:
            table = function.shifted(function.define(f"load ptr, ptr {pointers[1]}"), start)
            function.nest(loops, [pointers[0], table, pointers[2]], fetch)

        each_lane = Loop(str(self.lanes), [str(self.size), "8", "0" if self.shared_offsets else "4"])
        function.nest([each_lane], [output, tables, offsets], fetch_lane)


def fetch_call(gather: Instruction, lanes: int) -> Call:
    """The last axis of the gather is the replicates."""
    output, start, offsets = gather.views
    axes, run = list(range(output.ndim - 1)), 1
    last = [view.strides[axes[-1]] for view in gather.views] if axes else []
    if last == [lanes, 1, 0] and output.shape[axes[-1]] <= _UNROLLED:
        run = output.shape[axes.pop()]
    kernel = FetchKernel(output.dtype.itemsize, lanes, len(axes), run, not offsets.strides[-1])
    return Call(kernel, [output, start, offsets], loop_numbers(gather.views, axes))


class StreamKernel(NamedTuple):
    """Copies values between a buffer and each lane's own memory, and moves the lanes' cursors past them.

    Its arguments are the buffer, the cursors, and the number of values or of square blocks.
    """

    size: int  # bytes in a value
    lanes: int
    inwards: bool
    in_blocks: bool

    def emit(self, function: Function) -> None:
        (buffer, cursors), (count,) = function.arguments(2, "ptr"), function.arguments(1)
        length = function.define(f"mul i64 {count}, {self.size * (self.lanes if self.in_blocks else 1)}")
        if self.in_blocks:
            self._copy_blocks(function, buffer, cursors, count)

        def move(pointers: list[str], _: object) -> None:
            _move(function, self.size, *(reversed(pointers) if self.inwards else pointers))

        def advance(pointers: list[str], _: object) -> None:
            own = function.define(f"load ptr, ptr {pointers[1]}")
            if self.lanes == 1:
                _copy_bytes(function, *((buffer, own) if self.inwards else (own, buffer)), length)
            elif not self.in_blocks:
                function.nest([Loop(count, [str(self.size * self.lanes), str(self.size)])], [pointers[0], own], move)
            function.write(f"store ptr {function.shifted(own, length)}, ptr {pointers[1]}")

        function.nest([Loop(str(self.lanes), [str(self.size), "8"])], [buffer, cursors], advance)

    def _copy_blocks(self, function: Function, buffer: str, cursors: str, count: str) -> None:
        row_bytes = self.size * self.lanes

        def block(pointers: list[str], _: object) -> None:
            done = function.define(f"ptrtoint ptr {pointers[1]} to i64")
            starts = [function.define(f"load ptr, ptr {function.shifted(cursors, 8 * n)}") for n in range(self.lanes)]
            own = [function.shifted(start, done) for start in starts]
            ours = [function.shifted(pointers[0], n * row_bytes) for n in range(self.lanes)]
            sources, targets = (own, ours) if self.inwards else (ours, own)
            rows = _transposed([function.load(source, "float", self.lanes) for source in sources])
            for row, target in zip(rows, targets, strict=True):
                function.store(row, target)

        function.nest([Loop(count, [str(row_bytes * self.lanes), str(row_bytes)])], [buffer, "null"], block)


def stream_kernels(size: int, values: int, lanes: int, inwards: bool) -> list[tuple[StreamKernel, int, int]]:
    """The kernels that copy a buffer, each with its offset in bytes and its count."""
    squares = values // lanes if size == 4 and lanes > 1 else 0
    parts = [
        (StreamKernel(size, lanes, inwards, True), 0, squares),
        (StreamKernel(size, lanes, inwards, False), squares * lanes * lanes * size, values - squares * lanes),
    ]
    return [part for part in parts if part[-1]]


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


def _move(function: Function, size: int, source: str, target: str) -> None:
    value = function.define(f"load i{8 * size}, ptr {source}, align 1")
    function.write(f"store i{8 * size} {value}, ptr {target}, align 1")


def _transposed(rows: list[Vector]) -> list[Vector]:
    size, half = len(rows), len(rows) // 2
    for _ in range(half.bit_length()):  # each round interleaves the upper rows with the lower ones
        rows = [
            rows[n].shuffle([start + k + side for k in range(half) for side in (0, size)], rows[n + half])
            for n in range(half)
            for start in (0, half)
        ]
    return rows
