"""Hash a file by its content or by its syntax."""

import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from nofluke.hashing import short_hash, short_hash_of_file
from nofluke.project.fingerprints.parsing import parse

_SETTLED = 2.0  # seconds, the coarsest resolution of any file system's times
_hashes: dict[tuple[object, ...], str] = {}


def content_hash(path: Path) -> str:
    """Hash a file, whatever its line endings if it is text, or the names of a folder's files."""
    if path.is_dir():
        return short_hash("\n".join(entry.relative_to(path).as_posix() for entry in contents_of(path)).encode())
    return _of_file(_content_hash, path)


def syntax_hash(path: Path) -> str:
    return _of_file(_syntax_hash, path) if path.suffix == ".py" else content_hash(path)


def _of_file(hashing: Callable[[Path], str], path: Path) -> str:
    """Hash a file again only if it has been touched, or so lately that its times might not show another edit."""
    found = path.stat()
    if time.time() - found.st_ctime < _SETTLED:
        return hashing(path)
    key = (hashing, found.st_dev, found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns, str(path))
    if key not in _hashes:
        _hashes[key] = hashing(path)
    return _hashes[key]


def _content_hash(path: Path) -> str:
    with path.open("rb") as file:
        is_text = b"\0" not in file.read(8000)  # git's test
        file.seek(0)
        return short_hash(file.read().replace(b"\r\n", b"\n")) if is_text else short_hash_of_file(file)


def _syntax_hash(path: Path) -> str:
    return parse(path).syntax_hash


def contents_of(folder: Path) -> Iterator[Path]:
    """List a folder's files, and the folders that are linked into it, in a fixed order."""
    visited = set()
    for parent, folders, files in os.walk(folder, followlinks=True):
        visited.add(os.path.realpath(parent))
        inner = [Path(parent, name) for name in sorted(folders) if name not in ("__pycache__", ".git")]
        inner = [child for child in inner if os.path.realpath(child) not in visited]
        folders[:] = [child.name for child in inner]
        yield from (child for child in inner if child.is_symlink())
        yield from (path for name in sorted(files) if (path := Path(parent, name)).is_file() and name != ".DS_Store")
