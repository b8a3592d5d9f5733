"""Workers on a Dask cluster. Work items carry their rows and the user's source, so no disk is shared."""

import importlib
import os
import sys
import tempfile
from concurrent.futures import Future
from contextlib import chdir, suppress
from pathlib import Path

from nofluke.config.imports import forget_user_modules, import_root
from nofluke.console import say
from nofluke.engine.plan.code import Code
from nofluke.engine.workers.local import Outcomes, Workers
from nofluke.engine.workers.shared_files import Ledger
from nofluke.engine.workers.work_items import WorkItem
from nofluke.errors import UserError
from nofluke.project.isolation import work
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
        self.deaths = (KilledWorker, MemoryError)
        self._executor = self._client.get_executor(pure=False)
        self.count = 1
        self._ledgers: set[Ledger] = set()
        if not self._client.nthreads():
            say("The Dask scheduler has no workers yet. Waiting for them.")

    def submit(self, ticket: int, items: list[WorkItem]) -> Future[Outcomes]:
        files = [
            Path(name) for name in items[0].spec.code.project if Path(name).is_file() and not Path(name).is_absolute()
        ]
        roots = {os.path.relpath(import_root(each.resolve())) for each in files if each.suffix == ".py"}
        sources = {file.as_posix(): (file.read_bytes(), file.stat().st_mode) for file in files}
        self._ledgers.add(items[0].ledger)
        return self._executor.submit(_work_elsewhere, items, sources, sorted(roots))

    def progress(self) -> dict[int, float]:
        self.count = max(1, len(self._client.nthreads()))  # workers come and go
        return {}

    def close(self) -> None:
        for ledger in self._ledgers if self._client.status == "running" else ():
            with suppress(OSError):  # the scheduler has gone
                self._client.run(ledger.remove, on_error="ignore")
        self._client.close()


def _work_elsewhere(items: list[WorkItem], sources: dict[str, tuple[bytes, int]], roots: list[str]) -> Outcomes:
    from distributed import get_worker

    worker = get_worker()
    if worker.state.nthreads != 1:
        # Threads would share PyTorch's random state and the working directory.
        raise UserError(f"Dask worker {worker.name} has {worker.state.nthreads} threads: use `--nthreads 1`")
    _refuse_other_versions(items[0].spec.code, worker.name)
    path, depth = list(sys.path), max((Path(name).parts.count("..") for name in sources), default=0)
    with tempfile.TemporaryDirectory(dir=worker.local_directory) as folder:
        project = Path(folder, *["project"] * depth).resolve()  # deep enough that every `..` stays inside
        project.mkdir(parents=True, exist_ok=True)
        with chdir(project):
            for name, (content, mode) in sources.items():
                Path(name).parent.mkdir(parents=True, exist_ok=True)
                Path(name).write_bytes(content)
                Path(name).chmod(mode)  # a command may be a script that runs by itself
            sys.path[:0] = [str(Path(each).resolve()) for each in roots]
            importlib.invalidate_caches()
            try:
                return work(items)
            finally:
                forget_user_modules()  # the next item may bring another version of the same file
                sys.path[:] = path


def _refuse_other_versions(code: Code, worker: object) -> None:
    if changes := changed_code(code.model_copy(update={"project": {}})):
        raise UserError(f"Dask worker {worker} differs from this machine in: {', '.join(changes)}")
