"""Complex, sparse and other tensors that are more than strided numbers, as the plain tensors that they consist of."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from nofluke.compiler.internals import coordinates_and_values, negated_view


class Composite(NamedTuple):
    """The tensor `build(*parts)`. Only PyTorch can compute with one."""

    build: Callable[..., Tensor]
    parts: tuple[Any, ...]


def composite(tensor: Tensor) -> Composite | None:
    """How it is made from simpler tensors that share its memory, unless it is plain."""
    if tensor.is_sparse:
        return Composite(_coordinate_tensor, (*coordinates_and_values(tensor), tensor.shape, tensor.is_coalesced()))
    if tensor.layout != torch.strided:
        by_rows = tensor.layout in (torch.sparse_csr, torch.sparse_bsr)
        starts = tensor.crow_indices() if by_rows else tensor.ccol_indices()
        places = tensor.col_indices() if by_rows else tensor.row_indices()
        values = tensor.values().detach()  # or autograd takes it for a view of a tensor that has no strides
        return Composite(_compressed_tensor, (starts, places, values, tensor.shape, tensor.layout))
    if not tensor.numel():
        return Composite(empty, (tensor.shape, tensor.dtype))
    if tensor.is_neg():
        return Composite(negated_view, (negated_view(tensor),))
    if tensor.is_conj():
        return Composite(torch.conj, (tensor.conj(),))
    return Composite(torch.view_as_complex, (torch.view_as_real(tensor),)) if tensor.is_complex() else None


def plain_tensors(values: Iterable[Any]) -> list[Tensor]:
    """Those that hold something, among the values and within their lists and composites."""
    found = []
    for value in values:
        if isinstance(value, Tensor):
            made = composite(value)
            found += plain_tensors(made.parts) if made else [value]
        elif isinstance(value, (tuple, list)):
            found += plain_tensors(value)
    return found


def empty(shape: torch.Size, dtype: torch.dtype) -> Tensor:
    return torch.empty(shape, dtype=dtype)


def _coordinate_tensor(indices: Tensor, values: Tensor, shape: torch.Size, is_coalesced: bool) -> Tensor:
    return torch.sparse_coo_tensor(indices, values, shape, is_coalesced=is_coalesced, check_invariants=False)


def _compressed_tensor(starts: Tensor, places: Tensor, values: Tensor, shape: torch.Size, layout: Any) -> Tensor:
    return torch.sparse_compressed_tensor(starts, places, values, shape, layout=layout, check_invariants=False)
