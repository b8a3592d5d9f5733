"""Keep the replicates of a study that is run from Python, for `compare(..., cache=folder)`."""

from collections.abc import Iterable
from dataclasses import replace
from functools import cache
from pathlib import Path

from nofluke.config.objects import Source
from nofluke.engine.datasets import Dataset
from nofluke.engine.plan.code import Code, Untracked
from nofluke.engine.plan.specs import TrainSpec
from nofluke.engine.workers.local import Report, Turn, train_items
from nofluke.engine.workers.work_items import WorkItem
from nofluke.project.fingerprints.hashes import content_hash
from nofluke.project.fingerprints.loaded import as_installed, loaded_libraries
from nofluke.project.fingerprints.objects import object_hash
from nofluke.project.fingerprints.sources import Sources
from nofluke.project.observation import files_read
from nofluke.project.storage.replicates import ReplicateCache, VariantCache

_files_read: dict[str, str] = {}  # by a worker so far, with their hashes, since it may read each only once


class StudyCache(ReplicateCache):
    """The cache of a study from Python.

    A replicate's key covers its objects, and its entry names the files and libraries that its worker loaded.
    """

    def __init__(self, folder: Path, untracked: Untracked) -> None:
        super().__init__(folder)
        self._sources, self._untracked = Sources(), untracked
        self._table_hash, self._rows_hash = cache(lambda data: object_hash(data.table)), cache(self._hash_rows)

    def fingerprint(self, import_paths: Iterable[Source], files: Iterable[str | Path] = ()) -> Code:
        return Code.of_all([self._sources.fingerprint(import_paths, files), self._untracked.fingerprint([])])

    def for_variant(self, spec: TrainSpec, data: Dataset) -> VariantCache:
        return VariantCache(self, spec, data, lambda replicate: self._rows_hash(data, replicate))

    def _hash_rows(self, data: Dataset, replicate: int) -> str:
        return object_hash([self._table_hash(data), data.splits(replicate)])


def train_and_note(items: list[WorkItem], report: Report) -> Turn:
    """Train, and note what was loaded. The objects may come from any library in the process, so all of those count."""
    code = items[0].spec.code
    code.import_torch()
    with files_read() as read:
        turn = train_items(items, report)
    inputs = set(map(str, read)) - items[0].ledger.saved_files() - _files_read.keys()
    _files_read.update({name: content_hash(Path(name)) for name in inputs})
    libraries = as_installed(loaded_libraries(code, inherited=frozenset()))
    return replace(turn, loaded=libraries.model_copy(update={"project": dict(_files_read)}))
