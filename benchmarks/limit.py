"""The most float32 arithmetic that one core can do."""

import ctypes
import time
from typing import NamedTuple

import numpy as np

from nofluke.compiler.native.jit import compiled, host
from nofluke.compiler.native.kernels.builder import Function, Loop

_CHAINS = 12  # enough to hide the latency of a multiply-add, and few enough for the registers
_TURNS = 5_000_000


class _MultiplyAdds(NamedTuple):
    lanes: int

    def emit(self, function: Function) -> None:
        (memory,) = function.arguments(1, "ptr")
        places = [function.shifted(memory, 4 * self.lanes * n) for n in range(_CHAINS + 1)]
        factor, *starts = (function.load(place, "float", self.lanes) for place in places)
        totals = function.nest([Loop("%step", [])], [], lambda _, sums: [factor.fma(factor, s) for s in sums], starts)
        for total, place in zip(totals, places[1:], strict=True):
            function.store(total, place)


def peak_flops() -> float:
    """Operations in a second, when the core does nothing but multiply and add whole vectors in its registers."""
    lanes = host().lanes
    kernel = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)(*compiled([_MultiplyAdds(lanes)], host()))
    memory = np.ones((_CHAINS + 1, lanes), np.float32)
    times = []
    for _ in range(30):
        started = time.perf_counter()
        kernel((ctypes.c_int64 * 1)(memory.ctypes.data), _TURNS)
        times.append(time.perf_counter() - started)
    return 2 * lanes * _CHAINS * _TURNS / min(times)
