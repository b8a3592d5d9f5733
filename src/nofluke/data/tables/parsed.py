"""A table's cells, as the inputs, targets and splits that its settings ask for."""

from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from nofluke.config.settings import located
from nofluke.data import splits
from nofluke.data.classes import Classes
from nofluke.data.rows import Array, Column, Design, Rows, Splits, TaskMetadata, check_size, counts_like_classes
from nofluke.data.shifted_copies import refuse_random_split
from nofluke.data.tables import repeats
from nofluke.data.tables.columns.roles import USED, leakage, role_of, treatment
from nofluke.data.tables.columns.values import Locale, Reading, as_times, read_columns, time_reading
from nofluke.data.tables.reading.cells import find_column
from nofluke.data.tables.reading.layout import MISSING
from nofluke.data.tables.reading.totals import without_totals
from nofluke.data.tables.settings import Role, TableSettings
from nofluke.errors import UserError

FEWEST_ROWS = 20
MOST_CLASSES = 100


class ParsedTable:
    """A table's typed cells. The columns' roles, which may raise a question, are settled when first needed."""

    def __init__(self, settings: TableSettings, cells: pd.DataFrame) -> None:
        locale, self._attrs = Locale(settings.decimal, settings.dates), cells.attrs
        cells, self._totals = without_totals(cells, locale)
        self.settings, self.file_rows = settings, len(cells)
        target, self._group, time = (
            name and find_column(cells, name) for name in (settings.target, settings.group, settings.time)
        )
        self.dropped = [find_column(cells, name) for name in settings.drop]
        if not target or target in (self._group, time, *self.dropped):
            raise UserError(f"the target {target!r} cannot also be the group or the time, or be dropped")
        self._given = {find_column(cells, name): role for name, role in settings.columns.items()}
        if target in self._given:
            raise UserError(f"the target {target!r} has no role. Say what it is with --task, or with `kind`")
        self.target, self._time = target, time
        with located(Path(str(settings.file)).name):
            cells = cells.drop(columns=set(self.dropped) - {self._group, time})
            settled = {name: self._reading(cells[name], name == time) for name in cells if name != target}
            table, self._readings = read_columns(cells, locale, settled | {target: self._target_reading(cells[target])})
            self._check_gaps(table[target], cells[target])
            self.kept = np.flatnonzero(table[target].notna())
            table = table.iloc[self.kept]
            if len(table) < FEWEST_ROWS:
                raise UserError(f"{len(table)} rows have a {target!r}, and a comparison needs at least {FEWEST_ROWS}")
            self.labels, self.targets = self._targets(table[target])
            self.times = as_times(table[time]) if time else None
        self.classes = Classes.of(self.labels, Rows(self.targets, self.targets), settings.positive)
        # Rows with no group may all be of one, so they stay together too.
        self.named_groups = pd.factorize(table[self._group])[0] if self._group else None
        self._table = table.drop(columns=[target, *self.dropped], errors="ignore").reset_index(drop=True)
        self.given = splits.read_splits(Path(settings.splits), self.file_rows) if settings.splits else None

    @cached_property
    def inputs(self) -> pd.DataFrame:
        return self._table.apply(_whole_where_possible)

    @cached_property
    def columns(self) -> dict[str, Column]:
        with located(Path(str(self.settings.file)).name):
            roles = {
                name: role_of(cells, self._declared_role(name), self.targets, name == self._attrs.get("index"))
                for name, cells in self._table.items()
                if name != self._group
            }
        used = [column for column in roles.values() if column.role in USED]
        if not used:
            raise UserError(
                f"{self.settings.file} has no column to predict {self.target!r} from. Any others are constant or only "
                "name the rows. To use one, give it a role with --column or `columns`."
            )
        check_size(len(self._table) * sum(column.slots or 1 for column in used))
        group = Column(role="group")
        return {name: _with_spelling(roles.get(name, group), self._readings[name]) for name in self._table}

    @cached_property
    def metadata(self) -> TaskMetadata:
        return TaskMetadata(
            design=self._design(),
            labels=self.labels,
            target=self.target,
            columns=self.columns,
            positive=self.classes.positive,
        )

    @cached_property
    def copies_together(self) -> bool:
        return self.settings.repeats == "together" and self._copies.keys is not None and not self.given

    @cached_property
    def groups(self) -> Array:
        """Numbers the sets of rows that stay on one side of a split."""
        copies = self._copies.keys if self.copies_together else np.arange(len(self.targets))
        groups = splits.join_groups(*(keys for keys in (copies, self.named_groups) if keys is not None))
        numbers = [name for name, column in self.columns.items() if column.role == "number"]
        if numbers and self.times is None and not self.given and not self.settings.independent_rows:
            refuse_random_split(
                self._table[numbers].to_numpy(dtype=np.float64),
                groups,
                "Name the column that orders them with --time or `time`, or the one that names each row's series with "
                "--group or `group`. If they are no series, say --independent-rows or `independent_rows: true`.",
            )
        return groups

    @cached_property
    def _used(self) -> pd.DataFrame:
        return self.inputs[[name for name, column in self.columns.items() if column.role in USED]]

    @cached_property
    def _copies(self) -> repeats.Copies:
        return repeats.copies(self._used, self.targets)

    def draw(self, rng: np.random.Generator, replicate: int, replicates: int) -> Splits:
        split = self.split(rng, replicate, replicates)
        is_clustered = self.named_groups is not None and self._design() == "fixed"
        return split.of(
            Rows(np.arange(len(self.targets)), self.targets), self.groups[split.test] if is_clustered else None
        )

    def split(self, rng: np.random.Generator, replicate: int, replicates: int) -> splits.Split:
        if self.times is not None:
            return splits.rolling(self.times, self.groups, replicate, replicates, self.settings.gap)
        ranks = splits.shuffled(self.groups, self.classes.strata(self.targets), rng)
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
            *([name, column.role, treatment(self.inputs[name], column)] for name, column in self.columns.items()),
            *([name, "dropped", "left out, as asked"] for name in self.dropped),
        ]

    @cached_property
    def notes(self) -> list[str]:
        return [*self._totals, *self._notes()]

    def _notes(self) -> Iterator[str]:
        if empty := self.file_rows - len(self.kept):
            yield f"{empty} of {self.file_rows} rows have no {self.metadata.target}, and are left out."
        yield from self.classes.notes()
        unused = [name for name, column in self.columns.items() if column.role == "identifier"]
        if found := [name for name in unused if name not in self._given]:
            yield f"Left out, as identifiers of the rows: {', '.join(found)}. A role under `columns` brings one back."
        if repeated := self._copies.repeated:
            fate = "stay on one side of every split" if self.copies_together else "may fall on both sides of a split"
            if not self.copies_together and self.settings.repeats == "together" and not self.given:
                fate += ", since columns with so few values repeat by chance"
            yield f"{repeated} rows repeat an earlier one's inputs. They {fate}."
        for name in leakage(self._used, self.targets, bool(self.labels)):
            yield f"Warning: {name} alone gives {self.metadata.target} away. Unless it is known in advance, drop it."

    def _design(self) -> Design:
        if self.times is not None:
            return "rolling"
        return "fixed" if self.given and len({frozenset(test_rows) for test_rows in self.given}) == 1 else "resplit"

    def _declared_role(self, name: str) -> Role | None:
        """Return the role that settings or type give a column. A number with a unit, or the time, is a quantity."""
        if name in self._given:
            return self._given[name]
        if name in self._attrs.get("categories", []):
            return "category"
        is_quantity = self._readings[name].unit or self._readings[name].sign or name == self._time
        return "number" if is_quantity and self._table[name].dtype.kind == "f" else None

    def _reading(self, cells: pd.Series, is_time: bool) -> Reading:
        """Say how to read a column, by its given role or else its type in a DataFrame, Parquet or ARFF file."""
        role = self._given.get(str(cells.name))
        if role == "number":
            return Reading("number")
        if role == "date":
            return Reading("date")
        if is_time:
            return time_reading(cells)
        if cells.name in self._attrs.get("categories", []):
            return Reading("text", words=_missing_words(cells))
        return Reading("text" if role or cells.name in self._attrs.get("codes", []) else None)

    def _target_reading(self, cells: pd.Series) -> Reading:
        """Say how to read the target. A few labels such as 2WD and 4WD are classes, not numbers with a unit."""
        unit = None if self.settings.kind == "regression" or cells.nunique() > 20 else ""
        na = self.settings.na or ("class" if cells.name in self._attrs.get("categories", []) else "")
        return Reading(unit=unit, words={"class": _missing_words(cells), "missing": ()}.get(na))

    def _check_gaps(self, target: pd.Series, cells: pd.Series) -> None:
        """Raise if NA is as common as a class. R writes it for a gap, but among regions it is North America."""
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
        is_declared = target.name in self._attrs.get("categories", []) or (
            target.name in self._attrs.get("codes", []) and target.nunique() <= MOST_CLASSES
        )
        like_classes = is_declared or target.dtype.kind != "f" or counts_like_classes(np.sort(target.unique()))
        if self.settings.kind == "regression" or not (self.settings.kind or like_classes):
            if target.dtype.kind != "f":
                raise UserError(f"regression needs numbers, but {target.name!r} holds text such as {target.iloc[0]!r}")
            return [], target.to_numpy(dtype=np.float64)
        indices, labels = pd.factorize(_whole_where_possible(target), sort=True)
        if len(labels) > MOST_CLASSES:
            raise UserError(f"{target.name!r} has {len(labels)} classes, which is over the limit of {MOST_CLASSES}")
        return labels.tolist(), indices


def _missing_words(cells: pd.Series) -> tuple[str, ...]:
    """List a column's words, such as NA, that would otherwise be taken for gaps."""
    spelt = cells.astype("string").dropna().drop_duplicates()
    return tuple(spelt[spelt.str.lower().isin(MISSING[1:])])


def _with_spelling(column: Column, reading: Reading) -> Column:
    scale = {"unit": reading.unit or "", "sign": reading.sign or ""}
    return column.model_copy(update={"decimal": reading.decimal, "dates": reading.dates, **scale})


def _whole_where_possible(column: pd.Series) -> pd.Series:
    whole = column.dtype.kind == "f" and ((column % 1 == 0) & (column.abs() < 2**53)).all()
    return column.astype(np.int64) if whole else column
