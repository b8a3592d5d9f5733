"""A model's state as a snapshot finds it, with a path for each value that is the same in every process."""

import sys
from collections.abc import Callable
from functools import partial
from types import FunctionType
from typing import Any, NamedTuple

from torch import Tensor, nn

from nofluke.compiler.internals import buffers_of, forward_hooks_of, submodules_of
from nofluke.compiler.state.slots import EMPTY, Slot
from nofluke.compiler.state.snapshot import Child, Found, Snapshot

_BOOKKEEPING = frozenset(vars(nn.Module()))
_ATOMS = frozenset([type(None), bool, int, float, str])
_PLUMBING = {"torch", "keras", "numpy", "nofluke", *sys.stdlib_module_names}  # whose objects learn nothing
_HOLDERS = ("builtins", "collections", "functools", "types", "torch.distributions")  # apart from these
_DEEPEST = 8  # holders within a module


class Part(NamedTuple):
    """An attribute or an item of some holder."""

    path: str
    value: Any
    put: Callable[[Any], None] | None  # None where only a new holder can have another value


class Paths(Snapshot):
    """Follows all that recording does, except classes and globals, which belong to no single model.

    Paths look like `encoder.stats[0]`. A value that has several holders is opened under its first path.
    """

    def __init__(self, model: nn.Module) -> None:
        self.parts: dict[str, dict[Any, Part]] = {}  # of each holder by its path, under their keys
        self.parameters: dict[str, nn.Parameter] = {}  # under the names that PyTorch gives them
        self._paths = {id(model): ""}
        self._kept: list[Any] = []  # so that no `id` is used again during the walk
        self.name_registered(model, "")
        super().__init__(model)

    def attributes_of(self, module: nn.Module) -> dict[str, Any]:
        """Return what a module holds besides its parameters."""
        plain = {name: value for name, value in vars(module).items() if name not in _BOOKKEEPING}
        return buffers_of(module) | plain | submodules_of(module) | forward_hooks_of(module)

    def name_registered(self, module: nn.Module, path: str) -> None:
        """Give its submodules and parameters the names that they have in its `state_dict`."""
        for name, submodule in module.named_modules(prefix=path):
            self._paths.setdefault(id(submodule), name)
        for name, parameter in module.named_parameters(path):
            if self._paths.setdefault(id(parameter), name) == name:
                self.parameters[name] = parameter

    def _open(self, found: Found, kind: type) -> tuple[Any, list[Child]]:
        holder, path = found.value, self._paths.get(id(found.value))
        if path is None or isinstance(holder, type):
            return None, []
        if isinstance(holder, nn.Module):
            attributes = self.attributes_of(holder).items()
            prefix = f"{path}." if path else ""
            parts = {name: Part(prefix + name, value, partial(setattr, holder, name)) for name, value in attributes}
        elif path.rpartition(".")[2].count("[") > _DEEPEST or _is_plumbing(kind):
            return None, []
        else:
            sealed = len(self.sealed)
            parts = _as_parts(holder, path, super()._open(found, kind)[1])
            if len(self.sealed) > sealed:
                return None, []
        return None, self._add(path, parts)[::-1]  # the walk takes the last one first

    def _add(self, path: str, parts: dict[Any, Part]) -> list[Child]:
        """Enter a holder's parts, and return those that have parts of their own."""
        self.parts[path] = parts
        children: list[Child] = []
        for key, (own_path, value, _) in parts.items():
            if type(value) in _ATOMS or isinstance(value, Tensor):
                continue
            if isinstance(value, tuple):
                items = {index: Part(f"{own_path}[{index}]", item, None) for index, item in enumerate(value)}
                children += self._add(own_path, items)
                continue
            if isinstance(value, nn.Module) and id(value) not in self._paths:  # such as an averaged copy
                self.name_registered(value, own_path)
            if self._paths.setdefault(id(value), own_path) == own_path:
                self._kept.append(value)
                children.append((str(key), value, Slot(parts, key)))
        return children


def _is_plumbing(kind: type) -> bool:
    module = str(kind.__module__)
    is_holder = module.startswith(_HOLDERS) or issubclass(kind, list | dict)
    return module.partition(".")[0] in _PLUMBING and not is_holder


def _as_parts(holder: Any, path: str, children: list[Child]) -> dict[Any, Part]:
    """Key what a snapshot found in a holder: by attribute or item where it has such, and otherwise by position."""
    places: list[tuple[Any, Any, Slot | None]] = []
    for index, (_, value, slot) in enumerate(children):
        if slot is None:
            if not isinstance(holder, dict | list) and value is not type(holder):  # a key or a class is no part
                places.append((index, value, None))
        elif slot.key == "__dict__" and slot.holder is holder:
            places += [(name, item, Slot(value, name)) for name, item in value.items()]
        elif not isinstance(holder, FunctionType):  # whose other slots are globals
            places.append((slot.key, value, slot))
    return {
        key: Part(f"{path}[{key}]", value, slot.set if slot else None)
        for key, value, slot in places
        if value is not EMPTY
    }
