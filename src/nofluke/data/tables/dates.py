"""Read text as dates. One whose day and month could be either way round is refused."""

import warnings
from typing import Literal

import pandas as pd

from nofluke.data.tables.layout import cell_error

Order = Literal["day_first", "month_first"]

_DAY_AND_MONTH = r"^(\d{1,2})([-/.])(\d{1,2})[-/.]\d{2,4}\b"
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE = (
    rf"(\w+, )?(\d{{4}}[-/.]\d\d?[-/.]\d\d?|\d{{4}}-\d\d|\d\d?[-/.]\d\d?[-/.](\d\d|\d{{4}})"
    rf"|(\d\d?\w*[ -])?{_MONTH}[ -](\d\d?\w*,? )?\d{{2,4}})([ t,].*)?"
)


def dates(text: pd.Series, given: Order | None, usual: Order | None) -> tuple[pd.Series, Order | None]:
    """And the order that they were read in. `usual` is that of the training rows, and holds if the cells allow it."""
    distinct, order = text.drop_duplicates().dropna(), None
    distinct = distinct[distinct.str.fullmatch(_DATE, case=False)]
    parsed = pd.to_datetime(distinct, format="ISO8601", errors="coerce", utc=True)
    if len(others := distinct[parsed.isna()]):
        order = _order(others, given, usual)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # time zones that it does not know by name
            # A date that starts with its year has the month next, whatever the others have.
            groups = others.groupby(others.str.match(_DAY_AND_MONTH) & (order == "day_first"))
            rest = [
                pd.to_datetime(each, format="mixed", dayfirst=first, errors="coerce", utc=True)
                for first, each in groups
            ]
        parsed = pd.concat([parsed.dropna(), *rest])[distinct.index]
    return naive(parsed.set_axis(distinct).reindex(text).set_axis(text.index)), order


def naive(times: pd.Series) -> pd.Series:
    return (times.dt.tz_convert(None) if times.dt.tz else times).dt.as_unit("us")


def _order(cells: pd.Series, given: Order | None, usual: Order | None) -> Order | None:
    parts = cells.str.extract(_DAY_AND_MONTH).dropna()
    first, second = parts[0].astype(int), parts[2].astype(int)
    if (first == second).all():
        return given
    fits: dict[Order, pd.Series] = {"day_first": second <= 12, "month_first": first <= 12}
    possible = [order for order in fits if fits[order].all() and given in (None, order)]
    if usual in possible:
        return usual
    if len(possible) == 1 or (possible and parts[1].eq(".").all()):
        return possible[0]
    if possible:
        raise cell_error(
            cells, parts.index[first != second][0], "could have its day or its month first. Say which with --dates."
        )
    raise cell_error(
        cells, parts.index[~fits[given or "day_first"]][0], "has its day and month in another order than the rest"
    )
