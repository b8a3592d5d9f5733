"""The parameters that a user's own training code gives to PyTorch's optimisers."""

import sys
from collections import ChainMap
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, wraps
from typing import Any

Parameters = list[list[list[Any]]]  # for each optimiser, the tensors of each of its groups
_parameters: ContextVar[Parameters | None] = ContextVar("optimised_parameters", default=None)


@contextmanager
def optimised_parameters() -> Iterator[Parameters]:
    """It fills up as this replicate makes its optimisers."""
    if "torch" in sys.modules:
        _watch_optimisers()
    parameters: Parameters = []
    token = _parameters.set(parameters)
    try:
        yield parameters
    finally:
        _parameters.reset(token)


def forget_parameters() -> None:
    """For when the same model is about to be trained anew."""
    (_parameters.get() or []).clear()


def count_of(parameters: Parameters) -> int | None:
    """Count each tensor once, or give None if two optimisers have equal shapes but other tensors.

    Those may be one model that is trained again, or an ensemble. A lazy layer that was never called has no parameters.
    """
    tensors_by_shapes: dict[object, dict[int, Any]] = {}
    for groups in parameters:
        tensors = {id(tensor): tensor for group in groups for tensor in group if not _is_lazy(tensor)}
        shapes = tuple(tensor.shape for tensor in tensors.values())
        if tensors_by_shapes.setdefault(shapes, tensors).keys() != tensors.keys():
            return None
    distinct = ChainMap(*tensors_by_shapes.values())  # two optimisers may take turns on one model
    return sum(tensor.numel() for tensor in distinct.values()) or None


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
            groups = [group["params"] for group in self.param_groups]
            parameters[:] = [*(other for other in parameters if other[0] is not groups[0]), groups]

    optimizer.add_param_group = watched
