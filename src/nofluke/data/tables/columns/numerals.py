"""Read text as numbers, with decimal commas, currency signs, units and accountants' negatives."""

import re
from collections.abc import Iterable
from typing import Literal

import pandas as pd

from nofluke.data.tables.reading.layout import cell_error

Mark = Literal[".", ","]

_NUMBER = r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?"
_INFINITE = r"[-+]?inf(inity)?"
_DIGITS = r"[-+]?[\d.,]*\d[\d.,]*([eE][-+]?\d+)?"
_SYMBOL = r"[A-Z]{0,3}\$|[€£¥₹₩₽₺₪₫₱₦₴฿%]"
_CURRENCY = rf"(?:{_SYMBOL}|USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|Rs\.?)"  # after a number, a word is its unit
_SIGN = re.compile(rf"^[-+−(]?({_CURRENCY})|({_SYMBOL})\)?$")
_OWED = r"^\( ?([\d., ]*\d)\)$|^([\d.,]*\d)-$"  # as accountants write a negative amount
_SPACED = "[-+]?\\d{1,3}([ '’\u00a0\u202f]\\d{3})+([.,]\\d+)?"
_WITH_UNIT = re.compile(r"[-+−]?[\d., ]*\d ?(?P<unit>(?:[^\W\d_]|°)(?:[^\W\d_]|[/°²³ ]){0,11}(?:\^?[23]|\.)?)")
_ONE_UNIT = "Convert the column to one unit, or drop it."
_NO_UNIT = re.compile(r"st|nd|rd|th|[ap]m|(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)(?!ade|ibel)[a-z]*\.?")


def unit_of(text: pd.Series) -> str:
    """The word that follows the number in most cells, such as kg. Measurements in several units are refused."""
    cells = text.dropna()
    if not any(map(_WITH_UNIT.fullmatch, cells[:20])):
        return ""
    units = pd.Series([found and found["unit"] for found in map(_WITH_UNIT.fullmatch, cells)], cells.index, "string")
    units = units.dropna().str.replace(r"^(\w{2,})s$", r"\1", regex=True)  # 1 day, 2 days
    counts = units.str.lower().value_counts()
    if len(units) <= len(cells) / 2 or any(map(_NO_UNIT.fullmatch, counts.index)):
        return ""
    usual = str(units[units.str.lower() == counts.index[0]].iloc[0])
    others = units.index[units.str.lower().ne(counts.index[0]) | units.eq(_mega_for_milli(usual))]
    measured = cells[units.index].str.contains(r"\d |\d[.,]\d").mean() > 0.5  # as opposed to codes such as 12A
    if len(others) and measured and len(counts) <= 4 and cells.nunique() > 32:
        raise cell_error(cells, others[0], f"is in another unit than {usual}. {_ONE_UNIT}")
    bare = _bare_numbers(cells)
    if len(bare) and len(usual) == 1 and not len(others):  # 451 beside 732K, or flat 2 beside flat 2A
        if cells.nunique() > 32:
            raise cell_error(cells, bare[0], f"lacks the {usual} that other cells end in. {_ONE_UNIT}")
        return ""
    return "" if len(others) else usual


def sign_of(text: pd.Series, settled: str | None) -> str:
    """Return the % or currency of a column's numbers.

    Dollars beside euros, or 0.19 beside 69%, are refused, since they would be read as on one scale.
    """
    cells = text.dropna()
    signed = cells[cells.str.contains(_CURRENCY)]
    if len(signed) and numerals(cells).count() < 0.9 * len(cells) and settled is None:
        return ""
    signs = signed.map(lambda cell: "".join(found.groups("")) if (found := _SIGN.search(cell)) else None).dropna()
    commonest = signs.mode()[0] if len(signs) else ""
    if settled == "" and commonest == "%":
        raise cell_error(cells, signs.index[0], "is a percentage, unlike the training rows. Write it as they are.")
    usual = settled or commonest
    others = signs.index[signs != usual].union(_bare_numbers(cells) if usual == "%" else [])
    if len(others):
        whose = "the training rows" if settled else "other cells"
        raise cell_error(cells, others[0], f"lacks the {usual} that {whose} have. {_ONE_UNIT}")
    return usual


