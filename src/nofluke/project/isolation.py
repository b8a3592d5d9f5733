"""Run users' code in processes that hold nobody else's.

The process of a run imports only libraries. Each task, variant and evaluation with code of the user's gets a
process that is forked from it, so that what one of them does on import cannot reach another.
"""

import os
import sys
import time
from collections.abc import Callable, Hashable
from concurrent.futures import BrokenExecutor
from dataclasses import replace
from typing import Any

from nofluke.config.imports import load
from nofluke.engine.plan.code import Code
from nofluke.engine.workers.local import Report, Turn, start_helper, train_items
from nofluke.engine.workers.processes import call_apart
from nofluke.engine.workers.work_items import WorkItem
from nofluke.project.fingerprints.loaded import as_installed, loaded_libraries, loaded_modules
from nofluke.project.importing import discard_bytecode, repeatable_imports
from nofluke.project.observation import observed
from nofluke.project.staleness import require_unchanged

_MOST_KEPT = 2  # a worker's idle processes, which keep their imports and compiled programs
_kept: dict[Hashable, Any] = {}
_inherited: dict[int, frozenset[str]] = {}  # the modules that a process had before its first work, by its id


def apart[Result](code: Code, function: Callable[..., Result], *arguments: Any) -> tuple[Result, set[str]]:
    """Call a function in a new process, if the code is partly the user's. Also return the libraries that it loaded."""
    if not code.imports:
        return function(*arguments), set()
    code.import_libraries()
    return call_apart(_with_own_code, code, function, *arguments)


def work(items: list[WorkItem], report: Report) -> Turn:
    """Train for a stage, in a process that holds only the variant's own code."""
    code, started = items[0].spec.code, time.monotonic()
    if not code.imports:
        return train_watched(items, report)
    turn = in_kept_process(process_key(code), train_watched, items, report)
    return replace(turn, seconds=time.monotonic() - started)


def process_key(code: Code) -> Hashable:
    """Variants share a process only if they import the very same modules, as two classes of one file do."""
    return frozenset(path.rpartition(":")[0] for path in code.imports), frozenset(code.project.items())


def in_kept_process[Result](key: Hashable, function: Callable[..., Result], *arguments: Any) -> Result:
    """Call a function in this worker's process for that key, which is started if there is none."""
    _kept[key] = _kept.pop(key, None) or start_helper()
    oldest = list(_kept)[:-_MOST_KEPT]
    end_kept_processes(oldest.__contains__)
    try:
        return _kept[key].submit(function, *arguments).result()
    except BrokenExecutor:
        del _kept[key]
        raise


def end_kept_processes(is_unwanted: Callable[[Any], bool]) -> None:
    for key in list(filter(is_unwanted, _kept)):
        _kept.pop(key).shutdown(kill_workers=True)


def train_watched(items: list[WorkItem], report: Report = lambda done: None) -> Turn:
    """Train with code that must be as it was planned, and that may read only tracked files."""
    spec = items[0].spec
    require_unchanged(spec.code)
    spec.code.import_torch()  # which reads files of its own
    with observed(spec.code, spec.name, f"variants.{spec.name}", made=items[0].ledger.saved_files):
        turn, libraries = _with_own_code(spec.code, _import_and_train, items, report)
    require_unchanged(spec.code)
    return replace(turn, loaded=as_installed(libraries))


def _import_and_train(items: list[WorkItem], report: Report) -> Turn:
    for path in items[0].spec.code.imports:
        load(path)
    with repeatable_imports(late=True):
        return train_items(items, report)


def _with_own_code[Result](code: Code, function: Callable[..., Result], *arguments: Any) -> tuple[Result, set[str]]:
    inherited = _inherited.setdefault(os.getpid(), loaded_modules())
    discard_bytecode(code)
    try:
        with repeatable_imports():
            return function(*arguments), loaded_libraries(code, inherited)
    finally:
        sys.stdout.flush()  # the process is killed once it is no longer wanted
