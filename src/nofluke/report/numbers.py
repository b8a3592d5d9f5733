"""Numbers as text. A column has the notation that suits most of its numbers."""

from collections.abc import Callable, Iterable, Sequence
from math import exp

import numpy as np

from nofluke.stats.intervals import Effect, Estimate

_LEAST_PLAIN, _MOST_PLAIN = 1e-6, 1e12

Spell = Callable[[float | None], str]


def notation(column: Iterable[float | None], digits: int = 4, sign: bool = False) -> Spell:
    """Plain decimals, unless a number, or most of the column, would need too many zeros."""
    plain = [_is_plain(value) for value in column if value and np.isfinite(value)]
    is_mostly_plain = 2 * sum(plain) >= len(plain)
    plus = "+" * sign

    def spell(value: float | None) -> str:
        if value is None or np.isnan(value):
            return "n/a"
        if not is_mostly_plain or (value and np.isfinite(value) and not _is_plain(value)):
            return f"{value:{plus}.{digits - 2}e}" if value else "0"
        if abs(value) >= 1e4:
            return f"{value:{plus},.0f}"
        return np.format_float_positional(value, digits, unique=False, fractional=False, trim="-", sign=sign)

    return spell


def estimates(column: Sequence[Estimate]) -> list[str]:
    spell = notation([each.mean for each in column])
    return [_with_interval(spell, each.mean, each.low, each.high) for each in column]


def effects(column: Sequence[Effect]) -> list[str]:
    """A difference has its sign. A ratio is in per cent or, if it is large, a factor."""
    difference = notation([found.effect for found in column if not found.scale.ratio], 3, sign=True)
    return [
        _with_interval(_ratio_notation(found) if found.scale.ratio else difference, found.effect, found.low, found.high)
        for found in column
    ]


def effect(of: Effect) -> str:
    return effects([of])[0]


def margin(of: Effect) -> str:
    return f"{of.margin * 100:g}%" if of.scale.ratio else f"{of.margin:g}"


def seconds(value: float) -> str:
    """A measured time deserves two digits."""
    return f"{float(f'{value:.2g}'):,.0f}" if value >= 10 else notation([value], 2)(value)


def p_value(value: float | None) -> str:
    return "n/a" if value is None else "<0.0001" if value < 1e-4 else f"{value:.4f}"


def _is_plain(value: float) -> bool:
    return _LEAST_PLAIN <= abs(value) < _MOST_PLAIN


def _ratio_notation(of: Effect) -> Spell:
    size = _factor(of.effect or 0.0)

    def spell(logarithm: float | None) -> str:
        if logarithm is None:
            return "n/a"
        factor = _factor(logarithm)
        return f"{factor - 1:+.1%}" if 0.25 < size < 2 else f"×{notation([size], 3)(factor)}"

    return spell


def _factor(logarithm: float) -> float:
    return exp(min(logarithm, 700))


def _with_interval(spell: Spell, value: float | None, low: float | None, high: float | None) -> str:
    return spell(value) + ("" if low is None else f" [{spell(low)}, {spell(high)}]")
