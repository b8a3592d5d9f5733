"""Arrays as bytes, in the format that workers send and projects store."""

from collections.abc import Mapping

import numpy as np
import safetensors.numpy

from nofluke.data.rows import Array

FORMAT = 2  # of everything stored; docs/architecture.md describes it
_WIDE_TYPES = ("complex128", "float128", "complex256")


def encode_arrays(arrays: Mapping[str, Array]) -> bytes:
    """safetensors has no type of more than 64 bits, such as complex128. The name then ends with it."""
    stored = {}
    for name, given in arrays.items():
        array = np.array(given, order="C")
        if array.dtype.name in _WIDE_TYPES:
            name, array = f"{name}|{array.dtype.name}", array[..., None].view(np.float64)
        stored[name] = array
    return safetensors.numpy.save(stored)


def with_wide_types(stored: Mapping[str, Array]) -> dict[str, Array]:
    """The arrays that `encode_arrays` was given."""
    arrays: dict[str, Array] = {}
    for name, array in stored.items():
        start, bar, dtype = name.rpartition("|")
        arrays |= {start: array.view(dtype)[..., 0]} if bar and dtype in _WIDE_TYPES else {name: array}
    return arrays
