"""Read each column as numbers, dates or text, and say how it was read so that new rows can be read alike."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import pandas as pd

from nofluke.data.rows import Array, DateOrder
from nofluke.data.tables.columns.dates import are_months, dates, may_be_versions, naive
from nofluke.data.tables.columns.encoding import caseless
from nofluke.data.tables.columns.numerals import Mark, decimal_mark, numbers, numerals, sign_of, unit_of
from nofluke.data.tables.reading.layout import MISSING, SPREADSHEET_ERROR, cell_error
from nofluke.errors import UserError

_FIX = "Fix or empty that cell"
_OR_ROLE = ", or give the column another role, such as category, with --column or `columns`."
_CLOCK = r"(\d+ days?,? |-)?\d+:[0-5]\d(:[0-5]\d(\.\d+)?)?"
_MOSTLY = 0.9  # of a column, above which the rest is taken for mistakes
_MANY = 20  # distinct values, beside which a word or two is no category
_SHORT_ANSWERS = ("no", "ja", "si", "sí", "ok", "y", "n", "m", "f")
_NO_CODES = ("YES", "NO", "TRUE", "FALSE", "MALE", "LOW", "HIGH", "GOOD", "BAD", "PASS", "FAIL", "POS", "NEG")


@dataclass(frozen=True)
class Locale:
    """The decimal mark and the order of dates, which a file's own cells may leave open."""

    decimal: Mark | None = None
    dates: DateOrder | None = None


@dataclass(frozen=True)
class Reading:
    """What is settled about a column. Whatever is None is found from its cells."""

    kind: Literal["number", "date", "text"] | None = None
    decimal: Mark | None = None
    dates: DateOrder | None = None
    unit: str | None = None
    sign: str | None = None
    words: tuple[str, ...] | None = None  # such as NA, that are values here and not gaps


NUMBERS = Reading("number")


def typed(table: pd.DataFrame, locale: Locale, settled: Mapping[str, Reading] | None = None) -> pd.DataFrame:
    return read_columns(table, locale, settled or {})[0]


def read_columns(
    table: pd.DataFrame, locale: Locale, settled: Mapping[str, Reading]
) -> tuple[pd.DataFrame, dict[str, Reading]]:
    """Read each column as floats, times or text, with NA for empty cells."""
    readings = {name: settled.get(name, Reading()) for name in table}
    readings |= {name: Reading("date") for name in table if not readings[name].kind and are_months(table[name])}
    columns = {name: _already_typed(table[name], readings[name]) for name in table}
    usual = next((reading.decimal for reading in readings.values() if reading.decimal), None)
    if "," not in (locale.decimal, usual) and table.attrs.get("delimiter") != ";":
        plain = _plain_numbers(
            {name: table[name] for name in table if columns[name] is None and _may_be_plain(readings[name])}
        )
        columns |= plain
        readings |= {name: Reading(decimal=".") for name, numbers in plain.items() if (numbers % 1).any()}
    texts = {name: _text(table[name], readings[name]) for name, column in columns.items() if column is None}
    for name in [name for name in texts if readings[name].kind in (None, "number")]:
        if (seconds := _seconds(texts[name])) is not None:
            columns[name] = seconds
            del texts[name]
    spelt = {}
    for name in (name for name in texts if readings[name].kind in (None, "number")):
        unit = readings[name].unit
        unit = unit_of(texts[name]) if unit is None else unit
        readings[name] = replace(readings[name], unit=unit, sign=sign_of(texts[name], readings[name].sign))
        spelt[name] = numerals(texts[name].fillna(""), readings[name].unit or "")
    decimal = locale.decimal or decimal_mark(spelt.values(), table.attrs.get("delimiter"), usual)

    for name, text in texts.items():
        reading = readings[name]
        if name in spelt and (found := _as_numbers(text, numbers(spelt[name], decimal or "."), reading)) is not None:
            columns[name], readings[name] = found, replace(reading, decimal=decimal)
            continue
        if reading.kind == "date" or (reading.kind is None and not may_be_versions(text)):
            found, order = dates(text, locale.dates, reading.dates)
            if _is_all(found, text, "a date", insist=reading.kind == "date"):
                columns[name], readings[name] = found, Reading(dates=order)
                continue
        columns[name], readings[name] = text if reading.kind else _one_spelling(text), Reading()
    return pd.DataFrame(columns), readings


def time_reading(cells: pd.Series) -> Reading:
    """Say how to read a column that is known to hold times, which may be dates or numbers."""
    return Reading("date" if may_be_versions(cells.astype("string")) else None)


def as_times(column: pd.Series) -> Array:
    """Convert a column that has been read into times, and refuse any gap."""
    if column.dtype.kind == "O" and column.notna().all() and column.str.fullmatch(r"\d{16,19}").all():
        return np.array(column.tolist(), dtype=np.uint64)  # nanoseconds
    if column.dtype.kind not in "fM":
        raise UserError(f"the time column {column.name!r} holds text such as {column.iloc[0]!r}, not dates or numbers")
    if column.isna().any():
        raise UserError(f"line {column.isna().idxmax()} has no {column.name!r}, so it has no place in time")
    return column.to_numpy()


def spelling_key(text: pd.Series) -> pd.Series:
    """Give all spellings of one value the same key. Short codes such as Aa and AA differ, but No and no do not."""
    return caseless(text).mask(text.str.lower().isin(_SHORT_ANSWERS), text.str.lower())


