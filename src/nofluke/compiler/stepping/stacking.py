"""Stacks the results of a scan's steps along a new first axis."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from nofluke.compiler.machine import Array
from nofluke.compiler.record.forms import Branch, Constant
from nofluke.compiler.state.branches import assembled, is_branch, parts_of


def stacked(result: Any, steps: int = 1) -> Any:
    """As if this many steps had given it. Numbers become tensors, and what cannot be stacked an array of objects."""
    if isinstance(result, Tensor):
        return result.expand(steps, *result.shape)
    if isinstance(result, int | float):
        return torch.from_numpy(np.full(steps, result))
    if is_branch(result):
        return _like(result, [stacked(item, steps) for item in _items(result)])
    if isinstance(result, np.ndarray | np.generic):
        return np.repeat(result[None], steps, axis=0)
    return None if result is None else np.fromiter([result] * steps, object)


def stacked_logs(form: Any, logs: list[Array], steps: int) -> Any:
    """The same, from what a machine has logged. It takes the logs that it needs out of the list."""
    if type(form) is Constant:
        return stacked(form.value, steps)
    if type(form) is Branch:
        items = [stacked_logs(item, logs, steps) for item in form.items]
        return assembled(form.kind, form.keys, items)
    return logs.pop(0) if form.kind is np.ndarray else torch.from_numpy(logs.pop(0))


def joined(parts: Sequence[Any]) -> Any:
    """Stacked results, one after another."""
    first = parts[0] if parts else torch.empty(0)
    if len(parts) == 1 and type(first) is Tensor and first.is_contiguous():
        return first
    if any(type(part) is not type(first) for part in parts):
        raise TypeError("a step that is scanned has to return the same kind of result each time")
    if is_branch(first):
        return _like(first, [joined(items) for items in zip(*map(_items, parts), strict=True)])
    if first is None or not parts:
        return first
    return torch.cat(list(parts)) if isinstance(first, Tensor) else np.concatenate(parts)


def _items(branch: Any) -> list[Any]:
    return list(parts_of(branch)[1])


def _like(branch: Any, items: list[Any]) -> Any:
    return assembled(type(branch), parts_of(branch)[0], items)
