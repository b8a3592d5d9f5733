"""Operators that pick or place elements by index."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch

from nofluke.compiler.lower.graph import values_of
from nofluke.compiler.lower.strides import broadcast_shape
from nofluke.compiler.lower.views import Operand, View, where

Indices = Sequence[View | None]


def _aligned(x: View, indices: Indices) -> tuple[View, list[View]]:
    """NumPy's advanced indexing, as the arguments of `Graph.gather`."""
    axes = [d for d, index in enumerate(indices) if index]
    given = [index for index in indices if index]
    others = [d for d in range(x.ndim) if d not in axes]
    before = axes[0] if axes[-1] - axes[0] == len(axes) - 1 else 0
    rank = len(broadcast_shape(each.shape for each in given))
    x = x.permute([*others, *axes]).unsqueeze(before, rank)
    return x, [each.unsqueeze(-1, len(others) - before) for each in given]


def _integer_indices(x: View, indices: Indices) -> Indices:
    """Without masks or negative numbers."""
    plain: list[View | None] = []
    for index in indices:
        if index is None:
            plain.append(None)
        elif index.dtype != torch.bool:
            plain.append(where(index < 0, index + x.shape[len(plain)], index))
        else:
            plain += map(x.graph.constant, values_of(x.graph.resolve(index)).nonzero(as_tuple=True))
    return plain


def _take(x: View, indices: Indices) -> View:
    return x.graph.gather(*_aligned(x, indices))


def _put(x: View, indices: Indices, values: View, add: bool) -> View:
    result = x.graph.copy(x)
    x.graph.scatter(*_aligned(result, indices), values, add)
    return result


def _index_put(x: View, indices: Indices, values: View, accumulate: bool = False, unsafe: bool = False) -> View:
    mask, *others = (index for index in indices if index)
    if mask.dtype == torch.bool and not others and values.size == 1:
        mask, value = mask.unsqueeze(-1, x.ndim - len(indices) + 1 - mask.ndim), values.reshape(())
        return where(mask, x + value if accumulate else value, x)
    return _put(x, _integer_indices(x, indices), values, accumulate)


def _on_axis(x: View, axis: int, index: View) -> Indices:
    return [*[None] * (axis % x.ndim), index]


def _along(x: View, axis: int, index: View) -> View:
    """As `torch.gather` reads it, with the indexed axis last."""
    axis %= x.ndim
    for d in set(range(x.ndim)) - {axis}:
        x = x.narrow(d, 0, index.shape[d])
    return x.movedim(axis, -1).unsqueeze(axis)


def _scatter(x: View, axis: int, index: View, source: Operand, add: bool) -> View:
    if not isinstance(source, View):
        source = x.graph.literal(source, x.dtype)
    for d in range(source.ndim):
        source = source.narrow(d, 0, index.shape[d])
    result = x.graph.copy(x)
    x.graph.scatter(_along(result, axis, index), [index], source, add)
    return result


def _embedding_backward(grad: View, tokens: View, vocabulary: int, padding: int, scale_by_frequency: bool) -> View:
    assert not scale_by_frequency
    if padding >= 0:
        grad = where(tokens.apply("eq", padding).unsqueeze(-1), 0, grad)
    return _put(grad.graph.literal(0, grad.dtype).expand([vocabulary, grad.shape[-1]]), [tokens], grad, add=True)


def _flip(x: View, axes: Sequence[int]) -> View:
    for axis in axes:
        x = _take(x, _on_axis(x, axis, x.graph.constant(torch.arange(x.shape[axis]).flip(0))))
    return x


def _replication_pad_backward(grad: View, x: View, widths: Sequence[int]) -> View:
    for n, before in enumerate(widths[::2], 1):
        sources = x.graph.constant((torch.arange(grad.shape[-n]) - before).clamp(0, x.shape[-n] - 1))
        zeros = x.graph.literal(0, x.dtype).expand((*grad.shape[:-n], *x.shape[-n:]))
        grad = _put(zeros, _on_axis(x, -n, sources), grad, add=True)
    return grad


OPERATORS: dict[str, Callable[..., Any]] = {
    "index": lambda x, indices: _take(x, _integer_indices(x, indices)),
    "_unsafe_index": lambda x, indices: _take(x, _integer_indices(x, indices)),
    "index_put": _index_put,
    "_index_put_impl": _index_put,
    "_unsafe_index_put": _index_put,
    "index_select": lambda x, axis, index: _take(x, _on_axis(x, axis, index)),
    "index_add": lambda x, axis, index, source, alpha=1: _put(x, _on_axis(x, axis, index), source * alpha, add=True),
    "gather": lambda x, axis, index, sparse_grad=False: x.graph.gather(_along(x, axis, index), [index]),
    "scatter": partial(_scatter, add=False),
    "scatter_add": partial(_scatter, add=True),
    "embedding": lambda weight, tokens, *options: _take(weight, [tokens]),
    "embedding_dense_backward": _embedding_backward,
    "flip": _flip,
    "replication_pad1d_backward": _replication_pad_backward,
    "replication_pad2d_backward": _replication_pad_backward,
}
