"""Stacks for an ordinary `torch.nn.Module`: many at once under `vmap`, or else one alone."""

import warnings
from collections.abc import Callable
from contextlib import nullcontext
from copy import deepcopy
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.func import functional_call, vmap
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.overrides import TorchFunctionMode

from nofluke.config.imports import accepted
from nofluke.errors import CannotStack
from nofluke.training.batches import Pool
from nofluke.training.dropout import Dropout, Masks
from nofluke.training.learner import Job
from nofluke.training.stack import Named, Stack

_BOOKKEEPING = vars(nn.Module()).keys()


def module_stack(job: Job, modules: list[nn.Module]) -> Stack:
    pool = Pool(job.train, job.problem, torch.zeros(0))
    first = pool.take(pool.in_order(2)[0])
    for seeds, module in zip(job.seeds, modules, strict=True):
        if any(map(nn.parameter.is_lazy, module.parameters())):  # they take their shapes from a first call
            torch.manual_seed(seeds.integer("weights"))
            module.eval()(first.inputs[0], **_mask_argument(module, first.mask[0] if first.mask.numel() else None))
    if len(modules) == 1:
        return SingleStack(job, modules)
    if differing := _differing_attribute(modules):
        raise CannotStack(f"its attribute {differing} differs between replicates")
    try:
        _try_stacking(job, modules)
    except CannotStack:
        raise
    except Exception as error:  # alone, a real fault shows itself again, at the user's own line
        raise CannotStack(f"vmap says: {str(error).partition('. ')[0].removeprefix('vmap: ')[:100]}") from None
    return VmapStack(job, modules)


class SingleStack(Stack):
    method = "one at a time"

    def __init__(self, job: Job, modules: list[nn.Module]) -> None:
        trained: list[Named] = [
            {name: each for name, each in own.named_parameters() if each.requires_grad} for own in modules
        ]
        kept = [
            {name: each for name, each in (*own.named_parameters(), *own.named_buffers()) if name not in trained[0]}
            for own in modules
        ]
        super().__init__(job, trained, kept)
        self.module = modules[0].to(self.flat.device)

    def forward(self, parameters: Named, inputs: Tensor, mask: Tensor | None, dropout: Dropout | None) -> Tensor:
        self.module.train(dropout is not None)
        own = {name: each[0] for name, each in (parameters | self.state).items()}
        outputs = self._call(own, inputs[0], None if mask is None else mask[0])
        # A buffer that the module replaced, not changed in place, comes back in `own`.
        for name, kept in self.state.items():
            kept[0].data.copy_(own[name])
        return outputs.unsqueeze(0) if isinstance(outputs, Tensor) else outputs

    def ordinary_model(self) -> nn.Module:
        for name, each in (*self.module.named_parameters(), *self.module.named_buffers()):
            each.data = self.tensors()[name][0].clone()
        return self.module.eval()

    def _call(self, tensors: Named, inputs: Tensor, mask: Tensor | None) -> Tensor:
        return functional_call(self.module, tensors, (inputs,), _mask_argument(self.module, mask))


class VmapStack(SingleStack):
    method = "stacked by vmap"
    takes_masks = True

    def forward(self, parameters: Named, inputs: Tensor, mask: Tensor | None, dropout: Dropout | None) -> Tensor:
        self.module.train(dropout is not None)

        def one(tensors: Named, rows: Named) -> Tensor:
            own_dropout = _OwnDropout(Dropout(dropout.masks, rows["kept"])) if dropout else nullcontext()
            with sdpa_kernel(SDPBackend.MATH), own_dropout:  # the fused attention kernels cannot be mapped
                return self._call(tensors, rows["inputs"], rows.get("mask"))

        rows = {"inputs": inputs, "mask": mask, "kept": dropout.kept if dropout else None}
        return vmap(one)(parameters | self.state, {name: each for name, each in rows.items() if each is not None})


class _OwnDropout(TorchFunctionMode):
    """Take dropout masks from each replicate's stream. vmap's own would depend on the size of the group."""

    def __init__(self, dropout: Dropout) -> None:
        super().__init__()
        self._dropout = dropout

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is nn.functional.dropout and kwargs["training"] and not kwargs["inplace"]:
            return self._dropout(args[0], kwargs["p"])
        if func is nn.functional.multi_head_attention_forward:
            # Asked for its weights, it drops them by calling the function above.
            with self:
                return torch.overrides.redispatch_function(func, types, args, kwargs | {"need_weights": True})
        return func(*args, **kwargs)


def _try_stacking(job: Job, modules: list[nn.Module]) -> None:
    stack = VmapStack(job, [deepcopy(modules[0]), *modules[1:]])
    pool = Pool(job.train, job.problem, stack.flat)
    batch, before = pool.take(pool.in_order(2)[0]), deepcopy(stack.state)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", message="There is a performance drop")
        parameters = stack.split(stack.flat.clone().requires_grad_())
        stack.outputs(parameters, batch, Dropout(Masks(job.seeds), stack.flat)).sum().backward()
        stack.outputs(parameters, batch)
    if not all(torch.equal(before[name], each) for name, each in stack.state.items()):
        raise CannotStack("it keeps running statistics, as batch norm does")


def _mask_argument(module: nn.Module, mask: Tensor | None) -> dict[str, Tensor]:
    return {} if mask is None else accepted(module.forward, mask=mask)


def _differing_attribute(modules: list[nn.Module]) -> str | None:
    """A plain attribute drawn at random, which stacking would take from the first replicate for all."""
    for layers in zip(*(module.modules() for module in modules), strict=False):
        for name, value in vars(layers[0]).items():
            if name not in _BOOKKEEPING and any(_summary(vars(each).get(name)) != _summary(value) for each in layers):
                return name
    return None


def _summary(value: Any) -> Any:
    if isinstance(value, nn.Parameter):
        return None
    if isinstance(value, Tensor | np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, list | tuple | dict):
        return [_summary(each) for each in (value.values() if isinstance(value, dict) else value)]
    return value if isinstance(value, int | float | str) else None
