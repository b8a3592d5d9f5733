"""Worker processes on this machine: one thread each, and none outlives its run."""

import os
import signal
import sys
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, Future
from functools import partial
from multiprocessing.queues import SimpleQueue
from typing import Any

import loky
import psutil
from threadpoolctl import threadpool_limits
from tqdm import tqdm

from nofluke.environment import ALLOCATOR, collect_garbage_rarely
from nofluke.errors import UserError
from nofluke.pipeline.observation import observed
from nofluke.pipeline.processes import exit_with
from nofluke.pipeline.staleness import require_unchanged
from nofluke.pipeline.workers.work_items import Outcome, WorkItem, train_item
from nofluke.plan.catalog import build_learner
from nofluke.plan.code import SYNTAX_HASHES

_ONE_THREAD = dict.fromkeys(["OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"], "1")
_NO_RESTARTS = {"LOKY_MAX_MEMORY_LEAK_SIZE": "1e15"}  # or loky takes the import of PyTorch for a leak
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
    return loky.cpu_count()  # which heeds the process's affinity and a container's quota


class LocalWorkers(Workers):
    def __init__(self, count: int) -> None:
        context = loky.backend.get_context("loky")
        self.count = min(count, 60) if sys.platform == "win32" else count  # the most that Windows waits on
        self._reports: SimpleQueue[tuple[int, float]] = context.SimpleQueue()
        environment = ALLOCATOR | _ONE_THREAD | _NO_RESTARTS
        start = (self._reports, os.getpid(), SYNTAX_HASHES)
        self._executor = loky.ProcessPoolExecutor(
            self.count, context=context, initializer=_start_worker, initargs=start, env=environment
        )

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
        self._executor.shutdown(kill_workers=True)


def work(item: WorkItem, progress: Callable[[float], None] = lambda share: None) -> Outcome:
    """Train on one thread, since the number of threads changes rounding."""
    spec = item.spec
    require_unchanged(spec.code)
    spec.code.import_torch()
    with observed(spec.code, spec.name, f"variants.{spec.name}"):
        build_learner(spec.learner, item.trial.options)  # imports what is to be limited
        if torch := sys.modules.get("torch"):
            torch.set_num_threads(1)
        with threadpool_limits(1):
            return train_item(item, progress)


def _start_worker(reports: Any, parent: int, syntax_hashes: dict[str, str]) -> None:
    global _reports
    _reports = reports
    collect_garbage_rarely()
    tqdm.set_lock(threading.RLock())  # its own would be reported as leaked when the worker is ended
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the run ends its workers itself
    SYNTAX_HASHES.update(syntax_hashes)
    exit_with(psutil.Process(parent))


def _work_and_report(ticket: int, item: WorkItem) -> Outcome:
    return work(item, partial(_report, ticket, [0.0]))


def _report(ticket: int, last: list[float], share: float) -> None:
    if _reports and share >= last[0] + 0.01:
        last[0] = share
        _reports.put((ticket, share))