def _may_be_plain(reading: Reading) -> bool:
    return reading.kind in (None, "number") and reading.sign != "%"


def _already_typed(column: pd.Series, reading: Reading) -> pd.Series | None:
    """Take over a column that a Parquet file, a workbook or a DataFrame has typed."""
    if column.dtype.kind == "M" and reading.kind in (None, "date"):
        return naive(column)
    if column.dtype.kind not in "iuf" or not _may_be_plain(reading):
        return None
    found = _finite(column.astype(float), column)
    return None if reading.kind is None and _merges_identifiers(found, column) else found


def _plain_numbers(columns: dict[str, pd.Series]) -> dict[str, pd.Series]:
    """Parse the columns that need no tidying, unless a comma in another puts the decimal mark in doubt."""
    found = {}
    for name, column in columns.items():
        with suppress(ValueError):
            values = column.astype("string").replace("", None).astype("float64[pyarrow]").astype(float)
            if not (values.abs() > 2**53).any():
                found[name] = values
    in_doubt = any(
        columns[name].astype("string").str.contains(r"\d,\d").any() for name in columns.keys() - found.keys()
    )
    return {} if in_doubt else found


def _text(column: pd.Series, reading: Reading) -> pd.Series:
    text = column.astype("string").fillna("")
    if column.dtype.kind == "f":
        text = text.str.removesuffix(".0")
    lower = text.str.lower()
    missing = lower.isin(MISSING) | text.str.fullmatch(SPREADSHEET_ERROR)
    words = _words_among(text, missing) if reading.words is None else reading.words
    truth = lower.isin(("true", "false"))
    if truth.any():
        text = text.mask(truth, lower.map({"true": "1", "false": "0"}) if reading.kind == "number" else lower)
    return text.mask(missing & ~text.isin(words))


def _seconds(text: pd.Series) -> pd.Series | None:
    """Convert durations or times of day to seconds. 59:30 is hours and minutes, and is refused beside 1:02:03."""
    cells = text.dropna()
    if not len(cells) or not cells[:20].str.fullmatch(_CLOCK).all() or not cells.str.fullmatch(_CLOCK).all():
        return None
    short = cells.str.count(":") == 1
    if short.any() and not short.all():
        raise cell_error(text, short.idxmax(), "could be hours and minutes, or minutes and seconds. Write all three.")
    parts = cells.str.extract(r"(?:(\d+) days?,? )?(\d+):(\d+)(?::(.*))?").fillna("0").astype(float)
    seconds = parts @ np.array([86400, 3600, 60, 1])
    return seconds.mask(cells.str.startswith("-"), -seconds).reindex(text.index)


def _words_among(text: pd.Series, missing: pd.Series) -> tuple[str, ...]:
    """Find the usual signs of a gap that are values in this column.

    Beside EU and APAC, NA is a place. Beside K, Na is sodium. Beside a plus, a minus is a grade.
    """
    words = []
    for word, peers in (("NA", "[A-Z]{2,5}"), ("Na", "[A-Z][a-z]?"), ("-", "[+]+|[+]/?-")):
        others = text[~missing] if text[missing].eq(word).any() else text[:0]
        if len(others) and others.str.fullmatch(peers).all() and not others.isin(_NO_CODES).all():
            words.append(word)
    return tuple(words)


def _as_numbers(text: pd.Series, found: pd.Series, reading: Reading) -> pd.Series | None:
    if not _is_all(found, text, f"a number{f' in {reading.unit}' * bool(reading.unit)}", insist=bool(reading.kind)):
        return None
    return None if not reading.kind and _merges_identifiers(found, text) else _finite(found, text)


def _merges_identifiers(found: pd.Series, cells: pd.Series) -> bool:
    """Whether two different numbers would become one float, which holds only 15 digits."""
    long = found.abs() > 2**53
    if not long.any() or not cells[long].astype("string").str.fullmatch(r"\d+").all():
        return False
    return found[long].nunique() < cells[long].nunique()


def _one_spelling(text: pd.Series) -> pd.Series:
    """Give values such as Male and MALE their commonest spelling."""
    spellings = text.value_counts(sort=False).sort_values(ascending=False, kind="stable").index.to_series()
    commonest = spellings.groupby(spelling_key(spellings)).transform("first")
    return text if commonest.eq(spellings).all() else text.map(commonest).astype("string")


def _is_all(parsed: pd.Series, text: pd.Series, kind: str, insist: bool) -> bool:
    """Whether all the cells parse. If only a few do not, raise, or a measurement would become categories."""
    failed = parsed.isna() & text.notna()
    failed &= ~text.str.lower().isin(("none", "missing", ".")) if failed.any() else True
    if not failed.any():
        return bool(insist or parsed.count() or not text.count())
    if insist or parsed.count() >= _MOSTLY * text.count() or (parsed.nunique() > _MANY and text[failed].nunique() <= 2):
        raise cell_error(text, failed.idxmax(), f"is not {kind}. {_FIX}{'.' if insist else _OR_ROLE}")
    return False


def _finite(found: pd.Series, text: pd.Series) -> pd.Series:
    if np.isinf(found).any():
        raise cell_error(text, np.isinf(found).idxmax(), f"is infinite. {_FIX}.")
    return found
