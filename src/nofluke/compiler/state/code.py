"""Whose code is whose, and which globals a function can reach."""

import dis
import sys
from collections.abc import Iterable
from functools import cache
from types import CodeType, ModuleType
from typing import Any

from nofluke.compiler.state.installed import is_installed

_BY_TEXT = {"globals", "getattr", "vars"}  # with which code names a variable in a string
_DISPLAYS = {"tqdm", "rich", "loguru"}
_TRUSTED = {"nofluke", "torch", "keras", "numpy", "scipy", *_DISPLAYS, *sys.stdlib_module_names}


def is_trusted(module: str | None) -> bool:
    """Whether its globals and classes are known to hold nothing that changes what a step computes."""
    return str(module).partition(".")[0] in _TRUSTED


def is_display(kind: type) -> bool:
    """A progress bar, say, which changes all the time and has no part in any result."""
    return any(str(base.__module__).partition(".")[0] in _DISPLAYS for base in kind.__mro__)


def is_users(module: str | None) -> bool:
    return not is_trusted(module) and not is_installed(getattr(sys.modules.get(str(module)), "__file__", None) or "")


@cache
def names_in(code: CodeType) -> tuple[str, ...]:
    """The globals, attributes and modules that it names, with those of the functions defined within it."""
    inner = (name for constant in code.co_consts if isinstance(constant, CodeType) for name in names_in(constant))
    texts = [own for own in code.co_consts if type(own) is str] if _BY_TEXT.intersection(code.co_names) else []
    return tuple(dict.fromkeys([*code.co_names, *texts, *inner]))


@cache
def imports_in(code: CodeType) -> tuple[str, ...]:
    """The modules that it imports when it is called."""
    inner = (name for constant in code.co_consts if isinstance(constant, CodeType) for name in imports_in(constant))
    own = (instruction.argval for instruction in dis.get_instructions(code) if instruction.opname == "IMPORT_NAME")
    return tuple(name for name in dict.fromkeys([*own, *inner]) if name and not is_trusted(name))


def scopes_of(code: CodeType, namespace: dict[str, Any], held: Iterable[ModuleType] = ()) -> list[dict[str, Any]]:
    """A function's globals, and those of the modules that it names, imports or is given, unless they are trusted."""
    scopes, named = [namespace], [*held, *map(sys.modules.get, imports_in(code))]
    for scope in scopes:
        named += [scope.get(key) for key in names_in(code)]
        for module in named:
            followed = type(module) is ModuleType and not is_trusted(module.__name__)
            if followed and not any(vars(module) is known for known in scopes):
                scopes.append(vars(module))
        named = []
    return scopes


def variables_in(code: CodeType, scope: dict[str, Any]) -> list[str]:
    return [key for key in names_in(code) if key in scope and key[:2] != "__"]
