"""Indexing by a whole number that changes from step to step, which PyTorch would read as a Python value."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from nofluke.compiler.record.guards import Guards
from nofluke.compiler.record.numbers import is_symbolic, value_of
from nofluke.compiler.trace import Operation, storages_in


def get_item(tensor: Tensor, index: Any, guards: Guards) -> Tensor | None:
    """Gather what would be a view. None leaves it to PyTorch."""
    entries = list(index) if type(index) is tuple else [index]
    if not any(_changes(entry, guards) for entry in entries) or not _each_takes_one_axis(entries):
        return None
    gathered, used = tensor, [entry is not None and entry is not Ellipsis for entry in entries]
    for position, entry in enumerate(entries):
        from_end = any(earlier is Ellipsis for earlier in entries[:position])
        axis = tensor.ndim - sum(used[position:]) if from_end else sum(used[:position])
        places = _places(entry, tensor.shape[axis]) if _changes(entry, guards) else None
        if places is not None:
            gathered = gathered[(*list[Any]([slice(None)] * axis), places)]
            entries[position] = slice(None) if isinstance(entry, slice) else 0
    if gathered is not tensor and guards.recorder.varies(gathered):
        copy, original = (guards.recorder.reference(own.detach()).storage for own in (gathered, tensor))
        guards.copies.append((len(guards.recorder.operations), copy, original))
    return gathered[tuple(entries)]


def set_item(tensor: Tensor, index: Any, value: Any, guards: Guards) -> bool:
    """False leaves it to PyTorch."""
    first, *others = index if type(index) is tuple and index else [index]
    is_basic = all(isinstance(entry, slice) and not _changes(entry, guards) for entry in others)
    places = _places(first, len(tensor)) if is_basic and _changes(first, guards) else None
    if places is not None:
        tensor[(places, *others)] = value.to(tensor.dtype) if isinstance(value, Tensor) else value
    return places is not None


def copies_act_as_views(operations: Sequence[Operation], copies: list[tuple[int, int, int]], kept: set[int]) -> bool:
    """Whether no copy is written to, or is used after its original is. `kept` outlast the step."""
    for start, copy, original in copies:
        is_stale = False
        for operation in operations[start:]:
            written = set(storages_in(operation.results))
            if copy in written or (is_stale and copy in storages_in((operation.arguments, operation.keywords))):
                return False
            is_stale |= original in written
        if is_stale and copy in kept:
            return False
    return True


def _changes(entry: Any, guards: Guards) -> bool:
    if isinstance(entry, slice):
        return _changes(entry.start, guards) or _changes(entry.stop, guards)
    if isinstance(entry, Tensor):
        return not entry.ndim and entry.dtype in (torch.int32, torch.int64) and guards.recorder.varies(entry)
    return is_symbolic(entry) and isinstance(entry, int)


def _each_takes_one_axis(entries: list[Any]) -> bool:
    kinds = [entry.dtype if isinstance(entry, Tensor) else type(entry) for entry in entries]
    return not {torch.bool, torch.uint8, bool}.intersection(kinds)


def _places(entry: Any, length: int) -> Tensor | None:
    if not isinstance(entry, slice):
        return (entry if isinstance(entry, Tensor) else entry.tensor).reshape(1)
    start, stop = (bound.item() if isinstance(bound, Tensor) else bound for bound in (entry.start, entry.stop))
    if entry.step is not None or start is None or stop is None or not 0 <= start < stop <= length:
        return None
    count = value_of(stop - start)
    if stop - start != count:  # never so now, but it guards the length
        return None
    return torch.arange(count) + start
