"""Worker processes on this machine: one thread each, and none outlives its run."""

import multiprocessing
import os
import signal
import sys
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, Future, ProcessPoolExecutor
from functools import partial
from multiprocessing.queues import SimpleQueue
from pathlib import Path
from typing import Any

import psutil
from threadpoolctl import threadpool_limits
from tqdm import tqdm

from nofluke.config.imports import user_modules
from nofluke.environment import ALLOCATOR, collect_garbage_rarely
from nofluke.errors import UserError
from nofluke.pipeline.processes import exit_with
from nofluke.pipeline.workers.work_items import Outcome, WorkItem, train_item
from nofluke.plan.catalog import build_learner

_reports: "SimpleQueue[tuple[int, float]] | None" = None  # in a worker, where it sends its progress


class Workers(ABC):
    count: int
    deaths: tuple[type[BaseException], ...] = (BrokenExecutor, MemoryError)  # how it reports a lost worker

    @abstractmethod
    def submit(self, ticket: int, item: WorkItem) -> Future[Outcome]: ...

    @abstractmethod
    def close(self) -> None: ...

    def progress(self) -> dict[int, float]:
        """The share done of each ticket that has reported since the last call."""
        return {}


def cores() -> int:
    if "NOFLUKE_WORKERS" in os.environ:
        given = os.environ["NOFLUKE_WORKERS"]
        if not given.isdecimal() or not int(given):
            raise UserError(f"NOFLUKE_WORKERS should be a whole number above 0, not {given!r}")
        return int(given)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class LocalWorkers(Workers):
    def __init__(self, count: int) -> None:
        # Spawned on every system, so that all run the same path. Each starts when first needed.
        context = multiprocessing.get_context("spawn")
        os.environ.update(ALLOCATOR)
        self.count = min(count, 61) if sys.platform == "win32" else count  # the most that Windows waits on
        self._reports: SimpleQueue[tuple[int, float]] = context.SimpleQueue()
        self._executor = ProcessPoolExecutor(self.count, context, _start_worker, (self._reports,))

    def submit(self, ticket: int, item: WorkItem) -> Future[Outcome]:
        return self._executor.submit(_work_and_report, ticket, item)

    def progress(self) -> dict[int, float]:
        shares = {}
        while not self._reports.empty():
            ticket, share = self._reports.get()
            shares[ticket] = share
        return shares

    def close(self) -> None:
        # Whatever still runs is no longer wanted, and an idle worker would spend a second unloading PyTorch.
        for worker in list((self._executor._processes or {}).values()):
            worker.kill()
        self._executor.shutdown(cancel_futures=True)


def work(item: WorkItem, progress: Callable[[float], None] = lambda share: None) -> Outcome:
    """Train on one thread, since the number of threads changes rounding."""
    build_learner(item.spec.learner, item.trial.options)  # imports what is to be limited
    item.spec.code.verify()
    item.spec.code.import_torch()
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(1)
    before = user_modules()
    with threadpool_limits(1):
        outcome = train_item(item, progress)
    imported = {file.resolve() for name, file in user_modules().items() if name not in before}
    if unseen := imported - {Path(name).resolve() for name in item.spec.code.project}:
        raise UserError(f"{item.spec.name} imports {min(unseen)} by a hidden route: list it in the variant's `files`")
    return outcome


def _start_worker(reports: Any) -> None:
    global _reports
    _reports = reports
    collect_garbage_rarely()
    tqdm.set_lock(threading.RLock())  # its own would be reported as leaked when the worker is ended
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the run ends its workers itself
    os.environ.update(OMP_NUM_THREADS="1", MKL_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
    exit_with(psutil.Process(multiprocessing.parent_process().pid))  # type: ignore[union-attr]


def _work_and_report(ticket: int, item: WorkItem) -> Outcome:
    return work(item, partial(_report, ticket, [0.0]))


def _report(ticket: int, last: list[float], share: float) -> None:
    if _reports and share >= last[0] + 0.01:
        last[0] = share
        _reports.put((ticket, share))
