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
from nofluke.engine.looks import settle
from nofluke.engine.plan.catalog import build_task
from nofluke.engine.plan.planner import StudyPlan, TaskPlan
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

    def take_over(self, earlier: InMemoryRun) -> None:
        """Start with the replicates of an earlier look."""
        self._arrays, self.outcomes = dict(earlier._arrays), dict(earlier.outcomes)
        self.reused = len(self.outcomes)

    def keep(self, trial: int, replicate: int, arrays: bytes) -> None:
        self._arrays[trial, replicate] = decode_by_kind(arrays)

    def arrays(self, trial: int, replicate: int, kind: str) -> dict[str, Array]:
        return self._arrays.get((trial, replicate), {}).get(kind, {})


@dataclass
class Memory:
    """For each study, or each task of a suite, its rows and its finished variants."""

    cache_for: Callable[[TrainSpec, Dataset], Cache | None] = lambda spec, data: None
    work: Work = train_items
    studies: dict[str, tuple[Dataset, dict[str, InMemoryRun]]] = field(default_factory=dict)
    _settled: dict[str, Results] = field(default_factory=dict, init=False)  # the last look at each task

    def train(self, plan: StudyPlan, workers: int) -> None:
        """With `max_replicates`, until the verdicts are settled."""
        self._train(workers, [run for task in plan.tasks for run in self._start(task, task.data, task.train)])
        for task in plan.tasks:
            if task.evaluate.max_replicates:
                extend = partial(self._extend, workers, task)
                self._settled[task.data.name] = settle(task, partial(self._evaluate, task), extend)

    def finished(self, plan: StudyPlan) -> set[str]:
        """The variants that have been trained on every task."""
        trained = [self.studies[task.data.name][1] if task.data.name in self.studies else {} for task in plan.tasks]
        return set.intersection(*map(set, trained))

    def evaluate(self, plan: StudyPlan) -> Results:
        tasks = [self._settled.get(task.data.name) or self._evaluate(task) for task in plan.tasks]
        results = joined(plan.name, tasks, plan.suite)
        results.study.note_seconds(lambda study, name: self.studies[study.name][1][name].seconds())
        return results

    def _start(self, task: TaskPlan, rows: DataSpec, specs: list[TrainSpec]) -> list[InMemoryRun]:
        data = InMemoryDataset(rows)
        finished = self.studies[rows.name][1] if rows.name in self.studies else {}
        self.studies[rows.name] = (data, finished)
        runs = [InMemoryRun(spec, data, self.cache_for(spec, data)) for spec in specs]
        for run in runs:
            run.must_report = task.evaluate.reported_metric
            if run.spec.name in finished:
                run.take_over(finished[run.spec.name])
        return runs

    def _train(self, workers: int, runs: list[InMemoryRun]) -> None:
        for run in train_all([list(runs)], partial(LocalWorkers, workers, self.work, [run.spec for run in runs])):
            assert isinstance(run, InMemoryRun)
            self.studies[run.spec.study][1][run.spec.name] = run

    def _extend(self, workers: int, task: TaskPlan, rows: DataSpec, specs: list[TrainSpec]) -> None:
        self._train(workers, self._start(task, rows, specs))

    def _evaluate(self, task: TaskPlan) -> Results:
        data, runs = self.studies[task.data.name]
        return evaluate_task(task.evaluate, data, {spec.name: runs[spec.name] for spec in task.train})
