"""Sums, extremes, softmax and the common losses."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch

from nofluke.compiler.lower.operators.pointwise import power
from nofluke.compiler.lower.operators.shapes import concatenate
from nofluke.compiler.lower.views import View, where

Axes = int | Sequence[int] | None
_NO_REDUCTION, _MEAN = 0, 1
_LONGEST_RUN = 256  # a running total takes an instruction for each value


def _axes(x: View, axes: Axes) -> Sequence[int]:
    return [axes] if isinstance(axes, int) else axes or range(x.ndim)


def positions(x: View, axis: int) -> View:
    """0, 1, 2, ... along one axis."""
    steps = x.graph.constant(torch.arange(x.shape[axis], dtype=torch.int32))
    return steps.unsqueeze(1, x.ndim - 1 - axis % x.ndim)


def first_position(x: View, extreme: View, numbering: View, axes: Sequence[int]) -> View:
    """Of the first element that equals the extreme, which may be NaN."""
    return where(x.apply("eq", extreme) | x.apply("ne", x), numbering, 2**31 - 1).amin(axes)


def _extreme(primitive: str, x: View, axis: int | None = None, keepdim: bool = False) -> View | tuple[View, View]:
    extreme = x.graph.reduce(primitive, x, _axes(x, axis))
    return extreme if axis is None else (extreme, first_position(x, extreme, positions(x, axis), [axis]))


def _position_of(primitive: str, x: View, axis: int | None = None, keepdim: bool = False) -> View:
    x, axis = (x.reshape([x.size]), 0) if axis is None else (x, axis)
    return first_position(x, x.graph.reduce(primitive, x, [axis]), positions(x, axis), [axis])


def _norm(x: View, order: float = 2, axes: Axes = None, keepdim: bool = False) -> View:
    if order == math.inf or (order and all(x.shape[d] == 1 for d in _axes(x, axes))):
        return abs(x).amax(_axes(x, axes))
    assert order > 0
    return power(power(x if order == 2 else abs(x), order).sum(_axes(x, axes)), 1 / order)


def _moments(x: View, axes: Axes = None, correction: float | None = 1, keepdim: bool = False) -> tuple[View, View]:
    """The variance and the mean. As in PyTorch they are float64, so equal values have a variance of exactly 0."""
    x = x.to(torch.float64)
    mean = x.mean(_axes(x, axes))
    total = ((x - mean) * (x - mean)).sum(_axes(x, axes))
    return total / max(x.size / total.size - (1 if correction is None else correction), 0), mean


def _deviation_and_mean(x: View, axes: Axes = None, **options: Any) -> tuple[View, View]:
    variance, mean = _moments(x, axes, **options)
    return variance.apply("sqrt"), mean


def _running(primitive: str, x: View, axis: int) -> View:
    """PyTorch keeps the running total in 64 bits."""
    assert x.shape[axis] <= _LONGEST_RUN
    precise = x.to(torch.float64 if x.dtype.is_floating_point else torch.int64)
    totals = [precise.narrow(axis, 0, 1)]
    for position in range(1, x.shape[axis]):
        totals.append(totals[-1].apply(primitive, precise.narrow(axis, position, 1)))
    return concatenate(totals, axis)


def _softmax(x: View, axis: int, half_to_float: bool = False) -> View:
    weights = (x - x.amax([axis])).apply("exp")
    return weights * (1 / weights.sum([axis]))


def _safe_softmax(x: View, axis: int, dtype: torch.dtype | None = None) -> View:
    """A row that is wholly masked gives zeros."""
    x = x.to(dtype or x.dtype)
    masked = x.amax([axis]).apply("eq", -math.inf)
    weights = (x - where(masked, 0, x.amax([axis]))).apply("exp")
    return weights * where(masked, 0, 1 / weights.sum([axis]))


def _log_softmax(x: View, axis: int, half_to_float: bool) -> View:
    shifted = x - x.amax([axis])
    return shifted - shifted.apply("exp").sum([axis]).apply("log")


def _class_weights(x: View, target: View, weight: View | None, ignored: int) -> View:
    """Shaped like the log-probabilities: each target's weight at its class, and zero elsewhere."""
    axis, counted = min(1, x.ndim - 1), target.apply("ne", ignored)
    x.graph.require(~counted | ((target >= 0) & (target < x.shape[axis])))
    chosen = positions(x, axis).apply("eq", where(counted, target, -1).to(torch.int32).unsqueeze(axis))
    return where(chosen, weight.unsqueeze(1, x.ndim - 1 - axis), 0) if weight else chosen.to(x.dtype)


