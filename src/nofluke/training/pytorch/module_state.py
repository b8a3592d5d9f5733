"""All that a module has learnt, as arrays. That is more than its `state_dict`, which leaves out plain attributes.

Each tensor, array and number is stored under its path. If training has changed anything else, such as a list's length
or a text, one more array holds those changes as JSON.
"""

import json
import sys
from collections import OrderedDict, deque
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from nofluke.compiler.state.branches import assembled, is_record
from nofluke.compiler.state.paths import Part, Paths
from nofluke.compiler.state.slots import EMPTY, Opaque, put_back
from nofluke.compiler.state.snapshot import Snapshot
from nofluke.compiler.state.watch import Watch
from nofluke.training.learner import Weights

# What kind of value each path has: [kind], ["value", the value], or for a holder [its class's name, its keys].
Layout = dict[str, list[Any]]
_CHANGES = "(changes)"
_PLAIN = (type(None), bool, int, float, str)
_CONTAINERS = (dict, list, deque)


class ModuleState(Opaque):
    """Saves a model's state, and loads it into this model or into another that was built in the same way."""

    def __init__(self, model: nn.Module, walk: Callable[[nn.Module], Paths] = Paths) -> None:
        self._model, self._walk = model, walk
        self._as_built = _layout(walk(model))
        self._saves = 0
        self._found: dict[str, Any] = {}
        self._watch: Watch | None = None  # which tells whether another walk would find the same

    def save(self) -> Weights:
        """Return a copy of the model's state.

        Early stopping saves at most epochs, so from the second time on the walk is skipped where it can be.
        """
        self._saves += 1
        if not (self._watch and self._watch.is_unchanged()):
            self._found = self._find()
            self._watch = Watch(Snapshot(self._model), also=[]) if self._saves == 2 else None
        return {name: _as_array(value) for name, value in self._found.items()}

    def _find(self) -> dict[str, Any]:
        """Return the tensors, arrays and numbers to store, which are no copies."""
        paths = self._walk(self._model)
        state: dict[str, Any] = dict(paths.parameters)
        _add_arrays(paths, "", self._model, state, with_numbers=False)
        changes = {}
        for path, entry in _layout(paths).items():
            as_built = self._as_built.get(path, [None])
            if entry != as_built and not (path in state and entry[0] == as_built[0]):
                changes[path] = entry
        if changes:
            state[_CHANGES] = np.frombuffer(json.dumps(changes).encode(), dtype=np.uint8)
        return state

    def load(self, state: Weights, device: str) -> None:
        paths = self._walk(self._model)
        for name, parameter in paths.parameters.items():
            if name in state:
                _fill(parameter, state[name], device)
        changes = json.loads(state[_CHANGES].tobytes()) if _CHANGES in state else {}
        _Loader(paths, state, self._as_built | changes, device).value_at("", self._model)


def _layout(paths: Paths) -> Layout:
    layout: Layout = {}
    for parts in paths.parts.values():
        for path, value, _ in parts.values():
            if type(value) in _PLAIN:
                layout[path] = ["value", value]
            elif isinstance(value, Tensor):
                layout[path] = ["tensor"]
            elif isinstance(value, np.ndarray | np.generic):
                layout[path] = ["array" if isinstance(value, np.ndarray) else "scalar"]
            elif path in paths.parts and all(type(key) in _PLAIN for key in paths.parts[path]):
                layout[path] = [f"{type(value).__module__}:{type(value).__qualname__}", list(paths.parts[path])]
            else:
                layout[path] = ["other"]
    return layout | {"": ["module", list(paths.parts[""])]}


def _add_arrays(paths: Paths, path: str, holder: Any, state: dict[str, Any], with_numbers: bool) -> None:
    if isinstance(holder, nn.Module):  # a stock layer's numbers are its settings
        with_numbers = not type(holder).__module__.startswith(("torch.", "nofluke.", "keras."))
    kinds = (np.ndarray, np.generic, int, float) if with_numbers else (np.ndarray, np.generic)
    for own_path, value, _ in paths.parts[path].values():
        if own_path in paths.parts:
            _add_arrays(paths, own_path, value, state, with_numbers)
        elif isinstance(value, nn.Parameter):
            if not any(value is named for named in paths.parameters.values()):
                state[own_path] = value
        elif isinstance(value, Tensor):
            if value.layout == torch.strided and not value.is_quantized and not value.is_meta:
                state[own_path] = value
        elif isinstance(value, kinds) and np.asarray(value).dtype.kind in "biufc":
            state[own_path] = value


