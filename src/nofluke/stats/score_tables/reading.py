"""From a table's cells to a row for each run's score."""

from dataclasses import dataclass, field, replace

import pandas as pd

from nofluke.data.tables.columns.encoding import caseless
from nofluke.data.tables.columns.values import NUMBERS, Locale, typed
from nofluke.data.tables.reading.cells import find_column
from nofluke.data.tables.reading.totals import SUMMARY
from nofluke.errors import UserError, unknown
from nofluke.stats.score_tables import steps, tasks, wide
from nofluke.stats.score_tables.columns import Columns, Names, find_columns
from nofluke.stats.score_tables.labels import as_text, refuse_lines
from nofluke.stats.score_tables.steps import Step
from nofluke.stats.score_tables.unfinished import Unfinished, finished_rows, status_columns


@dataclass
class ExistingScores:
    rows: pd.DataFrame  # by line: variant, task, seed and score. A task or a seed is empty where there is none
    folds: int = 0  # of a cross-validation
    notes: list[str] = field(default_factory=list)


def read_scores(
    cells: pd.DataFrame, given: Names, locale: Locale, step: Step | None, unfinished: Unfinished | None
) -> ExistingScores:
    columns = find_columns(cells, given)
    summaries = _summary_rows(cells, columns)
    notes = [f"line {line} is a summary of the others, and was left out" for line in cells.index[summaries]]
    cells = cells[~summaries]
    if columns.variant and given.variants:
        cells = _of_variants(cells, columns.variant, [given.reference, *given.variants])
    statuses = status_columns(cells.drop(columns=[*columns.labels, *columns.scores]))
    cells = finished_rows(cells, statuses, unfinished, notes).drop(columns=list(statuses))
    empty = [name for name in columns.indexes if as_text(cells[name]).eq("").all()]
    cells, columns = cells.drop(columns=empty), replace(columns, indexes=[n for n in columns.indexes if n not in empty])
    others = cells.drop(columns=[*columns.labels, *columns.scores])
    if not columns.task:
        tasks.refuse_named_tasks(others)

    if columns.step and step is None and (given.step_column or _are_steps(cells, columns)):
        raise UserError(
            f"by the column {columns.step!r}, the rows are steps of runs, and steps are not runs. "
            f"{steps.ASK_FOR_STEP}. If each row is a run after all, give it a seed"
        )

    rows = _long(cells, columns, given, locale) if columns.variant else _wide(cells, columns, given, locale, notes)
    rows = _labelled(rows, cells, columns, locale)
    if step is not None:
        if "step" not in rows:
            raise UserError("--step needs a column of steps, so name it with --step-column")
        refuse_lines(rows["step"].isna(), f"has no {columns.step}")
        rows = steps.one_score_for_each_run(rows, step, notes)
    elif "step" in rows and not columns.step:
        raise UserError(f"the columns are steps of runs, and steps are not runs. {steps.ASK_FOR_STEP}")
    elif not (columns.variant or columns.seed or columns.fold or columns.task):
        steps.refuse_curves(rows)
    _check_runs(rows, others, columns)
    return ExistingScores(rows, rows["fold"].nunique() if "fold" in rows else 0, notes)


def _are_steps(cells: pd.DataFrame, columns: Columns) -> bool:
    runs = [as_text(cells[name]) for name in (columns.variant, columns.task, columns.seed, columns.fold) if name]
    counts = pd.to_numeric(as_text(cells[columns.step]), errors="coerce").dropna()
    by_run = [own.to_numpy() for _, own in counts.groupby(runs or pd.Series(0, counts.index))]
    return steps.are_curves(by_run, has_seeds=bool(columns.seed or columns.fold))


def _long(cells: pd.DataFrame, columns: Columns, given: Names, locale: Locale) -> pd.DataFrame:
    """The scores are in the metric's column, or in one for each seed, fold or step."""
    variants = cells[columns.variant].astype("string").fillna("")
    refuse_lines(variants.eq(""), "names no variant")
    refuse_lines(caseless(variants).duplicated() & ~variants.duplicated(), "spells a variant in another letter case")
    kind, across = wide.runs_across([name for name in cells if name not in columns.labels], given.metric)
    if across:
        rows = wide.stacked(cells[across], locale, labelled=True).rename(columns={"variant": kind})
        if kind == "step":
            rows["step"] = rows["step"].str.extract(r"(\d+)\D*$", expand=False).astype(float)
    else:
        metric = find_column(cells, given.metric)
        rows = typed(cells[[metric]], locale, {metric: NUMBERS}).set_axis(["score"], axis=1)
    return rows.assign(variant=variants[rows.index].to_numpy())


