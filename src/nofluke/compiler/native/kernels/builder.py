"""Writes one function of LLVM IR, already in SSA form."""

import struct
from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

import torch

from nofluke.compiler.calls import Invocation
from nofluke.compiler.lower.instructions import NARROW
from nofluke.compiler.lower.views import Scalar, View

TYPES = {torch.float32: "float", torch.float64: "double", torch.int32: "i32", torch.int64: "i64", torch.bool: "i1"}
TYPES |= {dtype: f"i{8 * dtype.itemsize}" for dtype in NARROW}  # as their bits
BYTES = {"float": 4, "double": 8, "i32": 4, "i64": 8, "i1": 1, "i8": 1, "i16": 2}
_SUFFIXES = {"float": "f32", "double": "f64"}


class Kernel(Protocol):
    """A hashable description of a function of a list of 64-bit arguments and the step's number."""

    def emit(self, function: Function) -> None: ...


class Call(NamedTuple):
    kernel: Kernel | Invocation
    pointers: Sequence[View]  # the first arguments are the addresses of these views
    numbers: Sequence[int]


class Vector:
    """An SSA value. Its operators are plain IEEE arithmetic, which LLVM may not reorder or contract."""

    __slots__ = ("element", "function", "name", "width")

    def __init__(self, function: Function, element: str, width: int, name: str) -> None:
        self.function, self.element, self.width, self.name = function, element, width, name

    def __str__(self) -> str:
        return f"<{self.width} x {self.element}> {self.name}"

    @property
    def real(self) -> bool:
        return self.element in _SUFFIXES

    def like(self, value: Vector | Scalar) -> Vector:
        return value if isinstance(value, Vector) else self.function.splat(value, self.element, self.width)

    def derive(self, text: str, element: str | None = None, width: int | None = None) -> Vector:
        return Vector(self.function, element or self.element, width or self.width, self.function.define(text))

    def binary(self, opcode: str, other: Vector | Scalar) -> Vector:
        return self.derive(f"{opcode} {self}, {self.like(other).name}")

    def compare(self, real: str, whole: str, other: Vector | Scalar) -> Vector:
        whole = whole.replace("s", "u") if self.element == "i1" else whole
        return self.derive(f"{'fcmp ' + real if self.real else 'icmp ' + whole} {self}, {self.like(other).name}", "i1")

    def cast(self, opcode: str, element: str) -> Vector:
        return self.derive(f"{opcode} {self} to <{self.width} x {element}>", element)

    def intrinsic(self, name: str, *others: Vector | Scalar) -> Vector:
        kind = f"<{self.width} x {self.element}>"
        callee = f"{kind} @llvm.{name}.v{self.width}{_SUFFIXES[self.element]}"
        self.function.declarations.add(f"declare {callee}({', '.join([kind] * (1 + len(others)))})")
        return self.derive(f"call {callee}({', '.join(str(self.like(other)) for other in (self, *others))})")

    def fma(self, factor: Vector | Scalar, addend: Vector | Scalar) -> Vector:
        return self.intrinsic("fma", factor, addend)

    def replaced(self, condition: Vector, value: Vector | Scalar) -> Vector:
        return self.derive(f"select {condition}, {self.like(value)}, {self}")

    def shuffle(self, positions: Sequence[int], other: Vector | None = None) -> Vector:
        mask = f"<{len(positions)} x i32> <{', '.join(f'i32 {position}' for position in positions)}>"
        return self.derive(f"shufflevector {self}, {other or self}, {mask}", width=len(positions))

    def __add__(self, other: Vector | Scalar) -> Vector:
        return self.binary("fadd" if self.real else "or" if self.element == "i1" else "add", other)

    def __sub__(self, other: Vector | Scalar) -> Vector:
        return self.binary("fsub" if self.real else "sub", other)

    def __mul__(self, other: Vector | Scalar) -> Vector:
        return self.binary("fmul" if self.real else "mul", other)

    def __truediv__(self, other: Vector | Scalar) -> Vector:
        return self.binary("fdiv", other)

    def __neg__(self) -> Vector:
        return self.derive(f"fneg {self}") if self.real else self.like(0) - self

    def __lt__(self, other: Vector | Scalar) -> Vector:
        return self.compare("olt", "slt", other)

    def __gt__(self, other: Vector | Scalar) -> Vector:
        return self.compare("ogt", "sgt", other)

    def equals(self, other: Vector | Scalar) -> Vector:
        return self.compare("oeq", "eq", other)


Body = Callable[[list[str], list[Vector]], Sequence[Vector] | None]


class Loop(NamedTuple):
    turns: str  # at least 1
    steps: Sequence[str]  # bytes that each pointer moves by


