"""Rows of any shape that people already have: in an .npz file, or in Python."""

import zipfile
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Self

import numpy as np
from pydantic import Field, model_validator

from nofluke.config.imports import is_import_path, load
from nofluke.config.settings import Share
from nofluke.data import splits
from nofluke.data.given_rows import Symbols, as_array, as_reals, checked_rows
from nofluke.data.overlap import row_keys
from nofluke.data.rows import Array, Rows, Splits, TaskMetadata, check_size, counts_like_classes
from nofluke.data.task import Task, default_metrics
from nofluke.errors import UserError, unknown

_FEWEST_GROUPS = 50  # below which identical inputs are the task's nature, and no copies of a record


class _Loaded(NamedTuple):
    inputs: Array  # of all the rows
    rows: Rows  # whose inputs are the number of the first row with the same inputs


class ArraysTask(Task):
    """Each name is that of an array in the file. With no file, it is an import path."""

    file: str | None = None
    inputs: str = "x"
    targets: str = "y"
    mask: str | None = None
    test_inputs: str | None = None
    test_targets: str | None = None
    test_mask: str | None = None
    classes: Symbols | Literal[0] | None = None  # 0 for numbers. Unless it is given, the targets decide
    vocabulary: Symbols | None = None
    test_share: Annotated[Share, Field(gt=0)] = 0.2

    @model_validator(mode="after")
    def _sets_are_whole(self) -> Self:
        if bool(self.test_inputs) != bool(self.test_targets):
            raise UserError("give both `test_inputs` and `test_targets`, or neither")
        if bool(self.test_mask) != bool(self.mask and self.test_inputs):
            raise UserError("a test set of its own has a `test_mask` if, and only if, there is a `mask`")
        if not self.file and not all(map(is_import_path, self._names("inputs", "targets"))):
            raise UserError("give the `file` that holds the arrays")
        return self

    def files(self) -> list[str]:
        return [self.file] if self.file else []

    def imports(self) -> list[str]:
        return [] if self.file else self._names("inputs", "targets", "mask", "test_inputs", "test_targets", "test_mask")

    def is_classification(self) -> bool:
        return bool(self._labels if self.classes is None else self.classes)

    def standard_metrics(self) -> list[str]:
        return default_metrics(self.is_classification())

    def metadata(self) -> TaskMetadata:
        design: Any = "fixed" if self.test_inputs else "resplit"
        return TaskMetadata(design=design, labels=self._labels, vocabulary=self.vocabulary)

    def table(self) -> Array:
        return self._loaded.inputs

    def sample(self, rng: np.random.Generator, replicate: int, replicates: int) -> Splits:
        rows, numbers = self._loaded.rows, np.arange(len(self._loaded.rows))
        if self.test_inputs:
            train, test = np.split(numbers, [self._training_rows])
            return {"train": rows.take(train), "test": rows.take(test)}
        groups = np.unique(rows.inputs, return_inverse=True)[1]
        groups = groups if groups.max() >= _FEWEST_GROUPS else numbers
        strata = rows.targets if self._labels and rows.targets.ndim == 1 else np.zeros(len(rows))
        split = splits.at_random(splits.shuffled(groups, strata, rng), self.test_share)
        return {"train": rows.take(split.train, split.blocks), "test": rows.take(split.test)}

    def new_rows(self, file: Path) -> tuple[Array, Array | None]:
        """The inputs and any mask of another file, in which they have the same names."""
        other = ArraysTask(file=str(file))
        inputs = other._array(self.inputs)
        inputs = inputs.astype(np.int64) if self.vocabulary else as_reals(inputs)
        return inputs, other._array(self.mask).astype(bool) if self.mask else None

    @cached_property
    def _labels(self) -> list[Any]:
        """As for a table's target, unless `classes` says."""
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
        parts = [self._joined("inputs"), self._targets, *([self._joined("mask")] if self.mask else [])]
        labels = self._labels
        if labels and (self.classes is None or parts[1].dtype.kind == "U"):
            parts[1] = np.searchsorted(labels, parts[1])
        if labels and parts[1].shape[1:] == (1,):
            parts[1] = parts[1][:, 0]
        check_size(parts[0].size + parts[1].size)
        rows = checked_rows(parts, f"{self.file or 'the data'} has", len(labels), self.vocabulary)
        _, firsts, alike = np.unique(row_keys(rows), return_index=True, return_inverse=True)
        return _Loaded(rows.inputs, Rows(firsts[alike], rows.targets, rows.mask))

    @cached_property
    def _targets(self) -> Array:
        return self._joined("targets")

    @cached_property
    def _training_rows(self) -> int:
        return len(self._array(self.targets))

    def _joined(self, key: str) -> Array:
        """The training rows, and then those of a test set of its own."""
        names = self._names(key, f"test_{key}")
        columns = [list(getattr(load(name), "columns", ())) for name in names if not self.file]
        if columns and all(columns) and columns[0] != columns[-1]:
            raise UserError(f"the {key} have the columns {columns[0]}, but the test {key} {columns[-1]}")
        parts = list(map(self._array, names))
        if not parts[0].ndim or len(parts[0]) != self._training_rows:
            raise UserError(f"the {key} have the shape {parts[0].shape}, but there are {self._training_rows} targets")
        if len({each.shape[1:] for each in parts}) > 1:
            raise UserError(f"the {key} have the shape {parts[0].shape}, but the test {key} {parts[1].shape}")
        return np.concatenate(parts)

    def _names(self, *keys: str) -> list[str]:
        return [name for key in keys if (name := getattr(self, key))]

    def _array(self, name: str) -> Array:
        if not self.file:
            return np.atleast_1d(as_array(load(name)))
        if not Path(self.file).is_file():
            raise UserError(f"there is no file {self.file}")
        if not zipfile.is_zipfile(self.file):
            raise UserError(f"{self.file} is not an .npz file, as numpy.savez writes")
        with np.load(self.file) as arrays:
            if name not in arrays:
                raise unknown(f"array in {self.file}", name, arrays)
            try:
                return np.atleast_1d(arrays[name])
            except ValueError:
                raise UserError(
                    f"{name} in {self.file} holds Python objects, and loading those could run code. "
                    "Save numbers or text in rows of one length, with a `mask` for any padding."
                ) from None
