"""Verdicts on scores that people already have."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd

from nofluke.config.settings import located
from nofluke.data.rows import Design
from nofluke.data.tables.columns.values import Locale
from nofluke.data.tables.reading.cells import as_cells, read_cells
from nofluke.errors import UserError, unknown
from nofluke.stats.intervals import Scale, compare
from nofluke.stats.results import Comparison
from nofluke.stats.sampling import INDEPENDENT, Dependence
from nofluke.stats.score_tables.columns import Names
from nofluke.stats.score_tables.reading import ExistingScores, read_scores
from nofluke.stats.score_tables.steps import Step
from nofluke.stats.score_tables.unfinished import Unfinished


class ExistingComparison(Comparison):
    design: Design  # as given, or as the table showed
    table_notes: list[str]  # on how the table was read


def verdict(
    scores: str | Path | pd.DataFrame | dict[str, Any],
    *,
    metric: str,
    reference: str,
    higher_is_better: bool,
    margin: float = 0.0,
    scale: Literal["difference", "ratio"] = "difference",
    design: Literal["fixed", "fresh", "resplit"] | None = None,
    test_share: float | None = None,
    variants: Sequence[str] = (),
    variant_column: str | None = None,
    seed_column: str | None = None,
    task_column: str | None = None,
    step_column: str | None = None,
    step: Step | None = None,
    unfinished: Unfinished | None = None,
    decimal: Literal[".", ","] | None = None,
) -> list[ExistingComparison]:
    """Compare every variant with the reference, as one Bonferroni-corrected family.

    Variants that have the same seeds are paired, and others get Welch's test.

    Args:
        scores: A file, a DataFrame or a dict of columns. A long table has columns for the variant, the
            seed and the metric; a wide one has a column for each variant.
        metric: The column of scores, or their name in a wide table.
        reference: The variant that the others are compared with.
        higher_is_better: Which way is better.
        margin: A change this small does not matter. For ratios it is a share.
        scale: "ratio" suits losses.
        design: With "fixed" a verdict holds for that data alone. "fresh" says that each seed drew new
            data, and "resplit" that each split one table anew. It is "resplit" for folds, and otherwise "fixed".
        test_share: The share of the table that "resplit" kept for testing. For k folds it is 1/k.
        variants: The only ones to compare. In a wide table, they are the columns that hold scores.
        variant_column: Unless it is "variant", or the only one that has the reference among its values.
        seed_column: Unless it is "seed", "replicate", "run", "fold" or "split".
        task_column: Where the scores come from several data sets, the column that names them. Each then counts once.
        step_column: Where a run has a row for each step, and that column has no name such as "step" or "epoch".
        step: Which of a run's steps gives its score: "last", "mean" or a step's number.
        unfinished: Whether to "skip" or to "score" the runs that were pruned, crashed or are still going.
        decimal: The decimal mark, if the file leaves it open.

    >>> table = {"seed": [0, 1, 2], "old": [0.80, 0.82, 0.81], "new": [0.85, 0.88, 0.865]}
    >>> [each.verdict for each in verdict(table, metric="accuracy", reference="old", higher_is_better=True)]
    ['better']
    """
    if scale not in ("difference", "ratio"):
        raise unknown("scale", scale, ["difference", "ratio"])
    if not 0 <= margin < np.inf:
        raise UserError(f"the margin should be a number from 0 up, not {margin}")
    if unfinished not in (None, "skip", "score"):
        raise unknown("choice for unfinished runs", unfinished, ["skip", "score"])
    if isinstance(step, str) and step not in ("last", "mean"):
        raise unknown("step", step, ["last", "mean", "a step's number"])
    variants = variants.split(",") if isinstance(variants, str) else list(map(str, variants))
    names = Names(metric, reference, variants, variant_column, seed_column, task_column, step_column)
    cells = _cells(scores)
    with located(str(scores) if isinstance(scores, str | Path) else "scores"):
        table = read_scores(cells, names, Locale(decimal), step, unfinished)
    rule = Scale(higher_is_better=higher_is_better, ratio=scale == "ratio").in_units_of(table.rows["score"])
    found_design, dependence = ("tasks", INDEPENDENT) if task_column else _design(table, design, test_share)
    by_variant = _by_task(table.rows, rule) if task_column else _by_seed(table.rows)
    reference = _alike(reference, list(by_variant))
    theirs = by_variant.pop(reference)
    if not by_variant:
        raise UserError(f"there is nothing to compare with {reference}")

    comparisons = []
    for name, ours in by_variant.items():
        paired = set(ours.index) == set(theirs.index)
        effect = compare(
            ours[theirs.index] if paired else ours, theirs, rule, margin, len(by_variant), dependence, paired
        )
        note = "" if paired else _unpaired({name: ours, reference: theirs})
        about = {"variant": name, "against": reference, "metric": metric, "family": "reference", "note": note}
        comparisons.append(ExistingComparison(**dict(effect), **about, design=found_design, table_notes=table.notes))
    return comparisons


def _cells(scores: str | Path | pd.DataFrame | dict[str, Any]) -> pd.DataFrame:
    if isinstance(scores, str | Path):
        return read_cells(Path(scores))
    if isinstance(scores, dict):  # its columns may differ in length
        return as_cells(pd.DataFrame({name: pd.Series(list(column)) for name, column in scores.items()}))
    names_rows = scores.index.names == [None] and pd.api.types.is_string_dtype(scores.index)
    return as_cells(scores.rename_axis("index") if names_rows else scores)


def _design(table: ExistingScores, given: Design | None, test_share: float | None) -> tuple[Design, Dependence]:
    design = given or ("resplit" if table.folds > 1 else "fixed")
    if design not in ("fixed", "fresh", "resplit"):
        raise unknown("design", design, ["fixed", "fresh", "resplit"])
    if design == "resplit" and test_share is None and table.folds > 1:
        test_share = 1 / table.folds
        table.notes.append(f"the folds are taken as {table.folds}-fold cross-validation; --test-share says otherwise")
    if (design == "resplit") != (test_share is not None) or not 0 < (0.5 if test_share is None else test_share) < 1:
        raise UserError("the design `resplit`, and no other, needs a test share between 0 and 1")
    return design, Dependence.of_splits(test_share or 0.0)


def _by_seed(rows: pd.DataFrame) -> dict[str, pd.Series]:
    """Without seeds, nothing says that any two scores belong together."""
    own_names = [f"row {number}" for number in range(len(rows))]
    indexed = rows.set_axis(rows["seed"] if rows["seed"].any() else own_names)
    return {str(name): own for name, own in indexed.groupby("variant", sort=False)["score"]}


def _by_task(rows: pd.DataFrame, scale: Scale) -> dict[str, pd.Series]:
    """Each variant's mean on each task, which for a ratio is a geometric one."""
    transformed = rows.assign(score=scale.transform(rows["score"].to_numpy(dtype=float)))
    means = transformed.pivot_table("score", "task", "variant", sort=False)
    for name in means.columns[means.isna().any()]:
        lacking = ", ".join(means.index[means[name].isna()])
        raise UserError(f"{name} has no score on {lacking}. Add it, or delete the rows of that task")
    return {str(name): own for name, own in (means.map(np.exp) if scale.ratio else means).items()}


def _alike(name: str, names: list[str]) -> str:
    alike = [each for each in names if each.casefold() == name.casefold()]
    if name not in names and len(alike) != 1:
        raise unknown("reference", name, names)
    return name if name in names else alike[0]


def _unpaired(pair: dict[str, pd.Series]) -> str:
    seeds = {seed for own in pair.values() for seed in own.index}
    if len(seeds) == sum(map(len, pair.values())):
        return "they share no seeds, so this is Welch's unpaired test"
    lacking = {name: sorted(seeds - set(own.index)) for name, own in pair.items()}
    gaps = "; ".join(f"{name} lacks seed {', '.join(missing[:10])}" for name, missing in lacking.items() if missing)
    return f"the seeds do not match ({gaps}), so this is Welch's unpaired test on all the scores"
