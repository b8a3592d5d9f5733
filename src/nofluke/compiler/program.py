"""A lowered trace, with what is derived from it."""

from functools import cached_property, lru_cache

from nofluke.compiler.lower.lowering import lower
from nofluke.compiler.native.jit import Target
from nofluke.compiler.native.layout import suits_lanes
from nofluke.compiler.native.schedule import Schedule, schedule
from nofluke.compiler.trace import Trace


class Program:
    def __init__(self, trace: Trace) -> None:
        self.lowered = lower(trace)
        self.rows = [each.shape[0] for each in trace.inputs]  # that a step takes from each input's table
        self._schedules: dict[tuple[int, Target], Schedule] = {}

    @cached_property
    def suits_lanes(self) -> bool:
        return suits_lanes(self.lowered)

    def schedule(self, lanes: int, target: Target) -> Schedule:
        if (lanes, target) not in self._schedules:
            self._schedules[lanes, target] = schedule(self.lowered, lanes, target)
        return self._schedules[lanes, target]


@lru_cache(maxsize=16)
def program_of(trace: Trace) -> Program:
    """Groups and trials that record the same trace share a program. The learning rate is an input, not part of it."""
    return Program(trace)
