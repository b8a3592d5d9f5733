"""A trace: what one call did to tensors, without their values. Equal traces compile to the same program."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import torch


class TensorRef(NamedTuple):
    """A tensor, as a place in a numbered storage."""

    storage: int
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


class Storage(NamedTuple):
    dtype: torch.dtype
    size: int
    constant: bytes | None = None  # its first contents, if they depend on neither the state nor the inputs


class Operation(NamedTuple):
    name: str  # of the operator, without its namespace and overload
    operator: Any
    arguments: tuple[Any, ...]
    keywords: tuple[tuple[str, Any], ...]
    results: tuple[TensorRef | None, ...]  # what it made, then what it changed in place


class Trace(NamedTuple):
    storages: tuple[Storage, ...]
    state_count: int  # the first storages are the state, which lasts from call to call
    inputs: tuple[TensorRef, ...]
    operations: tuple[Operation, ...]
    assignments: tuple[tuple[TensorRef, TensorRef], ...]  # a state tensor, and what Python put in its place
    outputs: tuple[TensorRef, ...]
    guards: tuple[TensorRef, ...] = ()  # true wherever Python would get the answers that it got in this call


def storages_in(value: Any) -> Iterator[int]:
    if isinstance(value, TensorRef):
        yield value.storage
    elif isinstance(value, tuple):
        for each in value:
            yield from storages_in(each)


def sources_of(operations: Sequence[Operation], storages: Iterable[int]) -> set[int]:
    """Those storages, and every one that they were computed from."""
    found = set(storages)
    for operation in reversed(operations) if found else ():
        if found.intersection(storages_in(operation.results)):
            found.update(storages_in((operation.arguments, operation.keywords)))
    return found


def map_tensors(function: Callable[[TensorRef], Any], value: Any) -> Any:
    """A tuple, such as an operation, with each tensor in it replaced."""
    if isinstance(value, TensorRef):
        return function(value)
    if not isinstance(value, tuple):
        return value
    items = [map_tensors(function, item) for item in value]
    return type(value)(*items) if hasattr(value, "_fields") else tuple(items)


def renumbered(trace: Trace, state: Sequence[int]) -> Trace:
    """The same trace with these storages as its state, then its inputs, and then only the storages that it uses."""
    parts = (trace.inputs, trace.operations, trace.assignments, trace.outputs, trace.guards)
    kept = list(dict.fromkeys([*state, *storages_in(parts)]))
    numbers = {old: new for new, old in enumerate(kept)}
    parts = map_tensors(lambda tensor: TensorRef(numbers[tensor.storage], *tensor[1:]), parts)
    return Trace(tuple(trace.storages[number] for number in kept), len(state), *parts)
