"""A user's own table, split again for each replicate."""

from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

import numpy as np
from pydantic import BeforeValidator, Field, model_validator

from nofluke.config.settings import Share
from nofluke.errors import UserError
from nofluke.tasks.rows import Problem, Rows, Splits
from nofluke.tasks.task import Task

if TYPE_CHECKING:
    from nofluke.tables.contents import Contents

# YAML reads `-1` and `2020` as numbers.
ColumnName = Annotated[str, BeforeValidator(lambda value: str(value) if type(value) is int else value)]


class Table(Task):
    file: str
    target: ColumnName
    kind: Literal["regression", "classification"]
    drop: list[ColumnName] = []
    group: ColumnName | None = None
    time: ColumnName | None = None
    splits: str | None = None
    repeats: Literal["together", "apart"] = "together"
    test_share: Annotated[Share, Field(gt=0)] = 0.2
    decimal: Literal[".", ","] | None = None
    dates: Literal["day_first", "month_first"] | None = None

    @model_validator(mode="after")
    def _one_way_to_split(self) -> Self:
        if self.splits and self.time:
            raise UserError("give `splits` or `time`, not both")
        return self

    @cached_property
    def contents(self) -> "Contents":
        """The file is read, and pandas imported, only by the stages that need rows."""
        from nofluke.tables.cells import read_cells
        from nofluke.tables.contents import Contents

        return Contents(self, read_cells(Path(self.file)))

    def files(self) -> list[str]:
        return [self.file, *filter(None, [self.splits])]

    def is_classification(self) -> bool:
        return self.kind == "classification"

    def standard_metrics(self) -> list[str]:
        if self.is_classification():
            return ["accuracy", "balanced_accuracy", "log_loss", "roc_auc", "average_precision"]
        return ["rmse", "mae", "r2"]

    def problem(self) -> Problem:
        return self.contents.problem

    def table(self) -> Any:
        return self.contents.inputs

    def sample(self, rng: np.random.Generator, replicate: int, replicates: int) -> Splits:
        split, targets = self.contents.split(rng, replicate, replicates), self.contents.targets
        return {
            "train": Rows(split.train, targets[split.train], blocks=split.blocks),
            "test": Rows(split.test, targets[split.test]),
        }
