"""All that a module has learnt, as arrays. That is more than its `state_dict`, which leaves out plain attributes."""

import sys
from collections.abc import Callable, Iterator
from enum import Enum
from functools import partial
from operator import setitem
from types import SimpleNamespace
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
        elif isinstance(current, Tensor) or stored.ndim:
            put(torch.tensor(stored, device=device))
        elif current != stored.item():  # a setting that has not changed keeps its type
            put(stored.item())


def _slots(model: nn.Module, prefix: str = "", seen: set[int] | None = None) -> Iterator[Slot]:
    """`seen` has the modules, parameters and helpers that have a name already."""
    seen = set() if seen is None else seen
    parameters = [(name, each) for name, each in model.named_parameters(prefix) if id(each) not in seen]
    modules = [(path, each) for path, each in model.named_modules(prefix=prefix) if id(each) not in seen]
    seen.update(id(each) for _, each in (*parameters, *modules))
    yield from ((name, each, _fixed) for name, each in parameters)
    for path, module in modules:
        buffers = buffers_of(module)
        own = {} if type(module).__module__.startswith(("torch.", "nofluke.")) else vars(module)
        for name, value in (buffers | {key: each for key, each in own.items() if key not in _BOOKKEEPING}).items():
            yield from _within(f"{path}.{name}".removeprefix("."), value, partial(setattr, module, name), seen)


def _within(name: str, value: Any, put: Callable[[Any], None], seen: set[int], depth: int = 3) -> Iterator[Slot]:
    if id(value) in seen:
        return
    if isinstance(value, nn.Module):  # such as an averaged copy, which is kept out of `parameters()`
        yield from _slots(value, name, seen)
    elif isinstance(value, dict | list | tuple) and depth and len(value) <= 1000:
        for key, each in value.items() if isinstance(value, dict) else enumerate(value):
            put_item = _fixed if isinstance(value, tuple) else partial(setitem, value, key)
            if not isinstance(value, tuple) or isinstance(each, nn.Module | nn.Parameter):
                yield from _within(f"{name}[{key}]", each, put_item, seen, depth - 1)
    elif _is_helper(value) and depth:
        seen.add(id(value))
        yield from _within(name, vars(value), _fixed, seen, depth)
    else:
        yield name, value, put


def _is_helper(value: Any) -> bool:
    """A plain object, in which a model may keep what it learns."""
    library = type(value).__module__.partition(".")[0]
    is_plumbing = library in ("torch", "numpy", "pandas", "nofluke") or library in sys.stdlib_module_names
    is_plain = hasattr(value, "__dict__") and not isinstance(value, Enum | Tensor | np.ndarray | type)
    return isinstance(value, SimpleNamespace) or (is_plain and not is_plumbing)


def _fixed(value: Any) -> None:
    """A parameter stays where it is, and is given its values in place."""
