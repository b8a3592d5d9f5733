"""All that a module has learnt, as arrays. That is more than its `state_dict`, which leaves out plain attributes."""

from collections.abc import Callable, Iterator
from functools import partial
from operator import setitem
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from nofluke.compiler.internals import buffers_of
from nofluke.training.learner import Weights

Slot = tuple[str, Any, Callable[[Any], None]]  # a name, the value there, and what puts another in its place
_BOOKKEEPING = vars(nn.Module()).keys()


def module_state(model: nn.Module) -> Weights:
    state = {}
    for name, value, _ in _slots(model):
        if isinstance(value, Tensor) and (value.layout == torch.strided or value.requires_grad):
            value = (value.float() if value.dtype == torch.bfloat16 else value).to_dense().numpy(force=True)
        if isinstance(value, np.ndarray | np.generic | int | float) and np.asarray(value).dtype.kind in "biufc":
            state[name] = np.array(value)
    return state


def load_module_state(model: nn.Module, state: Weights, device: str) -> None:
    for name, current, put in list(_slots(model)):
        if name not in state:
            continue
        stored = state[name]
        if isinstance(current, nn.Parameter):
            dense = torch.tensor(stored).to(device, current.dtype)
            current.data = dense if current.layout == torch.strided else dense.to_sparse(layout=current.layout)
        elif isinstance(current, np.ndarray):
            put(stored.copy())
        else:
            put(torch.tensor(stored, device=device) if isinstance(current, Tensor) or stored.ndim else stored.item())


def _slots(model: nn.Module) -> Iterator[Slot]:
    yield from ((name, each, lambda value: None) for name, each in model.named_parameters())
    for path, module in model.named_modules():
        buffers = buffers_of(module)
        own = {} if type(module).__module__.startswith(("torch.", "nofluke.")) else vars(module)
        for name, value in (buffers | {key: each for key, each in own.items() if key not in _BOOKKEEPING}).items():
            yield from _within(f"{path}.{name}".removeprefix("."), value, partial(setattr, module, name))


def _within(name: str, value: Any, put: Callable[[Any], None], depth: int = 2) -> Iterator[Slot]:
    if isinstance(value, dict | list) and depth and len(value) <= 1000:
        for key, each in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _within(f"{name}[{key}]", each, partial(setitem, value, key), depth - 1)
    elif not isinstance(value, nn.Parameter):
        yield name, value, put
