"""Lower an operation as a call of PyTorch's own kernel."""

from collections.abc import Callable
from typing import Any

import torch

from nofluke.compiler.calls import Invocation
from nofluke.compiler.errors import CannotCompile
from nofluke.compiler.lower.graph import Graph
from nofluke.compiler.lower.instructions import CALL, Instruction
from nofluke.compiler.lower.strides import dense
from nofluke.compiler.lower.views import View
from nofluke.compiler.trace import Operation, Storage, TensorRef, Trace, map_tensors, storages_in

_SHAPED_BY_DATA = {"nonzero", "_unique", "_unique2", "unique_dim", "unique_consecutive"}


def lower_as_call(graph: Graph, operation: Operation, read: Callable[[TensorRef], View]) -> None:
    inputs: list[View] = []

    def handed_over(tensor: TensorRef) -> TensorRef:
        """In a buffer of its own, with its axes in the recorded order, so that PyTorch takes the same path."""
        view = read(tensor)
        order = sorted(range(view.ndim), key=lambda axis: -tensor.strides[axis])
        lengths = [n if stride else 1 for n, stride in zip(view.shape, view.strides, strict=True)]
        inputs.append(graph.copy(view.at(view.offset, lengths, view.strides), order).buffer.view())
        strides, step = [0] * view.ndim, 1
        for axis in reversed(order):
            strides[axis] = step if lengths[axis] == view.shape[axis] else 0
            step *= lengths[axis]
        return TensorRef(len(inputs) - 1, 0, view.shape, tuple(strides))

    arguments, keywords = map_tensors(handed_over, (operation.arguments, operation.keywords))
    storages = tuple(Storage(view.dtype, view.size) for view in inputs)
    shapes = tuple(result and result.shape for result in operation.results)
    invocation = Invocation(operation.operator, arguments, keywords, storages, shapes)

    failed, results = graph.empty(dense(()), torch.bool), []
    for target in map(read, filter(None, operation.results)):
        value = graph.empty(dense(target.shape), target.dtype)
        graph.assign(target, value)
        results.append(value.buffer.view())
    graph.instructions.append(Instruction(CALL, failed, tuple(inputs), invocation=invocation, results=tuple(results)))
    graph.fault |= failed


def refuse_changing_shapes(trace: Trace) -> None:
    """A call checks its results' shapes. That is of use for a fixed mask, and not for one that each step makes anew."""
    deciding = [set(storages_in(_deciding_shapes(operation, trace))) for operation in trace.operations]
    if not any(deciding):
        return
    written = storages_in((*(operation.results for operation in trace.operations), *trace.assignments))
    changing = {number for number in written if number < trace.state_count} | set(storages_in(trace.inputs))
    for operation, storages in zip(trace.operations, deciding, strict=True):
        if storages & changing:
            raise CannotCompile("a tensor's shape depends on the data")
        if changing.intersection(storages_in((operation.arguments, operation.keywords))):
            changing.update(storages_in(operation.results))


def _deciding_shapes(operation: Operation, trace: Trace) -> Any:
    """The arguments whose values decide the shape of its result."""
    if operation.name == "index":
        indices = (index for index in operation.arguments[1] if isinstance(index, TensorRef))
        return tuple(index for index in indices if trace.storages[index.storage].dtype in (torch.bool, torch.uint8))
    if operation.name == "masked_select":
        return operation.arguments[1]
    return operation.arguments[0] if operation.name in _SHAPED_BY_DATA else ()
