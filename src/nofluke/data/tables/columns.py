"""Decide what each column is for, and say so."""

import re
import warnings

import numpy as np
import pandas as pd

from nofluke.data.rows import Column

MOST_SLOTS = 32  # categories or words of one column
USED = ("number", "date", "category", "text")
_KEY_NAME = re.compile(r"(?i:(^|[ _.-])(id|index|key|uuid)$|^(#|(s[lr]?\.? ?)?n[or]\.?|row)$)|[a-z]I[dD]$")
_LEAKS = 0.99


def saved_indexes(names: pd.Index) -> list[str]:
    """pandas and R save their index with no name, and pandas reads it back as `Unnamed: 0`."""
    has_header = not names.str.fullmatch(r"column_\d+").all()
    return [name for name in names if has_header and re.fullmatch(r"column_1|Unnamed: 0(\.\d+)*", name)]


def role_of(cells: pd.Series, is_index: bool = False) -> Column:
    values, gaps = cells.dropna(), bool(cells.isna().any())
    distinct = values.nunique()
    if distinct + gaps <= 1:
        return Column(role="constant")
    if cells.dtype.kind == "M":
        return Column(role="date", gaps=gaps)
    if cells.dtype.kind in "if":
        return Column(role="identifier") if _numbers_rows(values, is_index) else Column(role="number", gaps=gaps)
    if distinct > MOST_SLOTS and values.str.contains(" ").mean() > 0.5:
        return Column(role="text", slots=MOST_SLOTS, gaps=gaps)
    if distinct > max(MOST_SLOTS, 0.95 * len(values)):
        return Column(role="identifier")
    return Column(role="category", slots=min(distinct + gaps, MOST_SLOTS), gaps=gaps)


def _numbers_rows(values: pd.Series, is_index: bool) -> bool:
    if (values % 1).any():
        return False
    steps = np.diff(values)
    unlike_years = values.iloc[0] in (0, 1) or len(values) > 500
    counts = unlike_years and steps.min() > 0 and np.mean(steps == 1) >= 0.75  # some rows may have gone
    return bool(is_index or counts or (values.is_unique and _KEY_NAME.search(str(values.name))))


def treatment(cells: pd.Series, column: Column) -> str:
    empty = f"; {cells.isna().sum()} empty" if column.gaps else ""
    filled = f"{empty}, flagged and set to the training median" if column.gaps else ""
    kept = "" if cells.nunique() <= column.slots else f"the {column.slots} commonest of "
    return {
        "number": f"standardised{f', in {column.unit}' * bool(column.unit)}{filled}",
        "date": f"as a trend, and a time of day, week and year{filled}",
        "category": f"one-hot, {kept}{cells.nunique()} values{empty}",
        "text": f"whether it has each of the {column.slots} commonest words{empty}",
        "identifier": "left out: it only names the rows",
        "constant": "left out: it never varies",
        "group": "left out: keeps its rows on one side of each split",
    }[column.role]


def leakage(inputs: pd.DataFrame, targets: np.ndarray, classes: bool) -> list[str]:
    """Columns from which alone a small tree predicts rows that it has not seen almost perfectly."""
    from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

    seen, unseen = np.array_split(np.random.default_rng(0).permutation(len(inputs))[:4000], 2)
    found = []
    for name in inputs:
        ranks = pd.factorize(inputs[name], sort=True)[0][:, None]
        tree = (DecisionTreeClassifier if classes else DecisionTreeRegressor)(max_leaf_nodes=256, random_state=0)
        with warnings.catch_warnings(action="ignore"):  # that there are many classes for so few rows
            predicted, true = tree.fit(ranks[seen], targets[seen]).predict(ranks[unseen]), targets[unseen]
        if classes:  # by each class, or a rare one would make every column look perfect
            score = np.mean([np.mean(predicted[true == each] == each) for each in np.unique(true)])
        else:
            score = 1 - np.mean((predicted - true) ** 2) / (true.var() or np.nan)
        if score >= _LEAKS:
            found.append(name)
    return found
