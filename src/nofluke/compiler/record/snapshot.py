"""All that a step can reach and change: its tensors, and every plain Python value around them."""

import gc
import logging
import pickle
import random
import sys
import sysconfig
import weakref
import zlib
from collections.abc import Iterator
from functools import cache
from itertools import zip_longest
from types import BuiltinFunctionType, CodeType, FunctionType, GeneratorType, ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.hooks import RemovableHandle

from nofluke.compiler.errors import CannotCompile

_ATOMS = {type(None), bool, int, str, bytes, range, torch.dtype, torch.device, torch.Size}
_INSTALLED = tuple(sysconfig.get_path(each) for each in ("stdlib", "purelib", "platlib"))
_IGNORED = (BuiltinFunctionType, CodeType, logging.Logger, RemovableHandle)

Children = list[tuple[str, Any]]


class Snapshot:
    """Follows attributes, containers, closures and hooks, and the globals and classes of users' own code.

    Two snapshots with equal `values` differ only in the contents of their tensors.
    """

    def __init__(self, root: object) -> None:
        self.values: list[tuple[str, Any]] = []  # each with the name of the attribute that holds it
        self.tensors: list[Tensor] = []
        self.layouts: list[object] = []  # of the tensors
        self.storages: list[Tensor] = []  # the distinct memory behind the tensors, as flat tensors
        self._numbers: dict[int, int] = {}  # of the storages, by address
        self._seen: dict[int, tuple[int, object]] = {}
        waiting: Children = [("", root)]
        while waiting:
            name, value = waiting.pop()
            kind = type(value)
            if kind in _ATOMS:
                self.values.append((name, value))
            elif kind is float:
                self.values.append((name, repr(value)))  # so that NaN equals itself
            elif kind is tuple or (isinstance(value, dict | list | set) and not value):
                self.values.append((name, len(value)))
                waiting += [(name, each) for each in value]
            elif id(value) in self._seen:
                self.values.append((name, self._seen[id(value)][0]))
            else:
                self._seen[id(value)] = (len(self._seen), value)
                summary, children = self._open(name, value)
                self.values.append((name, (kind.__name__, summary)))
                waiting += children

    def difference(self, other: "Snapshot") -> str | None:
        """The name of a Python value that differs."""
        if self.values == other.values:
            return None
        pairs = zip_longest(self.values, other.values, fillvalue=("", None))
        return next(theirs[0] or ours[0] for ours, theirs in pairs if ours != theirs)

    def _open(self, name: str, value: Any) -> tuple[Any, Children]:
        if isinstance(value, Tensor):
            hooks = [each for each in gc.get_referents(value) if isinstance(each, dict) and each]
            return self._add_tensor(name, value), [(f"{name}'s hooks", each) for each in hooks]
        if isinstance(value, dict):
            return _open_mapping(name, value)
        if isinstance(value, list | set | frozenset):
            return None, [(name, each) for each in value]
        if isinstance(value, FunctionType | ModuleType | type):
            return _open_code(name, value)
        return _open_object(name, value)

    def _add_tensor(self, name: str, tensor: Tensor) -> Any:
        if tensor.layout != torch.strided or not tensor.is_cpu or torch.nn.parameter.is_lazy(tensor):
            raise CannotCompile(f"`{name}` is not an ordinary dense tensor")
        if not tensor.numel():
            return tensor.shape
        number = self._numbers.setdefault(address(tensor), len(self._numbers))
        if number == len(self.storages):
            self.storages.append(whole_storage(tensor))
        self.tensors.append(tensor)
        layout = (tensor.storage_offset(), tensor.shape, tensor.stride(), self.storages[number].shape)
        self.layouts.append((number, tensor.dtype, layout, tensor.requires_grad))
        return self.layouts[-1]


def address(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


def whole_storage(tensor: Tensor) -> Tensor:
    return tensor.detach().as_strided((tensor.untyped_storage().nbytes() // tensor.element_size(),), (1,), 0)


def _open_mapping(name: str, mapping: dict[Any, Any]) -> tuple[Any, Children]:
    children = [(key if type(key) is str else name, each) for key, each in dict.items(mapping)]
    keys = [] if "hooks" in name else [key for key in mapping if type(key) is not str]  # a hook's is a serial number
    return None, [(name, key) for key in keys] + children


def _open_code(name: str, code: Any) -> tuple[Any, Children]:
    """A library's globals and classes are taken to stay as they are."""
    if isinstance(code, FunctionType):
        children: Children = [(name, each) for each in (code.__defaults__, code.__kwdefaults__, vars(code))]
        children += zip(code.__code__.co_freevars, code.__closure__ or (), strict=True)
        if _is_users(code.__globals__.get("__name__")):
            children += [(key, code.__globals__[key]) for key in _names(code.__code__) if key in code.__globals__]
        return code.__code__, children
    if not _is_users(code.__module__ if isinstance(code, type) else code.__name__):
        return repr(code), []
    members = [(key, each) for key, each in vars(code).items() if key[:2] != "__" or isinstance(each, FunctionType)]
    return code.__name__, [*members, (name, getattr(code, "__bases__", ()))]


def _open_object(name: str, value: Any) -> tuple[Any, Children]:
    if isinstance(value, np.ndarray | np.generic) and not value.dtype.hasobject:
        return (value.shape, value.dtype, zlib.crc32(value.tobytes())), []
    if isinstance(value, random.Random):
        return value.getstate(), []
    if isinstance(value, torch.Generator):
        return value.get_state().numpy().tobytes(), []
    if isinstance(value, weakref.ref):
        return None, [(name, value())]
    if isinstance(value, _IGNORED):
        return None, []
    # Asking for an object's dictionary also makes it one of the referents, which gives its values their names.
    in_python = hasattr(value, "__dict__") or hasattr(value, "__slots__")
    children = [(name, each) for each in gc.get_referents(value)]
    if isinstance(value, GeneratorType):
        return value.gi_frame and value.gi_frame.f_lasti, children
    return None if in_python else _hidden_state(value), children


def _hidden_state(value: object) -> bytes | None:
    """Of a type that is written in C, such as a counter, an iterator or a NumPy generator."""
    try:
        return pickle.dumps(value)
    except Exception:  # each type refuses in its own way
        return None


@cache
def _names(code: CodeType) -> list[str]:
    def used(code: CodeType) -> Iterator[str]:
        yield from code.co_names
        for each in code.co_consts:
            if isinstance(each, CodeType):
                yield from used(each)

    return list(dict.fromkeys(used(code)))


def _is_users(module: str | None) -> bool:
    package = str(module).partition(".")[0]
    if package in ("nofluke", "torch", "keras", "numpy") or package in sys.stdlib_module_names:
        return False
    file = getattr(sys.modules.get(str(module)), "__file__", None) or ""
    return not file.startswith(_INSTALLED)
