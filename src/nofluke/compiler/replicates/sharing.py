"""Notices when a replicate changes what all of them can reach, such as a module's globals, and puts it back."""

import array
import ctypes
import gc
import math
import random
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator
from copy import deepcopy
from functools import partial
from types import GeneratorType
from typing import Any, NamedTuple

import numpy as np

from nofluke.compiler.errors import SharedState
from nofluke.compiler.replicates.ambient import is_ambient
from nofluke.compiler.replicates.caches import Caches
from nofluke.compiler.replicates.settings import Settings
from nofluke.compiler.state.checkpoint import Checkpoint
from nofluke.compiler.state.code import is_display
from nofluke.compiler.state.slots import contents, differs, put_back
from nofluke.compiler.state.snapshot import Found, Snapshot
from nofluke.compiler.state.summaries import checksum, hidden_state
from nofluke.compiler.state.watch import Watch

_LARGEST_COPY = 2**26  # bytes
_LOCKS = (threading.Lock, type(threading.RLock()))
_SMALL = 2**16
_SAMPLED = 64  # items of a long container


class _Value(NamedTuple):
    """An object whose state no watch can see."""

    name: str
    read: Callable[[], Any]
    first: Any
    size: float  # in bytes, as far as that is known
    restore: Callable[[], Any] | None


class Sharing:
    def __init__(self, shared: object) -> None:
        self._reachable, self._settings, self._checks = _Reachable(shared), Settings(), 0

    def is_unchanged(self, thoroughly: bool = False) -> bool:
        """Small values are read now and then, since a replicate may set one and put it back at its end."""
        self._checks += 1
        largest = math.inf if thoroughly else _SMALL if self._checks.bit_count() == 1 else 0
        return self._reachable.is_unchanged(largest) and (thoroughly or self._settings.are_steady())

    def restore(self) -> None:
        self._checks = 0
        self._settings.restore()
        self._reachable.restore()


class _Reachable:
    def __init__(self, shared: object) -> None:
        snapshot, cached = Snapshot(shared, methods=True), list[_Reachable]()
        # A cache may fill, since that changes no result. What is in it must then stay as it is.
        self._caches = Caches([found.value for found in snapshot.caches], lambda own: cached.append(_Reachable(own)))
        tables = set(map(id, self._caches.tables()))
        snapshot.caches, snapshot.holders = [], [own for own in snapshot.holders if id(own) not in tables]
        self._checkpoint, self._cached = Checkpoint(snapshot), cached
        self._locks = [found.value for found in snapshot.objects if isinstance(found.value, _LOCKS)]
        self._watch = Watch(snapshot, also=[])
        generators = [found for found in snapshot.objects if _is_torch(found.value, "Generator")]
        kept = (*snapshot.sealed, *snapshot.tensors, *generators)
        self._values = [value for found in kept if (value := _value_of(found))]

    def is_unchanged(self, largest: float) -> bool:
        """It reads the values of up to that many bytes."""
        if self._caches.random or not self._watch.is_unchanged():
            return False
        if any(lock.locked() for lock in self._locks):  # the next would wait for ever
            return False
        if not all(value.is_unchanged(largest) for value in self._cached):
            return False
        return not largest or all(value.read() == value.first for value in self._values if value.size <= largest)

    def restore(self) -> None:
        self._caches.clear_random()
        for value in self._cached:
            value.restore()
        self._checkpoint.restore()
        for name, read, first, _, restore in self._values:
            if read() == first:
                continue
            if restore:
                restore()
            if read() != first:
                raise SharedState(
                    f"the replicates share `{name}`, and one of them changes it: make it within the function"
                )


def _is_torch(value: Any, kind: str) -> bool:
    return "torch" in sys.modules and isinstance(value, getattr(sys.modules["torch"], kind))


def _value_of(found: Found) -> _Value | None:
    value = getattr(found.value, "__self__", found.value) if callable(found.value) else found.value
    if is_ambient(value) or is_display(type(value)):
        return None
    read, restore = _reader_and_restorer(value)
    return _Value(found.name, read, read(), value.nbytes if restore and hasattr(value, "nbytes") else math.inf, restore)


def _reader_and_restorer(value: Any) -> tuple[Callable[[], Any], Callable[[], Any] | None]:
    if _is_torch(value, "Tensor"):
        return _of_tensor(value)
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        copy = value.copy() if value.nbytes <= _LARGEST_COPY and value.flags.writeable else None
        return lambda: checksum(value), None if copy is None else lambda: np.copyto(value, copy)
    if isinstance(value, bytearray | array.array):
        packed: Any = value[:]
        return lambda: bytes(value), lambda: value.__setitem__(slice(None), packed)
    if isinstance(value, list | deque | set | dict):
        items = contents(value)
        sample = list(items.values())[:: len(items) // _SAMPLED + 1]  # whose own contents may be changed too
        return lambda: (differs(value, items), hash(hidden_state(sample))), lambda: put_back(value, items)
    if _is_torch(value, "Generator"):
        state = value.get_state()
        return lambda: checksum(value.get_state().numpy()), lambda: value.set_state(state)
    if isinstance(value, np.random.Generator | np.random.BitGenerator):
        bits: Any = getattr(value, "bit_generator", value)
        saved = deepcopy(bits.state)
        return lambda: hidden_state(bits.state), lambda: setattr(bits, "state", saved)
    if isinstance(value, np.random.RandomState | random.Random) and not isinstance(value, random.SystemRandom):
        own: Any = value
        get, put = (own.getstate, own.setstate) if isinstance(value, random.Random) else (own.get_state, own.set_state)
        return lambda: hidden_state(get()), partial(put, get())
    return partial(_position, value), None


def _position(value: Any, depth: int = 3) -> Any:
    """How far an iterator has got. Many cannot be pickled, but their own memory and what they read from show it."""
    if isinstance(value, GeneratorType):
        return (frame := value.gi_frame) and (frame.f_lasti, repr(dict(frame.f_locals)))
    if (state := hidden_state(value)) or not isinstance(value, Iterator) or not depth:
        return hash(state or repr(value))
    memory = ctypes.string_at(id(value), type(value).__basicsize__)[object.__basicsize__ :]
    sources = (own for own in gc.get_referents(value) if isinstance(own, Iterator))
    return memory, repr(value), [_position(source, depth - 1) for source in sources]


def _of_tensor(tensor: Any) -> tuple[Callable[[], Any], Callable[[], Any] | None]:
    torch = sys.modules["torch"]
    if torch.nn.parameter.is_lazy(tensor) or tensor.layout != torch.strided or tensor.is_meta:
        return lambda: type(tensor), None
    values = tensor.detach()
    copy = values.clone() if values.nbytes <= _LARGEST_COPY else None

    def read() -> Any:
        gradient = tensor.grad if tensor.is_leaf else None
        in_bytes = tensor.detach().cpu().resolve_conj().resolve_neg().contiguous().reshape(-1).view(torch.uint8)
        return checksum(in_bytes.numpy()), tensor.requires_grad, id(gradient)

    return read, None if copy is None else lambda: values.copy_(copy)