def _wide(cells: pd.DataFrame, columns: Columns, given: Names, locale: Locale, notes: list[str]) -> pd.DataFrame:
    unlabelled = cells.drop(columns=columns.labels)
    if not (columns.task or columns.seed or columns.fold or columns.step):
        names = [name for name in cells if name not in columns.scores and wide.is_text(cells[name])]
        tasks.refuse_named_rows(cells[list(dict.fromkeys([*columns.indexes[:1], *names]))])
    variants = columns.scores
    if not given.variants:
        variants = wide.variant_columns(unlabelled, columns.scores[0], given.metric, locale, notes)
    return wide.stacked(cells[variants], locale, labelled=bool(columns.labels))


def _labelled(rows: pd.DataFrame, cells: pd.DataFrame, columns: Columns, locale: Locale) -> pd.DataFrame:
    """With each score's task and seed, and any fold and step."""
    # An index beside steps numbers the steps.
    pairing = [name for name in columns.pairing if not (columns.step and name in columns.indexes)]
    for name in [*pairing, *filter(None, [columns.task])]:
        refuse_lines(as_text(cells[name])[rows.index].eq(""), f"has no {name}")
    for name in pairing:
        numbered = as_text(cells[name]).str.contains(r"\d")
        problem = f"has a word for its {name}. Number it, or delete it if it is no run"
        refuse_lines(~numbered & (numbered.mean() > 0.5), problem)

    def of_rows(name: str) -> list[str]:
        return as_text(cells[name])[rows.index].tolist()

    keys = [*map(of_rows, pairing), *(rows[kind].tolist() for kind in ("seed", "fold") if kind in rows)]
    rows = rows.assign(
        task=of_rows(columns.task) if columns.task else "",
        seed=["/".join(parts) for parts in zip(*keys, strict=True)] if keys else "",
    )
    named_folds = (name for name in pairing if as_text(cells[name]).str.match(r"(?i)fold\W?_?\d").all())
    if fold := columns.fold or next(named_folds, None):
        rows["fold"] = of_rows(fold)
    if columns.step and "step" not in rows:
        rows["step"] = typed(cells[[columns.step]], locale, {columns.step: NUMBERS})[columns.step][rows.index].tolist()
    return rows


def _check_runs(rows: pd.DataFrame, others: pd.DataFrame, columns: Columns) -> None:
    for name, scores in rows.groupby("variant", sort=False)["score"]:
        advice = "Fill it in, with the worst score if the run failed, or delete the row"
        refuse_lines(scores.isna(), f"has no score for {name}. {advice}")
    repeats = rows.duplicated(["variant", "task", "seed"])
    if repeats.any() and not columns.task:
        tasks.refuse_hidden_tasks(others if columns.variant else others.loc[:, others.apply(wide.is_text)], rows)
    if repeats.any() and rows["seed"].any():
        what = f"{' and '.join(columns.pairing) or 'seed'} of {rows['variant'][repeats].iloc[0]}"
        remedy = (
            "Keep one row for each, or name a column of data sets with --task-column, or of steps with --step-column"
        )
        refuse_lines(repeats, f"repeats a {what}. {remedy}")


def _of_variants(cells: pd.DataFrame, column: str, wanted: list[str]) -> pd.DataFrame:
    names = cells[column].astype("string").fillna("")
    for name in wanted:
        if not names.str.casefold().eq(name.casefold()).any():
            raise unknown("variant", name, names.unique())
    return cells[names.str.casefold().isin([name.casefold() for name in wanted])]


def _summary_rows(cells: pd.DataFrame, columns: Columns) -> pd.Series:
    """A variant may be called `mean`, but it then has more than one row."""
    found = pd.Series(False, cells.index)
    texts = [name for name in cells if not columns.variant and wide.is_text(cells[name])]
    for name in [*columns.labels, *texts]:
        is_summary = as_text(cells[name]).str.fullmatch(SUMMARY, case=False)
        found |= is_summary & ~cells[name].duplicated(keep=False) if name in (columns.variant, *texts) else is_summary
    return found.astype(bool)
