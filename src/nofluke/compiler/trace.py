"""A trace: what one call did to tensors, without their values. Equal traces compile to the same program."""

from collections.abc import Iterator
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
    name: str  # of a PyTorch operator
    arguments: tuple[Any, ...]
    keywords: tuple[tuple[str, Any], ...]
    results: tuple[TensorRef | None, ...]  # what it returned, or what it changed in place


class Trace(NamedTuple):
    storages: tuple[Storage, ...]
    state_count: int  # the first storages are the state, which lasts from call to call
    inputs: tuple[TensorRef, ...]
    operations: tuple[Operation, ...]
    assignments: tuple[tuple[TensorRef, TensorRef], ...]  # a state tensor, and what Python put in its place
    outputs: tuple[TensorRef, ...]


def storages_in(value: Any) -> Iterator[int]:
    if isinstance(value, TensorRef):
        yield value.storage
    elif isinstance(value, tuple):
        for each in value:
            yield from storages_in(each)
