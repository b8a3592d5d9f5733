"""Numbers as text. All those of one column share a notation."""

from collections.abc import Callable, Iterable, Sequence
from math import exp

import numpy as np

from nofluke.stats.intervals import Effect, Estimate

Spell = Callable[[float | None], str]


def notation(column: Iterable[float | None], digits: int = 4, sign: bool = False) -> Spell:
    """Plain decimals, unless some number would need too many zeros."""
    plain = all(1e-6 <= abs(each) < 1e12 for each in column if each and np.isfinite(each))
    plus = "+" * sign

    def spell(value: float | None) -> str:
        if value is None or np.isnan(value):
            return "n/a"
        if not plain:
            return f"{value:{plus}.{digits - 2}e}" if value else "0"
        if abs(value) >= 1e4:
            return f"{value:{plus},.0f}"
        return np.format_float_positional(value, digits, unique=False, fractional=False, trim="-", sign=sign)

    return spell


def estimates(column: Sequence[Estimate]) -> list[str]:
    spell = notation([each.mean for each in column])
    return [_with_interval(spell, each.mean, each.low, each.high) for each in column]


def effects(column: Sequence[Effect]) -> list[str]:
    """A difference has its sign. Ratios are in per cent or, if any of them is large, factors."""
    difference = notation([each.effect for each in column if not each.scale.ratio], 3, sign=True)
    factors = [_factor(each.effect) for each in column if each.scale.ratio and each.effect is not None]
    factor, small = notation(factors, 3), all(0.25 < each < 2 for each in factors)

    def ratio(logarithm: float | None) -> str:
        if logarithm is None:
            return "n/a"
        return f"{_factor(logarithm) - 1:+.1%}" if small else f"×{factor(_factor(logarithm))}"

    return [
        _with_interval(ratio if each.scale.ratio else difference, each.effect, each.low, each.high) for each in column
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


def _factor(logarithm: float) -> float:
    return exp(min(logarithm, 700))


def _with_interval(spell: Spell, value: float | None, low: float | None, high: float | None) -> str:
    return spell(value) + ("" if low is None else f" [{spell(low)}, {spell(high)}]")
