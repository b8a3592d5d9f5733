"""Which column of a table of scores holds what."""

from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from nofluke.data.tables.reading.cells import find_column
from nofluke.errors import UserError
from nofluke.stats.score_tables.labels import FOLD_NAME, SEED_NAMES, as_text
from nofluke.stats.score_tables.steps import STEP_NAME
from nofluke.stats.score_tables.wide import is_index


@dataclass(frozen=True)
class Names:
    """As the user gave them."""

    metric: str
    reference: str
    variants: Sequence[str] = ()
    variant_column: str | None = None
    seed_column: str | None = None
    task_column: str | None = None
    step_column: str | None = None


@dataclass(frozen=True)
class Columns:
    variant: str | None  # a wide table has none
    seed: str | None
    fold: str | None
    task: str | None
    step: str | None
    indexes: list[str]  # of a wide table
    scores: list[str]  # those that were named: the metric's, or in a wide table the variants'

    @property
    def labels(self) -> list[str]:
        return list(filter(None, [self.variant, self.seed, self.fold, self.task, self.step, *self.indexes]))

    @property
    def pairing(self) -> list[str]:
        return list(dict.fromkeys(filter(None, [self.seed, self.fold]))) or self.indexes[:1]


def find_columns(cells: pd.DataFrame, given: Names) -> Columns:
    """Those that the user named, and otherwise those that have the usual names."""
    variant, seed, task, step = (
        name and find_column(cells, name)
        for name in (given.variant_column, given.seed_column, given.task_column, given.step_column)
    )
    titles = {name.casefold(): name for name in cells}
    is_wide = not variant and "variant" not in titles and given.reference.casefold() in titles
    if is_wide:
        scores = list(dict.fromkeys(find_column(cells, name) for name in (given.reference, *given.variants)))
    else:
        variant = variant or titles.get("variant") or _holding(cells, given.reference)
        scores = [name for title, name in titles.items() if title == given.metric.casefold()]

    free = {title: name for title, name in titles.items() if name not in (variant, task, step, *scores)}
    fold = next((name for title, name in free.items() if FOLD_NAME.fullmatch(title)), None)
    seed = seed or next((free[title] for title in SEED_NAMES if title in free), None)
    free = {title: name for title, name in free.items() if name not in (seed, fold)}
    counters = [name for title, name in free.items() if STEP_NAME.fullmatch(title) and _counts(cells[name])]
    step = step or max(counters, key=lambda name: cells[name].nunique(), default=None)
    indexes = [name for name in free.values() if is_wide and name != step and is_index(cells[name])]
    return Columns(variant, seed, fold, task, step, indexes, scores)


def _holding(cells: pd.DataFrame, reference: str) -> str:
    """The one column that has the reference among its values."""
    found = [name for name in cells if as_text(cells[name]).str.casefold().eq(reference.casefold()).any()]
    if len(found) != 1:
        raise UserError(
            f"no column is named 'variant', and {len(found) or 'none'} have the reference {reference!r} as their name "
            f"or a value. Give --variant-column, which may be any of: {', '.join(cells.columns)}"
        )
    return found[0]


def _counts(column: pd.Series) -> bool:
    return pd.to_numeric(as_text(column), errors="coerce").nunique() > 1
