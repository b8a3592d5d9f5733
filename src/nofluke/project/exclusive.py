"""One run at a time in a project, and none that outlives what started it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import psutil
from filelock import FileLock, Timeout

from nofluke.config.folders import SCRATCH
from nofluke.engine.workers.processes import exit_with
from nofluke.errors import UserError
from nofluke.project.storage.files import remove

_SHELLS = {"sh", "bash", "dash", "zsh", "fish", "cmd", "nofluke"}


@contextmanager
def exclusive(wait: bool) -> Iterator[None]:
    # Killing DVC or make would otherwise leave their commands running, with this lock held.
    if {"DVC_STAGE", "MAKELEVEL"} & os.environ.keys():
        for parent in psutil.Process().parents():
            exit_with(parent)
            if Path(parent.name()).stem not in _SHELLS:
                break
    SCRATCH.mkdir(parents=True, exist_ok=True)
    lock = FileLock(SCRATCH / "lock")
    try:
        lock.acquire(blocking=wait)
    except Timeout:
        raise UserError(f"another run is working in {Path.cwd()}: wait for it to end") from None
    try:
        remove(SCRATCH / "drafts")  # of a run that was killed
        yield
    finally:
        lock.release()
