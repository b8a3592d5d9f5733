"""A user's own table, split again for each replicate."""

from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from nofluke.data.rows import Rows, Splits, TaskMetadata
from nofluke.data.tables.settings import TableSettings
from nofluke.data.task import Task

if TYPE_CHECKING:
    from nofluke.data.tables.parsed import ParsedTable


class TableTask(TableSettings, Task):
    @cached_property
    def parsed(self) -> "ParsedTable":
        """The file is read, and pandas imported, only by the stages that need rows."""
        from nofluke.data.tables.cells import read_cells
        from nofluke.data.tables.parsed import ParsedTable

        return ParsedTable(self, read_cells(Path(self.file)))

    def files(self) -> list[str]:
        return [self.file, *filter(None, [self.splits])]

    def is_classification(self) -> bool:
        return self.kind == "classification"

    def standard_metrics(self) -> list[str]:
        if self.is_classification():
            return ["accuracy", "balanced_accuracy", "log_loss", "roc_auc", "average_precision"]
        return ["rmse", "mae", "r2"]

    def metadata(self) -> TaskMetadata:
        return self.parsed.metadata

    def table(self) -> Any:
        return self.parsed.inputs

    def sample(self, rng: np.random.Generator, replicate: int, replicates: int) -> Splits:
        split, targets = self.parsed.split(rng, replicate, replicates), self.parsed.targets
        return {
            "train": Rows(split.train, targets[split.train], blocks=split.blocks),
            "test": Rows(split.test, targets[split.test]),
        }
