"""Find rows of totals or averages at the foot of a table, which are no observations."""

from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial

import numpy as np
import pandas as pd

from nofluke.data.rows import Array
from nofluke.data.tables.columns.values import NUMBERS, Locale, typed
from nofluke.errors import UserError

_TOTAL = r"(grand |sub ?)?(totals?|totale?s?|totaal|sum|summe|somme|suma|gesamt)\b.{0,20}"
_AVERAGE = r"mean|average|avg|median|overall|all|mittel(wert)?|durchschnitt|moyenne|media|promedio|gemiddelde"
_SPREAD = r"(min|max)(imum)?|count|range|var(iance)?|s[de]|sem|std?\.? ?(dev|err)|std|standard (deviation|error)"
SUMMARY = rf"{_TOTAL}|({_AVERAGE}|{_SPREAD})\.?:?"  # a row's label
_MOST_ROWS = 8
_MOST_COLUMNS = 10  # that are added up

Numbers = Callable[[str], Array | None]  # a column's, if it holds numbers


def without_totals(
    cells: pd.DataFrame, locale: Locale, training: pd.DataFrame | None = None
) -> tuple[pd.DataFrame, list[str]]:
    """Drop rows of totals from the table's end, and return a note on each.

    A few rows to predict for may add up by chance. So given the `training` rows, a row also needs a word such as Total
    that is none of their values.
    """
    numbers = cache(partial(_numbers, cells, locale))
    for end in range(max(len(cells) - _MOST_ROWS, 3), len(cells)):
        if _are_summaries(cells, end, numbers, training):
            return cells.iloc[:end], [
                f"Line {n} sums up the rows above it, and is left out." for n in cells.index[end:]
            ]
    return cells, []


def _are_summaries(cells: pd.DataFrame, end: int, numbers: Numbers, training: pd.DataFrame | None) -> bool:
    """Whether all rows from `end` on are summaries. If one plainly is, a word such as Max marks the others.

    Below a total, so is any word that no row above has.
    """
    any_proven, pattern = False, SUMMARY
    for row in range(end, len(cells)):
        labels = _labels(cells, row, end, training, pattern)
        proven = (bool(labels) or training is None) and _is_summary(cells, row, end, numbers, labels)
        if not labels and not proven:
            return False
        if proven and cells.iloc[row][labels].astype("string").str.fullmatch(_TOTAL, case=False).any():
            pattern = r"\D+"
        any_proven |= proven
    return any_proven


def _labels(cells: pd.DataFrame, row: int, end: int, training: pd.DataFrame | None, pattern: str) -> list[str]:
    """The columns in which the row has a word such as Total, and no other row has."""
    text = cells.iloc[row].astype("string").fillna("")
    seen = [cells.iloc[:end]] if training is None else [cells.iloc[:end], training]
    worded = text.index[text.str.fullmatch(pattern, case=False)]
    return [name for name in worded if not any(name in table and table[name].eq(text[name]).any() for table in seen)]


def _is_summary(cells: pd.DataFrame, row: int, end: int, numbers: Numbers, labels: list[str]) -> bool:
    """Whether that row sums up those before `end`. With no label, most of its numbers have to be sums."""
    above, text = cells.iloc[:end], cells.iloc[row].astype("string").fillna("")
    has_gaps = (text.eq("") & above.tail(20).astype("string").fillna("").ne("").all()).any()
    for name in labels:
        among_numbers = above[name].astype("string").str.fullmatch(r"[-+\d.,/: ]+").all()
        if among_numbers or (has_gaps and text[name].lower().strip(" :").removesuffix("s") in ("total", "grand total")):
            return True
    filled = [name for name in text.index if any(map(str.isdigit, text[name]))][:_MOST_COLUMNS]
    columns = [values for values in map(numbers, filled) if values is not None]
    matches = [_sums_up(values[row], values[:end][~np.isnan(values[:end])], bool(labels)) for values in columns]
    return any(matches) and (bool(labels) or (end >= 5 and 2 * sum(matches) >= len(matches)))


def _sums_up(value: float, values: Array, or_averages: bool) -> bool:
    """Whether a number is a summary of the others, up to rounding.

    Any year is within a thousandth or so of the mean year, so the spread counts too.
    """
    if np.count_nonzero(values) < 3 or not value:
        return False
    if not or_averages:
        return bool(np.isclose(value, values.sum(), rtol=1e-3, atol=0)) and value not in values
    rounding = min(5e-3 * abs(value), values.std() / 50)
    is_average = values.std() > 0 and min(abs(value - values.mean()), abs(value - np.median(values))) <= rounding
    return bool(is_average or np.isclose(value, values.sum(), rtol=5e-3, atol=0))


def _numbers(cells: pd.DataFrame, locale: Locale, name: str) -> Array | None:
    with suppress(UserError):
        return typed(cells[[name]], locale, {name: NUMBERS})[name].to_numpy()
    return None
