"""Read rows to predict for, from a file or a DataFrame, as the training rows were read."""

from typing import Any

import pandas as pd

from nofluke.config.training import DataConfig
from nofluke.data.rows import Column
from nofluke.data.tables.columns.roles import USED
from nofluke.data.tables.columns.values import Locale, Reading, spelling_key, typed
from nofluke.data.tables.reading.cells import as_cells, find_column, plain_name
from nofluke.data.tables.reading.layout import MISSING
from nofluke.errors import UserError

_GAPS_TO_PANDAS = ("NA", "N/A", "n/a", "None", "NULL", "null", "NaN", "nan", "<NA>")  # by default, in `read_csv`
_MOST_NAMED = 5


def read_frame(
    frame: Any, known: pd.DataFrame, columns: dict[str, Column], config: DataConfig
) -> tuple[pd.DataFrame, list[str]]:
    """Read a DataFrame's rows, and undo what `pandas.read_csv` does to a category such as NA or None."""
    if isinstance(frame, pd.Series):  # one row
        frame = frame.to_frame().T
    if not isinstance(frame, pd.DataFrame):
        raise UserError(f"this variant was trained on a table, so give it a DataFrame, not a {type(frame).__name__}")
    if isinstance(frame.columns, pd.RangeIndex) and not set(map(str, frame.columns)) & set(columns):
        frame = frame.rename(columns=lambda index: f"column_{index + 1}")  # a file with no header
    cells = _in_training_order(as_cells(frame), columns)
    for name in (name for name in cells if columns[name].role in USED and known[name].dtype.kind == "O"):
        gaps = cells[name].isna() | cells[name].eq("")
        words = [word for word in _GAPS_TO_PANDAS if gaps.any() and known[name].eq(word).any()]
        if words and not cells[name].isin(words).any():
            if len(words) + columns[name].gaps > 1:
                raise UserError(
                    f"the column {name!r} has missing values, and pandas also reads its category {words[0]!r} as one. "
                    "Read the file with `keep_default_na=False`, so that they can be told apart."
                )
            cells[name] = cells[name].astype("string").mask(gaps, words[0])
    return read_new_rows(cells, known, columns, config, Locale())


def read_new_rows(
    cells: pd.DataFrame, known: pd.DataFrame, columns: dict[str, Column], config: DataConfig, given: Locale
) -> tuple[pd.DataFrame, list[str]]:
    """The training columns in their order, and a sentence for each that has values which training never saw."""
    cells = _in_training_order(cells, columns)
    usual = Locale(config.options["decimal"], config.options["dates"])
    settled = {name: _reading(known[name], columns[name], usual) for name in cells}
    table, notes = typed(cells, given, settled).reindex(columns=known.columns), []
    for name in (name for name in cells if columns[name].role == "category"):
        seen = _as_known(table[name], known[name], by_number=cells[name].dtype.kind in "iuf")
        if len(new := table[name][seen.isna()].dropna().unique()):
            more = f" and {len(new) - _MOST_NAMED} more" * (len(new) > _MOST_NAMED)
            notes.append(f"Training never saw {', '.join(map(repr, new[:_MOST_NAMED]))}{more} as {name}.")
        table[name] = seen.fillna(table[name])
    for name in (name for name in cells if columns[name].role in USED and not columns[name].gaps):
        if count := int(table[name].isna().sum()):
            notes.append(
                f"Training never saw an empty {name}, as {count} of these rows {'has' if count == 1 else 'have'}."
            )
    return table, notes


def _in_training_order(cells: pd.DataFrame, columns: dict[str, Column]) -> pd.DataFrame:
    """Select the training columns in their order. One that no model reads may be missing."""
    found = {}
    for name, column in columns.items():
        if column.role in USED or name in cells:
            if plain_name(name) not in map(plain_name, cells.columns):
                raise UserError(f"it lacks the column {name!r}. It has: {', '.join(cells.columns)}")
            found[name] = find_column(cells, name)
    return cells[list(found.values())].set_axis(list(found), axis=1)


def _reading(known: pd.Series, column: Column, usual: Locale) -> Reading:
    if known.dtype.kind == "O":
        values = known.dropna().drop_duplicates()
        return Reading("text", words=tuple(values[values.str.lower().isin(MISSING)]))
    if column.role not in USED:
        return Reading()
    kind: Any = "date" if known.dtype.kind == "M" else "number"
    return Reading(
        kind, column.decimal or usual.decimal, column.dates or usual.dates, column.unit, column.sign, words=()
    )


def _as_known(values: pd.Series, known: pd.Series, by_number: bool) -> pd.Series:
    """Respell categories as in the training rows, with NA for new ones.

    pandas reads the category 01 as the number 1, if no 2B is beside it.
    """
    spellings = known.dropna().drop_duplicates()

    def key(text: pd.Series) -> pd.Series:
        return pd.to_numeric(text, errors="coerce").astype(float) if by_number else spelling_key(text)

    by_key = spellings.set_axis(key(spellings))
    by_key = by_key[by_key.index.notna() & ~by_key.index.duplicated()]
    return values.where(values.isin(spellings), key(values).map(by_key)).astype("string")