def numerals(column: pd.Series, unit: str = "") -> pd.Series:
    """The cells that are numbers in some spelling, with their signs, units and grouping spaces removed."""
    plain = column.str.fullmatch(_DIGITS)
    if plain.all():
        return column
    others = column[~plain].str.replace("−", "-").str.removeprefix("'")
    others = others.str.replace(rf"^{_CURRENCY} *-$|^- *(?:{_SYMBOL})$", "0", regex=True)  # an accountant's zero
    others = others.str.replace(rf"^([-+(]?){_CURRENCY} *| ?(?:{_SYMBOL})(\)?)$", r"\1\2", regex=True)
    others = others.str.replace(_OWED, r"-\1\2", regex=True)
    if unit:
        others = others.str.replace(rf" ?{re.escape(unit)}s?$", "", regex=True, case=False)
    others = others.mask(others.str.fullmatch(_SPACED), others.str.replace(r"[^-\d.,]", "", regex=True))
    found = column.where(plain, others)
    return found.where(found.str.fullmatch(_DIGITS) | found.str.fullmatch(_INFINITE, case=False))


def decimal_mark(columns: Iterable[pd.Series], delimiter: str | None, usual: Mark | None) -> Mark | None:
    """Find the decimal mark, if any, from all columns together, since 1,234 alone could be read either way.

    `usual` is that of the training rows. It holds unless only the other mark is in evidence.
    """
    columns = [column.dropna() for column in columns if column.notna().mean() > 0.5]
    marked = {mark: [column[column.str.contains(mark, regex=False)] for column in columns] for mark in ".,"}
    unsettled = [column for column in marked[","] + marked["."] if len(column)]
    if not unsettled:
        return None
    if not any(map(len, marked[","])) and delimiter != ";" and usual != ",":
        return "."
    proof: dict[Mark, int] = {".": _proof(marked["."], ".", ","), ",": _proof(marked[","], ",", ".")}
    if usual and (proof[usual] or not any(proof.values())):
        return usual
    if proof["."] != proof[","]:
        return max(proof, key=proof.__getitem__)
    problem = "could have a decimal mark or a thousands mark. Say which is the decimal mark with --decimal."
    raise cell_error(unsettled[0], unsettled[0].index[0], problem)


def numbers(numerals: pd.Series, decimal: Mark) -> pd.Series:
    thousands = "," if decimal == "." else "."
    if numerals.str.contains(thousands, regex=False).any():
        regular = numerals.str.fullmatch(_grouped(thousands, decimal)) | ~numerals.str.contains(thousands, regex=False)
        numerals = numerals.where(regular).str.replace(thousands, "", regex=False)
    numerals = numerals.str.replace(decimal, ".", regex=False) if decimal != "." else numerals
    valid = numerals.str.fullmatch(rf"{_NUMBER}|{_INFINITE}", case=False)
    return numerals.where(valid).astype("float64[pyarrow]").astype(float)


def _proof(columns: list[pd.Series], mark: str, other: str) -> int:
    """The cells that make sense only with this decimal mark."""
    return sum(
        int((column.str.fullmatch(rf"[^{mark}]*[{mark}][^.,]*") & ~column.str.fullmatch(_grouped(mark, other))).sum())
        for column in columns
    )


def _grouped(mark: str, decimal: str) -> str:
    return rf"[-+]?[1-9]\d{{0,2}}([{mark}]\d{{3}})+([{decimal}]\d*)?"


def _bare_numbers(cells: pd.Series) -> pd.Index:
    """Find the cells with a number and no unit, apart from zero, which is the same in any unit."""
    return cells.index[cells.str.fullmatch(_DIGITS) & cells.str.contains("[1-9]")]


def _mega_for_milli(unit: str) -> str:
    """Swap mega and milli, as in MW and mW. In other units, people mix up letter case and mean the same."""
    return unit[0].swapcase() + unit[1:] if re.match("[mM][A-Z]", unit) else ""
