"""The fused forms of `torch.optim`'s updates, which keep their step counts and rates in tensors."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from nofluke.compiler.lower.operators.pointwise import add, lerp
from nofluke.compiler.lower.views import View

Views = Sequence[View]


def _adam(
    weights: Views,
    grads: Views,
    means: Views,
    squares: Views,
    largest_squares: Views,
    steps: Views,
    *,
    lr: View,
    beta1: float,
    beta2: float,
    weight_decay: float,
    eps: float,
    amsgrad: bool,
    maximize: bool,
) -> None:
    assert not (amsgrad or maximize or weight_decay)
    graph, rate = lr.graph, lr.to(weights[0].dtype)
    # Every step updates the same weights, so all their counts are equal.
    count = steps[0].to(rate.dtype)
    first, second = (-(count * (math.log(beta) if beta else -math.inf)).apply("expm1") for beta in (beta1, beta2))
    step_size, correction = -rate / first, 1 / second.apply("sqrt")
    for weight, grad, mean, square in zip(weights, grads, means, squares, strict=True):
        new_mean, new_square = lerp(mean, grad, 1 - beta1), lerp(square, grad * grad, 1 - beta2)
        direction = new_mean / new_square.apply("sqrt").apply("fma", correction, eps)
        graph.assign(weight, direction.apply("fma", step_size, weight))
        graph.assign(mean, new_mean)
        graph.assign(square, new_square)


def _sgd(
    weights: Views,
    grads: Views,
    velocities: Views,
    *,
    weight_decay: float,
    momentum: float,
    lr: View,
    dampening: float,
    nesterov: bool,
    maximize: bool,
    is_first_step: bool,
) -> None:
    assert not (dampening or nesterov or maximize or is_first_step or weight_decay)
    step_size = -lr.to(weights[0].dtype)
    for n, (weight, grad) in enumerate(zip(weights, grads, strict=True)):
        if momentum:
            grad = add(grad, velocities[n], momentum)
            lr.graph.assign(velocities[n], grad)
        lr.graph.assign(weight, grad.apply("fma", step_size, weight))


OPERATORS: dict[str, Callable[..., Any]] = {
    "_fused_adam_": _adam,
    "_fused_sgd_": _sgd,
}
