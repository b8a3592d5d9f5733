"""Decide what each column is for, and say so."""

import re
import warnings

import numpy as np
import pandas as pd

from nofluke.data.rows import Array, Column
from nofluke.data.tables.columns.dates import DATE_OR_VERSION
from nofluke.data.tables.settings import Role
from nofluke.errors import UserError

MOST_SLOTS = 32  # categories or words of one column
USED = ("number", "date", "category", "text")
_KEY_NAME = re.compile(r"(?i:(^|[ _.-])(id|index|key|uuid)$|^(#|(s[lr]?\.? ?)?n[or]\.?|row|unnamed: 0.*)$)|[a-z]I[dD]$")
_YEARS = (1700, 2100)
_MEASUREMENT = r"[-+(]?\d\S*( \d\S*)*"  # such as 1h 20m, or 5'11
_LEAKS = 0.99


def role_of(cells: pd.Series, declared: Role | None, targets: Array, is_index: bool = False) -> Column:
    """Return a column's role: as declared, or else as its values show. If they leave it open, raise."""
    distinct, gaps = cells.nunique(), bool(cells.isna().any())
    if distinct + gaps <= 1:
        return Column(role="constant")
    role = declared or _shown_role(cells.dropna(), targets[cells.notna()], is_index)
    slots = {"category": min(distinct + gaps, MOST_SLOTS), "text": MOST_SLOTS}.get(role, 0)
    return Column(role=role, slots=slots, gaps=gaps and role != "identifier")


def _shown_role(values: pd.Series, targets: Array, is_index: bool) -> Role:
    if values.dtype.kind == "M":
        return "date"
    if values.dtype.kind not in "if":
        return _role_of_text(values)
    if (values % 1).any() or not (values.is_unique or is_index):
        return "number"
    return "identifier" if is_index or _KEY_NAME.search(str(values.name)) else _role_of_whole_numbers(values, targets)


def _role_of_whole_numbers(values: pd.Series, targets: Array) -> Role:
    """Decide whether a column of distinct whole numbers is an identifier or a measurement.

    They never repeat, so they may number the rows. A measurement such as a dose may count up just as well.
    """
    counts = len(values) > 1 and np.mean(np.diff(np.sort(values)) == 1) >= 0.75  # some rows may have gone
    in_order = values.is_monotonic_increasing or values.is_monotonic_decreasing
    by_value = targets[values.to_numpy().argsort()]
    if in_order and _are_sorted(by_value):
        if counts and not values.between(*_YEARS).all():
            return "identifier"
        if targets.dtype.kind == "i":
            reason = "only rises or falls, and the rows are sorted by class, so it gives the target away"
            raise _doubt(values, reason, "identifier", "number")
    if not counts or values.between(*_YEARS).all():
        return "number"
    if _follow_their_order(by_value):
        raise _doubt(values, "counts up as row numbers do, but the target depends on it", "number", "identifier")
    return "identifier"


def _are_sorted(targets: Array) -> bool:
    steps = np.diff(targets)
    if targets.dtype.kind == "i":  # one class after another
        return np.count_nonzero(steps) == len(np.unique(targets)) - 1
    return bool((steps >= 0).all() or (steps <= 0).all())


def _follow_their_order(targets: Array) -> bool:
    """Whether they have a trend, or neighbours are alike, by more than chance gives once in a thousand tables."""
    ranks = pd.Series(targets).rank()
    correlations = [ranks.corr(pd.Series(ranks.index)), ranks.autocorr()]
    return bool(np.abs(correlations).max() * np.sqrt(len(ranks)) > 3.5)


def _role_of_text(values: pd.Series) -> Role:
    distinct = values.drop_duplicates()
    if distinct.str.fullmatch(DATE_OR_VERSION).all():
        raise _doubt(values, "could hold dates or versions", "category", "date")
    if len(distinct) <= MOST_SLOTS:
        return "category"
    are_unique = len(distinct) > 0.95 * len(values)
    if distinct.str.fullmatch(r"[-+]?\d*\.\d+|[-+]?\d+").all() and distinct.str.contains(".", regex=False).any():
        raise _doubt(values, "is stored as text, but could hold quantities", "number", "category")
    is_key = _KEY_NAME.search(str(values.name)) or distinct.str.fullmatch(r"\d{16,}").any()
    if are_unique and not is_key and distinct.str.fullmatch(_MEASUREMENT).all():
        raise _doubt(values, "could name the rows, or hold quantities that have to be plain numbers", "identifier")
    if values.str.contains(" ").mean() > 0.5:
        return "text"
    return "identifier" if are_unique else "category"


def _doubt(values: pd.Series, reason: str, *roles: Role) -> UserError:
    name, example = values.name, str(values.iloc[0]).removesuffix(".0")
    return UserError(
        f"the column {name!r}, with values such as {example!r}, {reason}. Give it the role {' or '.join(roles)}, "
        f"as in `--column {name}={roles[0]}` or `columns: {{{name}: {roles[0]}}}`."
    )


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
            score = np.mean([np.mean(predicted[true == label] == label) for label in np.unique(true)])
        else:
            score = 1 - np.mean((predicted - true) ** 2) / (true.var() or np.nan)
        if score >= _LEAKS:
            found.append(name)
    return found
