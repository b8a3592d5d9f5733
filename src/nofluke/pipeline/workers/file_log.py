"""Write down which files a replicate opens.

A command's own Python runs a copy of this file as its `sitecustomize`, so it needs only the standard library.
That Python may be older than nofluke's.
"""

from __future__ import annotations

import json
import os
import sys
import time
from contextlib import suppress
from importlib.machinery import PathFinder
from importlib.util import module_from_spec
from pathlib import Path
from typing import Any

LOG_VARIABLE = "NOFLUKE_FILE_LOG"
READ, WRITE = "read", "write"
CHANGED = "changed"  # since the replicate began, perhaps by its own compiled code, as in `torch.save`
EVENTS = ("open", "os.rename", "os.remove")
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


def _watch_this_process() -> None:
    path, started = json.loads(os.environ[LOG_VARIABLE])
    log = FileLog(Path(path), started)
    sys.addaudithook(lambda event, arguments: log.note(event, arguments) if event in EVENTS else None)
    # This copy hides any `sitecustomize` of that Python's own.
    hidden = PathFinder.find_spec(__name__, [folder for folder in sys.path if Path(folder) != log.path.parent])
    if hidden and hidden.loader:
        hidden.loader.exec_module(module_from_spec(hidden))


if __name__ == "sitecustomize":
    _watch_this_process()
