"""Workers on a Dask cluster. Work items carry their rows and the user's source, so no disk is shared."""

import os
import shutil
import sys
import time
import uuid
from concurrent.futures import BrokenExecutor, Future
from contextlib import suppress
from dataclasses import replace
from multiprocessing import current_process
from pathlib import Path

from nofluke.config.imports import import_root
from nofluke.console import say
from nofluke.engine.plan.code import Code
from nofluke.engine.workers.local import Turn, Workers
from nofluke.engine.workers.shared_files import Ledger
from nofluke.engine.workers.work_items import WorkItem
from nofluke.errors import UserError
from nofluke.project.isolation import end_kept_processes, in_kept_process, process_key, train_watched
from nofluke.project.staleness import changed_code


class ClusterWorkers(Workers):
    def __init__(self, address: str) -> None:
        try:
            from distributed import Client, KilledWorker
        except ImportError:
            raise UserError("a cluster needs Dask: install nofluke with its `cluster` extra") from None
        try:
            self._client = Client(address, timeout=10, set_as_default=False)
        except (OSError, ValueError) as error:
            raise UserError(f"cannot reach the Dask scheduler: {error}") from None
        self.deaths = (KilledWorker, *self.deaths)
        self._executor = self._client.get_executor(pure=False)
        self.count = 1
        self._ledgers: set[Ledger] = set()
        if not self._client.nthreads():
            say("The Dask scheduler has no workers yet. Waiting for them.")

    def submit(self, ticket: int, items: list[WorkItem]) -> Future[Turn]:
        files = [
            Path(name) for name in items[0].spec.code.project if Path(name).is_file() and not Path(name).is_absolute()
        ]
        roots = {os.path.relpath(import_root(file.resolve())) for file in files if file.suffix == ".py"}
        sources = {file.as_posix(): (file.read_bytes(), file.stat().st_mode) for file in files}
        self._ledgers.add(items[0].ledger)
        return self._executor.submit(_work_elsewhere, items, sources, sorted(roots))

    def progress(self) -> dict[int, float]:
        self.count = max(1, len(self._client.nthreads()))  # workers come and go
        return {}

    def close(self) -> None:
        for ledger in self._ledgers if self._client.status == "running" else ():
            with suppress(OSError):  # the scheduler has gone
                self._client.run(_clear_up, ledger, on_error="ignore")
        self._client.close()


def _work_elsewhere(items: list[WorkItem], sources: dict[str, tuple[bytes, int]], roots: list[str]) -> Turn:
    from distributed import get_worker

    worker = get_worker()
    if worker.state.nthreads != 1:
        # Threads would share PyTorch's random state and the working directory.
        raise UserError(f"Dask worker {worker.name} has {worker.state.nthreads} threads: use `--nthreads 1`")
    code, started = items[0].spec.code, time.monotonic()
    _refuse_other_versions(code, worker.name)
    code.import_libraries()
    current_process().daemon = False  # as which it could start no process. Its own still end with it
    # A worker outlives a run, so each run has new processes, which have compiled nothing.
    key = (items[0].ledger, process_key(code))
    try:
        turn = in_kept_process(key, _train_in_copy, items, sources, roots)
    except BrokenExecutor:  # it gets another chance, as Dask gives the task of a worker that dies
        turn = in_kept_process(key, _train_in_copy, items, sources, roots)
    return replace(turn, seconds=time.monotonic() - started)


def _train_in_copy(items: list[WorkItem], sources: dict[str, tuple[bytes, int]], roots: list[str]) -> Turn:
    """Train in a copy of the user's files, which this process makes when it is given its first items."""
    copies = items[0].ledger.folder.with_suffix(".copies")
    if not Path.cwd().is_relative_to(copies):
        depth = max((Path(name).parts.count("..") for name in sources), default=0)
        project = Path(copies, uuid.uuid4().hex, *["project"] * depth)  # deep enough that every `..` stays inside
        copies.mkdir(mode=0o700, exist_ok=True)
        project.mkdir(parents=True)
        os.chdir(project)
        for name, (content, mode) in sources.items():
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_bytes(content)
            Path(name).chmod(mode)  # a command may be a script that runs by itself
        sys.path[:0] = [str(Path(root).resolve()) for root in roots]
    return train_watched(items)


def _clear_up(ledger: Ledger) -> None:
    end_kept_processes(lambda key: key[0] == ledger)
    shutil.rmtree(ledger.folder.with_suffix(".copies"), ignore_errors=True)
    ledger.remove()


def _refuse_other_versions(code: Code, worker: object) -> None:
    if changes := changed_code(code.model_copy(update={"project": {}})):
        raise UserError(f"Dask worker {worker} differs from this machine in: {', '.join(changes)}")
