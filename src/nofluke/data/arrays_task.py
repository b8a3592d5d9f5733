"""Rows of any shape that people already have: in an .npz file, or in Python."""

import zipfile
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Self

import numpy as np
from pydantic import Field, model_validator

from nofluke.config.imports import is_code, load
from nofluke.config.objects import Source
from nofluke.config.settings import Share, Whole
from nofluke.data import shifted_copies, splits
from nofluke.data.classes import Classes, Label, LossKind, from_one_hot, implied_by_losses
from nofluke.data.given_rows import Symbols, as_array, as_reals, checked_rows
from nofluke.data.overlap import row_keys
from nofluke.data.rows import Array, Rows, Splits, TaskMetadata, check_size, counts_like_classes
from nofluke.data.task import Task, default_metrics, optional
from nofluke.errors import UserError, unknown

ARRAY_KEYS = [f"{rows}{key}" for rows in ("", "test_") for key in ("inputs", "targets", "mask", "group", "time")]
_FEWEST_GROUPS = 50  # below which identical inputs are the task's nature, and no copies of a record


class _Loaded(NamedTuple):
    inputs: Array  # of all the rows
    rows: Rows  # whose inputs are the number of the first row with the same inputs


class ArraysTask(Task):
    """Rows from arrays. Each setting names one in the file, or with no file is the array or its import path."""

    file: str | None = None
    inputs: Source = "x"
    targets: Source = "y"
    mask: Source | None = None
    test_inputs: Source | None = None
    test_targets: Source | None = None
    test_mask: Source | None = None
    classes: Symbols | Literal[0] | None = None  # 0 for numbers. Unless it is given, the targets decide
    vocabulary: Symbols | None = None
    test_share: Annotated[Share, Field(gt=0)] = 0.2
    one_hot_targets: bool = optional(False)
    positive: Label | None = optional()
    group: Source | None = optional()
    time: Source | None = optional()
    test_group: Source | None = optional()
    test_time: Source | None = optional()
    gap: Annotated[Whole, Field(ge=0)] | None = optional()  # in times. Unless it is given, as far as rows overlap
    independent_rows: bool = optional(False)  # even if some are shifted copies of others

    @model_validator(mode="after")
    def _sets_are_whole(self) -> Self:
        if bool(self.test_inputs) != bool(self.test_targets):
            raise UserError("give both `test_inputs` and `test_targets`, or neither")
        for key in ("mask", "group", "time"):
            if bool(self._names(f"test_{key}")) != bool(self._names(key) and self.test_inputs):
                raise UserError(f"a test set of its own has a `test_{key}` if, and only if, there is a `{key}`")
        if self.gap is not None and not self.time:
            raise UserError("a `gap` lies between earlier and later rows, so give their `time`")
        if not self.file and not all(map(is_code, self._names("inputs", "targets"))):
            raise UserError("give the `file` that holds the arrays")
        return self

    def files(self) -> list[str]:
        return [self.file] if self.file else []

    def imports(self) -> list[Source]:
        return [] if self.file else self._names(*ARRAY_KEYS)

    def is_classification(self) -> bool:
        return bool(self._labels if self.classes is None else self.classes)

    def standard_metrics(self) -> list[str]:
        return default_metrics(self.is_classification())

    def preferred_metrics(self) -> list[str]:
        return self._classes.preferred_metrics() if self.is_classification() else []

    def implied_settings(self, losses: set[LossKind]) -> dict[str, Any]:
        if self.one_hot_targets:
            return {} if self.classes else {"classes": self._joined("targets").shape[-1]}
        targets = self._targets
        if targets.size == len(targets) and counts_like_classes(np.unique(targets)):
            return {}  # they are classes under any loss
        classes = 2 if self.classes is None and targets.dtype.kind == "b" and "classes" not in losses else self.classes
        return implied_by_losses(targets, classes, losses)

    def notes(self) -> list[str]:
        notes = self._classes.notes() if self._classes.are_skewed or self.positive is not None else []
        if self.time and self._gap:
            notes.append(f"The rows of the last {self._gap} times before the test rows are not trained on.")
        return notes

    def metadata(self) -> TaskMetadata:
        design: Any = "fixed" if self.test_inputs else "rolling" if self.time else "resplit"
        positive = self._classes.positive
        return TaskMetadata(
            design=design,
            labels=self._labels,
            vocabulary=self.vocabulary,
            positive=positive,
            one_hot_targets=self.one_hot_targets,
        )

    def table(self) -> Array:
        return self._loaded.inputs

    def sample(self, rng: np.random.Generator, replicate: int, replicates: int) -> Splits:
        rows = self._loaded.rows
        if self.test_inputs:
            return self._given_split(rng)
        if self.time:
            return splits.rolling(self._times, self._groups, replicate, replicates, self._gap).of(rows)
        strata = self._classes.strata(rows.targets)
        return splits.at_random(splits.shuffled(self._inseparable, strata, rng), self.test_share).of(rows)

    def new_rows(self, file: Path) -> tuple[Array, Array | None]:
        """The inputs and any mask of another file, in which they have the same names."""
        other = ArraysTask(file=str(file))
        inputs = other._array(self.inputs)
        inputs = inputs.astype(np.int64) if self.vocabulary else as_reals(inputs)
        return inputs, other._array(self.mask).astype(bool) if self.mask else None

    def _given_split(self, rng: np.random.Generator) -> Splits:
        rows, in_test = self._loaded.rows, self._in_test
        if self.time:
            moments = np.unique(self._times, return_inverse=True)[1]
            train = np.flatnonzero(moments < moments[in_test].min() - self._gap)
            if len(train) < 2:
                raise UserError(f"too few rows are left to train on, before a gap of {self._gap} times")
            split = splits.Split(train, np.flatnonzero(in_test), moments[train], self._gap)
            return split.of(rows, self._groups[in_test] if self.group else splits.stretches(self._times[in_test]))
        if self.group:
            ranks = splits.shuffled(self._groups, np.zeros(len(rows)), rng)
            return splits.around(in_test, ranks).of(rows, self._groups[in_test])
        order = np.arange(in_test.sum())
        are_windows = not self.independent_rows and shifted_copies.overlap(self._loaded.inputs[in_test], order)
        return {
            "train": rows.take(~in_test),
            "test": rows.take(in_test, splits.stretches(order) if are_windows else None),
        }

    @cached_property
    def _in_test(self) -> Array:
        """True at the rows of a test set of its own, which is known to be apart from the training rows."""
        in_test = np.arange(len(self._targets)) >= self._training_rows
        if np.isin(self._groups[in_test], self._groups[~in_test]).any():
            raise UserError("a `group` has rows in both the training set and the test set")
        if self.time and self._times[in_test].min() <= self._times[~in_test].max():
            raise UserError("by their `time`, some test rows do not come after all the training rows")
        if not self.independent_rows:
            shifted_copies.refuse_interleaved_sets(self._loaded.inputs, in_test)
        return in_test

    @cached_property
    def _inseparable(self) -> Array:
        """Numbers the sets of rows that a random split keeps on one side."""
        copies = np.unique(self._loaded.rows.inputs, return_inverse=True)[1]
        groups = copies if copies.max() >= _FEWEST_GROUPS else np.arange(len(copies))
        groups = splits.join_groups(groups, self._groups) if self.group else groups
        if not self.independent_rows:
            shifted_copies.refuse_random_split(
                self._loaded.inputs,
                groups,
                "Give each row's `time`, which is np.arange(len(X)) if they are in order, or the `group` that names "
                "each row's series. If they are no series, say `independent_rows: true`.",
            )
        return groups

    @cached_property
    def _groups(self) -> Array:
        return (
            np.unique(self._per_row("group"), return_inverse=True)[1] if self.group else np.arange(len(self._targets))
        )

    @cached_property
    def _times(self) -> Array:
        times = self._per_row("time")
        if times.dtype.kind not in "iufMm":
            raise UserError(f"`time` holds text such as {str(times[0])!r}. Give numbers, or dates as datetime64")
        return times

    @cached_property
    def _gap(self) -> int:
        """The gap in times, by default such that no training row shares a step with a test row."""
        if self.gap is not None:
            return self.gap
        rows = np.arange(len(self._targets))
        overlaps = [shifted_copies.overlap(part, rows) for part in (self._loaded.inputs, self._loaded.rows.targets)]
        inputs, targets = (found.reach if found else 0 for found in overlaps)
        return max(inputs, targets or max(self._targets.shape[1:], default=1) - 1)

    def _per_row(self, key: str) -> Array:
        values = self._joined(key)
        if values.size != len(values):
            raise UserError(f"`{key}` has the shape {values.shape}, and should have one value for each row")
        if values.dtype.kind in "fMm" and np.isnan(values).any():
            raise UserError(f"row {np.isnan(values).argmax()} has no `{key}`")
        return values.ravel()

    @cached_property
    def _classes(self) -> Classes:
        """The classes and their shares, counted without any test set that was given."""
        targets, mask = self._numbered_targets, self._joined("mask").astype(bool) if self.mask else None
        return Classes.of(self._labels, Rows(targets, targets, mask).take(slice(self._training_rows)), self.positive)

    @cached_property
    def _numbered_targets(self) -> Array:
        """The targets, with each class as its index."""
        targets = self._targets
        if self._labels and (self.classes is None or targets.dtype.kind == "U"):
            targets = np.searchsorted(self._labels, targets)
        return targets[:, 0] if self._labels and targets.shape[1:] == (1,) else targets

    @cached_property
    def _labels(self) -> list[Any]:
        """The classes' labels, which are found as for a table's target unless `classes` is given."""
        targets = self._targets
        if self.classes == 0 and targets.dtype.kind == "U":
            raise UserError(f"the targets are text such as {str(targets.flat[0])!r}, so they cannot be quantities")
        if self.classes is not None and targets.dtype.kind != "U":
            return list(range(self.classes))
        values = np.unique(targets)
        if targets.dtype.kind in "Ub" or (targets.size == len(targets) and counts_like_classes(values)):
            return values.tolist()
        if targets.dtype.kind in "iu" and (targets.ndim > 1 or values[-1] - values[0] == len(values) - 1):
            raise UserError(
                f"the targets are whole numbers from {values[0]} to {values[-1]}. "
                f"Give `classes: {int(values[-1]) + 1}` if they are classes, or `classes: 0` if they are quantities."
            )
        return []

    @cached_property
    def _loaded(self) -> _Loaded:
        parts = [self._joined("inputs"), self._numbered_targets, *([self._joined("mask")] if self.mask else [])]
        check_size(parts[0].size + parts[1].size)
        rows = checked_rows(parts, f"{self.file or 'the data'} has", len(self._labels), self.vocabulary, copy=False)
        _, firsts, alike = np.unique(row_keys(rows), return_index=True, return_inverse=True)
        return _Loaded(rows.inputs, Rows(firsts[alike], rows.targets, rows.mask))

    @cached_property
    def _targets(self) -> Array:
        return from_one_hot(self._joined("targets")) if self.one_hot_targets else self._joined("targets")

    @cached_property
    def _training_rows(self) -> int:
        return len(self._array(self.targets))

    def _joined(self, key: str) -> Array:
        """Return one setting's array, with the rows of any given test set after the training rows."""
        names = self._names(key, f"test_{key}")
        columns = [list(getattr(load(name), "columns", ())) for name in names if not self.file]
        if columns and all(columns) and columns[0] != columns[-1]:
            raise UserError(f"the {key} have the columns {columns[0]}, but the test {key} {columns[-1]}")
        parts = list(map(self._array, names))
        if not parts[0].ndim or len(parts[0]) != self._training_rows:
            raise UserError(f"the {key} have the shape {parts[0].shape}, but there are {self._training_rows} targets")
        if len({part.shape[1:] for part in parts}) > 1:
            raise UserError(f"the {key} have the shape {parts[0].shape}, but the test {key} {parts[1].shape}")
        return parts[0] if self.file and len(parts) == 1 else np.concatenate(parts)  # which copies the user's own

    def _names(self, *keys: str) -> list[Source]:
        return [name for key in keys if (name := getattr(self, key))]

    def _array(self, name: Source) -> Array:
        if not self.file:
            return np.atleast_1d(as_array(load(name)))
        if not Path(self.file).is_file():
            raise UserError(f"there is no file {self.file}")
        if not zipfile.is_zipfile(self.file):
            raise UserError(f"{self.file} is not an .npz file, as numpy.savez writes")
        with np.load(self.file) as arrays:
            if not isinstance(name, str) or name not in arrays:
                raise unknown(f"array in {self.file}", name, arrays)
            try:
                return np.atleast_1d(arrays[name])
            except ValueError:
                raise UserError(
                    f"{name} in {self.file} holds Python objects, and loading those could run code. "
                    "Save numbers or text in rows of one length, with a `mask` for any padding."
                ) from None
