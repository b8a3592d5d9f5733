"""Read each variant's scores from a table, as people export them."""

import re
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from nofluke.data.tables.cells import find_column
from nofluke.data.tables.encoding import caseless
from nofluke.data.tables.totals import SUMMARY
from nofluke.data.tables.values import NUMBERS, Locale, read_columns, typed
from nofluke.errors import UserError

SEED_NAMES = ("seed", "replicate", "run", "fold", "split")
_TASK_NAME = re.compile(r"(data[ _]?set|task|benchmark|problem|env|environment|game|corpus)([ _](name|id))?")
_FOLD_NAME = re.compile(r"((cv|k|outer|test)[ _-]?)?folds?[ _.-]?(id|idx|index|number|num|n[or]\.?|#)?")
_INDEX_NAME = re.compile(r"column_1|unnamed: 0|index|id|#|repeat|repetition|trial|\w+[ _]seed|random[ _]state")


@dataclass(frozen=True)
class Columns:
    """Their names, where people have given them."""

    metric: str
    reference: str
    variant: str | None = None
    seed: str | None = None
    task: str | None = None


@dataclass
class ExistingScores:
    rows: pd.DataFrame  # by line: variant, task, seed and score. A task or a seed is empty where there is none
    folds: int = 0  # of a cross-validation
    notes: list[str] = field(default_factory=list)


def read_scores(cells: pd.DataFrame, given: Columns, locale: Locale) -> ExistingScores:
    cells, given = _folds_down(cells, given)
    names = {name.casefold(): name for name in cells}
    task = given.task and find_column(cells, given.task)
    fold = next((name for key, name in names.items() if _FOLD_NAME.fullmatch(key)), None)
    seed = find_column(cells, given.seed) if given.seed else next((names[n] for n in SEED_NAMES if n in names), None)
    wide = not given.variant and "variant" not in names and given.reference.casefold() in names
    variant = None if wide else find_column(cells, given.variant or "variant")
    indexes = [name for name in cells if wide and _is_index(cells[name], given.reference) and name != task]
    pairing = list(dict.fromkeys(filter(None, [seed, fold]))) or indexes[:1]

    summaries = _summary_rows(cells, [*pairing, *indexes, *filter(None, [task])], variant)
    notes = [f"line {line} is a summary of the others, and was left out" for line in cells.index[summaries]]
    cells = cells[~summaries]
    pairing = [name for name in pairing if name not in indexes or _text(cells[name]).ne("").any()]
    fold = fold or next((name for name in pairing if _text(cells[name]).str.match(r"(?i)fold\W?_?\d").all()), None)
    if not task:
        _refuse_named_tasks(cells.drop(columns=[*pairing, *filter(None, [variant])]))
    if variant:
        rows = _long(cells, find_column(cells, given.metric), variant, locale)
    else:
        labels = {*pairing, *indexes, task, *(name for name in cells if _is_summary_column(name, given.reference))}
        rows = _wide(cells[[name for name in cells if name not in labels]], locale, labelled=bool(pairing or task))

    for name in [*pairing, *filter(None, [task])]:
        _refuse(_text(cells[name])[rows.index].eq(""), f"has no {name}")
    for name in pairing:
        numbered = _text(cells[name]).str.contains(r"\d")
        _refuse(
            ~numbered & (numbered.mean() > 0.5), f"has a word for its {name}. Number it, or delete it if it is no run"
        )
    rows["task"] = _text(cells[task])[rows.index].to_numpy() if task else ""
    rows["seed"] = ["/".join(each) for each in cells[pairing].apply(_text).loc[rows.index].to_numpy()]
    repeats = rows.duplicated(["variant", "task", "seed"])
    if variant and not task and repeats.any():
        _refuse_hidden_tasks(cells.drop(columns=[*pairing, variant]), rows)
    if pairing and repeats.any():
        what = f"{' and '.join(pairing)} of {rows['variant'][repeats].iloc[0]}"
        _refuse(repeats, f"repeats a {what}. Keep one row for each, or name a column of data sets with --task-column")
    return ExistingScores(rows, _text(cells[fold]).nunique() if fold else 0, notes)


def _folds_down(cells: pd.DataFrame, given: Columns) -> tuple[pd.DataFrame, Columns]:
    """scikit-learn's `cv_results_` has a column for each fold, such as `split0_test_score`."""
    pattern = rf"split\d+_(test_)?{re.escape(given.metric.removeprefix('mean_'))}"
    folds = [name for name in cells if re.fullmatch(pattern, name, re.IGNORECASE)]
    if len(folds) < 2:
        return cells, given
    variant = find_column(cells, given.variant or ("variant" if "variant" in cells else "params"))
    kept = [name for name in cells if name == variant or name == given.task or _TASK_NAME.fullmatch(name.casefold())]
    long = cells.melt(kept, folds, "fold", "score", ignore_index=False)
    return long.reset_index(drop=True).rename(index=lambda n: n + 1), Columns(
        "score", given.reference, variant, None, given.task
    )


