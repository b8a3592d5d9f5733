"""An operator that has no lowering is computed by PyTorch, in the middle of a compiled step, for each replicate."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from nofluke.compiler.composites import Composite, plain_tensors
from nofluke.compiler.internals import Operator, below_autocast, written_by
from nofluke.compiler.trace import Storage, TensorRef

_ALIGNMENT = 64  # bytes. A kernel's rounding may depend on an address, and must not on a replicate's place


class Invocation(NamedTuple):
    """An operator and its arguments, whose tensors lie in storages of their own."""

    operator: Operator
    arguments: tuple[Any, ...]
    keywords: tuple[tuple[str, Any], ...]
    storages: tuple[Storage, ...]
    shapes: tuple[tuple[int, ...] | None, ...]  # of what `results_of` gives. None is a result that is not wanted


def results_of(returned: Any, written: Sequence[Tensor]) -> list[Tensor | None]:
    """The plain tensors that an operator made, then those that it changed. None stands for one that holds nothing."""
    results: list[Tensor | None] = []
    for value in returned if isinstance(returned, (tuple, list)) else [returned]:
        if value is not None and not any(value is target for target in written):
            results += plain_tensors([value]) or [None]
        elif value is None and returned is not None:
            results.append(None)
    return [*results, *plain_tensors(written)]


class Caller:
    """Makes one invocation for several replicates, on the CPU."""

    def __init__(self, invocation: Invocation, replicates: int) -> None:
        self._invocation = invocation
        self._storages = [
            torch.zeros(replicates, size + -size % _ALIGNMENT, dtype=dtype)[:, :size]
            for dtype, size, _ in invocation.storages
        ]
        self._arguments = [
            _placed((invocation.arguments, invocation.keywords), [storage[replicate] for storage in self._storages])
            for replicate in range(replicates)
        ]
        self._has_composites = _has_composites(self._arguments[0])

    def __call__(self, count: int, failed: Tensor, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        """Each tensor is [replicates, values]. Only `count` replicates are computed, and the rest repeat the last."""
        with below_autocast():
            for storage, values in zip(self._storages, inputs, strict=True):
                storage.copy_(values)
            found = [self._results(*arguments) for arguments in self._arguments[:count]]
            found += found[-1:] * (len(self._arguments) - count)
            failed.zero_()
            if None in found:
                failed.copy_(torch.tensor([[results is None] for results in found]))
                shapes = (shape for shape in self._invocation.shapes if shape is not None)
                zeros = [torch.zeros(shape, dtype=output.dtype) for shape, output in zip(shapes, outputs, strict=True)]
                found = [zeros if results is None else results for results in found]
            for output, values in zip(outputs, zip(*found, strict=True), strict=True):
                output.copy_(torch.stack(values).reshape(output.shape))

    def _results(self, arguments: Any, keywords: Any) -> list[Tensor] | None:
        """None if PyTorch raises an error, or gives other shapes than those that were recorded."""
        operator, shapes = self._invocation.operator, self._invocation.shapes
        try:
            if self._has_composites:
                arguments, keywords = _built((arguments, keywords))
            keywords = dict(keywords)
            results = results_of(operator(*arguments, **keywords), written_by(operator, arguments, keywords))
            wanted = [(result, shape) for result, shape in zip(results, shapes, strict=True) if shape is not None]
        except Exception:  # PyTorch then takes the whole step, and raises it where the user's code can see it
            return None
        fitting = [result for result, shape in wanted if result is not None and result.shape == shape]
        return fitting if len(fitting) == len(wanted) else None


def _placed(value: Any, storages: Sequence[Tensor]) -> Any:
    if isinstance(value, TensorRef):
        return storages[value.storage].as_strided(value.shape, value.strides)
    if isinstance(value, Composite):
        return Composite(value.build, _placed(value.parts, storages))
    return tuple(_placed(item, storages) for item in value) if isinstance(value, tuple) else value


def _has_composites(value: Any) -> bool:
    return isinstance(value, Composite) or (isinstance(value, tuple) and any(map(_has_composites, value)))


def _built(value: Any) -> Any:
    if isinstance(value, Composite):
        return value.build(*_built(value.parts))
    return tuple(map(_built, value)) if isinstance(value, tuple) else value
