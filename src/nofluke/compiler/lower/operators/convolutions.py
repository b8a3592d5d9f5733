"""Convolutions of any rank, as contractions over a view of the input's windows. Results have channels last."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from nofluke.compiler.lower.operators.shapes import at_position, fold, pad
from nofluke.compiler.lower.strides import Shape, Strided, dense
from nofluke.compiler.lower.views import View

Windowed = TypeVar("Windowed", bound=Strided)


class Convolution:
    """Its contractions have the axes [batch, *positions, group, output channel, *kernel, input channel]."""

    def __init__(
        self, weight: View, stride: Sequence[int], padding: Sequence[int], dilation: Sequence[int], groups: int
    ) -> None:
        self.kernel, self.groups, self.rank = weight.shape[2:], groups, weight.ndim - 2
        self.stride, self.padding, self.dilation = (
            (list(each) * self.rank)[: self.rank] for each in (stride, padding, dilation)
        )
        self.weight = weight.unflatten(0, (groups, weight.shape[0] // groups)).movedim(2, -1)
        self.channels_last = [0, *range(2, weight.ndim), 1]

    def forward(self, x: View, bias: View | None) -> View:
        summed = range(-self.rank - 1, 0)
        result = x.graph.contract(self._input_windows(x), self.weight, summed).squeeze(summed)
        return self._channels_first(result + bias.reshape(result.shape[-2:]) if bias else result)

    def input_gradient(self, grad: View, shape: Shape) -> View:
        padded = [*shape[:2], *(n + 2 * width for n, width in zip(shape[2:], self.padding, strict=True))]
        whole, grad = dense(padded, self.channels_last), self._grouped(grad).unsqueeze(-1)

        def contribution(position: tuple[int, ...]) -> View:
            weight = at_position(self.weight.movedim(-1, 2), position)
            return grad.graph.contract(grad, weight, [-2]).squeeze([-2])

        result = fold(whole, self._windows(whole, grad.shape[1 : self.rank + 1]), self.rank, contribution)
        return pad(result, [(-width, -width) for width in self.padding])

    def weight_gradient(self, grad: View, x: View) -> View:
        # With the output channels last, which are the axis to run vectors along.
        windows = self._input_windows(x, grad.shape[2:]).movedim(self.rank + 2, -1)
        summed = range(self.rank + 1)
        result = x.graph.contract(windows, self._grouped(grad).unsqueeze(-2, self.rank + 1), summed).squeeze(summed)
        return result.movedim(-1, 1).movedim(-1, 2)

    def _input_windows(self, x: View, counts: Shape | None = None) -> View:
        x = x.graph.resolve(pad(x, [(width, width) for width in self.padding], order=self.channels_last))
        spans = [(size - 1) * dilation + 1 for size, dilation in zip(self.kernel, self.dilation, strict=True)]
        fitting = [(n - span) // step + 1 for n, span, step in zip(x.shape[2:], spans, self.stride, strict=True)]
        return self._windows(x, counts or fitting).movedim(self.rank + 2, -1).unsqueeze(self.rank + 2)

    def _windows(self, x: Windowed, counts: Sequence[int]) -> Windowed:
        """[batch, *positions, group, channel, *kernel]"""
        for axis, window in enumerate(zip(self.kernel, counts, self.stride, self.dilation, strict=True), 2):
            x = x.windows(axis, *window)
        return self._grouped(x)

    def _grouped(self, x: Windowed) -> Windowed:
        return x.movedim(1, self.rank + 1).unflatten(self.rank + 1, (self.groups, x.shape[1] // self.groups))

    def _channels_first(self, x: View) -> View:
        return x.reshape((*x.shape[:-2], x.shape[-2] * x.shape[-1])).movedim(-1, 1)


def _convolution(
    x: View,
    weight: View,
    bias: View | None,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    transposed: bool,
    output_padding: Sequence[int],
    groups: int,
) -> View:
    layer = Convolution(weight, stride, padding, dilation, groups)
    if not transposed:
        return layer.forward(x, bias)
    sides = zip(x.shape[2:], layer.kernel, layer.stride, layer.padding, layer.dilation, output_padding, strict=True)
    lengths = [(n - 1) * step - 2 * width + gap * (size - 1) + extra + 1 for n, size, step, width, gap, extra in sides]
    result = layer.input_gradient(x, (x.shape[0], weight.shape[1] * groups, *lengths))
    return result + bias.unsqueeze(1, layer.rank) if bias else result


def _convolution_backward(
    grad: View,
    x: View,
    weight: View,
    bias_shape: Sequence[int] | None,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    transposed: bool,
    output_padding: Sequence[int],
    groups: int,
    wanted: Sequence[bool],
) -> tuple[View | None, View, View]:
    layer = Convolution(weight, stride, padding, dilation, groups)
    of_input = None
    if wanted[0]:
        of_input = layer.forward(grad, None) if transposed else layer.input_gradient(grad, x.shape)
    of_weight = layer.weight_gradient(x, grad) if transposed else layer.weight_gradient(grad, x)
    return of_input, of_weight, grad.sum([0, *range(2, grad.ndim)])


OPERATORS: dict[str, Callable[..., Any]] = {"convolution": _convolution, "convolution_backward": _convolution_backward}
