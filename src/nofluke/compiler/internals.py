"""Every private name of PyTorch that nofluke needs. An upgrade of PyTorch starts here."""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch._decomp import decomposition_table
from torch._ops import OpOverload
from torch.distributions import Distribution
from torch.utils._python_dispatch import TorchDispatchMode

Operator = OpOverload
Tensors = list[torch.Tensor]


class DispatchMode(TorchDispatchMode):
    """Sees each operator that PyTorch runs, in the backward pass too."""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # a guard against torch.compile, which would double the cost of recording


@cache
def written_positions(operator: Operator) -> tuple[int, ...]:
    """The positional arguments that an operator changes in place."""
    arguments = [each for each in operator._schema.arguments if not each.kwarg_only]
    return tuple(n for n, each in enumerate(arguments) if each.alias_info and each.alias_info.is_write)


@cache
def is_composite(operator: Operator) -> bool:
    """Whether it has no kernel of its own. The recorder meets these only inside decompositions."""
    name, keys = operator.name(), torch._C.DispatchKey
    has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key
    return has_kernel(name, keys.CompositeImplicitAutograd) and not has_kernel(name, keys.CPU)


def decomposition(operator: Operator) -> Callable[..., Any] | None:
    """PyTorch's own definition of an operator in terms of others."""
    if operator.namespace == "prims":
        return operator.impl_aten  # type: ignore[attr-defined]
    return decomposition_table.get(operator)


def distributions_validate() -> bool:
    return Distribution._validate_args


def buffers_of(module: torch.nn.Module) -> dict[str, torch.Tensor | None]:
    """Unlike `named_buffers`, with those that are still None."""
    return dict(module._buffers.items())


def fused_sgd(weights: Tensors, gradients: Tensors, velocities: Tensors, rate: torch.Tensor, momentum: float) -> None:
    options = {"weight_decay": 0.0, "dampening": 0.0, "nesterov": False, "maximize": False, "is_first_step": False}
    torch.ops.aten._fused_sgd_.tensor_lr(weights, gradients, velocities, momentum=momentum, lr=rate, **options)


def fused_adam(
    weights: Tensors,
    gradients: Tensors,
    means: Tensors,
    squares: Tensors,
    steps: Tensors,
    rate: torch.Tensor,
    betas: list[float],
    eps: float,
) -> None:
    options = {
        "beta1": betas[0],
        "beta2": betas[1],
        "eps": eps,
        "weight_decay": 0.0,
        "amsgrad": False,
        "maximize": False,
    }
    torch._foreach_add_(steps, 1)
    torch.ops.aten._fused_adam_.tensor_lr(weights, gradients, means, squares, [], steps, lr=rate, **options)
