"""Read text as dates. One whose day and month could be either way round is refused."""

import warnings

import pandas as pd

from nofluke.data.rows import DateOrder
from nofluke.data.tables.reading.layout import cell_error

_DAY_AND_MONTH = r"^(\d{1,2})([-/.])(\d{1,2})[-/.](\d{2,4})\b"
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DOTTED_MONTH = r"(0[1-9]|1[0-2])\.(19|20)\d\d"
DATE_OR_VERSION = r"[1-9]\d?\.[1-9]\d?\.\d\d"
_DATE = (
    rf"(\w+, )?(\d{{4}}[-/.]\d\d?[-/.]\d\d?|\d{{4}}-\d\d|\d\d?[-/.]\d\d?[-/.](\d\d|\d{{4}})"
    rf"|(\d\d?\w*[ -])?{_MONTH}[ -](\d\d?\w*,? )?\d{{2,4}})([ t,].*)?"
)


def are_months(column: pd.Series) -> bool:
    """Whether the cells are months such as 01.2019, which would pass for a number but for its leading zero."""
    if column.dtype.kind != "O" or not column[:20].str.fullmatch(_DOTTED_MONTH).any():
        return False
    cells = column[column.str.contains(r"\d")]
    return bool(cells.str.fullmatch(_DOTTED_MONTH).all() and cells.str.startswith("0").any())


def look_like_dates(column: pd.Series) -> bool:
    return column.dtype.kind == "M" or bool(column[:20].astype("string").str.fullmatch(_DATE, case=False).all())


def may_be_versions(text: pd.Series) -> bool:
    """Whether cells such as 1.4.13 may be versions. A leading zero or a year in full would show a date."""
    cells = text.dropna()
    return bool(len(cells) and cells.str.fullmatch(r"(0|[1-9]\d?)(\.(0|[1-9]\d?))\.\d\d?").all())


def dates(text: pd.Series, given: DateOrder | None, usual: DateOrder | None) -> tuple[pd.Series, DateOrder | None]:
    """Parse dates, and return them with their order. `usual` is the training rows', and holds if it can."""
    text = text.str.replace(r"^(0[1-9]|1[0-2])[./]((?:19|20)\d\d)$", r"\2-\1", regex=True)
    distinct, order = text.drop_duplicates().dropna(), None
    distinct = distinct[distinct.str.fullmatch(_DATE, case=False)]
    parsed = pd.to_datetime(distinct, format="ISO8601", errors="coerce", utc=True)
    if len(others := distinct[parsed.isna()]):
        order = _order(others, given, usual)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # time zones that it does not know by name
            # A date that starts with its year has the month next, whatever the others have.
            others = _with_full_years(others, order)
            groups = others.groupby(others.str.match(_DAY_AND_MONTH) & (order == "day_first"))
            rest = [
                pd.to_datetime(alike, format="mixed", dayfirst=first, errors="coerce", utc=True)
                for first, alike in groups
            ]
        parsed = pd.concat([parsed.dropna(), *rest])[distinct.index]
        parsed = parsed.where(parsed.dt.year > 1)  # Jan 18 has no year
    return naive(parsed.set_axis(distinct).reindex(text).set_axis(text.index)), order


def naive(times: pd.Series) -> pd.Series:
    return (times.dt.tz_convert(None) if times.dt.tz else times).dt.as_unit("us")


def _with_full_years(cells: pd.Series, order: DateOrder | None) -> pd.Series:
    """Spell out years such as that of Jan-18. As in POSIX, two digits from 69 up are in the 1900s."""
    if order == "year_first":
        cells = cells.str.replace(r"^(69|[7-9]\d)([-/.]\d\d?[-/.]\d\d?)\b", r"19\1\2", regex=True)
        cells = cells.str.replace(r"^(\d\d[-/.]\d\d?[-/.]\d\d?)\b", r"20\1", regex=True)
    cells = cells.str.replace(r"^([A-Za-z.]+)[ -](69|[7-9]\d)$", r"\1 19\2", regex=True)
    return cells.str.replace(r"^([A-Za-z.]+)-(\d\d)$", r"\1 20\2", regex=True)


def _may_start_with_year(first: pd.Series, second: pd.Series, last: pd.Series) -> bool:
    """Whether dates such as 22-07-25 may start with the year.

    They may if the last number takes more values than the first, and all could be days.
    """
    return bool(second.between(1, 12).all() and last.between(1, 31).all() and last.nunique() > 2 * first.nunique())


def _order(cells: pd.Series, given: DateOrder | None, usual: DateOrder | None) -> DateOrder | None:
    if (given or usual) == "year_first":
        return "year_first"
    parts = cells.str.extract(_DAY_AND_MONTH).dropna()
    first, second = parts[0].astype(int), parts[2].astype(int)
    if not (given or usual) and (first > 12).any() and _may_start_with_year(first, second, parts[3].astype(int)):
        raise cell_error(cells, parts.index[0], "could have its day or its year first. Say which with --dates.")
    if (first == second).all():
        return given
    fits: dict[DateOrder, pd.Series] = {"day_first": second <= 12, "month_first": first <= 12}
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
