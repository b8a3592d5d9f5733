"""The tensors of a snapshot, their gradients, and the memory behind them."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from nofluke.compiler.composites import plain_tensors
from nofluke.compiler.state.snapshot import Found, Snapshot


class Layout(NamedTuple):
    storage: int  # places that share memory have the same number
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    size: int  # of the storage, in bytes


class Tensors:
    """A place counts the snapshot's tensors, then the parts of sparse ones, then the leaves' gradients."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.sparse = [found for found in snapshot.tensors if found.value.layout != torch.strided]
        parts = [Found(name, part, [None]) for name, tensor, _ in self.sparse for part in plain_tensors([tensor])]
        self.found = [*snapshot.tensors, *parts]
        self.values: list[Any] = [found.value for found in self.found]
        self.leaves = [place for place, tensor in enumerate(self.values) if _may_have_gradient(tensor)]
        self.values += [self.values[place].grad for place in self.leaves]
        self.dtypes = [None if tensor is None else tensor.dtype for tensor in self.values]
        numbers: dict[int, int] = {}
        self.addresses = [address(tensor) if is_dense(tensor) else 0 for tensor in self.values]
        self.layouts = [
            layout_of(tensor, numbers.setdefault(start, len(numbers))) if start else None
            for tensor, start in zip(self.values, self.addresses, strict=True)
        ]

    @property
    def key(self) -> tuple[Any, ...]:
        """What a recording takes as given about them, besides what the snapshot's values say."""
        return (*self.leaves, *self.layouts, *self.dtypes)

    def name(self, place: int) -> str:
        if place < len(self.found):
            return self.found[place].name
        return f"{self.found[self.leaves[place - len(self.found)]].name}.grad"


def layout_of(tensor: Tensor, storage: int) -> Layout:
    offset = int(tensor.storage_offset())
    return Layout(storage, offset, tensor.shape, tensor.stride(), tensor.untyped_storage().nbytes())


def is_dense(tensor: Tensor | None) -> bool:
    """Whether it has values, at strides in the processor's memory."""
    if tensor is None or torch.nn.parameter.is_lazy(tensor) or tensor.is_nested:
        return False
    return tensor.is_cpu and tensor.layout == torch.strided and tensor.numel() > 0


def address(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


def overlaps(written: list[Tensor], tensors: list[Tensor]) -> bool:
    """Whether one of the first shares memory with another storage, as tensors on parts of one NumPy array do."""
    ours, theirs = ({(address(x), x.untyped_storage().nbytes()) for x in group} for group in (written, tensors))
    end = written_end = 0
    for start, size in sorted(theirs):
        if start < (end if (start, size) in ours else written_end):
            return True
        end = max(end, start + size)
        written_end = max(written_end, start + size) if (start, size) in ours else written_end
    return False


def whole_storage(tensor: Tensor) -> Tensor:
    return tensor.detach().as_strided((tensor.untyped_storage().nbytes() // tensor.element_size(),), (1,), 0)


def copy_with_storage(tensor: Tensor) -> Tensor:
    """A copy that lies in its storage as the original does."""
    return whole_storage(tensor).clone().as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())


def has_live_graph(tensor: Tensor) -> bool:
    """Whether a backward pass could still go through it, as none has yet freed its graph."""
    waiting, seen = [tensor.grad_fn], set()
    for node in waiting:
        if node is not None and node not in seen:
            seen.add(node)
            if _is_freed(node):
                return False
            waiting += [earlier for earlier, _ in node.next_functions]
    return bool(seen)


def any_live_graph(tensors: Iterable[Tensor]) -> bool:
    return any(tensor.grad_fn is not None and has_live_graph(tensor) for tensor in tensors)


def _is_freed(node: Any) -> bool:
    saved: Sequence[str] = [name.removeprefix("_raw") for name in dir(node) if name.startswith("_raw_saved_")]
    try:
        for name in saved:
            getattr(node, "saved_tensors" if name == "_saved_tensors" else name)
    except RuntimeError:
        return True
    return False


def _may_have_gradient(tensor: Tensor) -> bool:
    if torch.nn.parameter.is_lazy(tensor) or not tensor.is_leaf:
        return False
    return tensor.requires_grad or isinstance(tensor, torch.nn.Parameter) or tensor.grad is not None
