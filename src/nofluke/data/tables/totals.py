"""Find rows of totals or averages at the foot of a table, which are no observations."""

from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial

import numpy as np
import pandas as pd

from nofluke.data.rows import Array
from nofluke.data.tables.values import NUMBERS, Locale, typed
from nofluke.errors import UserError

_TOTAL = r"(grand |sub ?)?(totals?|totale?s?|totaal|sum|summe|somme|suma|gesamt)\b.{0,20}"
_AVERAGE = r"(mean|average|avg|median|overall|all|mittelwert|moyenne|min|max|count|std|st\.? ?dev)\.?:?"
_MOST_ROWS = 5
_MOST_COLUMNS = 10  # that are added up


def without_totals(
    cells: pd.DataFrame, locale: Locale, training: pd.DataFrame | None = None
) -> tuple[pd.DataFrame, list[str]]:
    """And a sentence for each row that is left out.

    A few rows to predict for may add up by chance. So given the `training` rows, a row also needs a word such as Total
    that is none of their values.
    """
    numbers = cache(partial(_numbers, cells, locale))
    for end in range(max(len(cells) - _MOST_ROWS, 3), len(cells)):
        if all(_is_summary(cells, row, end, numbers, training) for row in range(end, len(cells))):
            return cells.iloc[:end], [
                f"Line {n} sums up the rows above it, and is left out." for n in cells.index[end:]
            ]
    return cells, []


def _is_summary(
    cells: pd.DataFrame, row: int, end: int, numbers: Callable[[str], Array | None], training: pd.DataFrame | None
) -> bool:
    """Whether that row sums up those before `end`. With no word such as Total in it, the sums have to show that."""
    above, text = cells.iloc[:end], cells.iloc[row].astype("string").fillna("")
    worded = text.index[text.str.fullmatch(f"{_TOTAL}|{_AVERAGE}", case=False)]
    seen = [above] if training is None else [above, training]
    labels = [name for name in worded if not any(name in each and each[name].eq(text[name]).any() for each in seen)]
    if training is not None and not labels:
        return False
    has_gaps = (text.eq("") & above.tail(20).astype("string").fillna("").ne("").all()).any()
    for name in labels:
        among_numbers = above[name].astype("string").str.fullmatch(r"[-+\d.,/: ]+").all()
        if among_numbers or (has_gaps and text[name].lower().strip(" :").removesuffix("s") in ("total", "grand total")):
            return True
    filled = [name for name in text.index if any(map(str.isdigit, text[name]))][:_MOST_COLUMNS]
    columns = [each for each in map(numbers, filled) if each is not None]
    matches = [_sums_up(each[row], each[:end][~np.isnan(each[:end])], bool(labels)) for each in columns]
    return any(matches) and (bool(labels) or (end >= 5 and 2 * sum(matches) >= len(matches)))


def _sums_up(value: float, values: Array, or_averages: bool) -> bool:
    """Up to rounding."""
    if np.count_nonzero(values) < 3 or not value:
        return False
    if or_averages:
        return bool(np.isclose(value, [values.sum(), values.mean(), np.median(values)], rtol=5e-3, atol=0).any())
    return bool(np.isclose(value, values.sum(), rtol=1e-3, atol=0)) and value not in values


def _numbers(cells: pd.DataFrame, locale: Locale, name: str) -> Array | None:
    with suppress(UserError):
        return typed(cells[[name]], locale, {name: NUMBERS})[name].to_numpy()
    return None
