"""Write down which files a replicate opens.

A command's own Python runs a copy of this file as its `sitecustomize`, so it needs only the standard library.
That Python may be older than nofluke's.
"""

from __future__ import annotations

import json
import os
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from importlib.machinery import PathFinder
from importlib.util import module_from_spec
from pathlib import Path
from types import ModuleType
from typing import Any

LOG_VARIABLE = "NOFLUKE_FILE_LOG"
READ, WRITE = "read", "write"
CHANGED = "changed"  # since the replicate began, perhaps by its own compiled code, as in `torch.save`
EVENTS = ("open", "os.rename", "os.remove")
# Python does not report the checkpoints that these functions open.
_COMPILED_READERS = {"safetensors": "safe_open", "h5py.h5f": "open"}
_SYSTEM = ("/dev/null", "/dev/fd/", "/dev/std", "/dev/tty", "/dev/urandom", "/proc/", "/sys/")
_INSTALLED = (os.path.dirname(os.__file__) + os.sep, *_SYSTEM)  # noqa: PTH120


class FileLog:
    """Lines of JSON, each with a kind, a path, the file's time of change and the time of the line."""

    def __init__(self, path: Path, started: int) -> None:
        self.path, self.started = path, started  # by the file system's clock
        self._last_read: dict[str, int] = {}

    def note(self, event: str, arguments: Any) -> None:
        """Take one of Python's audit events."""
        if isinstance(arguments[0], int) or (event != "open" and arguments[-1] not in (None, -1)):
            return  # a descriptor, or a name within one
        if event == "open":
            flags = arguments[2]
            if not flags & (os.O_WRONLY | os.O_TRUNC | os.O_CREAT):
                self._read(arguments[0])
            if flags & (os.O_WRONLY | os.O_RDWR):
                self._write(arguments[0])
        elif event == "os.rename":
            self._read(arguments[0])
            self._write(arguments[0])
            self._write(arguments[1])
        else:
            self._write(arguments[0])

    def _read(self, name: Any) -> None:
        if not (path := self._watched(name)) or os.path.isdir(path):  # noqa: PTH112
            return
        changed = changed_at(path)
        if self._last_read.get(path) != changed:
            self._last_read[path] = changed
            if changed >= self.started:
                self._add(CHANGED, path, changed)
            self._add(READ, path, changed)

    def _write(self, name: Any) -> None:
        if path := self._watched(name):
            self._last_read.pop(path, None)
            self._add(WRITE, path, 0)

    def _watched(self, name: Any) -> str | None:
        path = os.path.abspath(os.fsdecode(name))  # noqa: PTH100
        is_library = path.startswith(_INSTALLED) or "site-packages" in path or "dist-packages" in path
        if is_library or path.startswith(str(self.path.parent)):
            return None
        return os.path.realpath(path)

    def _add(self, kind: str, path: str, changed: int) -> None:
        with suppress(OSError), self.path.open("ab") as log:
            log.write(json.dumps([kind, path, changed, time.time_ns()]).encode() + b"\n")


def changed_at(path: str | Path) -> int:
    """0 for a file that is not there."""
    try:
        found = os.stat(path)  # noqa: PTH116
    except (OSError, ValueError):
        return 0
    return max(found.st_ctime_ns, found.st_mtime_ns if sys.platform == "win32" else 0)


def watch_files(note: Callable[[str, Any], None]) -> None:
    """From now on, call `note` with each audit event about a file, and for each read by a compiled reader."""
    sys.addaudithook(lambda event, arguments: note(event, arguments) if event in EVENTS else None)
    readers = _CompiledReaders(note)
    sys.meta_path.insert(0, readers)
    for name in _COMPILED_READERS.keys() & sys.modules.keys():
        readers.watch(sys.modules[name])


class _CompiledReaders:
    """A finder of modules, which has those readers report their files as soon as they are imported."""

    def __init__(self, note: Callable[[str, Any], None]) -> None:
        self._note = note

    def find_spec(self, name: str, path: Any, target: Any = None) -> Any:
        spec: Any = PathFinder.find_spec(name, path) if name in _COMPILED_READERS else None
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_watch(module: ModuleType) -> None:
                execute(module)
                self.watch(module)

            spec.loader.exec_module = execute_and_watch
        return spec

    def watch(self, module: ModuleType) -> None:
        name = _COMPILED_READERS[module.__name__]
        read: Any = getattr(module, name, None)

        def noted(*arguments: Any, **options: Any) -> Any:
            file = arguments[0] if arguments else options.get("filename")
            if isinstance(file, (str, bytes, os.PathLike)):
                self._note("open", (file, "r", os.O_RDONLY))
            return read(*arguments, **options)

        # Its own submodules may have imported it by name already.
        for owner in [module, *(found for key, found in sys.modules.copy().items() if key.startswith(module.__name__))]:
            if read and getattr(owner, name, None) is read:
                setattr(owner, name, noted)


def _watch_this_process() -> None:
    path, started = json.loads(os.environ[LOG_VARIABLE])
    log = FileLog(Path(path), started)
    watch_files(log.note)
    # This copy hides any `sitecustomize` of that Python's own.
    hidden = PathFinder.find_spec(__name__, [folder for folder in sys.path if Path(folder) != log.path.parent])
    if hidden and hidden.loader:
        hidden.loader.exec_module(module_from_spec(hidden))


if __name__ == "sitecustomize":
    _watch_this_process()
