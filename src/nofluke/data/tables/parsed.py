"""A table's cells, as the inputs, targets and splits that its settings ask for."""

from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from nofluke.config.settings import located
from nofluke.data import splits
from nofluke.data.rows import Array, Column, Design, TaskMetadata, check_size, counts_like_classes
from nofluke.data.tables import repeats
from nofluke.data.tables.cells import find_column
from nofluke.data.tables.columns import USED, leakage, role_of, saved_indexes, treatment
from nofluke.data.tables.layout import MISSING
from nofluke.data.tables.settings import TableSettings
from nofluke.data.tables.totals import without_totals
from nofluke.data.tables.values import Locale, Reading, read_columns
from nofluke.errors import UserError

FEWEST_ROWS = 20
MOST_CLASSES = 100


class ParsedTable:
    def __init__(self, settings: TableSettings, cells: pd.DataFrame) -> None:
        locale = Locale(settings.decimal, settings.dates)
        cells, self._totals = without_totals(cells, locale)
        self.settings, self.file_rows = settings, len(cells)
        target, group, time = (
            name and find_column(cells, name) for name in (settings.target, settings.group, settings.time)
        )
        self.dropped = [find_column(cells, name) for name in settings.drop]
        if not target or target in (group, time, *self.dropped):
            raise UserError(f"the target {target!r} cannot also be the group or the time, or be dropped")
        with located(Path(settings.file).name):
            cells = cells.drop(columns=set(self.dropped) - {group, time})
            table, readings = read_columns(cells, locale, {target: self._target_reading(cells[target])})
            self._check_gaps(table[target], cells[target])
            self.kept = np.flatnonzero(table[target].notna())
            table = table.iloc[self.kept]
            if len(table) < FEWEST_ROWS:
                raise UserError(f"{len(table)} rows have a {target!r}, and a comparison needs at least {FEWEST_ROWS}")
            self.labels, self.targets = self._targets(table[target])
            self.times = _times(table[time]) if time else None

        inputs = table.drop(columns=[target, *self.dropped], errors="ignore").reset_index(drop=True)
        self.inputs = inputs.apply(_whole_where_possible)
        indexes = saved_indexes(cells.columns)
        roles = {name: role_of(inputs[name], name in indexes) for name in inputs if name != group}
        self.columns = {name: _with_spelling(roles.get(name, Column(role="group")), readings[name]) for name in inputs}
        self.used = [name for name, column in self.columns.items() if column.role in USED]
        if not self.used:
            raise UserError(f"{settings.file} has no column to predict {target!r} from")
        check_size(len(table) * sum(self.columns[name].slots or 1 for name in self.used))

        self.repeated, copies = repeats.copies(self.inputs[self.used], self.targets)
        self.copies_together = settings.repeats == "together" and copies is not None and not settings.splits
        keys = [copies if copies is not None and self.copies_together else np.arange(len(table))]
        # Rows with no group may all be of one, so they stay together too.
        self.named_groups = pd.factorize(table[group])[0] if group else None
        self.groups = repeats.join_groups(*keys, *([] if self.named_groups is None else [self.named_groups]))
        self.given = splits.read_splits(Path(settings.splits), self.file_rows) if settings.splits else None
        self.metadata = TaskMetadata(design=self._design(), labels=self.labels, target=target, columns=self.columns)

    def split(self, rng: np.random.Generator, replicate: int, replicates: int) -> splits.Split:
        if self.times is not None:
            return splits.rolling(self.times, self.groups, replicate, replicates)
        ranks = splits.shuffled(self.groups, self.targets if self.labels else np.zeros(len(self.targets)), rng)
        if self.given is None:
            return splits.at_random(ranks, self.settings.test_share)
        if replicate >= len(self.given):
            raise UserError(f"{self.settings.splits} has {len(self.given)} splits, too few for {replicates} replicates")
        split = splits.around(np.isin(self.kept, self.given[replicate]), ranks)
        if not len(split.test):
            raise UserError(f"{self.settings.splits}, split {replicate}: none of its rows has a target")
        if (
            self.named_groups is not None
            and np.isin(self.named_groups[split.test], self.named_groups[split.train]).any()
        ):
            raise UserError(f"{self.settings.splits}, split {replicate}: a group lies on both sides")
        return split

    def treatments(self) -> list[list[str]]:
        """What is done with every column: its name, its role, and how."""
        kind = f"{len(self.labels)} classes" if self.labels else "regression"
        return [
            [self.metadata.target, "target", kind],
            *([name, each.role, treatment(self.inputs[name], each)] for name, each in self.columns.items()),
            *([name, "dropped", "left out, as asked"] for name in self.dropped),
        ]

    @cached_property
    def notes(self) -> list[str]:
        return [*self._totals, *self._notes()]

    def _notes(self) -> Iterator[str]:
        if empty := self.file_rows - len(self.kept):
            yield f"{empty} of {self.file_rows} rows have no {self.metadata.target}, and are left out."
        if self.repeated:
            fate = "stay on one side of every split" if self.copies_together else "may fall on both sides of a split"
            if not self.copies_together and self.settings.repeats == "together" and not self.given:
                fate += ", since columns with so few values repeat by chance"
            yield f"{self.repeated} rows repeat an earlier one's inputs. They {fate}."
        for name in leakage(self.inputs[self.used], self.targets, bool(self.labels)):
            yield f"Warning: {name} alone gives {self.metadata.target} away. Unless it is known in advance, drop it."

    def _design(self) -> Design:
        if self.times is not None:
            return "rolling"
        return "fixed" if self.given and len({frozenset(each) for each in self.given}) == 1 else "resplit"

    def _target_reading(self, cells: pd.Series) -> Reading:
        """A few labels such as 2WD and 4WD are classes, and no numbers with a unit."""
        unit = None if self.settings.kind == "regression" or cells.nunique() > 20 else ""
        spelt = cells.astype("string").dropna().drop_duplicates()
        words = {"class": tuple(spelt[spelt.str.lower().isin(MISSING[1:])]), "missing": ()}
        return Reading(unit=unit, words=words.get(self.settings.na or ""))

    def _check_gaps(self, target: pd.Series, cells: pd.Series) -> None:
        """R writes NA for a gap, but among regions it is North America. If it is as common as a class, ask."""
        if target.dtype.kind == "O" and not self.settings.na:
            counts = cells[target.isna() & cells.isin(("NA", "null", "NULL", "nan", "-"))].value_counts()
            if len(counts) and counts.iloc[0] >= len(cells) / 10:
                raise UserError(
                    f"{counts.iloc[0]} rows have {counts.index[0]!r} as their {target.name!r}, which could be a class "
                    "or a missing value. Say which with `--na class` or `--na missing`."
                )

    def _targets(self, target: pd.Series) -> tuple[list[Any], Array]:
        if target.nunique() < 2:
            raise UserError(f"the target {target.name!r} never varies")
        if target.dtype.kind == "M":
            raise UserError(f"the target {target.name!r} holds dates, not numbers or classes")
        like_classes = target.dtype.kind != "f" or counts_like_classes(np.sort(target.unique()))
        if self.settings.kind == "regression" or not (self.settings.kind or like_classes):
            if target.dtype.kind != "f":
                raise UserError(f"regression needs numbers, but {target.name!r} holds text such as {target.iloc[0]!r}")
            return [], target.to_numpy(dtype=np.float64)
        indices, labels = pd.factorize(_whole_where_possible(target), sort=True)
        if len(labels) > MOST_CLASSES:
            raise UserError(f"{target.name!r} has {len(labels)} classes, which is over the limit of {MOST_CLASSES}")
        return labels.tolist(), indices


def _with_spelling(column: Column, reading: Reading) -> Column:
    scale = {"unit": reading.unit or "", "sign": reading.sign or ""}
    return column.model_copy(update={"decimal": reading.decimal, "dates": reading.dates, **scale})


def _times(column: pd.Series) -> Array:
    if column.dtype.kind == "O" and column.notna().all() and column.str.fullmatch(r"\d{16,19}").all():
        return np.array(column.tolist(), dtype=np.uint64)  # nanoseconds
    if column.dtype.kind not in "fM":
        raise UserError(f"the time column {column.name!r} holds text such as {column.iloc[0]!r}, not dates or numbers")
    if column.isna().any():
        raise UserError(f"line {column.isna().idxmax()} has no {column.name!r}, so it has no place in time")
    return column.to_numpy()


def _whole_where_possible(column: pd.Series) -> pd.Series:
    whole = column.dtype.kind == "f" and ((column % 1 == 0) & (column.abs() < 2**53)).all()
    return column.astype(np.int64) if whole else column