class Function:
    def __init__(self, name: str) -> None:
        self.name = name
        self.declarations: set[str] = set()
        self._lines: list[str] = []
        self._block, self._defined, self._arguments_read = "entry", 0, 0

    def text(self) -> str:
        body = "\n".join(self._lines)
        return f"define void @{self.name}(ptr %arguments, i64 %step) nounwind {{\nentry:\n{body}\nret void\n}}"

    def write(self, line: str) -> None:
        self._lines.append(line)

    def define(self, text: str) -> str:
        self._defined += 1
        self._lines.append(f"%v{self._defined} = {text}")
        return f"%v{self._defined}"

    def arguments(self, count: int, kind: str = "i64") -> list[str]:
        """The next ones in the list."""
        first, self._arguments_read = self._arguments_read, self._arguments_read + count
        return [
            self.define(f"load {kind}, ptr {self.shifted('%arguments', 8 * n)}") for n in range(first, first + count)
        ]

    def loops(self, depth: int, pointers: int) -> list[Loop]:
        """Described by the next arguments: for each loop, its count and each pointer's step."""
        return [Loop(self.arguments(1)[0], self.arguments(pointers)) for _ in range(depth)]

    def shifted(self, pointer: str, distance: int | str) -> str:
        return pointer if distance in (0, "0") else self.define(f"getelementptr i8, ptr {pointer}, i64 {distance}")

    def splat(self, value: Scalar, element: str, width: int) -> Vector:
        text = str(int(value)) if element not in _SUFFIXES else _hexadecimal(value, element)
        return Vector(self, element, width, f"splat ({element} {text})")

    def load(self, pointer: str, element: str, width: int, stride: int = 1) -> Vector:
        """`stride` counts the elements from one lane to the next."""
        if stride > 1:
            return self.load_each([self.shifted(pointer, n * stride * BYTES[element]) for n in range(width)], element)
        stored, count = _stored(element), width if stride else 1
        loaded = Vector(self, stored, count, self.define(f"load <{count} x {stored}>, ptr {pointer}, align 1"))
        return _from_memory(loaded if count == width else loaded.shuffle([0] * width), element)

    def load_each(self, pointers: Sequence[str], element: str) -> Vector:
        stored = _stored(element)
        vector = Vector(self, stored, len(pointers), "poison")
        for lane, pointer in enumerate(pointers):
            value = self.define(f"load {stored}, ptr {pointer}")
            vector = vector.derive(f"insertelement {vector}, {stored} {value}, i32 {lane}")
        return _from_memory(vector, element)

    def store(self, vector: Vector, pointer: str, stride: int = 1) -> None:
        if stride > 1:
            step = stride * BYTES[vector.element]
            self.store_each(vector, [self.shifted(pointer, n * step) for n in range(vector.width)])
        else:
            self.write(f"store {_to_memory(vector)}, ptr {pointer}, align 1")

    def store_each(self, vector: Vector, pointers: Sequence[str]) -> None:
        vector = _to_memory(vector)
        for lane, pointer in enumerate(pointers):
            self.write(f"store {vector.element} {self.define(f'extractelement {vector}, i32 {lane}')}, ptr {pointer}")

    def nest(
        self, loops: Sequence[Loop], pointers: list[str], body: Body, carried: Sequence[Vector] = ()
    ) -> list[Vector]:
        """`body(pointers, carried)` writes the innermost block, and returns what is carried to the next turn."""
        if not loops:
            return list(body(pointers, list(carried)) or [])
        count, steps = loops[0]
        self._defined += 1
        label, before = f"loop{self._defined}", self._block
        self._lines += [f"br label %{label}", f"{label}:"]
        self._block, top = label, len(self._lines)
        moving = [f"%{label}.p{n}" if step != "0" else pointers[n] for n, step in enumerate(steps)]
        current = [Vector(self, each.element, each.width, f"%{label}.c{n}") for n, each in enumerate(carried)]
        results = self.nest(loops[1:], moving, body, current)

        left = self.define(f"sub i64 %{label}.n, 1")
        merges = [("i64", f"%{label}.n", count, left)]
        for pointer, first, step in zip(moving, pointers, steps, strict=True):
            if step != "0":
                merges.append(("ptr", pointer, first, self.shifted(pointer, step)))
        for value, start, result in zip(current, carried, results, strict=True):
            merges.append((f"<{value.width} x {value.element}>", value.name, start.name, result.name))
        self._lines[top:top] = [
            f"{name} = phi {kind} [{first}, %{before}], [{following}, %{self._block}]"
            for kind, name, first, following in merges
        ]
        self.write(f"br i1 {self.define(f'icmp ne i64 {left}, 0')}, label %{label}, label %{label}.end")
        self.write(f"{label}.end:")
        self._block = f"{label}.end"
        return results


def loop_numbers(views: Sequence[View], axes: Sequence[int]) -> list[int]:
    """The arguments that `Function.loops` reads."""
    return [n for d in axes for n in (views[0].shape[d], *(view.strides[d] * view.dtype.itemsize for view in views))]


def blocks(views: Sequence[View], axis: int, size: int) -> list[tuple[int, list[View]]]:
    """Cut an axis into blocks and any rest. Each part has a size, and views that step from block to block."""
    whole, rest = divmod(views[0].shape[axis], size)
    parts = [(size, [view.narrow(axis, 0, whole, size) for view in views])] if whole else []
    return parts + ([(rest, [view.narrow(axis, whole * size, 1) for view in views])] if rest else [])


def _hexadecimal(value: Scalar, element: str) -> str:
    exact = struct.unpack("f", struct.pack("f", value))[0] if element == "float" else value
    return f"0x{struct.pack('>d', exact).hex().upper()}"


def _stored(element: str) -> str:
    return "i8" if element == "i1" else element


def _from_memory(vector: Vector, element: str) -> Vector:
    return vector.compare("", "ne", 0) if element == "i1" else vector


def _to_memory(vector: Vector) -> Vector:
    return vector.cast("zext", "i8") if vector.element == "i1" else vector
