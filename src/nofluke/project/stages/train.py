"""`train@<variant>`: train the variant on the workers, and store what comes back."""

import os
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, suppress
from functools import lru_cache

from nofluke.config.folders import DATA
from nofluke.config.params import study_key
from nofluke.engine.plan.specs import TrainSpec
from nofluke.engine.runs import RunRecord
from nofluke.engine.workers.local import LocalWorkers, Workers, cores
from nofluke.engine.workers.scheduling import VariantInTraining, train_all
from nofluke.engine.workers.work_items import WorkItem
from nofluke.errors import UserError
from nofluke.project.cluster import ClusterWorkers
from nofluke.project.isolation import work
from nofluke.project.observation import observed
from nofluke.project.plan import TrainStage
from nofluke.project.staleness import require_unchanged, why_run_is_stale
from nofluke.project.storage.datasets import StoredDataset
from nofluke.project.storage.files import write_text
from nofluke.project.storage.ownership import keep_only, writing
from nofluke.project.storage.runs import StoredRun, run_folder
from nofluke.project.storage.timings import record_seconds


def run(spec: TrainStage) -> None:
    for _ in train_and_store(parts_to_train(spec)):
        pass


def parts_to_train(spec: TrainStage) -> list[TrainSpec]:
    """A suite's variant keeps its runs on the tasks that have not changed."""
    keep_only(run_folder(spec.study, spec.name), [run_folder(part.study, part.name) for part in spec.parts])
    return [part for part in spec.parts if len(spec.parts) == 1 or not _is_trained(part)]


def train_and_store(specs: Iterable[TrainSpec]) -> Iterator[TrainSpec]:
    dataset = lru_cache(maxsize=1)(StoredDataset)
    with ExitStack() as cleanup:
        yield from train_all(specs, lambda spec: _StoredVariant(spec, dataset(DATA / spec.study), cleanup), _workers)


def _is_trained(spec: TrainSpec) -> bool:
    with suppress(UserError):
        run = StoredRun(run_folder(spec.study, spec.name))
        whole = all(run.has(trial, k) for trial in range(len(spec.trials)) for k in range(spec.replicates))
        return whole and not why_run_is_stale(run, spec.fingerprint, StoredDataset(DATA / spec.study))
    return False


def _workers() -> Workers:
    address = os.environ.get("NOFLUKE_SCHEDULER")
    return ClusterWorkers(address) if address else LocalWorkers(cores(), work)


class _StoredVariant(VariantInTraining):
    """Its folder appears only when the last item is back."""

    def __init__(self, spec: TrainSpec, dataset: StoredDataset, cleanup: ExitStack) -> None:
        super().__init__(spec, dataset)
        self._dataset = dataset
        self._verify()
        self._saving = cleanup.enter_context(ExitStack())
        self._draft = self._saving.enter_context(writing(run_folder(spec.study, spec.name)))
        self._draft.mkdir()

    def sampling(self) -> AbstractContextManager[None]:
        return observed(self.spec.code, f"the task of {self.spec.name}", study_key(self.spec.study))

    def keep(self, item: WorkItem, arrays: bytes) -> None:
        (self._draft / f"trial_{item.index}_replicate_{min(item.splits)}.safetensors").write_bytes(arrays)

    def finish(self, about: RunRecord) -> None:
        write_text(self._draft / "about.json", about.model_dump_json(indent=1))
        self._verify()
        self._saving.close()
        record_seconds(about.fingerprint, self.seconds())

    def _verify(self) -> None:
        require_unchanged(self.spec.code)
        self._dataset.verify()
