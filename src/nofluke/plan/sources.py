"""Fingerprints of the code and files that a stage spec uses, found by following its imports."""

import ast
import os
import sys
from collections.abc import Iterable, Iterator
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

from nofluke.config.imports import PACKAGE, is_users, module_name
from nofluke.errors import UserError
from nofluke.plan.code import Code, file_hash, installed_version

# Libraries that check, store or display, and so cannot change a number.
_INERT = {"filelock", "nofluke", "platformdirs", "psutil", "pydantic", "rich", "ruamel", "safetensors"}
_DISTRIBUTIONS = {"sklearn": "scikit-learn"}


class Import(NamedTuple):
    module: str
    folder: Path  # that it is sought from
    relative: bool = False


class Sources:
    """Fingerprints many specs against one reading of each file."""

    def __init__(self) -> None:
        self._hash, self._imports, self._versions = cache(file_hash), cache(_imports), cache(_versions)
        self._files_of = cache(self._locate)
        self._modules: dict[str, Path] = {}

    def fingerprint(self, import_paths: Iterable[str], files: Iterable[str | Path] = ()) -> Code:
        named = {file for name in files for file in _files_in(Path(name).absolute())}
        found: set[Path] = set()
        versions: dict[str, str] = {}
        waiting = [Import(module_name(path), Path.cwd()) for path in import_paths]
        while waiting:
            imported = waiting.pop()
            if not self._files_of(imported):
                versions |= self._versions(imported.module.partition(".")[0])
            for file in self._files_of(imported) - found:
                found.add(file)
                waiting += self._imports(file)
        ours = {file for file in found | named if file.is_relative_to(PACKAGE)}
        return Code(
            package=self._hashes(ours, PACKAGE),
            project=self._hashes((found | named) - ours, Path.cwd()),
            versions=dict(sorted(versions.items())),
        )

    def _hashes(self, files: set[Path], root: Path) -> dict[str, str]:
        return dict(sorted((file.relative_to(root).as_posix(), self._hash(file)) for file in files))

    def _locate(self, imported: Import) -> set[Path]:
        """The files of nofluke or of the project that an import runs."""
        parts, found = imported.module.split("."), set()
        for name in (".".join(parts[:depth]) for depth in range(1, len(parts) + 1)):
            stems = [root.joinpath(*name.split(".")) for root in _roots(imported)]
            files = [file for stem in stems for file in (Path(f"{stem}.py"), stem / "__init__.py") if file.is_file()]
            # A file that changes `sys.path` has been imported by now, so Python knows where that led.
            loaded = getattr(sys.modules.get(name), "__dict__", {}).get("__file__") or ""
            files = files or [Path(loaded).resolve()] * (loaded.endswith(".py") and is_users(loaded))
            for file in files if not imported.relative else []:
                if self._modules.setdefault(name, file) != file:
                    raise UserError(f"`import {name}` could mean {self._modules[name]} or {file}: rename one")
            found.update(files)
        return found


def _roots(imported: Import) -> list[Path]:
    """A file may import from its own folder and those above it, or from an installed `src`."""
    if imported.relative:
        return [imported.folder]
    if imported.module.partition(".")[0] == "nofluke":
        return [PACKAGE.parent]
    above = [each for each in (imported.folder, *imported.folder.parents) if each.is_relative_to(Path.cwd())]
    return [] if imported.folder.is_relative_to(PACKAGE) else [*above, Path.cwd() / "src"]


def _files_in(path: Path) -> list[Path]:
    if not path.exists():
        raise UserError(f"there is no file {path}")
    if not (path.is_relative_to(PACKAGE) or Path.cwd() in Path(os.path.normpath(path)).parents):
        raise UserError(f"{path} is not inside the project, where DVC can follow it: move or link it there")
    inside = [file for file in path.rglob("*") if file.is_file() and "__pycache__" not in file.parts]
    return inside if path.is_dir() else [path]


def _imports(file: Path) -> list[Import]:
    """Wherever in the file they stand."""
    try:
        tree = ast.parse(file.read_bytes(), str(file))
    except SyntaxError as error:
        raise UserError(f"{file}, line {error.lineno}: {error.msg}") from None
    return [imported for node in ast.walk(tree) for imported in _imported_by(node, file)]


def _imported_by(node: ast.AST, file: Path) -> Iterator[Import]:
    match node:
        case ast.Import(names=names):
            yield from (Import(alias.name, file.parent) for alias in names)
        case ast.ImportFrom(module=module, names=names, level=level):
            for alias in names:
                yield Import(
                    f"{module}.{alias.name}" if module else alias.name, file.parents[max(level, 1) - 1], level > 0
                )
        case ast.Call(
            func=ast.Name(id="import_module") | ast.Attribute(attr="import_module"),
            args=[ast.Constant(value=str(module))],
        ):
            yield Import(module, file.parent)


def _versions(top_level: str) -> dict[str, str]:
    if top_level in sys.stdlib_module_names or top_level in _INERT:
        return {}
    name = _DISTRIBUTIONS.get(top_level, top_level)
    names = [name] if installed_version(name) != "absent" else metadata.packages_distributions().get(name, [])
    return {name: installed_version(name) for name in names}
