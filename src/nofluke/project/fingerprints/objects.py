"""Hash Python objects by what they hold and what they would run, alike in every process."""

import builtins
import dis
import hashlib
import sys
from dataclasses import Field
from functools import cached_property
from types import BuiltinFunctionType, CellType, CodeType, FunctionType, MappingProxyType, ModuleType
from typing import Any

import numpy as np

from nofluke.config.imports import is_users
from nofluke.config.objects import PythonObject
from nofluke.errors import UserError

_NAMING = {"LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS", "IMPORT_NAME"}
# These describe a class or a module, or are filled in as it is used.
_BOOKKEEPING = {"__annotate_func__", "__annotations__", "__annotations_cache__", "__builtins__", "__cached__"}
_BOOKKEEPING |= {"__dict__", "__doc__", "__file__", "__firstlineno__", "__loader__", "__path__", "__slotnames__"}
_BOOKKEEPING |= {"__spec__", "__warningregistry__", "__weakref__", "_abc_impl", "__dataclass_params__"}


def object_hash(value: object) -> str:
    """The user's functions, classes and modules are hashed by their code and all that it names, others by name."""
    hasher = _Hasher()
    hasher.add(value)
    return hasher.total.hexdigest()[:16]


class _Hasher:
    def __init__(self) -> None:
        self.total = hashlib.sha256()
        self._seen: dict[int, tuple[int, object]] = {}  # each is kept alive, so that no other gets its id

    def add(self, value: Any) -> None:
        if value is None or value is ... or type(value) in (bool, int, float, complex, str):
            self.total.update(f"{value!r};".encode(errors="backslashreplace"))
        elif type(value) in (bytes, bytearray, memoryview):
            self.total.update(hashlib.sha256(value).digest())
        elif id(value) in self._seen:
            self.add(f"again {self._seen[id(value)][0]}")
        else:
            if type(value) not in (tuple, frozenset):  # which Python shares as it likes
                self._seen[id(value)] = (len(self._seen), value)
            parts = _parts(value)
            self.add(f"{type(value).__qualname__} of {len(parts)}")
            for part in parts:
                self.add(part)


def _parts(value: Any) -> list[Any]:
    match value:
        case PythonObject():
            return [value.value]
        case list() | tuple() if type(value) in (list, tuple):
            return list(value)
        case dict() | MappingProxyType() if type(value) in (dict, MappingProxyType):
            return list(value.items())
        case set() | frozenset():
            return sorted(map(object_hash, value))
        case np.ndarray() if type(value) in (np.ndarray, np.memmap) and value.dtype.kind in "biufc":
            return [value.dtype.str, value.shape, np.ascontiguousarray(value).reshape(-1).view(np.uint8).data]
        case ModuleType():
            return [value.__name__, _attributes(value) if _is_users(value.__name__) else None]
        case CodeType():
            return [value.co_code, value.co_consts, value.co_names, value.co_varnames, value.co_exceptiontable]
        case FunctionType():
            return _function_parts(value)
        case type():
            own = [value.__bases__, _attributes(value)] if _is_users(value.__module__) else []
            return [value.__module__, value.__qualname__, *own]
        case CellType():
            return [] if value == CellType() else [value.cell_contents]
        case staticmethod() | classmethod():
            return [value.__func__]
        case property():
            return [value.fget, value.fset]
        case cached_property():
            return [value.func]
        case Field():
            return [value.name, value.default, value.default_factory]
        case _:
            return _state(value)


def _function_parts(function: FunctionType) -> list[Any]:
    """List what decides a function's behaviour. A library's decorator may hold a user's function in its closure."""
    code, names = function.__code__, sorted(_names_in(function.__code__))
    name = [function.__module__, function.__qualname__]
    if not _is_users(function.__globals__.get("__name__")):
        return [*name, function.__closure__]
    named = {name: function.__globals__[name] for name in names if name in function.__globals__}
    others = {name.partition(".")[0] for name in names if name not in named and not hasattr(builtins, name)}
    if others - sys.modules.keys():  # which may be imported from its own package
        others.add(str(function.__globals__.get("__package__")).partition(".")[0])
    imported = [sys.modules[name] for name in sorted(others) if name in sys.modules and _is_users(name)]
    defaults = [function.__defaults__, function.__kwdefaults__]
    return [*name, code, *defaults, function.__closure__, vars(function), named, imported]


def _names_in(code: CodeType) -> set[str]:
    """The globals that it reads, and the modules that it imports."""
    names = {step.argval for step in dis.get_instructions(code) if step.opname in _NAMING}
    return names.union(*(_names_in(constant) for constant in code.co_consts if isinstance(constant, CodeType)))


def _attributes(owner: Any) -> dict[str, Any]:
    return {name: value for name, value in vars(owner).items() if name not in _BOOKKEEPING}


def _state(value: Any) -> list[Any]:
    """What pickle would store of an object."""
    torch = sys.modules.get("torch")
    if torch and isinstance(value, torch.Tensor) and value.layout == torch.strided:  # its pickle holds an address
        flat = value.detach().cpu().resolve_conj().contiguous().reshape(-1)
        return [str(value.dtype), tuple(value.shape), value.requires_grad, flat.view(torch.uint8).numpy()]
    if hasattr(value, "cache_info"):  # it is pickled by its name alone
        return [value.__wrapped__]
    try:
        reduced = value.__reduce_ex__(4)
    except Exception as error:
        raise UserError(
            f"`cache` cannot tell whether a {type(value).__name__} that the code uses has changed ({error}). "
            "Make it inside the function that uses it, or leave `cache` out."
        ) from None
    if isinstance(reduced, str):
        return [reduced, value.__module__ if isinstance(value, BuiltinFunctionType) else None]
    return [*reduced[:3], *(items and list(items) for items in reduced[3:5])]


def _is_users(module_name: str | None) -> bool:
    """Whether a module is the user's. Code in a notebook or from `exec` has no file."""
    module = sys.modules.get(module_name or "")
    return module_name == "__main__" or module is None or is_users(getattr(module, "__file__", None) or "")
