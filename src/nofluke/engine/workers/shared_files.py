"""Keep replicates from loading each other's files, as they would if all saved their weights under one name.

Each replicate logs the files that it opens in a ledger, a folder that the workers of one machine share.
"""

import json
import os
import shutil
import sys
import tempfile
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from time import time_ns
from typing import Any, NamedTuple

from nofluke.engine.workers import file_log
from nofluke.engine.workers.file_log import CHANGED, LOG_VARIABLE, READ, WRITE, FileLog, changed_at, watch_files
from nofluke.errors import TrainApart, UserError

_ATTEMPTS = 3
_replicates_log: ContextVar[FileLog | None] = ContextVar("replicates_log", default=None)
_items_log: list[FileLog] = []  # for the code of a work item that is no one replicate's, such as a thread


class Access(NamedTuple):
    kind: str
    path: str
    changed: int
    time: int


class Ledger(NamedTuple):
    name: str

    @property
    def folder(self) -> Path:
        folder = Path(tempfile.gettempdir(), self.name).resolve()
        folder.mkdir(mode=0o700, exist_ok=True)
        return folder

    def remove(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)

    def saved_files(self) -> set[str]:
        """All that the replicates have written so far, such as a cache of downloads."""
        logs = self.folder.glob("*.log")
        return {access.path for log in logs for access in _accesses(log) if access.kind != READ}


@contextmanager
def new_ledger() -> Iterator[Ledger]:
    ledger = Ledger(f"nofluke-{uuid.uuid4().hex}")
    try:
        yield ledger
    finally:
        ledger.remove()


class Watch:
    """One attempt at some replicates. Each one's owner tells its variant and trial from all others."""

    def __init__(self, ledger: Ledger, owners: list[str], seeds: list[int]) -> None:
        _install_hook()
        self._folder, self._owners, self._seeds = ledger.folder, owners, seeds
        self._logs: dict[int | None, tuple[FileLog, int]] = {}  # by place, each with the time that it began
        self.item = self._begin(None)

    @contextmanager
    def replicate(self, place: int) -> Iterator[None]:
        """Keep a log of its own for one of several replicates that take turns in this process."""
        token = _replicates_log.set(self._begin(place) if len(self._seeds) > 1 else self.item)
        try:
            yield
        finally:
            _replicates_log.reset(token)

    def environment(self) -> dict[str, str]:
        """The variables that make any Python that a command starts keep the item's log."""
        hook = self._folder / "sitecustomize.py"
        if not hook.exists():
            Path(shutil.copyfile(file_log.__file__, self.item.path.with_suffix(".draft"))).replace(hook)
        search_path = os.pathsep.join(filter(None, [str(self._folder), os.environ.get("PYTHONPATH")]))
        return {"PYTHONPATH": search_path, LOG_VARIABLE: json.dumps([str(self.item.path), self.item.started])}

    def accesses(self) -> list[Access]:
        return [access for log, _ in self._logs.values() for access in _accesses(log.path)]

    def conflicts(self) -> dict[str, bool]:
        """The files that a replicate may have loaded from another, and whether only this item's were involved."""
        found: dict[str, bool] = {}
        own_logs = {log.path for log, _ in self._logs.values()}
        for place, (log, began) in self._logs.items():
            loaded, inherited = _loaded_files(log)
            # It went on from what an earlier one left, as from a checkpoint to resume.
            found |= {path: False for path, changed in inherited.items() if changed_at(path) not in (changed, 0)}
            by_seed = {path for path in inherited if any(str(seed) in path for seed in self._seeds)}
            for other in self._folder.glob("*.log") if loaded or by_seed else ():
                is_own_trial = other.name.startswith(self._owners[place or 0])
                if other == log.path or (changed_at(other) < log.started and (is_own_trial or not by_seed)):
                    continue
                for access in (access for access in _accesses(other) if access.kind != READ):
                    at_once = access.path in loaded and access.time >= began
                    if at_once or (access.path in by_seed and not is_own_trial):
                        found[access.path] = found.get(access.path, True) and other in own_logs
        return found

    def close(self) -> None:
        """Others look only at what was written."""
        for log, _ in self._logs.values():
            if all(access.kind == READ for access in _accesses(log.path)):
                log.path.unlink(missing_ok=True)

    def _begin(self, place: int | None) -> FileLog:
        path, began = self._folder / f"{self._owners[place or 0]}-{uuid.uuid4().hex}.log", time_ns()
        path.touch()
        self._logs[place] = FileLog(path, changed_at(path)), began
        return self._logs[place][0]


def with_own_files[Result](new_watch: Callable[[], Watch], train: Callable[[Watch], Result], label: str) -> Result:
    """What `train` gives, unless its replicates share a file with others.

    Two workers that fill one cache look the same as two that save one checkpoint. Only the latter do so again.
    """
    suspects: set[str] = set()
    for _ in range(_ATTEMPTS):
        watch, failure = new_watch(), None
        _items_log.append(watch.item)
        try:
            result = train(watch)
        except UserError as error:  # which a half-written file may have caused
            failure = error
        finally:
            _items_log.pop()
        conflicts, accesses = watch.conflicts(), watch.accesses()
        watch.close()
        again = {access.kind for access in accesses if access.path in suspects}
        if not conflicts and again <= {READ}:
            if failure:
                raise failure
            _report_reads(accesses)
            return result
        suspects |= conflicts.keys()
        if WRITE in again:
            break
    if conflicts and all(conflicts.values()):
        raise TrainApart
    names = ", ".join(sorted(_shown(path) for path in suspects)[:5])
    raise UserError(
        f"{label} loads {names}, which other replicates save too, so it could be scored on their work. "
        "Keep the file in a `tempfile.TemporaryDirectory()`, or give it a name that no other seed or variant uses."
    )


def _loaded_files(log: FileLog) -> tuple[set[str], dict[str, int]]:
    """List the files that a replicate loaded.

    First come those that were written while it ran, and then those that it found there, with their times.
    """
    written, loaded, inherited = set(), set(), dict[str, int]()
    for access in _accesses(log.path):
        if "__pycache__" in access.path or access.path.endswith(".py"):
            continue
        if access.kind in (WRITE, CHANGED):
            written.add(access.path)
        elif access.path in written:
            loaded.add(access.path)
        elif access.changed:
            inherited.setdefault(access.path, access.changed)
    return loaded, inherited


def _accesses(log: Path) -> list[Access]:
    with suppress(FileNotFoundError):
        return [Access(*json.loads(line)) for line in log.read_bytes().split(b"\n")[:-1]]
    return []


def _report_reads(accesses: list[Access]) -> None:
    """Tell the check for untracked inputs what a command's Python has read."""
    for path in {access.path for access in accesses if access.kind == READ}:
        sys.audit("open", path, "r", os.O_RDONLY)


def _shown(path: str) -> str:
    return os.path.relpath(path) if Path(path).is_relative_to(Path.cwd()) else path


@cache
def _install_hook() -> None:
    def note(event: str, arguments: Any) -> None:
        if _items_log:
            (_replicates_log.get() or _items_log[-1]).note(event, arguments)

    watch_files(note)
