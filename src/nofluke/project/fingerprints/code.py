"""The files and library versions that a stage was planned with, and how files are hashed."""

import os
import sys
import time
from collections import ChainMap
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from importlib import import_module, metadata
from pathlib import Path

from nofluke.config.settings import Settings
from nofluke.hashing import short_hash
from nofluke.project.fingerprints.parsing import parse

_SETTLED = 2.0  # seconds, the coarsest resolution of any file system's times
_SLOW_IMPORTS = {"scikit-learn": "sklearn.linear_model", "skops": "nofluke.training.estimators.storage"}
_hashes: dict[tuple[object, ...], str] = {}


class Code(Settings):
    package: dict[str, str]  # nofluke's files and their syntax hashes
    project: dict[str, str]  # the user's files and their content hashes; a folder's name ends in a slash
    versions: dict[str, str]

    @classmethod
    def of_all(cls, codes: Sequence[Code]) -> Code:
        return cls(
            **{
                part: dict(sorted(ChainMap(*(getattr(each, part) for each in codes)).items()))
                for part in cls.model_fields
            }
        )

    def import_torch(self) -> None:
        """If the code uses it at all. A function that imported it only when called would find it unseeded."""
        if "torch" in self.versions:
            import_module("torch")

    def import_libraries(self) -> None:
        """The slow ones, before workers are forked, so that each need not import them again."""
        self.import_torch()
        for library, module in _SLOW_IMPORTS.items():
            if library in self.versions:
                import_module(module)


def content_hash(path: Path) -> str:
    """Of a folder, its files' names. Of a text file, the same whatever its line endings."""
    if path.is_dir():
        return short_hash("\n".join(each.relative_to(path).as_posix() for each in contents_of(path)).encode())
    return _of_file(_content_hash, path)


def syntax_hash(path: Path) -> str:
    return _of_file(_syntax_hash, path) if path.suffix == ".py" else content_hash(path)


def _of_file(hashing: Callable[[Path], str], path: Path) -> str:
    """A file is read again only if it has been touched, or so lately that its times might not show another edit."""
    found = path.stat()
    if time.time() - found.st_ctime < _SETTLED:
        return hashing(path)
    key = (hashing, found.st_dev, found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns, str(path))
    if key not in _hashes:
        _hashes[key] = hashing(path)
    return _hashes[key]


def _content_hash(path: Path) -> str:
    content = path.read_bytes()
    return short_hash(content if b"\0" in content[:8000] else content.replace(b"\r\n", b"\n"))  # git's test for text


def _syntax_hash(path: Path) -> str:
    return parse(path).syntax_hash


def contents_of(folder: Path) -> Iterator[Path]:
    """Its files, and the folders that are linked into it, in a fixed order."""
    visited = set()
    for parent, folders, files in os.walk(folder, followlinks=True):
        visited.add(os.path.realpath(parent))
        inner = [Path(parent, name) for name in sorted(folders) if name not in ("__pycache__", ".git")]
        inner = [each for each in inner if os.path.realpath(each) not in visited]
        folders[:] = [each.name for each in inner]
        yield from (each for each in inner if each.is_symlink())
        yield from (path for name in sorted(files) if (path := Path(parent, name)).is_file() and name != ".DS_Store")


def installed_version(distribution: str) -> str:
    """Without a build suffix such as `+cpu`. It is looked up again only if something has been installed."""
    libraries = [each for each in sys.path if each.endswith("-packages") and Path(each).is_dir()]
    return _version(distribution, *sys.path, *(Path(each).stat().st_mtime_ns for each in libraries))


@cache
def _version(distribution: str, *_installed: object) -> str:
    try:
        return metadata.version(distribution).partition("+")[0]
    except metadata.PackageNotFoundError:
        return "absent"
