"""Fingerprints of the code and files that a stage uses, found by following its imports."""

import ast
import os
import sys
from collections.abc import Iterable, Iterator
from functools import cache
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from nofluke import MODULES_OF_PUBLIC_NAMES
from nofluke.config.folders import OUTPUT_FOLDERS
from nofluke.config.imports import PACKAGE, is_users, module_name
from nofluke.errors import UserError
from nofluke.plan.code import Code, content_hash, contents_of, has_no_effect, installed_version, parse, syntax_hash

# Libraries and files of ours that check, schedule, store or display, and so cannot change a number.
_INERT_LIBRARIES = {"distributed", "filelock", "loky", "platformdirs", "psutil", "pyarrow", "pydantic"}
_INERT_LIBRARIES |= {"pydantic_core", "rich", "ruamel", "safetensors", "threadpoolctl", "tqdm"}
INERT_FILES = {
    "console.py",
    "errors.py",
    "pipeline/observation.py",
    "pipeline/processes.py",
    "pipeline/staleness.py",
    "pipeline/storage/ownership.py",
    "pipeline/storage/timings.py",
    "pipeline/workers/progress.py",
}
_CATALOG = PACKAGE / "plan/catalog.py"  # it imports every task and model, and a stage names those that it uses
_DISTRIBUTIONS = {"sklearn": "scikit-learn"}


class Import(NamedTuple):
    module: str
    folder: Path  # that it is sought from
    relative: bool = False


class Sources:
    """Fingerprints many stages against one reading of each file."""

    def __init__(self) -> None:
        self._content_hash, self._syntax_hash = cache(content_hash), cache(syntax_hash)
        self._imports, self._versions, self._files_of = cache(_imports), cache(_versions), cache(self._locate)
        self._reached = cache(self._follow)
        self._modules: dict[str, Path] = {}

    def fingerprint(self, import_paths: Iterable[str], files: Iterable[str | Path] = ()) -> Code:
        """`import_paths` may also be the names of modules."""
        named = {_key(file, name): file for name in files for file in _named(Path(os.path.abspath(name)))}  # noqa: PTH100
        starts = [Import(module_name(path), Path.cwd()) for path in import_paths]
        starts += [each for file in named.values() if file.suffix == ".py" for each in self._imports(file)]
        found, versions = self._reached(frozenset(starts))
        every = named | {_key(file): file for file in found}
        ours = {file.relative_to(PACKAGE).as_posix(): file for file in every.values() if file.is_relative_to(PACKAGE)}
        return Code(
            package={key: self._syntax_hash(file) for key, file in sorted(ours.items())},
            project={
                key: self._content_hash(file) for key, file in sorted(every.items()) if not file.is_relative_to(PACKAGE)
            },
            versions=dict(sorted(versions.items())),
        )

    def _follow(self, starts: frozenset[Import]) -> tuple[set[Path], dict[str, str]]:
        found: set[Path] = set()
        versions: dict[str, str] = {}
        waiting = sorted(starts)
        while waiting:
            imported = waiting.pop()
            if not self._files_of(imported):
                library = imported.module.partition(".")[0]
                if library not in _INERT_LIBRARIES or not imported.folder.is_relative_to(PACKAGE):
                    versions |= self._versions(library)
            for file in self._files_of(imported) - found:
                if not (file.is_relative_to(PACKAGE) and file.relative_to(PACKAGE).as_posix() in INERT_FILES):
                    found.add(file)
                    waiting += [] if file == _CATALOG else self._imports(file)
        return found, versions

    def _locate(self, imported: Import) -> set[Path]:
        """The files of nofluke or of the user that an import runs."""
        parts, found = imported.module.split("."), set()
        roots = _roots(imported)
        for name in (".".join(parts[:depth]) for depth in range(1, len(parts) + 1)):
            stems = [root.joinpath(*name.split(".")) for root in roots]
            files = [file for stem in stems for file in (Path(f"{stem}.py"), stem / "__init__.py") if file.is_file()]
            for file in files if not imported.relative else []:
                if not self._modules.setdefault(name, file).samefile(file):
                    raise UserError(f"`import {name}` could mean {self._modules[name]} or {file}: rename one")
            found.update(files[:1])
        return found


