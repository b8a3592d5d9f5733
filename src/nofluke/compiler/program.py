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
        self.passed_at = -1  # the latest step at which it has passed an audit, in this process
        self.vouched_for: dict[int, int] = {}  # by step: how many more lone replicates a passed audit stands for
        self._schedules: dict[tuple[int, Target], Schedule] = {}

    @cached_property
    def suits_lanes(self) -> bool:
        return suits_lanes(self.lowered)

    @cached_property
    def signature(self) -> object:
        """What programs must have in common to take turns on one machine."""
        lowered = self.lowered
        state = [(home.dtype, home.size, home in lowered.changed, home in lowered.tables) for home in lowered.state]
        outputs = [(view.dtype, view.shape) for view in lowered.outputs]
        return self.suits_lanes, state, [buffer.dtype for buffer in lowered.inputs], outputs

    def schedule(self, lanes: int, target: Target) -> Schedule:
        if (lanes, target) not in self._schedules:
            self._schedules[lanes, target] = schedule(self.lowered, lanes, target)
        return self._schedules[lanes, target]


@lru_cache(maxsize=64)
def program_of(trace: Trace) -> Program:
    """Replicates and trials that record the same trace share a program."""
    return Program(trace)
