"""Every private name of PyTorch that nofluke needs. An upgrade of PyTorch starts here."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import cache, partial
from typing import Any

import torch
from torch._decomp import decomposition_table
from torch._ops import OpOverload
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

Operator = OpOverload
Tensors = list[torch.Tensor]


class DispatchMode(TorchDispatchMode):
    """Sees each operator that PyTorch runs, in the backward pass too."""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # a guard against torch.compile, which would double the cost of recording


def written_by(operator: Operator, arguments: Sequence[Any], keywords: dict[str, Any]) -> list[torch.Tensor]:
    """The arguments that an operator changes in place."""
    places = _written_places(operator)
    if operator is torch.ops.aten.native_batch_norm.default and arguments[5]:  # in training; its schema omits them
        places = ((3, "running_mean"), (4, "running_var"))
    written: list[torch.Tensor] = []
    for position, name in places:
        value = arguments[position] if position < len(arguments) else keywords.get(name)
        written += value if isinstance(value, tuple | list) else [] if value is None else [value]
    return written


@cache
def _written_places(operator: Operator) -> tuple[tuple[int, str], ...]:
    declared = enumerate(operator._schema.arguments)
    return tuple((n, argument.name) for n, argument in declared if argument.alias_info and argument.alias_info.is_write)


def below_autocast() -> AbstractContextManager[Any]:
    """Recorded operators already have the types that autocast chose."""
    return torch._C._DisableAutocast()


def negated_view(tensor: torch.Tensor) -> torch.Tensor:
    return torch._neg_view(tensor)


def coordinates_and_values(sparse: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Whether or not it is coalesced."""
    return sparse._indices(), sparse._values()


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


@contextmanager
def unwatched() -> Iterator[None]:
    """No mode sees what is done within it."""
    with torch._C.DisableTorchFunction(), _disable_current_modes():
        yield


@contextmanager
def watched() -> Iterator[None]:
    """Dispatch modes see what is done within it, even while PyTorch is making a tensor from a list."""
    keys, guard = torch._C.DispatchKey, torch._C._SetExcludeDispatchKeyGuard
    with guard(keys.Python, False), guard(keys.PythonTLSSnapshot, False):
        yield


def makes_a_tensor(operator: Operator) -> bool:
    """As opposed to giving a view, or an argument that it has changed."""
    return not any(result.alias_info for result in operator._schema.returns) and "unsafe" not in operator.name()


def has_plain_modes() -> bool:
    """Whether this thread is free of modes that change what operators do, and that another replicate would inherit."""
    state = torch._C
    return not (
        state.is_inference_mode_enabled()
        or state._is_any_autocast_enabled()
        or state._len_torch_function_stack()
        or state._len_torch_dispatch_stack()
        or state._current_graph_task_id() != -1
        or state._are_functorch_transforms_active()
    )


def form_check(dense: Tensors) -> Callable[[], bool]:
    """Tells whether each still has the type, shape, strides and `requires_grad` that it has now."""
    guards = torch._C._dynamo.guards.TensorGuards(*dense, dynamic_dims_sizes=None, dynamic_dims_strides=None)
    return partial(guards.check, *dense)


set_grad_enabled = torch._C._set_grad_enabled  # a tenth of the public one's cost
tensor_users, storage_users = torch._C.TensorBase._use_count, torch._C._storage_Use_Count
increment_versions = torch._C._increment_version


def mark_as_stepped(optimizer: Any) -> None:
    """Or else a scheduler warns that it has been moved on before the optimiser's first step."""
    optimizer._opt_called = True


def buffers_of(module: torch.nn.Module) -> dict[str, torch.Tensor | None]:
    """Unlike `named_buffers`, with those that are still None."""
    return dict(module._buffers.items())


def submodules_of(module: torch.nn.Module) -> dict[str, torch.nn.Module | None]:
    return dict(module._modules.items())


def forward_hooks_of(module: torch.nn.Module) -> dict[str, Any]:
    """Named by their order, since PyTorch numbers hooks throughout a process."""
    hooks = (*module._forward_pre_hooks.values(), *module._forward_hooks.values())
    return {f"(hook {index})": hook for index, hook in enumerate(hooks)}


def fused_sgd(weights: Tensors, gradients: Tensors, velocities: Tensors, rate: float, momentum: float) -> None:
    options: Any = {"weight_decay": 0.0, "dampening": 0.0, "nesterov": False, "maximize": False, "is_first_step": False}
    torch._fused_sgd_(weights, gradients, velocities, momentum=momentum, lr=rate, **options)


def fused_adam(
    weights: Tensors,
    gradients: Tensors,
    means: Tensors,
    squares: Tensors,
    steps: Tensors,
    rate: float,
    betas: list[float],
    eps: float,
) -> None:
    options: Any = {"beta1": betas[0], "beta2": betas[1], "eps": eps, "weight_decay": 0.0}
    torch._foreach_add_(steps, 1)
    torch._fused_adam_(weights, gradients, means, squares, [], steps, lr=rate, amsgrad=False, maximize=False, **options)
