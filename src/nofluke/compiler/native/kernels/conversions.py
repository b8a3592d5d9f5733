"""Conversions between types, which round as PyTorch's do."""

import torch

from nofluke.compiler.native.kernels.builder import BYTES, TYPES, Vector


def convert_dtype(x: Vector, source: torch.dtype, target: torch.dtype) -> Vector:
    """A vector of a narrow type holds its bits."""
    if source == target:
        return x
    if source == torch.uint8:
        x = x.cast("zext", "i32")
    elif source == torch.float16:
        x = x.cast("bitcast", "half").cast("fpext", "float")
    elif source == torch.bfloat16:
        x = x.cast("zext", "i32").binary("shl", 16).cast("bitcast", "float")

    if target == torch.float16:
        return convert(x, "float").cast("fptrunc", "half").cast("bitcast", "i16")
    if target == torch.bfloat16:
        return _bfloat16(convert(x, "float"))
    if x.real and target in (torch.uint8, torch.int8, torch.int16):
        x = convert(x, "i64" if target == torch.uint8 else "i32")  # and then it wraps around
    return convert(x, TYPES[target])


def convert(x: Vector, element: str) -> Vector:
    if element == x.element:
        return x
    if element == "i1":
        return x.compare("une", "ne", 0)
    grows = BYTES[element] > BYTES[x.element]
    if element in ("float", "double"):
        return x.cast(
            ("fpext" if grows else "fptrunc") if x.real else "uitofp" if x.element == "i1" else "sitofp", element
        )
    if x.real:
        whole = x.cast("fptosi", element)
        return whole.derive(f"freeze {whole}")  # out of range it is some number, and never undefined behaviour
    return x.cast("zext" if x.element == "i1" else "sext" if grows else "trunc", element)


def _bfloat16(x: Vector) -> Vector:
    """The nearest, or of two the even one."""
    bits = x.cast("bitcast", "i32")
    rounded = (bits + 0x7FFF + bits.binary("lshr", 16).binary("and", 1)).binary("lshr", 16)
    return rounded.replaced(x.compare("uno", "", x), 0x7FC0).cast("trunc", "i16")
