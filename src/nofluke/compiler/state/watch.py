"""Tell in microseconds whether anything that a snapshot found has been replaced."""

import ctypes
import gc
import sys
from collections import OrderedDict, deque
from typing import Any

from nofluke.compiler.state.snapshot import Snapshot
from nofluke.compiler.state.summaries import checksum

_END = (object(),)  # or an item that moves from one list to the next would go unseen
_POINTER = ctypes.sizeof(ctypes.c_void_p)
_ITEMS = list.__basicsize__ // _POINTER - 2  # the word of a list that points to its items
_BYTES: Any = (ctypes.c_char * sys.maxsize).from_address(0)  # the process's memory
_WORDS = (ctypes.c_size_t * (sys.maxsize // _POINTER)).from_address(0)


class Watch:
    """Compares the addresses of all that the snapshot's containers refer to.

    A position is volatile once its value has been replaced by one of the same form, as a learning rate is.
    """

    def __init__(self, snapshot: Snapshot, also: list[Any]) -> None:
        self._containers = [*snapshot.instances, *also, *(found.value for found in snapshot.caches)]
        self._empty = [holder for holder in snapshot.holders if type(holder) is OrderedDict and not holder]
        for holder in (own for own in snapshot.holders if type(own) is not OrderedDict or own):
            inner = gc.get_referents(vars(holder)) if isinstance(holder, type) else [holder]
            self._containers += [*inner, _END] if isinstance(holder, list | deque | set) else inner
        self._arrays = [(array, checksum(array)) for array in snapshot.arrays]
        self._items = gc.get_referents(*self._containers)  # kept alive, so that no address is used again
        self._addresses = _addresses(self._items)
        self._forms: dict[int, Any] = {}  # of the volatile positions

    def is_unchanged(self) -> bool:
        items = gc.get_referents(*self._containers)
        if len(items) != len(self._items) or any(self._empty):
            return False
        for position, form in self._forms.items():
            if type(items[position]) is not form and _form(items[position]) != form:
                return False
            items[position] = self._items[position]
        if _addresses(items) != self._addresses:
            return False
        return not self._arrays or all(checksum(array) == was for array, was in self._arrays)

    def replaced(self) -> dict[int, tuple[Any, Any]] | None:
        """The old and the new value at each position that differs, unless items have come or gone."""
        items = gc.get_referents(*self._containers)
        if len(items) != len(self._items):
            return None
        pairs = enumerate(zip(self._items, items, strict=True))
        return {position: (old, new) for position, (old, new) in pairs if old is not new}

    def allow(self, position: int, value: Any, is_sealed: bool) -> None:
        """From now on, any value of this one's form will do there."""
        self._forms[position] = type(value) if is_sealed else _form(value)


def _form(value: Any) -> Any:
    if isinstance(value, float) or type(value) is int:
        return float if isinstance(value, float) else int
    if isinstance(value, sys.modules["torch"].Tensor):
        return type(value), value.shape, value.dtype, value.requires_grad and value.is_leaf
    if type(value) is tuple:
        return tuple(map(_form, value))
    if type(value) is list:
        return list(map(_form, value))
    if type(value) is dict:
        return [(key, _form(item)) for key, item in value.items()]
    return type(value)  # of a sealed object


def _addresses(items: list[Any]) -> bytes:
    """Ten times as quick as comparing the items one by one."""
    start = _WORDS[id(items) // _POINTER + _ITEMS]
    return _BYTES[start : start + _POINTER * len(items)]
