"""A user's own table, split again for each replicate."""

from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from nofluke.rows import Problem, Rows, Splits
from nofluke.tables.settings import TableSettings
from nofluke.tasks.task import Task

if TYPE_CHECKING:
    from nofluke.tables.contents import Contents


class TableTask(TableSettings, Task):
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
