"""A user's own task: a function from a random generator and a number of rows to arrays."""

from typing import Annotated, Any, Self

import numpy as np
from pydantic import ConfigDict, Field, model_validator

from nofluke.config.imports import load, named_files, option_names, user_code
from nofluke.config.settings import Count, RowCount
from nofluke.data.rows import Rows, Splits, TaskMetadata, check_size
from nofluke.data.task import Task
from nofluke.errors import UserError

Symbols = Annotated[Count, Field(ge=2, le=100_000)]
SetName = Annotated[str, Field(pattern=r"^[a-z][a-z0-9_]*$")]


class FunctionTask(Task):
    """`function(rng, rows, **options)` returns `inputs, targets` or `inputs, targets, mask`.

    Keys of the `data` block that are not fields here are the function's options.
    """

    model_config = ConfigDict(extra="allow")

    function: str
    train_rows: RowCount = 1000
    test_rows: RowCount = 1000
    classes: Symbols | None = None
    vocabulary: Symbols | None = None
    tests: dict[SetName, dict[str, Any]] = {}

    @model_validator(mode="after")
    def _options_are_known(self) -> Self:
        if reserved := self.tests.keys() & {"train", "test", "validation"}:
            raise UserError(f"a further test set cannot be named {reserved.pop()!r}")
        for options in (self.model_extra or {}, *self.tests.values()):
            option_names(load(self.function), options, positional=2)
        return self

    def imports(self) -> list[str]:
        return [self.function]

    def files(self) -> list[str]:
        return named_files([self.model_extra, self.tests])

    def metadata(self) -> TaskMetadata:
        return TaskMetadata(labels=list(range(self.classes or 0)), vocabulary=self.vocabulary)

    def test_sets(self) -> dict[str, dict[str, Any]]:
        return self.tests

    def standard_metrics(self) -> list[str]:
        return ["accuracy", "log_loss"] if self.classes else ["mse", "rmse", "mae"]

    def sample(self, rng: np.random.Generator, replicate: int, replicates: int) -> Splits:
        sets = {"train": {}, "test": {}, **self.tests}
        rows = self.train_rows + self.test_rows * (len(sets) - 1)
        if replicate == 0 and rows * replicates > 1_000_000:  # enough to be worth a look at a few first
            few = [self._draw(np.random.default_rng(0), 100, options) for options in sets.values()]
            check_size(rows * max(each.inputs.size + each.targets.size for each in few) // 100, replicates)
        return {
            name: self._draw(stream, self.train_rows if name == "train" else self.test_rows, options)
            for (name, options), stream in zip(sets.items(), rng.spawn(len(sets)), strict=True)
        }

    def _draw(self, rng: np.random.Generator, count: int, options: dict[str, Any]) -> Rows:
        with user_code(self.function):
            returned = load(self.function)(rng, count, **{**(self.model_extra or {}), **options})
            if not isinstance(returned, tuple | list) or len(returned) not in (2, 3):
                raise UserError(f"{self.function} must return (inputs, targets) or (inputs, targets, mask)")
            inputs, targets, *mask = (np.asarray(part) for part in returned)
        rows = Rows(inputs, targets, mask[0].astype(bool) if mask else None)
        if complaint := self._complaint(rows, count):
            raise UserError(f"{self.function} returned {complaint}")
        return Rows(
            (inputs[:, None] if inputs.ndim == 1 else inputs).astype(np.int64 if self.vocabulary else np.float32),
            targets.astype(np.int64 if self.classes else np.float32),
            rows.mask,
        )

    def _complaint(self, rows: Rows, count: int) -> str | None:
        for name, values, key in [
            ("inputs", rows.inputs, "vocabulary"),
            ("targets", rows.targets, "classes"),
        ]:
            if values.shape[:1] != (count,):
                return f"{name} of shape {values.shape} when asked for {count} rows"
            if values.dtype.kind not in "biuf" or not np.isfinite(values).all():
                return f"{name} that are not all finite numbers"
            symbols = getattr(self, key)
            if symbols and ((values % 1).any() or values.max() >= symbols):
                return f"{name} up to {values.max()}, but `{key}: {symbols}` needs whole numbers below that"
        if self.vocabulary and rows.inputs.min() < 0:
            return "negative tokens; pad with any token, and mark the padding in a mask"
        if rows.mask is not None and rows.mask.shape != rows.inputs.shape[:2]:
            return f"a mask of shape {rows.mask.shape} for inputs of shape {rows.inputs.shape}"
        return None
