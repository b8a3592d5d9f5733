"""Sorting along a short axis, as comparisons of every pair. It has no branches, so it compiles like any arithmetic."""

from collections.abc import Callable

import torch
from torch import Tensor

from nofluke.compiler.errors import CannotCompile

_LONGEST = 1024


def ranks(x: Tensor, descending: bool = False) -> Tensor:
    """Each value's place when the last axis is sorted. Of two equal values, the earlier comes first."""
    if x.shape[-1] > _LONGEST:
        raise CannotCompile(f"it sorts or shuffles more than {_LONGEST:,} values")
    places, own, other = torch.arange(x.shape[-1]), x.unsqueeze(-1), x.unsqueeze(-2)
    smaller, larger = (own, other) if descending else (other, own)
    before, ties = smaller < larger, other == own
    if x.is_floating_point():  # NaN counts as the largest
        before, ties = before | (larger.isnan() & ~smaller.isnan()), ties | (own.isnan() & other.isnan())
    return (before | (ties & (places < places[:, None]))).sum(-1)


def _topk(x: Tensor, k: int, dim: int = -1, largest: bool = True, ordered: bool = True) -> tuple[Tensor, Tensor]:
    last = x.movedim(dim, -1)
    chosen = ranks(last, largest).unsqueeze(-2) == torch.arange(k)[:, None]
    indices = torch.where(chosen, torch.arange(last.shape[-1]), 0).amax(-1)
    return last.gather(-1, indices).movedim(-1, dim), indices.movedim(-1, dim)


def _sort(x: Tensor, dim: int = -1, descending: bool = False, stable: bool | None = None) -> tuple[Tensor, Tensor]:
    return _topk(x, x.shape[dim], dim, descending)


ORDERINGS: dict[str, Callable[..., tuple[Tensor, Tensor]]] = {"topk": _topk, "sort": _sort}
