"""The fused forms of `torch.optim`'s updates, which keep their step counts in tensors."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch

from nofluke.compiler.lower.operators.pointwise import add, lerp
from nofluke.compiler.lower.operators.shapes import concatenate
from nofluke.compiler.lower.views import Operand, View

Views = Sequence[View]


def _adam(
    weights: Views,
    grads: Views,
    means: Views,
    squares: Views,
    largest_squares: Views,
    steps: Views,
    *,
    lr: Operand,
    beta1: Operand,
    beta2: Operand,
    weight_decay: Operand,
    eps: Operand,
    amsgrad: bool,
    maximize: bool,
    decoupled: bool = False,
) -> None:
    graph, dtype = weights[0].graph, weights[0].dtype
    counts = _counts(steps, dtype)
    step_sizes = -_typed(lr, dtype) / _bias_correction(counts, beta1)
    corrections = 1 / _bias_correction(counts, beta2).apply("sqrt")
    for n, (weight, grad, mean, square) in enumerate(zip(weights, grads, means, squares, strict=True)):
        grad = _gradient(grad, weight, maximize, 0 if decoupled else weight_decay)
        decayed = weight * _typed(1 - lr * weight_decay, dtype) if decoupled and weight_decay else weight
        new_mean = lerp(mean, grad, _typed(1 - beta1, dtype))
        # In this order, a gradient whose square overflows leaves the weight as it is, and does not make it NaN.
        divisor = new_square = (grad * _typed(1 - beta2, dtype)).apply("fma", grad, square * _typed(beta2, dtype))
        if amsgrad:
            divisor = new_square.apply("maximum", largest_squares[n])
            graph.assign(largest_squares[n], divisor)
        direction = new_mean / divisor.apply("sqrt").apply("fma", corrections.select(0, n), _typed(eps, dtype))
        graph.assign(weight, direction.apply("fma", step_sizes.select(0, n), decayed))
        graph.assign(mean, new_mean)
        graph.assign(square, new_square)


def _sgd(
    weights: Views,
    grads: Views,
    velocities: Views,
    *,
    weight_decay: Operand,
    momentum: Operand,
    lr: Operand,
    dampening: Operand,
    nesterov: bool,
    maximize: bool,
    is_first_step: bool,
) -> None:
    for n, (weight, grad) in enumerate(zip(weights, grads, strict=True)):
        grad, dtype = _gradient(grad, weight, maximize, weight_decay), weight.dtype
        if velocities:
            damped = grad * _typed(1 - dampening, dtype)
            velocity = grad if is_first_step else add(damped, velocities[n], _typed(momentum, dtype))
            weight.graph.assign(velocities[n], velocity)
            grad = add(grad, velocity, _typed(momentum, dtype)) if nesterov else velocity
        weight.graph.assign(weight, add(weight, grad, -_typed(lr, dtype)))


def _adagrad(
    weights: Views,
    grads: Views,
    sums: Views,
    steps: Views,
    *,
    lr: Operand,
    lr_decay: Operand,
    weight_decay: Operand,
    eps: Operand,
    maximize: bool,
) -> None:
    graph, dtype = weights[0].graph, weights[0].dtype
    rates = _typed(lr, dtype) / ((_counts(steps, dtype) - 1) * _typed(lr_decay, dtype) + 1)
    for n, (weight, grad, total) in enumerate(zip(weights, grads, sums, strict=True)):
        grad = _gradient(grad, weight, maximize, weight_decay)
        new_total = grad.apply("fma", grad, total)
        graph.assign(weight, weight - rates.select(0, n) * grad / (new_total.apply("sqrt") + _typed(eps, dtype)))
        graph.assign(total, new_total)


def _gradient(grad: View, weight: View, maximize: bool, weight_decay: Operand) -> View:
    grad = -grad if maximize else grad
    return add(grad, weight, _typed(weight_decay, weight.dtype)) if weight_decay else grad


def _counts(steps: Views, dtype: torch.dtype) -> View:
    """Each weight's count of steps, in one vector. A weight that once had no gradient is behind the others."""
    return concatenate([step.reshape([1]) for step in steps]).to(dtype)


def _bias_correction(counts: View, beta: Operand) -> View:
    """1 - beta ** counts, without the loss of digits."""
    log = beta.apply("log").to(counts.dtype) if isinstance(beta, View) else math.log(beta) if beta else -math.inf
    return -(counts * log).apply("expm1")


def _typed(number: Operand, dtype: torch.dtype) -> Operand:
    return number.reshape(()).to(dtype) if isinstance(number, View) else number


OPERATORS: dict[str, Callable[..., Any]] = {
    "_fused_adam_": _adam,
    "_fused_adamw_": partial(_adam, decoupled=True),
    "_fused_sgd_": _sgd,
    "_fused_adagrad_": _adagrad,
}
