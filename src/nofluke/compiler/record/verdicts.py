"""What comes of recording a call."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from nofluke.compiler.errors import CannotCompile
from nofluke.compiler.record.call import Call, Source
from nofluke.compiler.record.changes import Changes
from nofluke.compiler.state.snapshot import Focus
from nofluke.compiler.trace import Trace


class Results(NamedTuple):
    """The forms of all that a call hands to Python. Their leaves are the trace's outputs, in this order."""

    returned: Any
    appended: tuple[tuple[int, Any], ...]  # each item, with the number of its list among the sealed objects
    gradients: tuple[tuple[int, Any], ...]  # of the arguments that it marks with `requires_grad_`


@dataclass(frozen=True, eq=False)
class Recording:
    trace: Trace
    state: list[Source]
    inputs: list[Source]
    results: Results
    changes: Changes
    written: list[int]  # the state that it changes in place
    repeats: bool  # whether it leaves all in the form that it found, so that it applies to the next step too

    @property
    def changes_nothing(self) -> bool:
        changes = self.changes
        in_python = changes.cleared or changes.fresh or changes.replaced or changes.numbers or self.results.appended
        return self.repeats and not (self.written or in_python)


class Verdict(NamedTuple):
    """A recording, a wider focus to try again with, or the reason why there is neither."""

    outcome: Recording | Focus | CannotCompile
    assumed: dict[Source, Any] | None  # another call with these values would get the same. None if there is no telling

    def applies_to(self, call: Call) -> bool:
        assumed = self.assumed
        return assumed is not None and all(call.contents(source) == value for source, value in assumed.items())
