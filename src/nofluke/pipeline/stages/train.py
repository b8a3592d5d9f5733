"""`train@<variant>`: deal the variant's work items to workers, and store what comes back."""

import os
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, nullcontext
from dataclasses import replace
from itertools import count, groupby, islice

from nofluke.config.folders import DATA
from nofluke.data.rows import Splits
from nofluke.data.task import Task, sample_replicate
from nofluke.errors import TrainApart, UserError
from nofluke.pipeline.observation import observed
from nofluke.pipeline.staleness import require_unchanged
from nofluke.pipeline.storage.datasets import Dataset, attach
from nofluke.pipeline.storage.files import write_text
from nofluke.pipeline.storage.ownership import writing
from nofluke.pipeline.storage.runs import Cost, RunRecord, run_folder
from nofluke.pipeline.storage.timings import record_seconds
from nofluke.pipeline.workers.cluster import ClusterWorkers
from nofluke.pipeline.workers.local import LocalWorkers, Workers, cores
from nofluke.pipeline.workers.progress import Progress
from nofluke.pipeline.workers.work_items import Outcome, WorkItem, group_size
from nofluke.plan.catalog import build_task
from nofluke.plan.specs import TrainSpec


def run(spec: TrainSpec) -> None:
    for _ in train_all([spec]):
        pass


def train_all(specs: Iterable[TrainSpec]) -> Iterator[TrainSpec]:
    """Train variants side by side on one set of workers, and yield each once it is stored.

    `specs` is read only as workers come free, so memory holds a few items at a time.
    """
    with ExitStack() as cleanup:
        progress = cleanup.enter_context(Progress())
        items = _work_items(specs, cleanup, progress)
        split: deque[tuple[_Variant, WorkItem]] = deque()
        flying: dict[Future[Outcome], tuple[int, _Variant, WorkItem]] = {}
        tickets, workers = count(), None
        while True:
            while len(flying) < (2 * workers.count if workers else 1):
                if not (following := split.popleft() if split else next(items, None)):
                    break
                workers = workers or cleanup.enter_context(_workers())
                ticket = next(tickets)
                flying[workers.submit(ticket, following[1])] = (ticket, *following)
            if not flying or not workers:
                return

            finished, _ = wait(flying, timeout=0.2, return_when=FIRST_COMPLETED)
            shares = workers.progress()
            for ticket, variant, item in flying.values():
                if ticket in shares:
                    progress.update(variant.spec.name, ticket, shares[ticket] * len(item.splits))
            # Successes first, so that a failure beside them costs nothing that is done.
            for future in sorted(finished, key=lambda each: (each.exception() is not None, flying[each][0])):
                ticket, variant, item = flying.pop(future)
                try:
                    outcome = future.result()
                except TrainApart:
                    split.extend((variant, single) for single in item.one_by_one())
                    continue
                progress.update(variant.spec.name, ticket, len(item.splits))
                if variant.store(item, outcome):
                    progress.finish(variant.spec.name, variant.summary())
                    yield variant.spec


@contextmanager
def _workers() -> Iterator[Workers]:
    address = os.environ.get("NOFLUKE_SCHEDULER")
    with closing(ClusterWorkers(address) if address else LocalWorkers(cores())) as workers:
        try:
            yield workers
        except workers.deaths:
            raise UserError(
                "a worker died or ran out of memory. Finished variants are kept. "
                "To use less memory, lower `training.group` or give `--workers 1`."
            ) from None


def _work_items(
    specs: Iterable[TrainSpec], cleanup: ExitStack, progress: Progress
) -> Iterator[tuple["_Variant", WorkItem]]:
    """Study by study, from two variants in turn, so that the last work item of one overlaps the next."""
    for study, waiting in groupby(specs, lambda spec: spec.study):
        dataset, dealing = Dataset(DATA / study), deque[tuple[_Variant, Iterator[WorkItem]]]()
        while True:
            for spec in islice(waiting, 2 - len(dealing)):
                variant = _Variant(spec, dataset, cleanup)
                progress.start(spec.name, variant.waiting)
                dealing.append((variant, variant.items()))
            if not dealing:
                break
            variant, items = dealing.popleft()
            if item := next(items, None):
                dealing.append((variant, items))
                yield variant, item


class _Variant:
    """A variant in training. Its folder appears only when the last item is back."""

    def __init__(self, spec: TrainSpec, dataset: Dataset, cleanup: ExitStack) -> None:
        self.spec, self.dataset = spec, dataset
        self.waiting = spec.replicates * len(spec.trials)
        self._outcomes: list[list[Outcome]] = [[] for _ in spec.trials]
        self._verify()
        self._saving = cleanup.enter_context(ExitStack())
        self._draft = self._saving.enter_context(writing(run_folder(spec.study, spec.name)))
        self._draft.mkdir()

    def items(self) -> Iterator[WorkItem]:
        for index, trial in enumerate(self.spec.trials):
            with self._observed() if trial.data_config else nullcontext():
                task = build_task(trial.data_config) if trial.data_config else None
            if task and task.imports():
                self.spec.code.import_torch()
            group: dict[int, Splits] = {}
            for replicate, splits in enumerate(self._rows(task)):
                group[replicate] = splits
                if len(group) >= group_size(trial, splits) or replicate == self.spec.replicates - 1:
                    yield WorkItem(self.spec, index, task.metadata() if task else self.dataset.metadata, group)
                    group = {}

    def _rows(self, task: Task | None) -> Iterator[Splits]:
        """Each replicate's: the study's own, or those of the task that a sweep has changed."""
        for k in range(self.spec.replicates):
            if task:
                with self._observed():
                    splits = attach(sample_replicate(task, self.spec.seed, k, self.spec.replicates), task.table())
                yield splits
            else:
                yield attach(self.dataset.splits(k), self.dataset.table)

    def _observed(self) -> AbstractContextManager[None]:
        return observed(self.spec.code, f"the task of {self.spec.name}", f"studies.{self.spec.study}")

    def store(self, item: WorkItem, outcome: Outcome) -> bool:
        """Whether that was the last."""
        file = f"trial_{item.index}_replicate_{min(item.splits)}.safetensors"
        (self._draft / file).write_bytes(outcome.arrays)
        self._outcomes[item.index].append(replace(outcome, arrays=b""))
        self.waiting -= len(item.splits)
        if self.waiting:
            return False
        about = RunRecord(
            spec=self.spec,
            fingerprint=self.spec.fingerprint,
            data=self.dataset.about.digests,
            costs=[_cost(each) for each in self._outcomes],
        )
        write_text(self._draft / "about.json", about.model_dump_json(indent=1))
        self._verify()
        self._saving.close()
        record_seconds(self.spec.fingerprint, self._seconds())
        return True

    def summary(self) -> str:
        trials = f"{len(self.spec.trials)} settings of " if len(self.spec.trials) > 1 else ""
        method = _cost([each for trial in self._outcomes for each in trial]).method
        return f"{trials}{self.spec.replicates} replicates in {self._seconds():.1f} core-seconds, {method}"

    def _seconds(self) -> float:
        return sum(outcome.seconds for trial in self._outcomes for outcome in trial)

    def _verify(self) -> None:
        require_unchanged(self.spec.code)
        self.dataset.verify()


def _cost(outcomes: list[Outcome]) -> Cost:
    steps = [each for outcome in outcomes for each in outcome.steps]
    return Cost(
        parameters=max(outcome.parameters or 0 for outcome in outcomes) or None,
        steps=round(sum(steps) / len(steps)) if steps else None,
        method=" or ".join(sorted({each for outcome in outcomes for each in outcome.methods})),
    )
