"""One replicate's function, which runs until it needs a compiled step and then lets the others have their turn."""

from collections.abc import Callable
from contextvars import ContextVar, copy_context
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple
from weakref import WeakSet

from greenlet import getcurrent, greenlet

from nofluke.compiler.effects import is_watched
from nofluke.compiler.errors import Mixing
from nofluke.compiler.options import Options
from nofluke.compiler.replicates.ambient import Ambient
from nofluke.compiler.state.slots import Opaque

if TYPE_CHECKING:
    from nofluke.compiler.machine import Operands, Outcome, Stretch
    from nofluke.compiler.program import Program
    from nofluke.compiler.stepping.stepper import Stepper

_current: ContextVar[Replicate | None] = ContextVar("replicate", default=None)


@dataclass
class Tally:
    """Of the calls of one function."""

    compiled: int = 0
    plain: int = 0
    reason: str = "its step is called only once"


@dataclass
class Hardware:
    """What a group runs its programs on. The first marked step makes the machines, since they load PyTorch."""

    replicates: int
    device: str
    on_alone: Callable[[], None]
    machines: Any = None


class Request(NamedTuple):
    programs: tuple[Program, ...]
    stretches: tuple[Stretch, ...]
    operands: Operands


class Steppers(Opaque):
    """Of one marked function, for the replicates that are running."""

    def __init__(self) -> None:
        self.by_replicate: dict[Replicate, Stepper] = {}


def compiling_replicate() -> Replicate | None:
    """None outside a study, within a step that is being recorded, and where compiling is off."""
    replicate = _current.get()
    if replicate is None or replicate.why_plain or is_watched() or getcurrent() is not replicate.thread:
        return None
    return replicate


def why_plain() -> str | None:
    """The reason why the running replicate compiles nothing."""
    replicate = _current.get()
    return replicate.why_plain if replicate else "it runs outside a study"


class Replicate:
    def __init__(
        self,
        function: Callable[[], Any],
        hardware: Hardware,
        claims: dict[int, Any],
        why_plain: str | None,
    ) -> None:
        """`claims` has all that the steps of its company change, each with the replicate that does."""
        self.why_plain, self.tallies = why_plain, dict[Any, Tally]()
        self.marked: WeakSet[Steppers] = WeakSet()
        self.result: Any = None
        self.thread = greenlet(self._live)
        self.thread.gr_context = copy_context()
        self._function, self.hardware, self._claims = function, hardware, claims
        self._ambient = Ambient()

    def resume(self, outcome: Outcome | None = None) -> Request | None:
        """Run it until it waits for a machine, or ends."""
        self._ambient.install()
        return self.thread.switch(outcome)

    def stop(self) -> None:
        """Its `finally` blocks run."""
        if self.thread:
            self.why_plain = "it has been stopped"
            self._ambient.install()
            self.thread.throw()

    def run(self, programs: tuple[Program, ...], stretches: tuple[Stretch, ...], operands: Operands) -> Outcome:
        if not self.hardware.machines.gains_from_company(programs[0]):
            return self.hardware.machines.run(programs, stretches, [operands])[0]
        self._ambient = Ambient()
        return self.thread.parent.switch(Request(programs, stretches, operands))

    def tally(self, function: Callable[..., Any], options: Options) -> Tally:
        return Tally() if options.evaluates else self.tallies.setdefault(getattr(function, "__code__", None), Tally())

    def claim(self, changed: list[Any]) -> None:
        for value in changed:
            if self._claims.setdefault(id(value), (value, self.thread))[1] is not self.thread:
                raise Mixing

    def _live(self, _: None) -> None:
        _current.set(self)
        try:
            self.result = self._function()
        finally:
            _current.set(None)
            for steppers in self.marked:
                del steppers.by_replicate[self]
