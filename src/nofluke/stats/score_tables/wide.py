"""Tables with a column for each variant, and those with a column for each seed."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from nofluke.data.tables.columns.values import NUMBERS, Locale, read_columns
from nofluke.data.tables.reading.layout import MISSING
from nofluke.data.tables.reading.totals import SUMMARY
from nofluke.errors import UserError
from nofluke.stats.score_tables.labels import NUMBERED_RUN, as_text
from nofluke.stats.score_tables.steps import STEP_NAME

_INDEX_NAME = re.compile(r"column_1|unnamed: 0|index|id|#|repeat|repetition|trial|\w+[ _]seed|random[ _]state")
_DERIVED = ("total", "diff", "difference", "delta")
_NO_SCORE = re.compile(
    r"(.*[ _(.-])?(mean|average|avg|median|min|max|std|stdev|sd|se|sem|stderr|var|ci|rank|gain|gap|improvement|ratio"
    r"|diff|delta|p|pvalue|time|runtime|seconds|duration|params|memory|lr|rate|decay|dropout|momentum|size|count"
    r"|threshold|fraction|share)\)?"
    r"|(n|num|p)[ _-].*|best|oracle"
)
_METRICS = {"acc", "accuracy", "loss", "error", "f1", "auc", "auroc", "precision", "recall", "mse", "rmse", "mae", "r2"}
_MOST_APART = 5  # times, between the typical scores of variants that need no naming


def is_index(column: pd.Series) -> bool:
    """One with no name of its own, or one that merely counts the rows."""
    text = as_text(column)
    counted = text[text.ne("") & ~text.str.fullmatch(SUMMARY, case=False)].tolist()
    firsts = [0, 1, *(int(cell) for cell in counted[:1] if cell.isdecimal() and len(counted) >= 5)]
    counts = len(counted) > 1 and any(
        counted == [str(n) for n in range(first, first + len(counted))] for first in firsts
    )
    return counts or bool(_INDEX_NAME.fullmatch(str(column.name).casefold()))


def is_text(column: pd.Series) -> bool:
    """Whether it has words, and nothing that could be a score."""
    text = as_text(column)
    text = text[~text.str.lower().isin(MISSING)]
    return len(text) > 0 and not text.str.match(r"[^\w]*\d|[-+]?inf", case=False).any()


def variant_columns(cells: pd.DataFrame, reference: str, metric: str, locale: Locale, notes: list[str]) -> list[str]:
    """Where the user has not named them. If one might hold anything else than a variant's scores, they are asked."""
    others = [name for name in cells if name != reference and (is_text(cells[name]) or name.casefold() in _DERIVED)]
    if others:
        notes.append(f"these columns hold no variant's scores, and were left out: {', '.join(others)}")
    unread = [name for name in cells if name not in (reference, *others) and not _has_numbers(cells[name])]
    scores = read_columns(cells.drop(columns=others + unread), locale, dict.fromkeys(cells, NUMBERS))[0]
    doubts = {name: _doubt(scores, name, reference, metric) for name in scores if name != reference}
    doubts |= dict.fromkeys(unread, "it has no numbers")
    for name, reason in doubts.items():
        if reason:
            sure = [reference, *(other for other in doubts if not doubts[other])]
            raise UserError(
                f"the column {name!r} may not hold a variant's {metric}, since {reason}. Name the columns that do, "
                f"as in --variants {','.join(sure if len(sure) > 1 else [reference, name])}"
            )
    return list(scores)


def _has_numbers(column: pd.Series) -> bool:
    """Dates and hashes of commits have digits, but are none."""
    return bool(as_text(column).str.fullmatch(r"\W*\d[\d.,' ]*([eE][-+]?\d+)?\D*").any())


def _doubt(scores: pd.DataFrame, name: str, reference: str, metric: str) -> str | None:
    own, theirs, title = scores[name].dropna(), scores[reference].dropna(), name.casefold()
    if _NO_SCORE.fullmatch(title) or (metric.casefold() in _words(reference) and metric.casefold() not in _words(name)):
        return "its name suggests another quantity"
    if scores.shape[1] > 2 and _METRICS.intersection(_words(name)) - {*_words(metric), *_words(reference)}:
        return "its name suggests another metric"
    if scores.shape[1] == 2 or theirs.empty:
        return None
    if (theirs % 1).any() and not (own % 1).any():
        return "it has only whole numbers"
    if own.nunique() == 1 < theirs.nunique():
        return "it never varies"
    small, large = sorted([own.abs().median(), theirs.abs().median()])
    if large > _MOST_APART * small or (theirs.between(0, 1).all() and own.gt(1).all()):
        return f"its values are far from those of {reference!r}"
    return None


def _words(name: str) -> list[str]:
    return re.split(r"[\W_]+", name.casefold())


def stacked(cells: pd.DataFrame, locale: Locale, labelled: bool) -> pd.DataFrame:
    """A row for each score of each column, by its line."""
    scores, readings = read_columns(cells, locale, dict.fromkeys(cells, NUMBERS))
    units = {(reading.sign or "") + (reading.unit or ""): name for name, reading in readings.items()}
    if len(units) > 1:
        found = " and ".join(f"{name!r} is in {unit or 'plain numbers'}" for unit, name in units.items())
        raise UserError(f"{found}. Convert them to one unit, or name the columns of scores with --variants")
    above, last = scores.iloc[:-1], scores.iloc[-1]
    for summary, least_rows in ((above.sum(), 2), (above.mean(), 4)):
        if not labelled and len(above) >= least_rows and above.std().all() and np.allclose(last, summary, 1e-4, 0):
            raise UserError(f"line {last.name} looks like a summary of the others. Delete it, or add a seed column")
    # Without seeds, a shorter column simply ends. Any other gap is a missing score.
    ends = {name: None if labelled else as_text(cells[name]).replace("", None).last_valid_index() for name in cells}
    return pd.concat(pd.DataFrame({"variant": name, "score": scores[name].loc[: ends[name]]}) for name in scores)


def runs_across(names: Sequence[str], metric: str) -> tuple[str, list[str]]:
    """Columns such as `seed_0` or scikit-learn's `split0_test_score`, and whether they are seeds, folds or steps."""
    own = re.escape(metric.casefold().removeprefix("mean_"))
    titles = {name: re.sub(rf"^{own}[ _-]|[ _-](test_)?{own}$", "", name.casefold()) for name in names}
    if metric.casefold() in map(str.casefold, names):  # which then counts, unless they are its parts
        titles = {name: title for name, title in titles.items() if title != name.casefold()}
    steps = [name for name, title in titles.items() if re.fullmatch(rf"{STEP_NAME.pattern}[ _=-]*\d+", title)]
    runs = [name for name, title in titles.items() if re.fullmatch(NUMBERED_RUN, title)]
    if len(steps) > 1:
        return "step", steps
    kind = "fold" if all(titles[name].startswith(("fold", "split")) for name in runs) else "seed"
    return (kind, runs) if len(runs) > 1 else ("", [])
