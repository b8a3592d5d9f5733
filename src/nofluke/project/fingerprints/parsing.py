"""What a Python file imports, and a hash of its syntax. Both are kept in the user's cache, by the file's content."""

import ast
import json
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from nofluke import MODULES_OF_PUBLIC_NAMES
from nofluke.environment import CACHE
from nofluke.errors import UserError
from nofluke.hashing import short_hash
from nofluke.project.fingerprints.user_cache import keep

COMPUTED = -1  # in place of an import's level, for a call of `import_module`


class Parsed(NamedTuple):
    syntax_hash: str  # the same whatever the comments, docstrings, formatting and imports for types
    imports: list[tuple[str, int]]  # wherever in the file they stand, each with its number of leading dots


def parse(path: Path) -> Parsed:
    try:
        return _parse(path.read_bytes())
    except SyntaxError as error:
        raise UserError(f"{path}, line {error.lineno}: {error.msg}") from None


@cache
def _parse(source: bytes) -> Parsed:
    entry = CACHE / "sources" / short_hash(_method() + source)
    with suppress(OSError, ValueError, TypeError):
        return Parsed(*json.loads(entry.read_bytes()))
    tree = ast.parse(source)
    found = Parsed(short_hash(repr(_plain(tree)).encode()), list(_imports(tree)))
    keep(entry, found)
    return found


@cache
def _method() -> bytes:
    """All else that an entry depends on."""
    return short_hash(Path(__file__).read_bytes() + repr(MODULES_OF_PUBLIC_NAMES).encode()).encode()


def _has_no_effect(node: object) -> bool:
    """Whether a node is a docstring, or a block that only a type checker runs."""
    match node:
        case ast.Expr(value=ast.Constant(value=str())):
            return True
        case ast.If(test=ast.Name(id="TYPE_CHECKING") | ast.Attribute(attr="TYPE_CHECKING"), orelse=[]):
            return True
    return False


def _plain(node: Any) -> Any:
    """Empty fields are left out, since each version of Python adds some."""
    if isinstance(node, list):
        return [_plain(child) for child in node if not _has_no_effect(child)]
    if not isinstance(node, ast.AST):
        return node
    fields = [(name, _plain(value)) for name, value in ast.iter_fields(node)]
    return type(node).__name__, [(name, value) for name, value in fields if value is not None and value != []]


def _imports(tree: ast.AST) -> Iterator[tuple[str, int]]:
    waiting = [tree]
    while waiting:
        node = waiting.pop()
        yield from _imported_by(node)
        waiting += [child for child in ast.iter_child_nodes(node) if not _has_no_effect(child)]


def _imported_by(node: ast.AST) -> Iterator[tuple[str, int]]:
    match node:
        case ast.Import(names=names):
            yield from ((alias.name, 0) for alias in names)
        case ast.ImportFrom(module="nofluke", names=names, level=0):
            yield from ((MODULES_OF_PUBLIC_NAMES.get(alias.name, f"nofluke.{alias.name}"), 0) for alias in names)
        case ast.ImportFrom(module=module, names=names, level=level):
            yield from ((f"{module}.{alias.name}" if module else alias.name, level) for alias in names)
        case ast.Attribute(value=ast.Name(), attr=name) if name[0].isupper() and name in MODULES_OF_PUBLIC_NAMES:
            yield MODULES_OF_PUBLIC_NAMES[name], 0
        case ast.Call(
            func=ast.Name(id="import_module") | ast.Attribute(attr="import_module"),
            args=[ast.Constant(value=str(module))],
        ):
            yield module, COMPUTED
