"""The built-in optimisers of PyTorch modules."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from nofluke.compiler.internals import fused_adam, fused_sgd
from nofluke.config.training import Training


def make_optimizer(parameters: list[nn.Parameter], training: Training, is_fused: bool) -> Any:
    """Make a built-in optimiser: `torch.optim`'s, or for compiled steps a fused one with the same arithmetic."""
    if is_fused and not any(map(torch.is_complex, parameters)):
        return FusedOptimizer(parameters, training)
    common: dict[str, Any] = {"lr": training.lr, "weight_decay": training.weight_decay}
    if training.optimizer == "sgd":
        return torch.optim.SGD(parameters, momentum=training.momentum, **common)
    if training.optimizer == "keras_adam":
        return _PlainKerasAdam(parameters, training)
    kind = torch.optim.AdamW if training.optimizer == "adamw" else torch.optim.Adam
    return kind(parameters, betas=(training.betas[0], training.betas[1]), eps=training.eps, **common)


class FusedOptimizer:
    """Calls the kernels of `torch.optim`'s fused optimisers, with state that exists from the start.

    It is no `torch.optim.Optimizer`, since the first of those takes half a second to import TorchDynamo.
    """

    def __init__(self, parameters: list[nn.Parameter], training: Training) -> None:
        weights = [weight for weight in parameters if weight.requires_grad]
        self._training = training
        self.param_groups: list[dict[str, Any]] = [{"params": weights, "lr": training.lr}]
        self._states = [_first_state(weight, training) for weight in weights]

    def zero_grad(self) -> None:
        for weight in self.param_groups[0]["params"]:
            weight.grad = None

    @torch.no_grad()
    def step(self) -> None:
        training, rate = self._training, self.param_groups[0]["lr"]
        every = self.param_groups[0]["params"]
        weights = [weight for weight in every if weight.grad is not None]
        states = [state for weight, state in zip(every, self._states, strict=True) if weight.grad is not None]
        gradients = [weight.grad for weight in weights]
        if training.weight_decay and training.optimizer == "adamw":
            shrinking = 1 - rate * training.weight_decay
            for weight in weights:
                weight *= shrinking
        elif training.weight_decay:
            gradients = [weight.grad + training.weight_decay * weight for weight in weights]

        if training.optimizer == "keras_adam":
            for operands in zip(weights, gradients, states, strict=True):
                _keras_adam(*operands, rate, training)
        elif training.optimizer == "sgd":
            fused_sgd(weights, gradients, [state[0] for state in states if state], rate, training.momentum)
        else:
            means, squares, steps = map(list, zip(*states, strict=True))
            fused_adam(weights, gradients, means, squares, steps, rate, training.betas, training.eps)


class _PlainKerasAdam(torch.optim.Optimizer):
    def __init__(self, parameters: list[nn.Parameter], training: Training) -> None:
        super().__init__(parameters, {"lr": training.lr})
        self._training, self._states = training, [_first_state(weight, training) for weight in parameters]

    @torch.no_grad()
    def step(self, closure: Callable[[], float] | None = None) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        for weight, state in zip(group["params"], self._states, strict=True):
            if weight.grad is not None:
                gradient = weight.grad.add(weight, alpha=self._training.weight_decay)
                _keras_adam(weight, gradient, state, group["lr"], self._training)


def _first_state(weight: Tensor, training: Training) -> list[Tensor]:
    """SGD's velocity, or Adam's two moments and its count of steps."""
    if training.optimizer == "sgd":
        return [torch.zeros_like(weight)] if training.momentum else []
    return [torch.zeros_like(weight), torch.zeros_like(weight), torch.zeros(())]


def _keras_adam(weight: Tensor, gradient: Tensor, state: list[Tensor], rate: float, training: Training) -> None:
    """Adam with epsilon added before the bias of the second moment is corrected, as in Keras."""
    mean, square, steps = state
    count = steps.add_(1).double()
    first, second = (1 - beta**count for beta in training.betas)
    mean.lerp_(gradient, 1 - training.betas[0])
    square.lerp_(gradient.square(), 1 - training.betas[1])
    weight -= rate * second.sqrt() / first * mean / (square.sqrt() + training.eps)
