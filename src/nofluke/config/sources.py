"""Fingerprints of the code and files that a unit of work uses, found by following its imports."""

import ast
import hashlib
import sys
from collections.abc import Iterable, Iterator
from functools import cache
from importlib import metadata
from pathlib import Path

from nofluke.config.imports import PACKAGE, module_name
from nofluke.config.settings import Settings
from nofluke.errors import UserError

# Libraries that check, store or display, and so cannot change a number.
_INERT = {"filelock", "nofluke", "platformdirs", "psutil", "pydantic", "rich", "ruamel", "safetensors"}
_DISTRIBUTIONS = {"sklearn": "scikit-learn"}
_TEXT = {".py", ".csv", ".tsv", ".txt", ".json", ".html", ".md", ".tex"}


class Code(Settings):
    package: dict[str, str]  # nofluke's files and their hashes
    project: dict[str, str]  # the user's
    versions: dict[str, str]

    def changes(self) -> list[str]:
        """What is no longer as it was when it was fingerprinted."""
        hashes = {PACKAGE / name: hashed for name, hashed in self.package.items()}
        hashes |= {Path(name): hashed for name, hashed in self.project.items()}
        edited = [str(path) for path, was in hashes.items() if not path.is_file() or file_hash(path) != was]
        return edited + [
            f"{name} ({installed_version(name)}, not {version})"
            for name, version in self.versions.items()
            if installed_version(name) != version
        ]

    def verify(self) -> None:
        """DVC hashes a stage's dependencies only after it ends, so each stage checks at both ends."""
        if changes := self.changes():
            raise UserError(
                f"changed since the plan was made: {', '.join(changes)}. "
                "Nothing was saved from it; `nofluke run` plans afresh."
            )


def file_hash(path: Path) -> str:
    """The same for a text file whatever its line endings."""
    content = path.read_bytes()
    if path.suffix.lower() in _TEXT:
        content = content.replace(b"\r\n", b"\n")
    return hashlib.sha256(content).hexdigest()[:16]


def installed_version(distribution: str) -> str:
    """Without a build suffix such as `+cpu`."""
    try:
        return metadata.version(distribution).partition("+")[0]
    except metadata.PackageNotFoundError:
        return "absent"


class Sources:
    """Fingerprints many units against one reading of each file."""

    def __init__(self) -> None:
        self._hash = cache(file_hash)
        self._imports = cache(_imports)
        self._locate = cache(_locate)
        self._versions = cache(_versions)

    def fingerprint(self, import_paths: Iterable[str], files: Iterable[str | Path] = ()) -> Code:
        found = {Path(file).absolute() for file in files}
        for file in found:
            if not file.is_file():
                raise UserError(f"there is no file {file}")
            if not (file.is_relative_to(PACKAGE) or file.resolve().is_relative_to(Path.cwd().resolve())):
                raise UserError(f"{file} is outside the project, where DVC cannot follow it: move it inside")
        versions: dict[str, str] = {}
        waiting = [(module_name(path), Path.cwd()) for path in import_paths]
        while waiting:
            module, folder = waiting.pop()
            located = self._locate(module, folder)
            if not located:
                versions |= self._versions(module.partition(".")[0])
            for file in located - found:
                found.add(file)
                waiting += self._imports(file)
        ours = {file for file in found if file.is_relative_to(PACKAGE)}
        return Code(
            package=self._hashes(ours, PACKAGE),
            project=self._hashes(found - ours, Path.cwd()),
            versions=dict(sorted(versions.items())),
        )

    def _hashes(self, files: set[Path], root: Path) -> dict[str, str]:
        return dict(sorted((file.relative_to(root).as_posix(), self._hash(file)) for file in files))


def _locate(module: str, folder: Path) -> frozenset[Path]:
    """The files of nofluke or of the project that importing `module` from `folder` runs."""
    parts = module.split(".")
    if parts[0] == "nofluke":
        roots = [PACKAGE.parent]
    else:
        # A file may import from its own folder and those above it, or from an installed `src`.
        above = [each for each in (folder, *folder.parents) if each.is_relative_to(Path.cwd())]
        roots = [] if folder.is_relative_to(PACKAGE) else [*above, Path.cwd() / "src"]
    stems = [root.joinpath(*parts[:depth]) for root in roots for depth in range(1, len(parts) + 1)]
    files = [file for stem in stems for file in (Path(f"{stem}.py"), stem / "__init__.py")]
    return frozenset(file for file in files if file.is_file())


def _imports(file: Path) -> list[tuple[str, Path]]:
    """Each module that a file imports anywhere, with the folder that it is sought from."""
    try:
        tree = ast.parse(file.read_bytes(), str(file))
    except SyntaxError as error:
        raise UserError(f"{file}, line {error.lineno}: {error.msg}") from None
    return [imported for node in ast.walk(tree) for imported in _imported_by(node, file)]


def _imported_by(node: ast.AST, file: Path) -> Iterator[tuple[str, Path]]:
    match node:
        case ast.Import(names=names):
            yield from ((alias.name, file.parent) for alias in names)
        case ast.ImportFrom(module=module, names=names, level=level):
            folder = file.parents[max(level, 1) - 1]
            yield from ((f"{module}.{alias.name}" if module else alias.name, folder) for alias in names)
        case ast.Call(
            func=ast.Name(id="import_module") | ast.Attribute(attr="import_module"),
            args=[ast.Constant(value=str(module))],
        ):
            yield module, file.parent


def _versions(top_level: str) -> dict[str, str]:
    if top_level in sys.stdlib_module_names or top_level in _INERT:
        return {}
    name = _DISTRIBUTIONS.get(top_level, top_level)
    names = [name] if installed_version(name) != "absent" else metadata.packages_distributions().get(name, [])
    return {name: installed_version(name) for name in names}
