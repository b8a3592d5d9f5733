"""Verdicts on scores that people already have."""

from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd

from nofluke.config.settings import located
from nofluke.data.tables.cells import as_cells, find_column, read_cells
from nofluke.data.tables.encoding import caseless
from nofluke.data.tables.values import Locale, typed
from nofluke.errors import UserError, unknown
from nofluke.stats.intervals import Scale, compare, overlap_of
from nofluke.stats.results import Comparison

_SEED_NAMES = ("seed", "replicate", "run", "fold", "split")


def verdict(
    scores: str | Path | pd.DataFrame | dict[str, Any],
    *,
    metric: str,
    reference: str,
    higher_is_better: bool,
    margin: float = 0.0,
    scale: Literal["difference", "ratio"] = "difference",
    design: Literal["fixed", "fresh", "resplit"] = "fixed",
    test_share: float | None = None,
    variant_column: str | None = None,
    seed_column: str | None = None,
) -> list[Comparison]:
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
            data, and "resplit" that each split one table anew.
        test_share: The share of the table that "resplit" kept for testing.
        variant_column: Unless it is "variant".
        seed_column: Unless it is "seed", "replicate", "run", "fold" or "split".

    >>> table = {"seed": [0, 1, 2], "old": [0.80, 0.82, 0.81], "new": [0.85, 0.88, 0.86]}
    >>> [each.verdict for each in verdict(table, metric="accuracy", reference="old", higher_is_better=True)]
    ['better']
    """
    for name, value, choices in (
        ("scale", scale, ["difference", "ratio"]),
        ("design", design, ["fixed", "fresh", "resplit"]),
    ):
        if value not in choices:
            raise unknown(name, value, choices)
    if (design == "resplit") != (test_share is not None) or not 0 < (0.5 if test_share is None else test_share) < 1:
        raise UserError("the design `resplit`, and no other, needs a test share between 0 and 1")
    if not 0 <= margin < np.inf:
        raise UserError(f"the margin should be a number from 0 up, not {margin}")
    if isinstance(scores, dict):  # its columns may differ in length
        scores = pd.DataFrame({name: pd.Series(list(column)) for name, column in scores.items()})
    cells = read_cells(Path(scores)) if isinstance(scores, str | Path) else as_cells(scores)
    with located(str(scores) if isinstance(scores, str | Path) else "scores"):
        by_variant = _by_variant(cells, metric, reference, variant_column, seed_column)
    reference = _alike(reference, list(by_variant))
    theirs = by_variant.pop(reference)
    if not by_variant:
        raise UserError(f"there is nothing to compare with {reference}")

    rule = Scale(higher_is_better=higher_is_better, ratio=scale == "ratio")
    overlap = overlap_of(test_share) if test_share else 0.0
    comparisons = []
    for name, ours in by_variant.items():
        paired = set(ours.index) == set(theirs.index)
        effect = compare(ours[theirs.index] if paired else ours, theirs, rule, margin, len(by_variant), overlap, paired)
        note = "" if paired else _unpaired({name: ours, reference: theirs})
        comparisons.append(
            Comparison(**dict(effect), variant=name, against=reference, metric=metric, family="reference", note=note)
        )
    return comparisons


def _alike(name: str, names: list[str]) -> str:
    alike = [each for each in names if each.casefold() == name.casefold()]
    if name not in names and len(alike) != 1:
        raise unknown("reference", name, names)
    return name if name in names else alike[0]


def _by_variant(
    cells: pd.DataFrame, metric: str, reference: str, variant_column: str | None, seed_column: str | None
) -> dict[str, pd.Series]:
    """Each variant's scores, indexed by seed."""
    names = list(cells.columns.str.casefold())
    seed = seed_column or next((name for name in _SEED_NAMES if name in names), None)
    seed = seed and find_column(cells, seed)
    wide = not variant_column and "variant" not in names and reference.casefold() in names
    if wide:
        scores = typed(cells.drop(columns=seed or []), Locale(), dict.fromkeys(cells, "f"))
        # A shorter column simply ends, but a gap inside one is a missing score.
        found = {name: scores[name].loc[: scores[name].last_valid_index()] for name in scores}
    else:
        column = find_column(cells, metric)
        scores = typed(cells[[column]], Locale(), {column: "f"})[column]
        variants = cells[find_column(cells, variant_column or "variant")].astype("string").fillna("")
        _refuse(variants.eq(""), "names no variant")
        _refuse(caseless(variants).duplicated() & ~variants.duplicated(), "spells a variant in another letter case")
        found = {str(name): own for name, own in scores.groupby(variants, sort=False)}

    for name, own in found.items():
        _refuse(
            own.isna(),
            f"has no score for {name}. Fill it in, with the worst score if the run failed, or delete the row",
        )
        if seed:
            seeds = (
                cells.loc[own.index, seed].astype("string").fillna("").str.replace(r"^(\d+)[.,]0+$", r"\1", regex=True)
            )
            _refuse(seeds.eq(""), f"has no {seed}")
            _refuse(seeds.duplicated(), f"repeats a {seed} of {name}. Keep one row for each")
            found[name] = own.set_axis(seeds)
        else:  # nothing says that any two scores belong together
            found[name] = own.set_axis(pd.Index([f"{name} {line}" for line in own.index]))
    return found


def _refuse(faulty: pd.Series, problem: str) -> None:
    if faulty.any():
        raise UserError(f"line {faulty.idxmax()} {problem}")


def _unpaired(pair: dict[str, pd.Series]) -> str:
    seeds = {seed for own in pair.values() for seed in own.index}
    if len(seeds) == sum(map(len, pair.values())):
        return "they share no seeds, so this is Welch's unpaired test"
    lacking = {name: sorted(seeds - set(own.index)) for name, own in pair.items()}
    gaps = "; ".join(f"{name} lacks seed {', '.join(missing[:10])}" for name, missing in lacking.items() if missing)
    return f"the seeds do not match ({gaps}), so this is Welch's unpaired test on all the scores"
