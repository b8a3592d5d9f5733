"""Operators that only move values. Each gives a recipe, which is carried out only if it has to be."""

from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any

import torch

from nofluke.compiler.lower.strides import Strided, dense
from nofluke.compiler.lower.views import Piece, View, where


def concatenate(parts: Sequence[View | None], axis: int = 0) -> View:
    views = [part for part in parts if part]  # an empty tensor is None
    shape = list(views[0].shape)
    *starts, shape[axis] = accumulate((view.shape[axis] for view in views), initial=0)
    whole, dtype = dense(shape, _order(views[0])), views[0].dtype
    for view in views:
        dtype = torch.promote_types(dtype, view.dtype)
    pieces = [
        Piece(whole.narrow(axis, start, view.shape[axis]), view.to(dtype))
        for start, view in zip(starts, views, strict=True)
    ]
    return views[0].graph.assemble(whole, pieces)


def pad(x: View, widths: Sequence[tuple[int, int]], value: float = 0, order: Sequence[int] | None = None) -> View:
    """`widths` go before and after each of the last axes. A negative one cuts."""
    axes = range(x.ndim - len(widths), x.ndim)
    for axis, (before, after) in zip(axes, widths, strict=True):
        x = x.narrow(axis, max(-before, 0), x.shape[axis] + min(before, 0) + min(after, 0))
    grown = [(max(before, 0), max(after, 0)) for before, after in widths]
    if not any(map(sum, grown)):
        return x
    shape = [*x.shape[: axes.start], *(x.shape[axis] + sum(each) for axis, each in zip(axes, grown, strict=True))]
    whole = inner = dense(shape, order or _order(x))
    for axis, (before, _) in zip(axes, grown, strict=True):
        inner = inner.narrow(axis, before, x.shape[axis])
    if not value:
        return x.graph.assemble(whole, [Piece(inner, x)])
    background = x.graph.literal(value, x.dtype).expand(shape)
    return x.graph.resolve(x.graph.assemble(whole, [Piece(whole, background), Piece(inner, x)]))


def fold(whole: Strided, windows: Strided, window_axes: int, values: Callable[[tuple[int, ...]], View]) -> View:
    """The reverse of taking windows: `values` gives what to add at each position within a window."""
    pieces = []
    for position in torch.ones(windows.shape[-window_axes:]).nonzero().tolist():
        place = at_position(windows, position)
        pieces.append(Piece(place, values(tuple(position)).expand(place.shape), adds=True))
    return pieces[0].value.graph.assemble(whole, pieces)


def at_position(x: Any, position: Sequence[int]) -> Any:
    """Index the last axes."""
    for index in reversed(position):
        x = x.select(-1, index)
    return x


def _order(x: View) -> Sequence[int]:
    return x.forwarded().order()


def _placed(grad: View, shape: Sequence[int], place: Callable[[Strided], Strided]) -> View:
    return grad.graph.assemble(dense(shape), [Piece(place(dense(shape)), grad)])


def _slice_backward(grad: View, shape: Sequence[int], axis: int, start: int, end: int, step: int) -> View:
    chosen = range(shape[axis])[start:end:step]
    return _placed(grad, shape, lambda whole: whole.narrow(axis, chosen.start, len(chosen), step))


def _unfold_backward(grad: View, shape: Sequence[int], axis: int, size: int, step: int) -> View:
    windows = dense(shape).windows(axis, size, grad.shape[axis % len(shape)], step)
    return fold(dense(shape), windows, 1, lambda position: at_position(grad, position))


def _roll(x: View, shifts: Sequence[int], axes: Sequence[int] = ()) -> View:
    if not axes:
        return _roll(x.reshape([x.size]), shifts, [0])
    for shift, axis in zip(shifts, axes, strict=True):
        if moved := shift % x.shape[axis]:
            kept = x.shape[axis] - moved
            x = concatenate([x.narrow(axis, kept, moved), x.narrow(axis, 0, kept)], axis)
    return x


def _repeat(x: View, counts: Sequence[int]) -> View:
    x = x.unsqueeze(0, len(counts) - x.ndim)
    for axis in reversed(range(len(counts))):
        x = x.unsqueeze(axis)
    return x.expand([n for pair in zip(counts, x.shape[1::2], strict=True) for n in pair])


def _triangle(keep: Callable[..., torch.Tensor]) -> Callable[..., View]:
    def triangle(x: View, diagonal: int = 0) -> View:
        inside = x.graph.constant(keep(torch.ones(x.shape[-2:], dtype=torch.bool), diagonal))
        return where(inside, x, x.graph.literal(0, x.dtype))

    return triangle


OPERATORS: dict[str, Callable[..., Any]] = {
    "clone": lambda x: x,
    "_to_copy": lambda x: x,
    "copy": lambda x, source, non_blocking=False: source,
    "fill": lambda x, value: value,
    "zero": lambda x: 0,
    "cat": concatenate,
    "stack": lambda parts, axis=0: concatenate([each.unsqueeze(axis) for each in parts], axis),
    "constant_pad_nd": lambda x, widths, value=0: pad(x, [*zip(widths[::2], widths[1::2], strict=True)][::-1], value),
    "select_backward": lambda grad, shape, axis, index: _placed(grad, shape, lambda whole: whole.select(axis, index)),
    "slice_backward": _slice_backward,
    "unfold_backward": _unfold_backward,
    "roll": _roll,
    "repeat": _repeat,
    "tril": _triangle(torch.tril),
    "triu": _triangle(torch.triu),
}
