"""Pooling and resampling over the last two axes. PyTorch runs its 1-D pooling through these too."""

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch
from torch.nn import functional

from nofluke.compiler.lower.operators.reductions import first_position
from nofluke.compiler.lower.operators.shapes import at_position, fold, pad
from nofluke.compiler.lower.strides import Strided, dense
from nofluke.compiler.lower.views import Piece, View, where

Windowed = TypeVar("Windowed", bound=Strided)
_WINDOW = (-2, -1)


class Pooling:
    def __init__(
        self,
        x: View,
        kernel: Sequence[int],
        stride: Sequence[int] = (),
        padding: Sequence[int] = (0,),
        dilation: Sequence[int] = (1,),
        ceil_mode: bool = False,
    ) -> None:
        self.x = x.graph.resolve(x)
        self.kernel, self.stride, self.padding, self.dilation = (
            (list(each) * 2)[:2] for each in (kernel, stride or kernel, padding, dilation)
        )
        self.ones = torch.ones(1, *x.shape[-2:], dtype=x.dtype)
        pooled = functional.max_pool2d(self.ones, self.kernel, self.stride, self.padding, self.dilation, ceil_mode)
        self.sides = list(zip(self.kernel, pooled.shape[1:], self.stride, self.dilation, strict=True))
        reach = [(count - 1) * step + (size - 1) * gap + 1 for size, count, step, gap in self.sides]
        self.widths = [
            (before, max(end - before - n, 0)) for before, end, n in zip(self.padding, reach, x.shape[-2:], strict=True)
        ]

    def windows(self, x: View, padding: float) -> View:
        return self._windows(x.graph.resolve(pad(x, self.widths, padding)))

    def numbering(self) -> View:
        """Each element's flat position in its plane, as windows."""
        plane = torch.arange(self.ones.numel(), dtype=torch.int32).view(self.x.shape[-2:])
        padded = functional.pad(plane, (*self.widths[1], *self.widths[0]), value=2**31 - 1)
        return self._windows(self.x.graph.constant(padded))

    def spread(self, values: View) -> View:
        """Add windows of values back to where they were taken from."""
        shape = [*self.x.shape[:-2], *(n + sum(width) for n, width in zip(self.x.shape[-2:], self.widths, strict=True))]
        whole = dense(shape, self.x.order())
        windows = self._windows(whole)
        values = values.expand(windows.shape)
        if all((size - 1) * gap < step for size, _, step, gap in self.sides):
            result = values.graph.assemble(whole, [Piece(windows, values)])
        else:
            result = fold(whole, windows, 2, lambda position: at_position(values, position))
        return pad(result, [(-before, -after) for before, after in self.widths])

    def _windows(self, x: Windowed) -> Windowed:
        for axis, side in enumerate(self.sides, x.ndim - 2):
            x = x.windows(axis, *side)
        return x


def _max_pool(x: View, *options: Any) -> tuple[View, View]:
    pooling = Pooling(x, *options)
    windows = pooling.windows(x, -math.inf)
    return windows.amax(_WINDOW), first_position(windows, windows.amax(_WINDOW), pooling.numbering(), _WINDOW)


def _max_pool_backward(grad: View, x: View, *options: Any) -> View:
    pooling, chosen = Pooling(x, *options[:-1]), options[-1].to(torch.int32).unsqueeze(-1, 2)
    return pooling.spread(where(chosen.apply("eq", pooling.numbering()), grad.unsqueeze(-1, 2), 0))


def _averaging(
    x: View,
    kernel: Sequence[int],
    stride: Sequence[int] = (),
    padding: Sequence[int] = (0,),
    ceil_mode: bool = False,
    *options: Any,
) -> tuple[Pooling, View]:
    """And each window's divisor, which PyTorch's own kernel is asked for."""
    assert x.dtype.is_floating_point
    pooling = Pooling(x, kernel, stride, padding, (1,), ceil_mode)
    geometry = (pooling.ones, pooling.kernel, pooling.stride, pooling.padding, ceil_mode)
    divisors = functional.avg_pool2d(*geometry, divisor_override=1) / functional.avg_pool2d(*geometry, *options)
    return pooling, x.graph.constant(divisors[0].round())


def _avg_pool(x: View, *options: Any) -> View:
    pooling, divisors = _averaging(x, *options)
    return pooling.windows(x, 0).sum(_WINDOW).squeeze(_WINDOW) / divisors


def _avg_pool_backward(grad: View, x: View, *options: Any) -> View:
    pooling, divisors = _averaging(x, *options)
    return pooling.spread((grad / divisors).unsqueeze(-1, 2))


def _repeats(short: Sequence[int], long: Sequence[int], scales: Sequence[float | None]) -> list[int]:
    """How often upsampling repeats a value along each axis. Other ratios depend on how PyTorch's kernels round."""
    counts = [n // m for m, n in zip(short, long, strict=True)]
    assert all(m * count == n and count.bit_count() == 1 for m, count, n in zip(short, counts, long, strict=True))
    assert all(scale in (None, count) for scale, count in zip(scales, counts, strict=False))
    return counts


def _upsample(x: View, size: Sequence[int], *scales: float | None) -> View:
    for axis, count in reversed(list(enumerate(_repeats(x.shape[2:], size, scales), 3))):
        x = x.unsqueeze(axis).expand((*x.shape[:axis], count, *x.shape[axis:]))
    return x


def _upsample_backward(grad: View, size: Sequence[int], shape: Sequence[int], *scales: float | None) -> View:
    for axis, count in reversed(list(enumerate(_repeats(shape[2:], size, scales), 2))):
        grad = grad.unflatten(axis, (shape[axis], count))
    return grad.sum(range(3, grad.ndim, 2))


def _even_windows(x: View, sizes: Sequence[int]) -> list[int]:
    assert all(n % size == 0 for n, size in zip(x.shape[-2:], sizes, strict=True))
    return [n // size for n, size in zip(x.shape[-2:], sizes, strict=True)]


OPERATORS: dict[str, Callable[..., Any]] = {
    "max_pool2d_with_indices": _max_pool,
    "max_pool2d_with_indices_backward": _max_pool_backward,
    "adaptive_max_pool2d": lambda x, sizes: _max_pool(x, _even_windows(x, sizes)),
    "adaptive_max_pool2d_backward": lambda grad, x, chosen: _max_pool_backward(
        grad, x, _even_windows(x, grad.shape[-2:]), chosen
    ),
    "avg_pool2d": _avg_pool,
    "avg_pool2d_backward": _avg_pool_backward,
    "_adaptive_avg_pool2d": lambda x, sizes: _avg_pool(x, _even_windows(x, sizes)),
    "_adaptive_avg_pool2d_backward": lambda grad, x: _avg_pool_backward(grad, x, _even_windows(x, grad.shape[-2:])),
    "upsample_nearest1d": _upsample,
    "upsample_nearest2d": _upsample,
    "upsample_nearest1d_backward": _upsample_backward,
    "upsample_nearest2d_backward": _upsample_backward,
}
