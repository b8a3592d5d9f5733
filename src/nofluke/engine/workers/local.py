"""Worker processes on this machine: one thread each, and none outlives its run."""

import os
import sys
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from concurrent.futures import BrokenExecutor, Future
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from multiprocessing.queues import SimpleQueue
from operator import attrgetter
from typing import Any

import loky
from tqdm import tqdm

from nofluke.engine.plan.catalog import build_learner
from nofluke.engine.plan.code import NO_CODE, Code
from nofluke.engine.plan.specs import TrainSpec
from nofluke.engine.runs import Outcome
from nofluke.engine.workers.pickling import Parcel
from nofluke.engine.workers.processes import process_context, start_pool
from nofluke.engine.workers.work_items import WorkItem, train_group
from nofluke.environment import keep_freed_memory, one_thread
from nofluke.errors import TrainApart, UserError

Report = Callable[[float], None]  # is told how many replicates' worth has been done
type Work = Callable[[list[WorkItem], Report], Turn]

_LONGEST_TURN = 1.0  # seconds, after which a worker hands its other items back, for any idle worker to take
_reports: SimpleQueue[tuple[int, float]] | None = None  # in a worker, where it sends its progress
_specs: Sequence[TrainSpec] = ()  # in a worker, those that it was started with


@dataclass(frozen=True)
class Turn:
    """What a worker made of some items. The replicates that it leaves out are handed out again."""

    outcomes: dict[tuple[int, int], Outcome]  # by trial and replicate
    seconds: float
    apart: bool = False  # whether those are to be trained one by one
    loaded: Code = NO_CODE


class Workers(ABC):
    count: int
    deaths: tuple[type[BaseException], ...] = (BrokenExecutor, MemoryError)  # how it reports a lost worker

    @abstractmethod
    def submit(self, ticket: int, items: list[WorkItem]) -> Future[Turn]:
        """The items are of trials that differ only in real numbers, so that they share a compiled program."""

    @abstractmethod
    def close(self) -> None: ...

    def progress(self) -> dict[int, float]:
        """The replicates' worth done under each ticket that has reported since the last call."""
        return {}


def cores() -> int:
    if "NOFLUKE_WORKERS" in os.environ:
        given = os.environ["NOFLUKE_WORKERS"]
        if not given.isdecimal() or not int(given):
            raise UserError(f"NOFLUKE_WORKERS should be a whole number above 0, not {given!r}")
        return int(given)
    return loky.cpu_count()  # which heeds the process's affinity and a container's quota


def train_items(items: list[WorkItem], report: Report) -> Turn:
    spec, outcomes, started = items[0].spec, dict[tuple[int, int], Outcome](), time.monotonic()
    spec.code.import_torch()
    build_learner(spec.learner, items[0].trial.options)  # imports what is to be limited
    with one_thread():
        for _, grouped in groupby(items, attrgetter("group")):
            group = list(grouped)
            runs = [(item.index, replicate) for item in group for replicate in item.splits]
            progress = partial(_report_share, report, len(outcomes), len(runs))
            try:
                outcomes |= dict(zip(runs, train_group([item.with_rows() for item in group], progress), strict=True))
            except TrainApart:
                return Turn(outcomes, time.monotonic() - started, apart=True)
            except UserError:
                if outcomes:
                    break  # what is done is handed in first, and the group fails again in its next turn
                raise
            if time.monotonic() > started + _LONGEST_TURN:
                break
    return Turn(outcomes, time.monotonic() - started)


def start_helper() -> Any:
    """Start a process that works in this worker's place. Only a forked one can report its progress as it goes."""
    context = process_context()
    reports = _reports if context.get_start_method() == "fork" else None
    return start_pool(1, context, _start_worker, reports, Parcel(()))


class LocalWorkers(Workers):
    """The workers are started with `specs`, so that the objects in those need not be pickled with every item."""

    def __init__(self, count: int, work: Work, specs: Sequence[TrainSpec] = ()) -> None:
        self._spec_indices = {id(spec): index for index, spec in enumerate(specs)}
        context, self._work = process_context(), work
        self.count = min(count, 60) if sys.platform == "win32" else count  # the most that Windows waits on
        self._reports: SimpleQueue[tuple[int, float]] = context.SimpleQueue()
        self._pool = start_pool(self.count, context, _start_worker, self._reports, Parcel(specs))

    def submit(self, ticket: int, items: list[WorkItem]) -> Future[Turn]:
        index, report = self._spec_indices.get(id(items[0].spec)), _ProgressSender(ticket)
        if index is None:
            return self._pool.submit(self._work, items, report)
        without_specs = [replace(item, spec=None) for item in items]  # type: ignore[arg-type]
        return self._pool.submit(_work_with_spec, self._work, index, without_specs, report)

    def progress(self) -> dict[int, float]:
        shares = {}
        while not self._reports.empty():
            ticket, share = self._reports.get()
            shares[ticket] = share
        return shares

    def close(self) -> None:
        # Whatever still runs is no longer wanted, and an idle worker would spend a second unloading PyTorch.
        self._pool.shutdown(kill_workers=True)


def _start_worker(reports: Any, parcel: Parcel) -> None:
    global _reports, _specs
    _reports, _specs = reports, parcel.objects
    keep_freed_memory()
    tqdm.set_lock(threading.RLock())  # its own would be reported as leaked when the worker is ended


def _work_with_spec(work: Work, index: int, items: list[WorkItem], report: Report) -> Turn:
    return work([replace(item, spec=_specs[index]) for item in items], report)


def _report_share(report: Report, done: int, replicates: int, share: float) -> None:
    report(done + share * replicates)


@dataclass
class _ProgressSender:
    """Sends a worker's progress, at most ten times a second."""

    ticket: int
    last_sent: float = 0.0

    def __call__(self, done: float) -> None:
        if _reports and time.monotonic() > self.last_sent + 0.1:
            self.last_sent = time.monotonic()
            _reports.put((self.ticket, done))
