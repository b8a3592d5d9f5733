"""Turn a typed table into numbers, with what was learnt from the training rows."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from nofluke.data.rows import Array, Column

if TYPE_CHECKING:
    from pandas import DataFrame, Series

Encoding = dict[str, Any]  # for each column, a median or the commonest categories or words
_CYCLES = (1, 7, 365.2425)  # in days


def fit_encoding(train: DataFrame, columns: dict[str, Column]) -> Encoding:
    encoding: Encoding = {}
    for name, column in columns.items():
        if column.role in ("number", "date"):
            values = _numbers(train[name])
            encoding[name] = 0.0 if np.isnan(values).all() else float(np.nanmedian(values))
        elif column.role in ("category", "text"):
            counts = _symbols(train[name], column).value_counts(sort=False)
            encoding[name] = counts.sort_values(ascending=False, kind="stable").index[: column.slots].tolist()
    return encoding


def encode(rows: DataFrame, columns: dict[str, Column], encoding: Encoding) -> Array:
    """Encode rows as numbers. The width depends on `columns` alone, so all replicates have the same model."""
    features = [feature for name in encoding for feature in _features(rows[name], columns[name], encoding[name])]
    return np.stack(features, dtype=np.float64).T


def caseless(text: Series) -> Series:
    """Put text in lower case, except for codes such as Aa and AA."""
    return text.where(text.str.len() <= 2, text.str.lower())


def _features(cells: Series, column: Column, learnt: Any) -> Iterator[Array]:
    if column.role == "category":  # one that training never saw lights no input
        codes, distinct = cells.factorize(use_na_sentinel=False)
        slots = {name: slot for slot, name in enumerate(learnt)}
        own = np.array([slots.get(category, -1) for category in _symbols(distinct.to_series(), column)])[codes]
        yield from (own == slot for slot in range(column.slots))
        return
    if column.role == "text":
        slots = _symbols(cells, column).map(dict(zip(learnt, range(len(learnt)), strict=True))).dropna()
        present = np.zeros((column.slots, len(cells)))
        present[slots.to_numpy(dtype=int), slots.index] = 1
        yield from present
        return
    values = _numbers(cells)
    missing = np.isnan(values)
    values = np.where(missing, learnt, values) if missing.any() else values
    yield values
    if column.gaps:
        yield missing
    for days in _CYCLES if column.role == "date" else ():
        angles = 2 * np.pi * (values % days / days)
        yield from (np.sin(angles), np.cos(angles))


def _numbers(cells: Series) -> Array:
    """Return a column as floats, with dates in days."""
    if cells.dtype.kind == "M":
        return (cells.to_numpy() - np.datetime64(0, "s")) / np.timedelta64(1, "D")
    return cells.to_numpy(dtype=np.float64, na_value=np.nan)


def _symbols(cells: Series, column: Column) -> Series:
    """Each category or word, indexed by its row's place. An empty cell is a category of its own."""
    text = cells.astype("string").fillna("").reset_index(drop=True)
    return caseless(text) if column.role == "category" else text.str.lower().str.findall(r"\w+").explode().dropna()
