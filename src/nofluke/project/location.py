"""Find the project, and work inside it."""

import os
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType

import psutil

from nofluke.config.imports import user_modules
from nofluke.errors import UserError


def find_project(start: Path) -> Path:
    for folder in (start.resolve(), *start.resolve().parents):
        if (folder / "params.yaml").is_file() and (folder / "dvc.yaml").is_file():
            return folder
    raise UserError(f"no project in or above {start.resolve()}: make one with `nofluke init` or `nofluke compare`")


def enter_project(start: Path = Path()) -> None:
    os.chdir(find_project(start))


@dataclass
class _Imported:
    """What a project's code has added to this process."""

    modules: dict[str, ModuleType] = field(default_factory=dict)
    path: list[str] = field(default_factory=list)
    checked: float = field(default_factory=lambda: psutil.Process().create_time())  # when all were last current


_imported: dict[Path, _Imported] = defaultdict(_Imported)


def forget_edited_modules(project: Path) -> None:
    """Unload a project's modules if one was edited, so that a notebook does not build a model from its old class."""
    own, now = _imported[project], time.time()
    files = {name: file for name, file in user_modules().items() if file.is_relative_to(project)}
    files |= {name: Path(file) for name, module in own.modules.items() if (file := getattr(module, "__file__", None))}
    if any(not file.exists() or file.stat().st_ctime > own.checked for file in files.values()):
        for name in files:
            sys.modules.pop(name, None)
        own.modules.clear()
    own.checked = now


@contextmanager
def inside_project(project: Path) -> Iterator[None]:
    """Work in a project's folder with its own modules, even where another project has files of the same names.

    Afterwards its modules stay loaded, so that its models can be pickled, unless they displaced others.
    """
    own, path = _imported[project], list(sys.path)
    others = {name.partition(".")[0] for other in _imported.values() if other is not own for name in other.modules}
    local = {entry.stem for entry in project.iterdir()}
    foreign = {name.partition(".")[0] for name, file in user_modules().items() if not file.is_relative_to(project)}
    clashing = foreign & (others | local)
    displaced = {name: sys.modules.pop(name) for name in list(sys.modules) if name.partition(".")[0] in clashing}
    sys.modules.update(own.modules)
    sys.path[:0] = dict.fromkeys([*own.path, str(project)])
    before = set(sys.modules)
    try:
        with chdir(project):
            yield
    finally:
        packages = {name.partition(".")[0] for name in user_modules().keys() - before}
        own.modules |= {
            name: sys.modules[name] for name in sys.modules.keys() - before if name.partition(".")[0] in packages
        }
        own.path = [folder for folder in sys.path if folder not in path]
        sys.modules.update(displaced)
        sys.path[:] = path