def _as_array(value: Any) -> Any:
    if not isinstance(value, Tensor):
        return np.array(value)
    return (value.float() if value.dtype == torch.bfloat16 else value).to_dense().numpy(force=True).copy()


def _fill(parameter: nn.Parameter, stored: Any, device: str) -> None:
    """Give a parameter its stored values. It stays the same object, since its optimiser refers to it."""
    dense = torch.tensor(stored).to(device, parameter.dtype)
    parameter.data = dense if parameter.layout == torch.strided else dense.to_sparse(layout=parameter.layout)


class _Loader:
    def __init__(self, paths: Paths, state: Weights, layout: Layout, device: str) -> None:
        self._paths, self._state, self._layout, self._device = paths, state, layout, device

    def value_at(self, path: str, current: Any) -> Any:
        """Return what belongs at a path, which is `current` if that is or has been made right, or cannot be."""
        kind, detail, *_ = *self._layout.get(path, ["other"]), None
        if path in self._state and path not in self._paths.parameters:
            return self._from_array(self._state[path], kind, current)
        if kind == "value":
            return current if type(current) is type(detail) and current == detail else detail
        parts = self._paths.parts.get(path, {})
        keys = list(parts) if detail is None else detail
        separator = "{}.{}" if isinstance(current, nn.Module) else "{}[{}]"
        found = [parts.get(key) or Part(separator.format(path, key).removeprefix("."), EMPTY, None) for key in keys]
        items = {key: self.value_at(part.path, part.value) for key, part in zip(keys, found, strict=True)}
        if detail is not None and not isinstance(current, nn.Module):
            holder = _holder_with(items, kind, current, parts)
            if holder is not EMPTY:
                return holder
        for key, item in items.items():
            if key in parts and item is not parts[key].value and (put := parts[key].put):
                put(item)
            elif key not in parts and item is not EMPTY and path in self._paths.parts and hasattr(current, "__dict__"):
                vars(current)[key] = item
        return current

    def _from_array(self, stored: Any, kind: str, current: Any) -> Any:
        if isinstance(current, nn.Parameter):
            _fill(current, stored, self._device)
            return current
        if kind == "array":
            is_same = isinstance(current, np.ndarray) and current.dtype == stored.dtype
            return current if is_same and np.array_equal(current, stored) else stored.copy()
        if kind == "tensor" or stored.ndim:
            return self._tensor(stored, current)
        number = stored[()] if kind == "scalar" else stored.item()
        # A setting that has not changed keeps its type, which may be an `IntEnum`.
        return current if isinstance(current, int | float) and current == number else number

    def _tensor(self, stored: Any, current: Any) -> Tensor:
        tensor = torch.tensor(stored, device=self._device)
        if not isinstance(current, Tensor) or current.layout != torch.strided:
            return tensor
        tensor = tensor.bfloat16() if current.dtype == torch.bfloat16 else tensor
        is_same = (current.dtype, current.device) == (tensor.dtype, tensor.device) and torch.equal(current, tensor)
        return current if is_same else tensor


def _holder_with(items: dict[Any, Any], class_name: str, current: Any, parts: dict[Any, Part]) -> Any:
    """Return a container or record with these items, or `EMPTY` if they are to be set one by one."""
    if any(item is EMPTY for item in items.values()):
        return EMPTY
    is_right_kind = class_name == f"{type(current).__module__}:{type(current).__qualname__}"
    if is_right_kind and list(items) == list(parts) and all(items[key] is parts[key].value for key in parts):
        return current
    if is_right_kind and not isinstance(current, tuple):
        if not isinstance(current, _CONTAINERS):
            return EMPTY
        put_back(current, items)
        return current
    kind: Any = type(current) if is_right_kind else _loaded_class(class_name)
    if kind is None:
        return EMPTY
    if kind is deque or (issubclass(kind, tuple) and kind.__module__ == "torch.return_types"):
        return kind(list(items.values()))
    if kind in (tuple, list, dict, OrderedDict) or hasattr(kind, "_make") or is_record(kind):
        return assembled(kind, list(items), list(items.values()))
    return EMPTY


def _loaded_class(name: str) -> Any:
    """Find a class among the modules that are loaded already, so that a stored file imports nothing."""
    module, _, path = name.partition(":")
    found: Any = sys.modules.get(module)
    for attribute in path.split("."):
        found = getattr(found, "__dict__", {}).get(attribute)
    return found if isinstance(found, type) else None
