"""`train@<variant>`: deal the variant's packets to workers, and store what comes back."""

import os
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from itertools import count, groupby, islice

from nofluke.config.units import TrainUnit
from nofluke.errors import TrainApart, UserError
from nofluke.rows import Splits
from nofluke.stages.progress import Progress
from nofluke.storage.datasets import Dataset, attach
from nofluke.storage.files import DATA, replacing, write_text
from nofluke.storage.runs import Cost, RunRecord, run_folder
from nofluke.storage.timings import record_seconds
from nofluke.tasks.task import Task, build_task, sample_replicate
from nofluke.training.cluster import ClusterWorkers
from nofluke.training.packets import Outcome, Packet, group_size
from nofluke.training.workers import LocalWorkers, Workers, cores


def run(unit: TrainUnit) -> None:
    for _ in train_all([unit]):
        pass


def train_all(units: Iterable[TrainUnit]) -> Iterator[TrainUnit]:
    """Train variants side by side on one set of workers, and yield each once it is stored.

    `units` is read only as workers come free, so memory holds a few packets at a time.
    """
    with ExitStack() as cleanup:
        progress = cleanup.enter_context(Progress())
        packets = _packets(units, cleanup, progress)
        split: deque[tuple[_Variant, Packet]] = deque()
        flying: dict[Future[Outcome], tuple[int, _Variant, Packet]] = {}
        tickets, workers = count(), None
        while True:
            while len(flying) < (2 * workers.count if workers else 1):
                if not (following := split.popleft() if split else next(packets, None)):
                    break
                workers = workers or cleanup.enter_context(_workers())
                ticket = next(tickets)
                flying[workers.submit(ticket, following[1])] = (ticket, *following)
            if not flying or not workers:
                return

            finished, _ = wait(flying, timeout=0.2, return_when=FIRST_COMPLETED)
            shares = workers.progress()
            for ticket, variant, packet in flying.values():
                if ticket in shares:
                    progress.update(variant.unit.name, ticket, shares[ticket] * len(packet.splits))
            # Successes first, so that a failure beside them costs nothing that is done.
            for future in sorted(finished, key=lambda each: (each.exception() is not None, flying[each][0])):
                ticket, variant, packet = flying.pop(future)
                try:
                    outcome = future.result()
                except TrainApart:
                    split.extend((variant, single) for single in packet.one_by_one())
                    continue
                progress.update(variant.unit.name, ticket, len(packet.splits))
                if variant.store(packet, outcome):
                    progress.finish(variant.unit.name, variant.summary())
                    yield variant.unit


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


def _packets(units: Iterable[TrainUnit], cleanup: ExitStack, progress: Progress) -> Iterator[tuple["_Variant", Packet]]:
    """Study by study, from two variants in turn, so that the last work item of one overlaps the next."""
    for study, waiting in groupby(units, lambda unit: unit.study):
        dataset, dealing = Dataset(DATA / study), deque[tuple[_Variant, Iterator[Packet]]]()
        while True:
            for unit in islice(waiting, 2 - len(dealing)):
                variant = _Variant(unit, dataset, cleanup)
                progress.start(unit.name, variant.waiting)
                dealing.append((variant, variant.packets()))
            if not dealing:
                break
            variant, packets = dealing.popleft()
            if packet := next(packets, None):
                dealing.append((variant, packets))
                yield variant, packet


class _Variant:
    """A variant in training. Its folder appears only when the last packet is back."""

    def __init__(self, unit: TrainUnit, dataset: Dataset, cleanup: ExitStack) -> None:
        self.unit, self.dataset = unit, dataset
        self.waiting = unit.replicates * len(unit.points)
        self._outcomes: list[list[Outcome]] = [[] for _ in unit.points]
        self._verify()
        self._saving = cleanup.enter_context(ExitStack())
        self._draft = self._saving.enter_context(replacing(run_folder(unit.study, unit.name)))
        self._draft.mkdir()

    def packets(self) -> Iterator[Packet]:
        for index, point in enumerate(self.unit.points):
            task = build_task(point.sampling) if point.sampling else None
            if task and task.imports():
                self.unit.code.import_torch()
            group: dict[int, Splits] = {}
            for replicate, splits in enumerate(self._rows(task)):
                group[replicate] = splits
                if len(group) >= group_size(point, splits) or replicate == self.unit.replicates - 1:
                    yield Packet(self.unit, index, task.problem() if task else self.dataset.problem, group)
                    group = {}

    def _rows(self, task: Task | None) -> Iterator[Splits]:
        """Each replicate's: the study's own, or those of the task that a sweep has changed."""
        for k in range(self.unit.replicates):
            if task:
                yield attach(sample_replicate(task, self.unit.seed, k, self.unit.replicates), task.table())
            else:
                yield attach(self.dataset.splits(k), self.dataset.table)

    def store(self, packet: Packet, outcome: Outcome) -> bool:
        """Whether that was the last."""
        file = f"point_{packet.index}_replicate_{min(packet.splits)}.safetensors"
        (self._draft / file).write_bytes(outcome.arrays)
        self._outcomes[packet.index].append(replace(outcome, arrays=b""))
        self.waiting -= len(packet.splits)
        if self.waiting:
            return False
        about = RunRecord(
            unit=self.unit,
            fingerprint=self.unit.fingerprint,
            data=self.dataset.about.digests,
            costs=[_cost(each) for each in self._outcomes],
        )
        write_text(self._draft / "about.json", about.model_dump_json(indent=1))
        self._verify()
        self._saving.close()
        record_seconds(self.unit.fingerprint, self._seconds())
        return True

    def summary(self) -> str:
        points = f"{len(self.unit.points)} settings of " if len(self.unit.points) > 1 else ""
        method = _cost([each for point in self._outcomes for each in point]).method
        return f"{points}{self.unit.replicates} replicates in {self._seconds():.1f} core-seconds, {method}"

    def _seconds(self) -> float:
        return sum(outcome.seconds for point in self._outcomes for outcome in point)

    def _verify(self) -> None:
        self.unit.code.verify()
        self.dataset.verify()


def _cost(outcomes: list[Outcome]) -> Cost:
    steps = [each for outcome in outcomes for each in outcome.steps]
    return Cost(
        parameters=outcomes[0].parameters,
        steps=round(sum(steps) / len(steps)) if steps else None,
        method=" or ".join(sorted({each for outcome in outcomes for each in outcome.methods})),
    )
