"""A user's own table, split again for each replicate."""

import hashlib
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from nofluke.config.objects import PythonObject
from nofluke.data.classes import LossKind
from nofluke.data.rows import Splits, TaskMetadata
from nofluke.data.tables.settings import TableSettings
from nofluke.data.task import Task

if TYPE_CHECKING:
    from nofluke.data.tables.parsed import ParsedTable


# The last table that was parsed, so that `nofluke compare` and the stages that follow it read the file once.
_last: list[tuple[object, ParsedTable]] = []


class TableTask(TableSettings, Task):
    """Rows from a table's file, or from a DataFrame."""

    @cached_property
    def parsed(self) -> ParsedTable:
        """The parsed table. The file is read, and pandas imported, only by the stages that need rows."""
        return self.parse()

    def parse(self, cells: Any = None) -> ParsedTable:
        """Parse the table, from `cells` if the file has been read already."""
        from nofluke.data.tables.parsed import ParsedTable
        from nofluke.data.tables.reading.cells import as_cells, read_cells

        if isinstance(self.file, PythonObject):
            frame = self.file.value
            # As in scikit-learn, the index is no input.
            wanted = set(frame.index.names) & {self.target, self.group, self.time, *self.drop, *self.columns} - {None}
            unnamed = frame.rename_axis([name if name in wanted else None for name in frame.index.names])
            return ParsedTable(self, as_cells(unnamed))
        identity = self._identity()
        if not (_last and _last[0][0] == identity and self._agrees_with(_last[0][1])):
            _last[:] = [(identity, ParsedTable(self, read_cells(Path(self.file)) if cells is None else cells))]
        return _last[0][1]

    def implied_settings(self, losses: set[LossKind]) -> dict[str, Any]:
        return {"kind": "classification"} if "classes" in losses else {}

    def settled(self) -> Self:
        return self.model_copy(update={"kind": "classification" if self.is_classification() else "regression"})

    def files(self) -> list[str]:
        return [name for name in (self.file, self.splits) if name and isinstance(name, str)]

    def is_classification(self) -> bool:
        return self.kind == "classification" if self.kind else bool(self.parsed.labels)

    def notes(self) -> list[str]:
        return self.parsed.notes

    def standard_metrics(self) -> list[str]:
        if self.is_classification():
            return ["accuracy", "balanced_accuracy", "log_loss", "roc_auc", "average_precision"]
        return ["rmse", "mae", "r2"]

    def preferred_metrics(self) -> list[str]:
        return self.parsed.classes.preferred_metrics() if self.is_classification() else []

    def metadata(self) -> TaskMetadata:
        return self.parsed.metadata

    def table(self) -> Any:
        return self.parsed.inputs

    def sample(self, rng: np.random.Generator, replicate: int, replicates: int) -> Splits:
        return self.parsed.draw(rng, replicate, replicates)

    def _identity(self) -> object:
        contents = [Path(name).is_file() and hashlib.sha256(Path(name).read_bytes()).digest() for name in self.files()]
        return contents, Path(str(self.file)).suffixes, self.model_dump(exclude={"file", "splits", "kind"})

    def _agrees_with(self, parsed: ParsedTable) -> bool:
        return self.kind in (parsed.settings.kind, "classification" if parsed.labels else "regression")
