"""All that a step can reach, kept up to date from call to call while the user's own Python runs in between."""

from collections import deque
from collections.abc import Callable
from operator import attrgetter, is_
from typing import Any

import numpy as np
import torch
from torch import Tensor

from nofluke.compiler.internals import form_check
from nofluke.compiler.record.call import generators_in
from nofluke.compiler.state.slots import contents
from nofluke.compiler.state.snapshot import Focus, Found, Snapshot
from nofluke.compiler.state.tensors import Tensors, is_dense, layout_of
from nofluke.compiler.state.watch import Watch
from nofluke.compiler.stepping.policy import Case

_pointer, _gradient = torch._C.TensorBase.data_ptr, attrgetter("grad")


class Scene:
    """Scenes with equal keys differ only in their numbers, their sealed objects and the values in their tensors."""

    def __init__(self, function: Callable[..., Any], objects: list[Any], focus: Focus) -> None:
        self.objects = list(objects)
        self.snapshot = Snapshot((function, self.objects), focus)
        self.tensors = tensors = Tensors(self.snapshot)
        self._modes = _modes()
        self.key = (tuple(self.snapshot.values), tensors.key, focus, self._modes)
        self.values = tensors.values  # by place, as are the addresses
        self.addresses = np.array(tensors.addresses, dtype=np.int64)
        self.version = 0  # goes up when a tensor is replaced
        self.cases: dict[Any, Case] = {}  # by the form of the arguments
        self.generators = generators_in(self.snapshot)
        self._count = len(tensors.found)
        lasting = list(zip(self.values[: self._count], tensors.layouts, strict=False))
        self._have_their_forms = form_check([tensor for tensor, layout in lasting if layout])
        self._unusual = [tensor for tensor, layout in lasting if not layout]  # sparse, lazy or empty
        self._leaves = [self.values[place] for place in tensors.leaves]
        self._watch = Watch(self.snapshot, also=self._leaves)
        self._volatile: list[int] = []  # places whose tensors have been seen to be replaced
        self._signs = self._read_signs()
        self._pointers = [
            _pointer(own) if layout else None for own, layout in zip(self.values, tensors.layouts, strict=True)
        ]
        self._sharing = self._read_sharing()

    def holds(self, objects: list[Any]) -> bool:
        """Whether a new scene would have the same key."""
        self.objects[:] = objects
        if not (self._watch.is_unchanged() and self._have_their_forms() and _modes() == self._modes):
            return False
        now = self.values[: self._count]
        for place in self._volatile:
            first, *others = (slot.get() for slot in self.tensors.found[place].slots)  # type: ignore[union-attr]
            now[place] = first
            if any(other is not first for other in others):
                return False
        if self._unusual and self._read_signs() != self._signs:
            return False
        now += map(_gradient, self._leaves)
        try:
            pointers = [own if own is None else _pointer(own) for own in now]
        except RuntimeError:  # a sparse or lazy tensor has none
            pointers = [_pointer(own) if is_dense(own) else None for own in now]
        has_moved = pointers != self._pointers or not all(map(is_, now, self.values, strict=True))
        return not has_moved or self._move_to(now, pointers)

    def learn_from(self, later: Scene) -> None:
        """That one has the same key. What has been replaced in between may from now on be replaced freely."""
        places = {id(found.value): place for place, found in enumerate(self.snapshot.tensors)}
        for position, (old, new) in (self._watch.replaced() or {}).items():
            if self._may_vary(old, new, places):
                self._watch.allow(position, old, is_sealed := self._is_sealed(old))
                tensors = [] if is_sealed else _tensors_in(old)
                self._volatile = sorted({*self._volatile, *(places[id(own)] for own in tensors)})

    def put(self, place: int, tensor: Tensor | None) -> None:
        """Note a tensor that a compiled step has put there, in the layout of the last one."""
        self.values[place], self.version = tensor, self.version + 1
        if tensor is not None:
            self._pointers[place] = pointer = _pointer(tensor)
            self.addresses[place] = pointer - self.tensors.layouts[place].offset * tensor.itemsize  # type: ignore[union-attr]

    def _read_signs(self) -> list[int]:
        """Of a change within the unusual tensors."""
        return [*(own.requires_grad for own in self._unusual), *(own.value._version for own in self.tensors.sparse)]

    def _read_sharing(self) -> list[int]:
        numbers: dict[int, int] = {}
        return [numbers.setdefault(own, len(numbers)) for own in self.addresses.tolist()]

    def _move_to(self, tensors: list[Any], pointers: list[Any]) -> bool:
        moved = [
            place
            for place, tensor in enumerate(tensors)
            if tensor is not self.values[place] or (pointers[place] != self._pointers[place] and is_dense(tensor))
        ]
        for place in moved:
            tensor, layout = tensors[place], self.tensors.layouts[place]
            if layout is None or not is_dense(tensor) or layout_of(tensor, layout.storage) != layout:
                return False
            if tensor.dtype != self.tensors.dtypes[place]:
                return False
        for place in moved:
            self.put(place, tensors[place])
        if self._read_sharing() == self._sharing:
            return True
        self._modes = ()  # it is out of date for good
        return False

    def _may_vary(self, old: Any, new: Any, places: dict[int, int]) -> bool:
        if isinstance(old, Tensor):
            found: Found | None = self.snapshot.tensors[places[id(old)]] if id(old) in places else None
            return found is not None and None not in found.slots and places[id(old)] not in self.tensors.leaves
        if isinstance(old, int | float | str | np.generic):
            return old != new  # and yet the keys are equal, so it is among the numbers or is sealed
        if type(old) is tuple and type(new) is tuple:
            pairs = list(zip(old, new, strict=False))
            return all(self._may_vary(*pair, places) or _is_same_float(*pair) for pair in pairs) and not all(
                _is_same_float(*pair) for pair in pairs
            )
        is_remade = any(old is found.value and len(found.slots) == 1 for found in self.snapshot.remade)
        if is_remade and type(new) is type(old) and len(new) == len(old):
            pairs = list(zip(contents(old).values(), contents(new).values(), strict=True))
            is_flat = not any(type(item) in (list, dict) for item, _ in pairs)
            return is_flat and all(self._may_vary(*pair, places) or _is_same_float(*pair) for pair in pairs)
        return type(old) not in (list, deque) and self._is_sealed(old)  # a binding may append to a list

    def _is_sealed(self, value: Any) -> bool:
        return any(value is found.value for found in self.snapshot.sealed)


def _is_same_float(old: Any, new: Any) -> bool:
    return isinstance(old, float) and old == new


def _tensors_in(value: Any) -> list[Tensor]:
    if type(value) in (tuple, list, dict):
        return [tensor for item in (value.values() if type(value) is dict else value) for tensor in _tensors_in(item)]
    return [value] if isinstance(value, Tensor) else []


def _modes() -> tuple[Any, ...]:
    return torch.is_grad_enabled(), torch.get_default_dtype()
