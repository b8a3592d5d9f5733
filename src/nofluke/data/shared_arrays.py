"""Rows of a large array that all replicates share, which are copied only when their values are needed."""

import os
import sys
import tempfile
import weakref
from functools import lru_cache
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

MOST_COPIED = 2**22  # values. Fewer are quicker to copy once than to look up at every step


class Selection:
    """Stands for `shared[numbers]`, which `numpy.asarray` gives."""

    def __init__(self, shared: NDArray[Any], numbers: NDArray[Any]) -> None:
        self.shared, self.numbers = shared, numbers
        self.shape, self.dtype = (len(numbers), *shared.shape[1:]), shared.dtype
        self.ndim, self.size = len(self.shape), prod(self.shape)

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, chosen: NDArray[Any] | slice) -> Any:
        return select(self.shared, self.numbers[chosen])

    def __array__(self, dtype: Any = None, copy: Any = None) -> NDArray[Any]:
        return np.asarray(self.shared[self.numbers], dtype)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the values, since another machine lacks the shared array."""
        return np.asarray, (np.asarray(self),)

    def reduce_for_this_machine(self) -> tuple[Any, ...]:
        """Pickle only the row numbers, if the array is a file that another process here can map."""
        shared = self.shared
        if not isinstance(shared, np.memmap):
            return self.__reduce__()
        return _in_file, (str(shared.filename), shared.dtype, shared.offset, shared.shape, self.numbers)


def select(shared: NDArray[Any], numbers: NDArray[Any]) -> Any:
    """Return `shared[numbers]`, as a `Selection` if that is large."""
    is_large = len(numbers) * prod(shared.shape[1:]) > MOST_COPIED
    return Selection(shared, numbers) if is_large else np.asarray(shared[numbers])


def mapped(file: str, dtype: Any, offset: int, shape: tuple[int, ...]) -> NDArray[Any]:
    """Map an array in a file. It may be written to, as PyTorch requires, but that never reaches the file."""
    return np.memmap(file, dtype, "c", offset, shape)


def in_shared_memory(array: NDArray[Any]) -> NDArray[Any]:
    """Move a large array into a nameless temporary file, which other processes can map on Linux."""
    if array.size <= MOST_COPIED or sys.platform != "linux":
        return array
    try:
        with tempfile.TemporaryFile() as file:
            array.tofile(file)
            descriptor = os.dup(file.fileno())
            shared = mapped(f"/proc/{os.getpid()}/fd/{descriptor}", array.dtype, 0, array.shape)
    except OSError:  # with no room for it, each worker is sent its rows
        return array
    weakref.finalize(shared, os.close, descriptor)
    return shared


def _in_file(file: str, dtype: Any, offset: int, shape: tuple[int, ...], numbers: NDArray[Any]) -> Selection:
    status = Path(file).stat()
    return Selection(_mapped_once((status.st_ino, status.st_ctime_ns), file, dtype, offset, shape), numbers)


@lru_cache(maxsize=1)
def _mapped_once(version: object, *place: Any) -> NDArray[Any]:
    return mapped(*place)
