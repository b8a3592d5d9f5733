"""The parameters that a user's own training code gives to PyTorch's optimisers."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, wraps
from typing import Any

Parameters = dict[int, Any]  # by identity, since two optimisers may take turns on one model
_parameters: ContextVar[Parameters | None] = ContextVar("optimised_parameters", default=None)


@contextmanager
def optimised_parameters() -> Iterator[Parameters]:
    """It fills up as this replicate makes its optimisers."""
    if "torch" in sys.modules:
        _watch_optimisers()
    parameters: Parameters = {}
    token = _parameters.set(parameters)
    try:
        yield parameters
    finally:
        _parameters.reset(token)


def forget_parameters() -> None:
    """For when the same model is about to be trained anew."""
    (_parameters.get() or {}).clear()


def count_of(parameters: Parameters) -> int | None:
    """A lazy layer that was never called has none."""
    return sum(tensor.numel() for tensor in parameters.values() if not _is_lazy(tensor)) or None


def _is_lazy(tensor: Any) -> bool:
    return sys.modules["torch"].nn.parameter.is_lazy(tensor)


@cache
def _watch_optimisers() -> None:
    """PyTorch has hooks for an optimiser's steps, which a compiled step would not call, but none for making one."""
    optimizer = sys.modules["torch"].optim.Optimizer
    add_param_group = optimizer.add_param_group

    @wraps(add_param_group)
    def watched(self: Any, param_group: dict[str, Any]) -> None:
        add_param_group(self, param_group)
        if (parameters := _parameters.get()) is not None:
            parameters |= {id(tensor): tensor for tensor in self.param_groups[-1]["params"]}

    optimizer.add_param_group = watched
