"""What stands in a snapshot for a value that it does not walk through."""

import io
import logging
import pickle
import sys
import zlib
from enum import Enum
from functools import cache
from pathlib import PurePath
from types import CodeType, ModuleType
from typing import Any

import numpy as np

from nofluke.compiler.state.code import is_trusted
from nofluke.compiler.state.slots import Opaque


def checksum(array: Any) -> tuple[Any, ...]:
    return array.shape, array.dtype, zlib.crc32(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)


def can_be_a_tensor(array: Any) -> bool:
    """A part of another array cannot, since nothing would tell that the two overlap."""
    is_whole = array.base is None or (type(array.base) is np.ndarray and array.base.nbytes == array.nbytes)
    is_plain = type(array) is np.ndarray and array.dtype.isnative and array.dtype.char in "?Bbhilqfd"
    return is_whole and is_plain and array.flags.carray and array.size > 0


def hidden_state(value: object) -> bytes | None:
    """Of a type that is written in C."""
    try:
        return pickle.dumps(value)
    except Exception:  # each type refuses in its own way
        return None


@cache
def summariser(kind: type) -> Any:
    """A function that gives all there is to know about a value of this type, or None if it has to be opened."""
    torch = sys.modules.get("torch")
    if issubclass(kind, ModuleType):
        return lambda module: ("module", module.__name__)
    if issubclass(kind, type):
        return lambda value: value if is_trusted(value.__module__) else None
    if issubclass(kind, np.generic | np.dtype) or (torch and kind in (torch.dtype, torch.device)):
        return repr
    if issubclass(kind, Enum | CodeType | PurePath):
        return lambda value: value
    if issubclass(kind, logging.Logger | io.IOBase | Opaque) or kind.__name__ in (
        "RemovableHandle",
        "getset_descriptor",
    ):
        return type
    return lambda value: None
