"""The operators that are recorded as the simpler ones that they are made of.

PyTorch's decompositions do not all agree with its kernels: `interpolate` picks other pixels, and `topk` other ties.
So only those named here are used. The tests compare each with its kernel, on extreme values too.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from nofluke.compiler.internals import Operator, decomposition

LONGEST_RANKING = 64  # values, beyond which PyTorch's sort is quicker than comparing every pair

_ACTIVATIONS = """
    _prelu_kernel _prelu_kernel_backward celu elu elu_backward glu glu_backward hardshrink hardsigmoid
    hardswish hardswish_backward hardtanh hardtanh_backward log_sigmoid_forward
    log_sigmoid_backward mish mish_backward softshrink threshold
"""
_LOSSES = """
    binary_cross_entropy_backward binary_cross_entropy_with_logits huber_loss huber_loss_backward smooth_l1_loss
"""
_ARITHMETIC = """
    _euclidean_dist _weight_norm_interface addmv addr aminmax count_nonzero fmax fmin isneginf isposinf linalg_cross
    logaddexp logical_xor logit logit_backward logsumexp nan_to_num nansum renorm special_entr special_xlog1py trace
    xlogy
"""
_MOVES = """
    channel_shuffle col2im diag_embed diagonal_backward diagonal_copy im2col index_copy index_fill pixel_shuffle
    pixel_unshuffle reflection_pad1d reflection_pad1d_backward reflection_pad2d reflection_pad2d_backward
    replication_pad1d replication_pad2d rot90
"""
TRUSTED = set(f"{_ACTIVATIONS} {_LOSSES} {_ARITHMETIC} {_MOVES}".split())


def definition_of(operator: Operator, name: str) -> Callable[..., Any] | None:
    """A function that takes the operator's arguments. It may return `NotImplemented`."""
    if operator.namespace == "prims" or (operator.namespace == "aten" and name.removesuffix("_") in TRUSTED):
        return decomposition(operator)
    return _OWN.get(operator)


def reaches_beyond(operator: Operator) -> bool:
    """Whether it takes places in its argument's storage. A call, which is handed a copy, would read other ones."""
    return operator in (_aten.as_strided_copy.default, _aten.as_strided_scatter.default)


def ranks(x: Tensor, descending: bool = False) -> Tensor:
    """Each value's place when the last axis is sorted. Of two equal values, the earlier comes first."""
    places, own, other = torch.arange(x.shape[-1]), x.unsqueeze(-1), x.unsqueeze(-2)
    smaller, larger = (own, other) if descending else (other, own)
    before, ties = smaller < larger, other == own
    if x.is_floating_point():  # NaN counts as the largest
        before, ties = before | (larger.isnan() & ~smaller.isnan()), ties | (own.isnan() & other.isnan())
    return (before | (ties & (places < places[:, None]))).sum(-1)


def _sort(x: Tensor, dim: int = -1, descending: bool = False, stable: bool | None = None) -> Any:
    """By comparing every pair, which has no branches."""
    if not x.ndim or x.shape[dim] > LONGEST_RANKING:
        return NotImplemented
    last, places = x.movedim(dim, -1), torch.arange(x.shape[dim])
    indices = torch.where(ranks(last, descending).unsqueeze(-2) == places[:, None], places, 0).amax(-1)
    return last.gather(-1, indices).movedim(-1, dim), indices.movedim(-1, dim)


def _as_strided_scatter(x: Tensor, source: Tensor, size: Any, stride: Any, offset: int | None = None) -> Tensor:
    storage = x.as_strided([x.untyped_storage().nbytes() // x.element_size()], [1], 0).clone()
    result = storage.as_strided(x.shape, x.stride(), x.storage_offset())
    result.as_strided(size, stride, offset).copy_(source)
    return result


_aten = torch.ops.aten
_OWN: dict[Operator, Callable[..., Any]] = {
    _aten.sort.default: _sort,
    _aten.sort.stable: _sort,
    _aten.as_strided_copy.default: lambda x, *place: x.as_strided(*place).clone(memory_format=torch.contiguous_format),
    _aten.as_strided_scatter.default: _as_strided_scatter,
}
