"""Fingerprints of the code and files that a stage uses, found by following its imports."""

import os
from collections.abc import Iterable
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from nofluke.config.folders import OUTPUT_FOLDERS
from nofluke.config.imports import PACKAGE, is_code, is_users, module_name
from nofluke.config.objects import Source
from nofluke.engine.plan.code import Code
from nofluke.errors import UserError
from nofluke.project.fingerprints.hashes import content_hash, contents_of, syntax_hash
from nofluke.project.fingerprints.libraries import INERT_LIBRARIES, versions_of
from nofluke.project.fingerprints.parsing import COMPUTED, parse

# Files of ours that check, schedule, store or display, and so cannot change a number.
INERT_FILES = {
    "console.py",
    "errors.py",
    "project/observation.py",
    "engine/workers/processes.py",
    "project/plan.py",
    "project/fingerprints/hashes.py",
    "project/fingerprints/loaded.py",
    "project/fingerprints/user_cache.py",
    "project/fingerprints/libraries.py",
    "project/staleness.py",
    "project/storage/ownership.py",
    "project/storage/timings.py",
    "engine/workers/file_log.py",
    "engine/workers/pickling.py",
    "engine/workers/progress.py",
    "engine/workers/shared_files.py",
    "engine/workers/turns.py",
}
_COMPILER = PACKAGE / "compiler"  # it loads its libraries only for code that uses PyTorch itself
_CATALOG = PACKAGE / "engine/plan/catalog.py"  # it imports every task and model, and a stage names those that it uses


class Import(NamedTuple):
    module: str
    folder: Path  # that it is sought from
    relative: bool = False


class Sources:
    """Fingerprints many stages against one reading of each file."""

    def __init__(self) -> None:
        self._content_hash, self._syntax_hash = cache(content_hash), cache(syntax_hash)
        self._imports, self._versions, self._files_of = cache(_imports), cache(versions_of), cache(self._locate)
        self._fingerprint = cache(self._fingerprint_of)
        self._modules: dict[str, Path] = {}

    def fingerprint(self, import_paths: Iterable[Source], files: Iterable[str | Path] = ()) -> Code:
        """Find and hash the code behind these import paths or modules, and these files."""
        return self._fingerprint(frozenset(path for path in import_paths if isinstance(path, str)), frozenset(files))

    def _fingerprint_of(self, import_paths: frozenset[str], files: frozenset[str | Path]) -> Code:
        named = {_key(file, name): file for name in files for file in _named(Path(os.path.abspath(name)))}  # noqa: PTH100
        starts = [Import(module_name(path), Path.cwd()) for path in import_paths]
        starts += [imported for file in named.values() if file.suffix == ".py" for imported in self._imports(file)]
        found, versions = self._follow(starts)
        ours = {key: file for file in (*named.values(), *found) if (key := _key_in_package(file))}
        users = named | {_key(file): file for file in found if not _key_in_package(file)}
        return Code(
            package={key: self._syntax_hash(file) for key, file in sorted(ours.items())},
            project={key: self._content_hash(file) for key, file in sorted(users.items()) if not _key_in_package(file)},
            versions=dict(sorted(versions.items())),
            imports=sorted(filter(is_code, import_paths)),
        )

    def _follow(self, starts: list[Import]) -> tuple[set[Path], dict[str, str]]:
        found: set[Path] = set()
        versions: dict[str, str] = {}
        compilers_versions: dict[str, str] = {}
        waiting, seen = sorted(starts), set()
        while waiting:
            if (imported := waiting.pop()) in seen:
                continue
            seen.add(imported)
            if not self._files_of(imported):
                library = imported.module.partition(".")[0]
                if imported.folder.is_relative_to(_COMPILER):
                    compilers_versions |= self._versions(library) if library not in INERT_LIBRARIES else {}
                elif library not in INERT_LIBRARIES or not _key_in_package(imported.folder):
                    versions |= self._versions(library)
            for file in self._files_of(imported) - found:
                if _key_in_package(file) not in INERT_FILES:
                    found.add(file)
                    waiting += [] if file == _CATALOG else self._imports(file)
        uses_torch = "torch" in versions or "keras" in versions
        return found, versions | (compilers_versions if uses_torch else {})

    def _locate(self, imported: Import) -> set[Path]:
        """The files of nofluke or of the user that an import runs."""
        if imported.module.partition(".")[0] == "nofluke" and not imported.relative:
            return _own_files(imported.module)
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


@cache
def _own_files(module: str) -> set[Path]:
    stem = PACKAGE.parent.joinpath(*module.split("."))
    found = {file for file in (Path(f"{stem}.py"), stem / "__init__.py") if file.is_file()}
    return found | _own_files(module.rpartition(".")[0]) if "." in module else found


def _roots(imported: Import) -> list[Path]:
    """List the folders to import from: the file's own, those above it in the project, `src`, and Python's."""
    top_level = imported.module.partition(".")[0]
    if imported.relative:
        return [imported.folder]
    if _key_in_package(imported.folder):
        return []
    above = [folder for folder in (imported.folder, *imported.folder.parents) if folder.is_relative_to(Path.cwd())]
    return list(dict.fromkeys([*above, Path.cwd() / "src", *_found_by_python(top_level)]))


def _found_by_python(top_level: str) -> list[Path]:
    """The user's code has been imported by now, so this allows for editable installs and changes to `sys.path`."""
    try:
        found = find_spec(top_level)
    except ImportError, ValueError:
        return []
    places = (found.submodule_search_locations or [found.origin or ""]) if found else []
    folders = [Path(os.path.abspath(location)).parent for location in places if os.path.exists(location)]  # noqa: PTH100, PTH110
    return [folder for folder in folders if is_users(str(folder / f"{top_level}.py"))]


def _named(path: Path) -> list[Path]:
    if not path.exists():
        raise UserError(f"there is no file {path}")
    if any((Path.cwd() / folder).is_relative_to(path) for folder in OUTPUT_FOLDERS):
        raise UserError(f"{path} holds the pipeline's own outputs: list the files or folders in it that are read")
    return [path, *contents_of(path)] if path.is_dir() else [path]


@cache
def _key_in_package(path: Path) -> str | None:
    return path.relative_to(PACKAGE).as_posix() if path.is_relative_to(PACKAGE) else None


def _key(file: Path, given: str | Path = "") -> str:
    """Name a file from the project's folder, so that a clone agrees, unless the params give an absolute path."""
    name = file if Path(given).is_absolute() else Path(os.path.relpath(file))
    return name.as_posix() + "/" * file.is_dir()


def _imports(file: Path) -> list[Import]:
    """nofluke's own calls of `import_module` load what it has no use for itself."""
    found = [imported for imported in parse(file).imports if imported[1] != COMPUTED or not _key_in_package(file)]
    return [Import(module, file.parents[max(level, 1) - 1], level > 0) for module, level in found]
