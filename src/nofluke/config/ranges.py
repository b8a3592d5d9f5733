"""What a `tune` block may give a setting: a list of values, or a range."""

from math import exp, floor, log, log10
from typing import Annotated, Any, NamedTuple

from pydantic import PlainValidator

from nofluke.errors import UserError, unknown

RANGES = ("uniform", "log_uniform", "int_uniform", "int_log_uniform")
Values = list[Any] | dict[str, list[float]]  # the second has one of `RANGES` as its key, and the two ends


class Range(NamedTuple):
    kind: str
    low: float
    high: float

    @classmethod
    def of(cls, given: dict[str, list[float]]) -> Range:
        ((kind, (low, high)),) = given.items()
        return cls(kind, low, high)

    @property
    def is_whole(self) -> bool:
        return self.kind.startswith("int_")

    @property
    def is_logarithmic(self) -> bool:
        return "log" in self.kind

    def at(self, share: float) -> float:
        """The value that lies this share of the way along it."""
        low, high = self._ends()
        value = low + share * (high - low)
        value = exp(value) if self.is_logarithmic else value
        if self.is_whole:
            return int(min(max(round(value), self.low), self.high))
        # Few digits, so that the value in a report is the one that was trained.
        size = min(value, self.high - self.low) if self.is_logarithmic else self.high - self.low
        return float(min(max(round(value, 3 - floor(log10(size))), self.low), self.high))

    def share(self, value: float) -> float:
        low, high = self._ends()
        return ((log(value) if self.is_logarithmic else value) - low) / (high - low)

    def _ends(self) -> tuple[float, float]:
        """A whole number stands for all that rounds to it, at the ends too."""
        low, high = self.low - self.is_whole / 2, self.high + self.is_whole / 2
        return (log(low), log(high)) if self.is_logarithmic else (low, high)


def value_at(values: Values, share: float) -> Any:
    """`share` is at least 0 and below 1."""
    return values[int(share * len(values))] if isinstance(values, list) else Range.of(values).at(share)


def _checked(given: Any) -> Values:
    if isinstance(given, list) and given:
        return given
    if not isinstance(given, dict) or len(given) != 1:
        raise UserError(
            f"should be a list of values or one range, such as {{log_uniform: [0.001, 0.1]}}, not {given!r}"
        )
    ((kind, ends),) = given.items()
    if kind not in RANGES:
        raise unknown("range", kind, RANGES)
    are_numbers = isinstance(ends, list) and all(type(end) in (int, float) and abs(end) < 1e300 for end in ends)
    if not are_numbers or len(ends) != 2 or ends[0] >= ends[1]:
        raise UserError(f"{kind} takes two numbers, the lower first, not {ends!r}")
    found = Range.of(given)
    if found.is_logarithmic and found.low <= 0:
        raise UserError(f"{kind} has to start above 0, not at {found.low}")
    if found.is_whole and any(end % 1 for end in ends):
        raise UserError(f"{kind} takes whole numbers, not {ends!r}")
    return given


Space = dict[str, Annotated[Any, PlainValidator(_checked)]]  # each setting's `Values`
