"""The files and library versions that a stage was planned with, and how files are hashed."""

import ast
import hashlib
import os
from collections import ChainMap
from collections.abc import Iterator, Sequence
from functools import cache
from importlib import import_module, metadata
from pathlib import Path
from typing import Any

from nofluke.config.settings import Settings
from nofluke.errors import UserError

# The syntax hash of each source that this process has parsed, by its content hash. Workers start with a copy.
SYNTAX_HASHES: dict[str, str] = {}


class Code(Settings):
    package: dict[str, str]  # nofluke's files and their syntax hashes
    project: dict[str, str]  # the user's files and their content hashes; a folder's name ends in a slash
    versions: dict[str, str]

    @classmethod
    def of_all(cls, codes: "Sequence[Code]") -> "Code":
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


def content_hash(path: Path) -> str:
    """Of a folder, its files' names. Of a text file, the same whatever its line endings."""
    if path.is_dir():
        return short_hash("\n".join(each.relative_to(path).as_posix() for each in contents_of(path)).encode())
    content = path.read_bytes()
    return short_hash(content if b"\0" in content[:8000] else content.replace(b"\r\n", b"\n"))  # git's test for text


def syntax_hash(path: Path) -> str:
    """The same whatever the comments, docstrings, formatting and imports for types."""
    content = content_hash(path)
    if content not in SYNTAX_HASHES:
        SYNTAX_HASHES[content] = short_hash(repr(_plain(parse(path))).encode()) if path.suffix == ".py" else content
    return SYNTAX_HASHES[content]


def short_hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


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


def parse(path: Path) -> ast.Module:
    try:
        return _parse(path.read_bytes())
    except SyntaxError as error:
        raise UserError(f"{path}, line {error.lineno}: {error.msg}") from None


@cache
def _parse(source: bytes) -> ast.Module:
    return ast.parse(source)


def has_no_effect(node: object) -> bool:
    """A docstring, or a block that only a type checker runs."""
    match node:
        case ast.Expr(value=ast.Constant(value=str())):
            return True
        case ast.If(test=ast.Name(id="TYPE_CHECKING") | ast.Attribute(attr="TYPE_CHECKING"), orelse=[]):
            return True
    return False


def _plain(node: Any) -> Any:
    """Empty fields are left out, since each version of Python adds some."""
    if isinstance(node, list):
        return [_plain(each) for each in node if not has_no_effect(each)]
    if not isinstance(node, ast.AST):
        return node
    fields = [(name, _plain(value)) for name, value in ast.iter_fields(node)]
    return type(node).__name__, [(name, value) for name, value in fields if value is not None and value != []]


def installed_version(distribution: str) -> str:
    """Without a build suffix such as `+cpu`."""
    try:
        return metadata.version(distribution).partition("+")[0]
    except metadata.PackageNotFoundError:
        return "absent"
