"""The built-in optimisers of PyTorch modules."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from nofluke.compiler.errors import CannotCompile
from nofluke.compiler.internals import skip_first_step_check
from nofluke.config.recipe import Training
from nofluke.training.batches import real_dtype


def make_optimizer(parameters: list[nn.Parameter], training: Training, recordable: bool) -> torch.optim.Optimizer:
    """A `recordable` one does the same arithmetic, with its rate and counts in tensors that exist from the start."""
    common: dict[str, Any] = {"lr": training.lr, "weight_decay": training.weight_decay}
    betas = (training.betas[0], training.betas[1])
    if recordable:
        parameters = [each for each in parameters if each.requires_grad]
        if any(map(torch.is_complex, parameters)):
            raise CannotCompile("the compiler does not cover complex numbers")
        common |= {"lr": torch.tensor(training.lr, dtype=real_dtype(training)), "fused": True}
    optimizer: torch.optim.Optimizer
    if training.optimizer == "sgd":
        optimizer = torch.optim.SGD(parameters, momentum=training.momentum, **common)
        skip_first_step_check(optimizer)
    elif training.optimizer == "keras_adam":
        optimizer = KerasAdam(parameters, common["lr"], betas, training.eps, training.weight_decay)
    else:
        kind = torch.optim.AdamW if training.optimizer == "adamw" else torch.optim.Adam
        optimizer = kind(parameters, betas=betas, eps=training.eps, **common)
    if recordable or training.optimizer == "keras_adam":
        optimizer.state.update({each: _first_state(each, training) for each in parameters})
    return optimizer


def _first_state(parameter: Tensor, training: Training) -> dict[str, Tensor]:
    if training.optimizer == "sgd":
        return {"momentum_buffer": torch.zeros_like(parameter)} if training.momentum else {}
    return {"step": torch.zeros(()), "exp_avg": torch.zeros_like(parameter), "exp_avg_sq": torch.zeros_like(parameter)}


class KerasAdam(torch.optim.Optimizer):
    """Adam with epsilon added before the bias of the second moment is corrected, as in Keras."""

    def __init__(
        self,
        parameters: Iterable[Tensor],
        lr: float | Tensor,
        betas: tuple[float, float],
        eps: float,
        weight_decay: float,
    ) -> None:
        super().__init__(parameters, {"lr": lr})
        self.betas, self.eps, self.weight_decay = betas, eps, weight_decay

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        for weight in (each for each in group["params"] if each.grad is not None):
            state, gradient = self.state[weight], weight.grad.add(weight, alpha=self.weight_decay)
            count = state["step"].add_(1).double()
            first, second = (1 - beta**count for beta in self.betas)
            state["exp_avg"].lerp_(gradient, 1 - self.betas[0])
            state["exp_avg_sq"].lerp_(gradient.square(), 1 - self.betas[1])
            weight -= group["lr"] * second.sqrt() / first * state["exp_avg"] / (state["exp_avg_sq"].sqrt() + self.eps)