def _long(cells: pd.DataFrame, metric: str, variant: str, locale: Locale) -> pd.DataFrame:
    variants = cells[variant].astype("string").fillna("")
    _refuse(variants.eq(""), "names no variant")
    _refuse(caseless(variants).duplicated() & ~variants.duplicated(), "spells a variant in another letter case")
    return _complete(
        pd.DataFrame({"variant": variants, "score": typed(cells[[metric]], locale, {metric: NUMBERS})[metric]})
    )


def _wide(cells: pd.DataFrame, locale: Locale, labelled: bool) -> pd.DataFrame:
    scores, readings = read_columns(cells, locale, dict.fromkeys(cells, NUMBERS))
    units = {(each.sign or "") + (each.unit or ""): name for name, each in readings.items()}
    if len(units) > 1:
        found = " and ".join(f"{name!r} is in {unit or 'plain numbers'}" for unit, name in units.items())
        raise UserError(f"{found}. Convert them to one unit")
    above, last = scores.iloc[:-1], scores.iloc[-1]
    for summary, least_rows in ((above.sum(), 2), (above.mean(), 4)):
        if not labelled and len(above) >= least_rows and above.std().all() and np.allclose(last, summary, 1e-4, 0):
            raise UserError(f"line {last.name} looks like a summary of the others. Delete it, or add a seed column")
    # Without seeds, a shorter column simply ends. Any other gap is a missing score.
    ends = {name: None if labelled else _text(cells[name]).replace("", None).last_valid_index() for name in cells}
    columns = {name: scores[name].loc[: ends[name]] for name in scores}
    return _complete(pd.concat(pd.DataFrame({"variant": name, "score": own}) for name, own in columns.items()))


def _complete(rows: pd.DataFrame) -> pd.DataFrame:
    for name, own in rows.groupby("variant", sort=False)["score"]:
        advice = "Fill it in, with the worst score if the run failed, or delete the row"
        _refuse(own.isna(), f"has no score for {name}. {advice}")
    return rows


def _is_index(column: pd.Series, reference: str) -> bool:
    """In a wide table: one with no name of its own, or one that merely counts the rows."""
    name, text = str(column.name).casefold(), _text(column)
    counted = text[text.ne("") & ~text.str.fullmatch(SUMMARY, case=False)].tolist()
    firsts = [0, 1, *(int(each) for each in counted[:1] if each.isdecimal() and len(counted) >= 5)]
    counts = any(counted == [str(n) for n in range(first, first + len(counted))] for first in firsts)
    return name != reference.casefold() and bool(_INDEX_NAME.fullmatch(name) or (counts and len(counted) != 1))


def _is_summary_column(name: str, reference: str) -> bool:
    return name.casefold() != reference.casefold() and name.casefold() in ("total", "diff", "difference", "delta")


def _summary_rows(cells: pd.DataFrame, labels: list[str], variant: str | None) -> pd.Series:
    """A variant may be called `mean`, but it then has more than one row."""
    found = pd.Series(False, cells.index)
    for name in labels:
        found |= _text(cells[name]).str.fullmatch(SUMMARY, case=False)
    if variant:
        found |= _text(cells[variant]).str.fullmatch(SUMMARY, case=False) & ~cells[variant].duplicated(keep=False)
    return found.astype(bool)


def _refuse_named_tasks(others: pd.DataFrame) -> None:
    for name in others:
        if _TASK_NAME.fullmatch(name.casefold()) and _text(others[name]).replace("", None).nunique() > 1:
            raise _needs_task_column(name)


def _refuse_hidden_tasks(others: pd.DataFrame, rows: pd.DataFrame) -> None:
    """Whatever its name, a column whose few values explain most of the spread of each variant's scores."""
    spread = rows["score"] - rows.groupby("variant")["score"].transform("mean")
    for name in others:
        labels = _text(others[name])
        table = pd.crosstab(labels, rows["variant"])
        within = spread - spread.groupby(labels).transform("mean")
        if len(table) > 1 and (table > 1).all(axis=None) and (within**2).sum() < 0.2 * (spread**2).sum():
            raise _needs_task_column(name)


def _needs_task_column(name: str) -> UserError:
    return UserError(
        f"the column {name!r} shows that these scores come from several tasks, so they are not independent runs. "
        f"Judge them by task, with --task-column {name}, or keep the rows of one"
    )


def _text(column: pd.Series) -> pd.Series:
    return column.astype("string").fillna("").str.replace(r"^(\d+)[.,]0+$", r"\1", regex=True)


def _refuse(faulty: pd.Series, problem: str) -> None:
    if faulty.any():
        raise UserError(f"line {faulty.idxmax()} {problem}")
