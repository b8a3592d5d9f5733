"""Watch which files a stage opens, and stop if its fingerprint does not cover one.

Python reports every `open`, those of imports included. It cannot report what a C library or another
process opens by itself.
"""

import os
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache
from importlib.util import source_from_cache
from pathlib import Path
from typing import Any

from nofluke.compiler.state.installed import INSTALLED
from nofluke.config.folders import SCRATCH
from nofluke.engine.plan.code import Code
from nofluke.environment import CACHE
from nofluke.errors import UserError

_SYSTEM = ["/proc", "/sys", "/dev", "/etc", "/run", "/lib", "/System", "/Library", os.environ.get("SYSTEMROOT", "/dev")]
_SYSTEM += [f"/usr/{local}{name}" for local in ("", "local/") for name in ("lib", "lib64", "share")]
# The user's cache may be a whole scratch disk, so only the folders there that are named after libraries are theirs.
_USER_CACHE = CACHE.parent.resolve()
_LIBRARY_CACHES = {"fontconfig", "huggingface", "torch_extensions"}
_MOST_NAMED = 8
_WRITES = os.O_WRONLY | os.O_TRUNC | os.O_EXCL


@dataclass
class _Log:
    active: bool = False
    read: set[str] = field(default_factory=set)
    started: float = 0.0


_log = _Log()


@contextmanager
def observed(
    code: Code, who: str, where: str, inputs: Sequence[Path] = (), made: Callable[[], set[str]] = set
) -> Iterator[None]:
    """Stop if the code reads a file that is not tracked.

    `where` is the place in the params to list a file under. `inputs` are the folders that DVC tracks for it.

    `made` gives the files that this run's other replicates have written, which are no inputs.
    """
    tracked = {os.path.realpath(name) for name in code.project}
    with files_read() as read:
        yield
    files = {file for file in read if not any(file.is_relative_to(folder.resolve()) for folder in inputs)}
    unseen = sorted(file for file in files if str(file) not in tracked)
    if unseen and (unseen := sorted(set(unseen) - set(map(Path, made())))):
        names = [os.path.relpath(file) for file in unseen[:_MOST_NAMED]] + ["..."] * (len(unseen) > _MOST_NAMED)
        raise UserError(
            f"{who} reads {', '.join(names)}, and a change there would not rerun it. "
            f"List each file, or its folder, under `{where}.files`."
        )


@contextmanager
def files_read() -> Iterator[set[Path]]:
    """Collect the files that are read meanwhile, apart from those of Python, libraries and the system."""
    _install_hook()
    inputs: set[Path] = set()
    _log.read, _log.started, _log.active = set(), time.time(), True
    try:
        yield inputs
    finally:
        _log.active = False
    read = _log.read.copy()  # another thread may still be inside the hook
    inputs.update(filter(_is_input, {Path(os.path.realpath(_source_of(name))) for name in read}))


@cache
def _install_hook() -> None:
    def hook(event: str, arguments: Any) -> None:
        if event in ("open", "sqlite3.connect") and _log.active and not isinstance(arguments[0], int):
            flags = arguments[2] if event == "open" else os.O_RDONLY
            with suppress(OSError, ValueError):
                # A file that this stage has made is its scratch, and no input.
                if not flags & _WRITES and os.stat(arguments[0]).st_ctime < _log.started:  # noqa: PTH116
                    _log.read.add(os.path.abspath(os.fsdecode(arguments[0])))  # noqa: PTH100

    sys.addaudithook(hook)


def _source_of(name: str) -> str:
    with suppress(ValueError):
        return source_from_cache(name) if name.endswith(".pyc") else name
    return name


def _is_input(path: Path) -> bool:
    """Whether a file is the user's input, and no part of Python, the system or a library's cache."""
    if any(part.endswith((".dist-info", ".egg-info", "site-packages", "dist-packages")) for part in path.parts):
        return False
    folders = _ignored_folders(Path.cwd())
    if path.is_relative_to(_USER_CACHE) and path.relative_to(_USER_CACHE).parts[0] in _LIBRARY_CACHES | set(
        sys.modules
    ):
        return False
    hidden = path.is_relative_to(Path.home()) and path.relative_to(Path.home()).parts[0].startswith(".")
    nearest = next((parent for parent in path.parents if parent in folders or parent == Path.cwd()), None)
    if nearest != Path.cwd() and (nearest or hidden):
        return False
    return path.is_file()


@cache
def _ignored_folders(project: Path) -> set[Path]:
    return {Path(os.path.realpath(str(folder))) for folder in (*INSTALLED, *_SYSTEM, CACHE, SCRATCH)}
