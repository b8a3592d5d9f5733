"""Arrays as bytes, in the format that workers send and projects store."""

from collections.abc import Mapping

import numpy as np
import safetensors.numpy

from nofluke.data.rows import Array

FORMAT = 3  # of everything stored; docs/architecture.md describes it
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


def decode_by_kind(encoded: bytes) -> dict[str, dict[str, Array]]:
    """One replicate's arrays, by their kind and then their name."""
    kinds: dict[str, dict[str, Array]] = {}
    for full_name, array in sorted(with_wide_types(safetensors.numpy.load(encoded)).items()):
        kind, _, name = full_name.partition("/")
        kinds.setdefault(kind, {})[name] = array
    return kinds


def encode_by_kind(kinds: Mapping[str, Mapping[str, Array]]) -> bytes:
    return encode_arrays({f"{kind}/{name}": array for kind, named in kinds.items() for name, array in named.items()})
