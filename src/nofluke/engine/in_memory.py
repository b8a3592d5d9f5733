"""Run a planned study with no project: the same steps as the stages, with nothing written to disk."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from itertools import islice

import numpy as np

from nofluke.data.rows import Array, Splits
from nofluke.data.shared_arrays import in_shared_memory
from nofluke.data.task import sample_replicates
from nofluke.engine.datasets import DataRecord, Dataset
from nofluke.engine.encoding import decode_by_kind
from nofluke.engine.evaluation.evaluation import evaluate_task, joined
from nofluke.engine.plan.catalog import build_task
from nofluke.engine.plan.planner import StudyPlan
from nofluke.engine.plan.specs import DataSpec, TrainSpec
from nofluke.engine.workers.local import LocalWorkers, Work, train_items
from nofluke.engine.workers.scheduling import train_all
from nofluke.engine.workers.variant import Cache, VariantInTraining
from nofluke.stats.results import Results


class InMemoryDataset(Dataset):
    def __init__(self, spec: DataSpec, only_first: bool = False) -> None:
        spec.code.import_torch()
        config, task, self._splits = spec.data_config, build_task(spec.data_config), dict[int, Splits]()
        replicates = sample_replicates(task, config.seed, config.replicates)
        if only_first:
            config, replicates = config.model_copy(update={"replicates": 1}), islice(replicates, 1)
        self.about = DataRecord.of(config, task.metadata(), replicates, self._splits.__setitem__)
        self.about.notes, self.table = task.notes(), task.table()
        if isinstance(self.table, np.ndarray):
            self.table = in_shared_memory(self.table)

    def splits(self, replicate: int) -> Splits:
        return dict(sorted(self._splits[replicate].items()))


class InMemoryRun(VariantInTraining):
    def __init__(self, spec: TrainSpec, data: Dataset, cache: Cache | None) -> None:
        super().__init__(spec, data, cache)
        self._arrays: dict[tuple[int, int], dict[str, dict[str, Array]]] = {}

    def keep(self, trial: int, replicate: int, arrays: bytes) -> None:
        self._arrays[trial, replicate] = decode_by_kind(arrays)

    def arrays(self, trial: int, replicate: int, kind: str) -> dict[str, Array]:
        return self._arrays.get((trial, replicate), {}).get(kind, {})


@dataclass
class Memory:
    """For each study, or each task of a suite, its rows and its finished variants."""

    cache_for: Callable[[TrainSpec, Dataset], Cache | None] = lambda spec, data: None
    work: Work = train_items
    studies: dict[str, tuple[Dataset, dict[str, VariantInTraining]]] = field(default_factory=dict)

    def train(self, plan: StudyPlan, workers: int) -> None:
        variants = []
        for task in plan.tasks:
            data = InMemoryDataset(task.data)
            self.studies[task.data.name] = (data, {})
            for spec in task.train:
                variants.append(InMemoryRun(spec, data, self.cache_for(spec, data)))
                variants[-1].must_report = task.evaluate.reported_metric
        specs = [variant.spec for variant in variants]
        for variant in train_all([list(variants)], partial(LocalWorkers, workers, self.work, specs)):
            self.studies[variant.spec.study][1][variant.spec.name] = variant

    def finished(self, plan: StudyPlan) -> set[str]:
        """The variants that have been trained on every task."""
        trained = [self.studies[task.data.name][1] if task.data.name in self.studies else {} for task in plan.tasks]
        return set.intersection(*map(set, trained))

    def evaluate(self, plan: StudyPlan) -> Results:
        tasks = []
        for task in plan.tasks:
            data, runs = self.studies[task.data.name]
            tasks.append(evaluate_task(task.evaluate, data, {spec.name: runs[spec.name] for spec in task.train}))
        results = joined(plan.name, tasks, plan.suite)
        results.study.note_seconds(lambda study, name: self.studies[study.name][1][name].seconds())
        return results
