"""When compiling is worth trying. Each rule counts one replicate's own steps, so it holds on every machine."""

from dataclasses import dataclass, field
from typing import Any

_RETRIES = {0, 1, 2, 8, 64, 256, 2048}  # counts of the steps that no recording has served
_PAYS_AFTER = 16  # steps that a recording serves
_FREE_CASES = 4
_MOST_SIGHTINGS = 32
_LONG_TRACE = 5000  # operators
_STEPS_FOR_A_LONG_TRACE = 250


@dataclass
class Case:
    """Calls with one form of arguments, in scenes with one key."""

    patience: int  # how often it has to come up before it is recorded
    recordings: list[Any] = field(default_factory=list)  # the last that served comes first
    misses: int = 0
    served: int = 0  # since the last recording
    reason: str = "its shapes or its Python values keep changing"

    def is_due(self) -> bool:
        """Asked when no recording applies."""
        if self.served >= _PAYS_AFTER:
            self.misses, self.served = self.patience, 0
        self.misses += 1
        return self.misses - 1 - self.patience in _RETRIES


@dataclass
class Policy:
    steps: int | None  # in all, if that is known
    taken: int = 0
    audited: int = 0  # the last step that was due for it
    scan_ends: int = 0  # at this count of steps
    streak: int = 0  # of steps that PyTorch has taken
    looks: int = 0  # at all that the step can reach
    recorded: int = 0  # cases

    def new_case(self) -> Case:
        return Case(min(2 ** (self.recorded - _FREE_CASES + 1), _MOST_SIGHTINGS) if self.recorded >= _FREE_CASES else 0)

    def audits(self, step: int) -> bool:
        """Ever more rarely, and most rarely within a scan, whose steps cost the least."""
        due = 2 * self.audited + 16 if step + 1 >= self.scan_ends else 8 * self.audited + 4096
        return step >= due or step + 1 == self.steps

    def rests(self) -> bool:
        """Whether to leave this step to PyTorch without a look, so that one that does not compile loses no time."""
        return self.streak >= 16 and self.streak % 256 >= 3

    def most_operators(self) -> int | None:
        """Beyond these, compiling would take longer than it saves in so few steps."""
        return None if (self.steps or max(self.taken, self.scan_ends)) >= _STEPS_FOR_A_LONG_TRACE else _LONG_TRACE

    def may_look(self) -> bool:
        """A look costs about as much as PyTorch's step."""
        return self.looks <= 32 + self.taken // 4
