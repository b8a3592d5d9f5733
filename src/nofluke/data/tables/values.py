"""Read a column's text as numbers, dates or neither. What could be read two ways is refused."""

import warnings
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd

from nofluke.data.tables.encoding import caseless
from nofluke.data.tables.layout import MISSING
from nofluke.errors import UserError

_NUMBER = r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?"
_DIGITS = r"[-+]?[\d.,]*\d[\d.,]*([eE][-+]?\d+)?"
_DECORATION = "[ \u00a0]?[$€£¥%]$|^'"
_OWED = r"^\(([$€£¥].*|.*[$€£¥])\)$"  # as accountants write a negative amount
_SPACED = "[-+]?\\d{1,3}([ '’\u00a0\u202f]\\d{3})+([.,]\\d+)?"
_DAY_AND_MONTH = r"^(\d{1,2})([-/.])(\d{1,2})[-/.]\d{2,4}\b"
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE = (
    rf"(\w+, )?(\d{{4}}[-/.]\d\d?[-/.]\d\d?|\d{{4}}-\d\d|\d\d?[-/.]\d\d?[-/.](\d\d|\d{{4}})"
    rf"|(\d\d?\w*[ -])?{_MONTH}[ -](\d\d?\w*,? )?\d{{2,4}})([ t,].*)?"
)
_REMEDY = "Fix or empty that cell, or drop the column."
_MOSTLY = 0.9  # of a column, above which the rest is taken for mistakes


@dataclass(frozen=True)
class Locale:
    """What a file's own cells may leave open."""

    decimal: Literal[".", ","] | None = None
    dates: Literal["day_first", "month_first"] | None = None


def typed(table: pd.DataFrame, locale: Locale, kinds: dict[str, str] | None = None) -> pd.DataFrame:
    """Each column as floats, times or text, with NA for empty cells. `kinds` fixes which, by NumPy's letters."""
    numerals = {name: _numerals(table[name]) for name in table if table[name].dtype.kind == "O"}
    decimal = locale.decimal or _decimal_mark(numerals, table.attrs.get("delimiter"))
    columns = {}
    for name in table:
        kind, column = (kinds or {}).get(name), table[name]
        if column.dtype.kind in "iuf" and kind != "O":
            columns[name] = _finite(column.astype(float), column)
        elif column.dtype.kind == "M":
            columns[name] = _naive(column)
        else:
            text = _text(column)
            numbers = _numbers(numerals[name], decimal) if kind in (None, "f") else None
            if numbers is not None and _is_all(numbers, text, "a number", insist=kind == "f"):
                columns[name] = _finite(numbers, text)
            elif kind in (None, "M") and _is_all(dates := _dates(text, locale), text, "a date", insist=kind == "M"):
                columns[name] = dates
            else:
                columns[name] = _one_spelling(text)
    return pd.DataFrame(columns)


def _text(column: pd.Series) -> pd.Series:
    text = column.astype("string")
    lower = text.str.lower()
    missing = lower.isin(MISSING)
    # Beside EU and AS, NA is a place; beside a plus, a minus is a grade.
    for token, peers in (("NA", "[A-Z]{2}"), ("-", "[+]")):
        if not missing.all() and text[~missing].str.fullmatch(peers).all():
            missing &= text.ne(token)
    return text.mask(lower.isin(("true", "false")), lower).mask(missing)


def _one_spelling(text: pd.Series) -> pd.Series:
    """Male and MALE are one value, in its commonest spelling."""
    spellings = text.value_counts(sort=False).sort_values(ascending=False, kind="stable").index.to_series()
    commonest = spellings.groupby(caseless(spellings)).transform("first")
    return text if commonest.eq(spellings).all() else text.map(commonest).astype("string")


def _numerals(column: pd.Series) -> pd.Series:
    """The cells that are numbers in some spelling, with currency signs and grouping spaces removed."""
    plain = column.str.fullmatch(_DIGITS)
    if plain.all():
        return column
    others = column[~plain].str.replace("−", "-").str.replace(_OWED, r"-\1", regex=True)
    others = others.str.replace(r"^([-+]?)[$€£¥] ?", r"\1", regex=True).str.replace(_DECORATION, "", regex=True)
    others = others.mask(others.str.fullmatch(_SPACED), others.str.replace(r"[^-\d.,]", "", regex=True))
    found = column.where(plain, others)
    return found.where(found.str.fullmatch(_DIGITS) | found.str.fullmatch(r"[-+]?inf(inity)?", case=False))