def _nll_loss(x: View, target: View, weight: View | None, reduction: int, ignored: int) -> tuple[View, View]:
    weights = _class_weights(x, target, weight, ignored)
    losses = where(weights.apply("ne", 0), -x * weights, 0)
    if reduction == _NO_REDUCTION:
        return losses.sum([min(1, x.ndim - 1)]), weights.sum()
    return losses.sum() / weights.sum() if reduction == _MEAN else losses.sum(), weights.sum()


def _nll_loss_backward(
    grad: View, x: View, target: View, weight: View | None, reduction: int, ignored: int, total: View
) -> View:
    weights = _class_weights(x, target, weight, ignored)
    grad = grad.unsqueeze(1) if grad.ndim else grad / total if reduction == _MEAN else grad
    return where(weights.apply("ne", 0), weights * -grad, 0)


def _mse_loss(x: View, target: View, reduction: int = _MEAN) -> View:
    return _reduced((x - target) * (x - target), reduction)


def _smooth_l1_backward(grad: View, x: View, target: View, reduction: int, beta: float) -> View:
    error = x - target
    slope = where(error <= -beta, -1, where(error >= beta, 1, error / beta))
    return slope * (grad / error.size if reduction == _MEAN else grad)


def _binary_cross_entropy(x: View, target: View, weight: View | None = None, reduction: int = _MEAN) -> View:
    x.graph.require((x >= 0) & (x <= 1) & (target >= 0) & (target <= 1))
    log, log_of_rest = (value.apply("maximum", -100) for value in (x.apply("log"), (-x).apply("log1p")))
    losses = (target - 1) * log_of_rest - target * log
    return _reduced(losses * weight if weight else losses, reduction)


def _reduced(losses: View, reduction: int) -> View:
    return losses if reduction == _NO_REDUCTION else losses.mean() if reduction == _MEAN else losses.sum()


# A result is given the recorded shape, so `keepdim` needs no handling.
OPERATORS: dict[str, Callable[..., Any]] = {
    "sum": lambda x, axes=None, keepdim=False: x.sum(_axes(x, axes)),
    "mean": lambda x, axes=None, keepdim=False: x.mean(_axes(x, axes)),
    "amax": lambda x, axes=None, keepdim=False: x.amax(_axes(x, axes)),
    "amin": lambda x, axes=None, keepdim=False: x.amin(_axes(x, axes)),
    "any": lambda x, axes=None, keepdim=False: x.to(torch.bool).amax(_axes(x, axes)),
    "all": lambda x, axes=None, keepdim=False: x.to(torch.bool).amin(_axes(x, axes)),
    "max": partial(_extreme, "amax"),
    "min": partial(_extreme, "amin"),
    "argmax": partial(_position_of, "amax"),
    "argmin": partial(_position_of, "amin"),
    "var": lambda x, axes=None, **options: _moments(x, axes, **options)[0],
    "std": lambda x, axes=None, **options: _deviation_and_mean(x, axes, **options)[0],
    "var_mean": _moments,
    "std_mean": _deviation_and_mean,
    "linalg_vector_norm": _norm,
    "norm": _norm,
    "cumsum": partial(_running, "add"),
    "cumprod": partial(_running, "mul"),
    "_softmax": _softmax,
    "_safe_softmax": _safe_softmax,
    "_softmax_backward_data": lambda grad, y, axis, dtype: y * (grad - (grad * y).sum([axis])),
    "_log_softmax": _log_softmax,
    "_log_softmax_backward_data": lambda grad, y, axis, dtype: grad - y.apply("exp") * grad.sum([axis]),
    "nll_loss_forward": _nll_loss,
    "nll_loss2d_forward": _nll_loss,
    "nll_loss_backward": _nll_loss_backward,
    "nll_loss2d_backward": _nll_loss_backward,
    "binary_cross_entropy": _binary_cross_entropy,
    "smooth_l1_loss_backward": _smooth_l1_backward,
    "mse_loss": _mse_loss,
    "mse_loss_backward": lambda grad, x, target, reduction: (
        (x - target) * (grad * (2 / (x - target).size if reduction == _MEAN else 2))
    ),
}
