"""Deal variants' work items to the workers, and collect what comes back."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import AbstractContextManager, closing, nullcontext
from dataclasses import replace
from itertools import chain, count, groupby

from nofluke.config.params import suite_and_task
from nofluke.data.rows import Splits, attach
from nofluke.data.task import sample_with_rows
from nofluke.engine.datasets import Dataset
from nofluke.engine.plan.catalog import build_task
from nofluke.engine.plan.code import Code
from nofluke.engine.plan.specs import TrainSpec
from nofluke.engine.runs import Cost, RunRecord
from nofluke.engine.workers.local import Outcomes, Workers
from nofluke.engine.workers.progress import Progress
from nofluke.engine.workers.shared_files import Ledger, new_ledger
from nofluke.engine.workers.work_items import Outcome, WorkItem, group_size, values_in
from nofluke.errors import UserError

_MOST_BUNDLED = 2**22  # values in the items that one worker is given at a time


class VariantInTraining(ABC):
    def __init__(self, spec: TrainSpec, data: Dataset) -> None:
        self.spec, self.data = spec, data
        self.waiting = spec.replicates * len(spec.trials)
        self._outcomes: list[list[Outcome]] = [[] for _ in spec.trials]

    @abstractmethod
    def keep(self, item: WorkItem, arrays: bytes) -> None: ...

    @abstractmethod
    def finish(self, about: RunRecord) -> None:
        """When the last item is back."""

    def sampling(self) -> AbstractContextManager[None]:
        """Around the code of a task that a sweep has changed."""
        return nullcontext()

    def items(self, index: int, ledger: Ledger) -> Iterator[WorkItem]:
        """Of one trial, with the study's own rows or those of the task that a sweep has changed."""
        spec, trial, group = self.spec, self.spec.trials[index], dict[int, Splits]()
        with self.sampling() if trial.data_config else nullcontext():
            task = build_task(trial.data_config) if trial.data_config else None
        if task and task.imports():
            spec.code.import_torch()
        for k in range(spec.replicates):
            if task:
                with self.sampling():
                    group[k] = sample_with_rows(task, spec.seed, k, spec.replicates)
            else:
                group[k] = attach(self.data.splits(k), self.data.table)
            if len(group) >= group_size(trial, group[k]) or k == spec.replicates - 1:
                yield WorkItem(spec, index, task.metadata() if task else self.data.metadata, group, ledger)
                group = {}

    def store(self, item: WorkItem, outcome: Outcome) -> None:
        self.keep(item, outcome.arrays)
        self._outcomes[item.index].append(replace(outcome, arrays=b""))
        self.waiting -= len(item.splits)
        if not self.waiting:
            costs, spec = list(map(_cost, self._outcomes)), self.spec
            self.finish(RunRecord(spec=spec, fingerprint=spec.fingerprint, data=self.data.about.digests, costs=costs))

    def summary(self) -> str:
        trials = f"{len(self.spec.trials)} settings of " if len(self.spec.trials) > 1 else ""
        method = _cost([each for trial in self._outcomes for each in trial]).method
        return f"{trials}{self.spec.replicates} replicates in {self.seconds():.1f} core-seconds, {method}"

    def seconds(self) -> float:
        return sum(outcome.seconds for trial in self._outcomes for outcome in trial)


Start = Callable[[TrainSpec], VariantInTraining]
Bundle = tuple[VariantInTraining, list[WorkItem]]


def train_all(specs: Iterable[TrainSpec], start: Start, start_workers: Callable[[], Workers]) -> Iterator[TrainSpec]:
    """Train variants side by side on one set of workers, and yield each once it is stored.

    `specs` is read a study at a time, and rows only as workers come free.
    """
    studies = (list(of_study) for _, of_study in groupby(specs, lambda spec: suite_and_task(spec.study)[0]))
    if first := next(studies, None):
        Code.of_all([spec.code for spec in first]).import_libraries()
        with new_ledger() as ledger, closing(start_workers()) as workers, Progress() as progress:
            try:
                yield from _deal(_bundles(chain([first], studies), start, workers, progress, ledger), workers, progress)
            except workers.deaths:
                raise UserError(
                    "a worker died or ran out of memory. A project keeps its finished variants. "
                    "To use less memory, lower `training.group` or use one worker."
                ) from None


def _deal(bundles: Iterator[Bundle], workers: Workers, progress: Progress) -> Iterator[TrainSpec]:
    handed_back: deque[Bundle] = deque()
    in_flight: dict[Future[Outcomes], tuple[int, Bundle]] = {}
    tickets = count()
    while True:
        while len(in_flight) < 2 * workers.count:
            bundle = handed_back.popleft() if handed_back else next(bundles, None)
            if bundle is None:
                break
            ticket = next(tickets)
            in_flight[workers.submit(ticket, bundle[1])] = (ticket, bundle)
        if not in_flight:
            return

        finished, _ = wait(in_flight, timeout=0.2, return_when=FIRST_COMPLETED)
        done = workers.progress()
        for ticket, (variant, _) in in_flight.values():
            if ticket in done:
                progress.update(variant.spec.label, ticket, done[ticket])
        progress.refresh()

        # Successes first, so that a failure beside them costs nothing that is done.
        for future in sorted(finished, key=lambda each: (each.exception() is not None, in_flight[each][0])):
            ticket, (variant, items) = in_flight.pop(future)
            waited_for = variant.waiting
            handed_back += [(variant, [item]) for item in _collect(variant, items, future.result())]
            progress.update(variant.spec.label, ticket, waited_for - variant.waiting)
            if not variant.waiting:
                progress.finish(variant.spec.label, variant.summary())
                yield variant.spec


def _collect(variant: VariantInTraining, items: list[WorkItem], outcomes: Outcomes) -> list[WorkItem]:
    """Store what is done, and return the items that are still to do."""
    left = items[len(outcomes) :]
    for item, outcome in zip(items, outcomes, strict=False):
        if outcome:
            variant.store(item, outcome)
        else:
            left += item.one_by_one()
    return left


def _bundles(
    studies: Iterable[list[TrainSpec]], start: Start, workers: Workers, progress: Progress, ledger: Ledger
) -> Iterator[Bundle]:
    """While trials are plenty, each goes to one worker, which compiles it once. A study's last ones are shared out."""
    for specs in studies:
        ahead = deque((spec, index) for spec in specs for index in range(len(spec.trials)))
        while ahead:
            plenty = len(ahead) >= 2 * workers.count
            spec, index = ahead.popleft()
            if index == 0:
                variant = start(spec)
                progress.start(spec.label, variant.waiting)
            bundle, values = [], 0
            for item in variant.items(index, ledger):
                bundle.append(item)
                values += sum(map(values_in, item.splits.values()))
                if not plenty or values > _MOST_BUNDLED:
                    yield variant, bundle
                    bundle, values = [], 0
            if bundle:
                yield variant, bundle


def _cost(outcomes: list[Outcome]) -> Cost:
    steps = [each for outcome in outcomes for each in outcome.steps]
    return Cost(
        parameters=max(outcome.parameters or 0 for outcome in outcomes) or None,
        steps=round(sum(steps) / len(steps)) if steps else None,
        method=" or ".join(sorted({each for outcome in outcomes for each in outcome.methods})),
    )