def _grouped(mark: str, decimal: str) -> str:
    return rf"[-+]?[1-9]\d{{0,2}}([{mark}]\d{{3}})+([{decimal}]\d*)?"


def _decimal_mark(numerals: dict[str, pd.Series], delimiter: str | None) -> str:
    """From all columns together, since 1,234 alone could be read either way."""
    columns = [column.dropna() for column in numerals.values() if column.notna().mean() > 0.5]
    marked = {mark: [each[each.str.contains(mark, regex=False)] for each in columns] for mark in ".,"}
    if not any(map(len, marked[","])) and delimiter != ";":
        return "."
    proof = {
        mark: sum(
            int((each.str.fullmatch(rf"[^{mark}]*[{mark}][^.,]*") & ~each.str.fullmatch(_grouped(mark, other))).sum())
            for each in marked[mark]
        )
        for mark, other in (".,", ",.")
    }
    if proof["."] != proof[","]:
        return max(proof, key=proof.__getitem__)
    if unsettled := [column for column in marked[","] + marked["."] if len(column)]:
        problem = "could have a decimal mark or a thousands mark. Say which is the decimal mark with --decimal."
        raise _fault(unsettled[0], unsettled[0].index[0], problem)
    return "."


def _numbers(numerals: pd.Series, decimal: str) -> pd.Series:
    thousands = "," if decimal == "." else "."
    if numerals.str.contains(thousands, regex=False).any():
        regular = numerals.str.fullmatch(_grouped(thousands, decimal)) | ~numerals.str.contains(thousands, regex=False)
        numerals = numerals.where(regular).str.replace(thousands, "", regex=False)
    numerals = numerals.str.replace(decimal, ".", regex=False)
    valid = numerals.str.fullmatch(rf"{_NUMBER}|[-+]?inf(inity)?", case=False)
    return numerals.where(valid).astype("float64[pyarrow]").astype(float)


def _dates(text: pd.Series, locale: Locale) -> pd.Series:
    distinct = text.drop_duplicates().dropna()
    distinct = distinct[distinct.str.fullmatch(_DATE, case=False)]
    parsed = pd.to_datetime(distinct, format="ISO8601", errors="coerce", utc=True)
    if len(others := distinct[parsed.isna()]):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # time zones that it does not know by name
            rest = pd.to_datetime(
                others, format="mixed", dayfirst=_day_first(others, locale), errors="coerce", utc=True
            )
        parsed = pd.concat([parsed.dropna(), rest])[distinct.index]
    return _naive(parsed.set_axis(distinct).reindex(text).set_axis(text.index))


def _day_first(dates: pd.Series, locale: Locale) -> bool:
    parts = dates.str.extract(_DAY_AND_MONTH).dropna()
    first, second = parts[0].astype(int), parts[2].astype(int)
    fits = {"day_first": second <= 12, "month_first": first <= 12}
    possible = [order for order in fits if fits[order].all() and locale.dates in (None, order)]
    if len(possible) == 1 or (first == second).all() or (possible and parts[1].eq(".").all()):
        return len(parts) > 0 and possible[:1] == ["day_first"]
    if possible:
        line = parts.index[first != second][0]
        problem = "could have its day or its month first. Say which with --dates."
    else:
        line = parts.index[~fits[locale.dates or "day_first"]][0]
        problem = "has its day and month in another order than the rest"
    raise _fault(dates, line, problem)


def _naive(times: pd.Series) -> pd.Series:
    return (times.dt.tz_convert(None) if times.dt.tz else times).dt.as_unit("us")


def _is_all(parsed: pd.Series, text: pd.Series, kind: str, insist: bool) -> bool:
    """A few cells that do not parse are an error: they would otherwise turn a measurement into categories."""
    failed = parsed.isna() & text.notna() & ~text.str.lower().isin(("none", "missing", "."))
    if failed.any() and (insist or parsed.count() >= _MOSTLY * text.count()):
        raise _fault(text, failed.idxmax(), f"is not {kind}. {_REMEDY}")
    return not failed.any() and bool(insist or parsed.count() or not text.count())


def _finite(numbers: pd.Series, text: pd.Series) -> pd.Series:
    if np.isinf(numbers).any():
        raise _fault(text, np.isinf(numbers).idxmax(), f"is infinite. {_REMEDY}")
    return numbers


def _fault(column: pd.Series, line: int, problem: str) -> UserError:
    return UserError(f"line {line}, column {column.name!r}: {str(column[line])!r} {problem}")