class Untracked(Sources):
    """For a study that is run from Python, where nothing is stored and so nothing can be stale."""

    def fingerprint(self, import_paths: Iterable[str], files: Iterable[str | Path] = ()) -> Code:
        return Code(package={}, project={}, versions=self._versions("numpy") | self._versions("torch"))


def _roots(imported: Import) -> list[Path]:
    """A file may import from its own folder, those above it in the project, `src`, and wherever Python looks."""
    top_level = imported.module.partition(".")[0]
    if imported.relative:
        return [imported.folder]
    if top_level == "nofluke":
        return [PACKAGE.parent]
    if imported.folder.is_relative_to(PACKAGE):
        return []
    above = [each for each in (imported.folder, *imported.folder.parents) if each.is_relative_to(Path.cwd())]
    return list(dict.fromkeys([*above, Path.cwd() / "src", *_found_by_python(top_level)]))


def _found_by_python(top_level: str) -> list[Path]:
    """The user's code has been imported by now, so this allows for editable installs and changes to `sys.path`."""
    try:
        found = find_spec(top_level)
    except (ImportError, ValueError):
        return []
    places = (found.submodule_search_locations or [found.origin or ""]) if found else []
    folders = [Path(os.path.abspath(each)).parent for each in places if os.path.exists(each)]  # noqa: PTH100, PTH110
    return [each for each in folders if is_users(str(each / f"{top_level}.py"))]


def _named(path: Path) -> list[Path]:
    if not path.exists():
        raise UserError(f"there is no file {path}")
    if any((Path.cwd() / each).is_relative_to(path) for each in OUTPUT_FOLDERS):
        raise UserError(f"{path} holds the pipeline's own outputs: list the files or folders in it that are read")
    return [path, *contents_of(path)] if path.is_dir() else [path]


def _key(file: Path, given: str | Path = "") -> str:
    """From the project's folder, so that a clone agrees, unless the params give an absolute path."""
    name = file if Path(given).is_absolute() else Path(os.path.relpath(file))
    return name.as_posix() + "/" * file.is_dir()


def _imports(file: Path) -> list[Import]:
    """Wherever in the file they stand."""
    found, waiting = list[Import](), list[ast.AST]([parse(file)])
    while waiting:
        node = waiting.pop()
        found += _imported_by(node, file)
        waiting += [each for each in ast.iter_child_nodes(node) if not has_no_effect(each)]
    return found


def _imported_by(node: ast.AST, file: Path) -> Iterator[Import]:
    match node:
        case ast.Import(names=names):
            yield from (Import(alias.name, file.parent) for alias in names)
        case ast.ImportFrom(module="nofluke", names=names, level=0):
            for alias in names:
                yield Import(MODULES_OF_PUBLIC_NAMES.get(alias.name, f"nofluke.{alias.name}"), file.parent)
        case ast.ImportFrom(module=module, names=names, level=level):
            for alias in names:
                name = f"{module}.{alias.name}" if module else alias.name
                yield Import(name, file.parents[max(level, 1) - 1], level > 0)
        case ast.Attribute(value=ast.Name(), attr=name) if name[0].isupper() and name in MODULES_OF_PUBLIC_NAMES:
            yield Import(MODULES_OF_PUBLIC_NAMES[name], file.parent)
        case ast.Call(
            func=ast.Name(id="import_module") | ast.Attribute(attr="import_module"),
            args=[ast.Constant(value=str(module))],
        ) if not file.is_relative_to(PACKAGE):
            yield Import(module, file.parent)


def _versions(top_level: str) -> dict[str, str]:
    if top_level in sys.stdlib_module_names or top_level == "nofluke":
        return {}
    name = _DISTRIBUTIONS.get(top_level, top_level)
    names = [name] if installed_version(name) != "absent" else metadata.packages_distributions().get(name, [])
    return {name: installed_version(name) for name in names}
