"""Run a planned study with no project: the same steps as the stages, with nothing written to disk."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial

import safetensors.numpy

from nofluke.data.rows import Array, Splits
from nofluke.data.task import sample_replicates
from nofluke.engine.datasets import DataRecord, Dataset
from nofluke.engine.encoding import with_wide_types
from nofluke.engine.evaluation.evaluation import evaluate_task, joined
from nofluke.engine.plan.catalog import build_task
from nofluke.engine.plan.planner import StudyPlan
from nofluke.engine.plan.specs import DataSpec, TrainSpec
from nofluke.engine.runs import Run, RunRecord, by_prefix, key
from nofluke.engine.workers.local import LocalWorkers, train_items
from nofluke.engine.workers.scheduling import VariantInTraining, train_all
from nofluke.engine.workers.work_items import WorkItem
from nofluke.stats.results import Results


class _InMemoryDataset(Dataset):
    def __init__(self, spec: DataSpec) -> None:
        spec.code.import_torch()
        config, task, self._splits = spec.data_config, build_task(spec.data_config), dict[int, Splits]()
        replicates = sample_replicates(task, config.seed, config.replicates)
        self.about = DataRecord.of(config, task.metadata(), replicates, self._splits.__setitem__)
        self.about.notes, self.table = task.notes(), task.table()

    def splits(self, replicate: int) -> Splits:
        return dict(sorted(self._splits[replicate].items()))


class _InMemoryRun(VariantInTraining, Run):
    def __init__(self, spec: TrainSpec, data: Dataset) -> None:
        super().__init__(spec, data)
        self._arrays: dict[str, dict[str, Array]] = {}

    def keep(self, item: WorkItem, arrays: bytes) -> None:
        found = with_wide_types(safetensors.numpy.load(arrays))
        self._arrays |= {
            prefix: {name: found[prefix + name] for name in names} for prefix, names in by_prefix(found).items()
        }

    def finish(self, about: RunRecord) -> None:
        self.about = about

    def arrays(self, trial: int, replicate: int, kind: str) -> dict[str, Array]:
        return self._arrays.get(key(trial, replicate, kind, ""), {})


@dataclass
class Memory:
    """For each study, or each task of a suite, its rows and its trained variants."""

    studies: dict[str, tuple[Dataset, dict[str, _InMemoryRun]]] = field(default_factory=dict)

    def run(self, plan: StudyPlan, workers: int) -> Results:
        def specs() -> Iterator[TrainSpec]:
            for task in plan.tasks:
                self.studies[task.data.name] = (_InMemoryDataset(task.data), {})
                yield from task.train

        every_spec = [spec for task in plan.tasks for spec in task.train]
        for _ in train_all(specs(), self._start, partial(LocalWorkers, workers, train_items, every_spec)):
            pass
        tasks = [evaluate_task(task.evaluate, *self.studies[task.data.name]) for task in plan.tasks]
        results = joined(plan.name, tasks, plan.suite)
        results.study.note_seconds(lambda study, name: self.studies[study.name][1][name].seconds())
        return results

    def _start(self, spec: TrainSpec) -> VariantInTraining:
        data, runs = self.studies[spec.study]
        variant = runs[spec.name] = _InMemoryRun(spec, data)
        return variant
