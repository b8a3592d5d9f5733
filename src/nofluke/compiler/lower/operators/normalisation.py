"""Normalisation. Layer, group and batch norm differ only in the axes that they average over."""

from collections.abc import Callable, Sequence
from typing import Any

from nofluke.compiler.lower.operators.pointwise import lerp
from nofluke.compiler.lower.views import View

Triple = tuple[View | None, View | None, View | None]


def _moments(x: View, axes: Sequence[int]) -> tuple[View, View]:
    mean = x.mean(axes)
    return mean, ((x - mean) * (x - mean)).mean(axes)


def _inverse_deviation(variance: View, eps: float) -> View:
    return 1 / (variance + eps).apply("sqrt")


def _affine(x: View, weight: View | None, bias: View | None) -> View:
    if weight and bias:
        return x.apply("fma", weight, bias)
    return x * weight if weight else x + bias if bias else x


def _backward(
    grad: View, standard: View, scale: View, weight: View | None, averaged: Sequence[int], shared: Sequence[int]
) -> Triple:
    """The gradients of the input, the weight and the bias. The weight is the same along the `shared` axes."""
    inner = grad * weight if weight else grad
    if averaged:
        inner = inner - inner.mean(averaged) - standard * (inner * standard).mean(averaged)
    return inner * scale, (grad * standard).sum(shared), grad.sum(shared)


def _layer_norm(x: View, shape: Sequence[int], weight: View | None, bias: View | None, eps: float) -> Triple:
    mean, variance = _moments(x, range(-len(shape), 0))
    scale = _inverse_deviation(variance, eps)
    return _affine((x - mean) * scale, weight, bias), mean, scale


def _layer_norm_backward(
    grad: View, x: View, shape: Sequence[int], mean: View, scale: View, weight: View | None, *unused: Any
) -> Triple:
    return _backward(grad, (x - mean) * scale, scale, weight, range(-len(shape), 0), range(x.ndim - len(shape)))


def _in_groups(x: View, groups: int) -> View:
    return x.unflatten(1, (groups, x.shape[1] // groups))


def _by_channel(values: View | None, x: View, axes: int = 1) -> View | None:
    return values and values.reshape(x.shape[1 : 1 + axes]).unsqueeze(axes, x.ndim - 1 - axes)


def _group_norm(
    x: View, weight: View | None, bias: View | None, rows: int, channels: int, size: int, groups: int, eps: float
) -> Triple:
    x = _in_groups(x, groups)
    mean, variance = _moments(x, range(2, x.ndim))
    scale = _inverse_deviation(variance, eps)
    return _affine((x - mean) * scale, _by_channel(weight, x, 2), _by_channel(bias, x, 2)), mean, scale


def _group_norm_backward(grad: View, x: View, mean: View, scale: View, weight: View | None, *unused: Any) -> Triple:
    grad, x = _in_groups(grad, mean.shape[1]), _in_groups(x, mean.shape[1])
    mean, scale = mean.unsqueeze(2, x.ndim - 2), scale.unsqueeze(2, x.ndim - 2)
    shared = [0, *range(3, x.ndim)]
    return _backward(grad, (x - mean) * scale, scale, _by_channel(weight, x, 2), range(2, x.ndim), shared)


def _batch_norm(
    x: View,
    weight: View | None,
    bias: View | None,
    running_mean: View,
    running_variance: View,
    training: bool,
    momentum: float,
    eps: float,
) -> Triple:
    if training:
        mean, variance = _moments(x, [0, *range(2, x.ndim)])
        if running_mean:
            count = x.size / mean.size
            unbiased = variance * (count / (count - 1))
            for running, seen in ((running_mean, mean), (running_variance, unbiased)):
                x.graph.assign(running, lerp(running, seen.reshape(running.shape), momentum))
    else:
        mean, variance = (each.unsqueeze(1, x.ndim - 2) for each in (running_mean, running_variance))
    scale = _inverse_deviation(variance, eps)
    return _affine((x - mean) * scale, _by_channel(weight, x), _by_channel(bias, x)), mean, scale


def _batch_norm_backward(
    grad: View,
    x: View,
    weight: View | None,
    running_mean: View,
    running_variance: View,
    mean: View,
    scale: View,
    training: bool,
    eps: float,
    wanted: Sequence[bool],
) -> Triple:
    if not training:
        mean, scale = running_mean, _inverse_deviation(running_variance, eps)
    mean, scale = mean.unsqueeze(1, x.ndim - 2), scale.unsqueeze(1, x.ndim - 2)
    axes = [0, *range(2, x.ndim)]
    return _backward(grad, (x - mean) * scale, scale, _by_channel(weight, x), axes if training else [], axes)


def _weight_norm_backward(grad: View, direction: View, length: View, norm: View, axis: int) -> tuple[View, View]:
    along = (grad * direction).sum(d for d in range(grad.ndim) if d != axis) / norm
    return length / norm * (grad - direction * (along / norm)), along


OPERATORS: dict[str, Callable[..., Any]] = {
    "native_layer_norm": _layer_norm,
    "native_layer_norm_backward": _layer_norm_backward,
    "native_group_norm": _group_norm,
    "native_group_norm_backward": _group_norm_backward,
    "native_batch_norm": _batch_norm,
    "native_batch_norm_backward": _batch_norm_backward,
    "_weight_norm_interface_backward": _weight_norm_backward,
}
