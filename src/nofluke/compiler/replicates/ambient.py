"""The process's own state that a replicate takes for its own: the global generators, the modes, and its output."""

import ctypes
import random
import struct
import sys
from functools import cache
from typing import Any

import numpy as np

_MT_BYTES = 624 * 4 + 4  # the Mersenne Twister's words, and its position


class Ambient:
    """As it is when this is made."""

    __slots__ = ("_gauss", "_memory", "_streams", "_torch")

    def __init__(self) -> None:
        self._memory = list(map(memoryview.tobytes, _windows_on(_NUMPY._bit_generator)))
        self._gauss, self._streams = _PYTHON.gauss_next, (sys.stdout, sys.stderr)
        self._torch = None
        if torch := sys.modules.get("torch"):
            cuda = torch.cuda.get_rng_state() if torch.cuda.is_initialized() else None
            self._torch = torch.default_generator.get_state(), torch.is_grad_enabled(), torch.get_default_dtype(), cuda

    def draws_as(self, other: Ambient) -> bool:
        in_torch = not (self._torch and other._torch) or self._torch[0].equal(other._torch[0])
        return in_torch and (self._memory, self._gauss) == (other._memory, other._gauss)

    def install(self) -> None:
        for window, contents in zip(_windows_on(_NUMPY._bit_generator), self._memory, strict=True):
            window[:] = contents
        _PYTHON.gauss_next, (sys.stdout, sys.stderr) = self._gauss, self._streams
        if self._torch:
            torch, (state, grad_mode, dtype, cuda) = sys.modules["torch"], self._torch
            torch.default_generator.set_state(state)
            if torch.is_grad_enabled() != grad_mode:
                torch.set_grad_enabled(grad_mode)
            if torch.get_default_dtype() != dtype:
                torch.set_default_dtype(dtype)
            if cuda is not None:
                torch.cuda.set_rng_state(cuda)


_PYTHON: Any = random.random.__self__  # type: ignore[attr-defined]
_NUMPY: Any = np.random.random.__self__  # type: ignore[attr-defined]


def is_ambient(generator: object) -> bool:
    torch = sys.modules.get("torch")
    return generator is _PYTHON or generator is _NUMPY or (torch is not None and generator is torch.default_generator)


@cache
def _windows_on(bits: Any) -> tuple[memoryview, ...]:
    """The generators' own memory. Their `getstate` and `setstate` would take longer than a compiled step."""
    spans = [(id(_PYTHON) + object.__basicsize__, _MT_BYTES), (id(_NUMPY) + _spare_normal_offset(), 16)]
    if type(bits) is np.random.MT19937:
        spans.append((bits.ctypes.state_address, _MT_BYTES))
    return tuple(memoryview((ctypes.c_char * size).from_address(start)).cast("B") for start, size in spans)


def _spare_normal_offset() -> int:
    """Of the flag and the value with which NumPy keeps the second of each pair of normal draws."""
    probe = np.random.RandomState(0)
    probe.standard_normal()
    spare = struct.pack("d", probe.get_state()[4])
    return ctypes.string_at(id(probe), type(probe).__basicsize__).index(spare) - 8
