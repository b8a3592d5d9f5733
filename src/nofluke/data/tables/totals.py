"""Find rows of totals or averages at the foot of a table, which are no observations."""

from contextlib import suppress

import numpy as np
import pandas as pd

from nofluke.data.tables.values import NUMBERS, Locale, typed
from nofluke.errors import UserError

_TOTAL = r"(grand |sub ?)?(totals?|totale?s?|totaal|sum|summe|somme|suma|gesamt)\b.{0,20}"
_AVERAGE = r"(mean|average|avg|median|overall|all|mittelwert|moyenne|min|max|count|std|st\.? ?dev)\.?:?"
_MOST_ROWS = 5


def without_totals(cells: pd.DataFrame, locale: Locale) -> tuple[pd.DataFrame, list[str]]:
    """And a sentence for each row that is left out."""
    for count in range(min(_MOST_ROWS, len(cells) - 3), 0, -1):
        above, foot = cells.iloc[:-count], cells.iloc[-count:]
        if all(_is_summary(above, foot.iloc[[place]], locale) for place in range(count)):
            return above, [f"Line {line} sums up the rows above it, and is left out." for line in foot.index]
    return cells, []


def _is_summary(above: pd.DataFrame, row: pd.DataFrame, locale: Locale) -> bool:
    text = row.iloc[0].astype("string").fillna("")
    totals, averages = (
        [name for name in text.index[text.str.fullmatch(words, case=False)] if not above[name].eq(text[name]).any()]
        for words in (_TOTAL, _AVERAGE)
    )
    labels = totals + averages
    if labels and any(text[name].lower().strip(" :").removesuffix("s") in ("total", "grand total") for name in totals):
        return True
    # Without a label, the sums must be there to see, and a row that has them is far larger than its neighbours.
    candidates = [name for name in text.index if name not in labels and any(map(str.isdigit, text[name]))]
    matches = [
        found
        for name in candidates[:10]
        if (found := _matches(above[name], row[name], locale, bool(labels))) is not None
    ]
    if (
        labels
        and len(matches)
        and any(above[name].astype("string").str.fullmatch(r"[-+\d.,/: ]+").all() for name in labels)
    ):
        return True  # a word where the other rows have a number or a date
    return any(matches) and (bool(labels) or (len(above) >= 5 and 2 * sum(matches) >= len(matches)))


def _matches(above: pd.Series, last: pd.Series, locale: Locale, or_average: bool) -> bool | None:
    """Whether the last value is the sum of those above, up to rounding. None if they are not numbers."""
    with suppress(UserError):
        column = pd.concat([above, last]).to_frame()
        *values, value = typed(column, locale, {column.columns[0]: NUMBERS}).iloc[:, 0]
        known = np.array(values)[~np.isnan(values)]
        summaries = [known.sum(), *([known.mean(), np.median(known)] if or_average else [])] if known.size else []
        varied = np.count_nonzero(known) > 2 and value != 0 and (or_average or value not in known)
        return bool(varied and np.isclose(value, summaries, rtol=5e-3 if or_average else 1e-3, atol=0).any())
    return None
