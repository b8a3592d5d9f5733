"""Lower a whole trace, one operator at a time."""

from typing import Any

import torch

from nofluke.compiler.errors import CannotCompile
from nofluke.compiler.lower.graph import Graph
from nofluke.compiler.lower.instructions import Lowered
from nofluke.compiler.lower.operators import POINTWISE, lowering_of
from nofluke.compiler.lower.simplify import simplify
from nofluke.compiler.lower.strides import dense, normalised
from nofluke.compiler.lower.views import Buffer, Piece, View
from nofluke.compiler.trace import Operation, TensorRef, Trace

# These say where or how a result is stored, which the trace has already settled.
_PLACEMENT = {"dtype", "layout", "device", "pin_memory", "memory_format", "non_blocking"}


def lower(trace: Trace) -> Lowered:
    graph = Graph()
    given = [Buffer(graph, each.dtype, each.size) for each in trace.storages[: trace.state_count + len(trace.inputs)]]
    for number, storage in enumerate(trace.storages):
        first = given[number].view() if number < len(given) else None
        if storage.constant is not None:
            first = graph.constant(torch.frombuffer(bytearray(storage.constant), dtype=storage.dtype))
        pieces = [Piece(dense([storage.size]), first)] if first else []
        graph.storages[number] = Buffer(graph, storage.dtype, storage.size, pieces=pieces, storage=number)

    for operation in trace.operations:
        try:
            _lower_operation(graph, operation)
        except CannotCompile:
            raise
        except Exception as error:  # the plain loop is always right
            raise CannotCompile(f"the compiler does not cover this use of `{operation.name}`") from error

    outputs = [graph.fault, *(_read(graph, each) for each in trace.outputs)]
    outputs = [_in_own_buffer(each, given) for each in outputs]
    for home, value in [(home, _read(graph, value)) for home, value in trace.assignments]:
        graph.assign(_read(graph, home), value)
    _write_back(graph, given[: trace.state_count])
    return simplify(Lowered(graph.instructions, given[: trace.state_count], given[trace.state_count :], outputs))


def _lower_operation(graph: Graph, operation: Operation) -> None:
    arguments = _read(graph, operation.arguments)
    keywords = {key: _read(graph, value) for key, value in operation.keywords if key not in _PLACEMENT}
    if operation.results and operation.results[0]:
        dtype = graph.storages[operation.results[0].storage].dtype
        if "dtype" in dict(operation.keywords) and isinstance(arguments[0], View):
            arguments[0] = arguments[0].to(dtype)
        if operation.name.strip("_") in POINTWISE and dtype != torch.bool:
            arguments = [_computed_in(dtype, each) for each in arguments]
    lowering = lowering_of(operation.name)
    assert lowering
    values = lowering(*arguments, **keywords)
    if values is None:  # it has assigned them itself
        return
    for result, value in zip(operation.results, values if isinstance(values, tuple | list) else [values], strict=True):
        if result is not None and value is not None:
            fits = isinstance(value, View) and value.size == _read(graph, result).size
            graph.assign(_read(graph, result), value.reshape(result.shape) if fits else value)


def _computed_in(dtype: torch.dtype, argument: Any) -> Any:
    return argument.to(dtype) if isinstance(argument, View) and argument.dtype != torch.bool else argument


def _read(graph: Graph, value: Any) -> Any:
    if isinstance(value, TensorRef):
        return View(*normalised(value.offset, value.shape, value.strides), graph.storages[value.storage])
    return [_read(graph, each) for each in value] if isinstance(value, tuple) else value


def _in_own_buffer(view: View, given: list[Buffer]) -> View:
    view = view.graph.resolve(view)
    return view.graph.copy(view) if view.buffer in given or view.buffer.constant is not None else view


def _write_back(graph: Graph, state: list[Buffer]) -> None:
    """All new values are ready before the first is written, since one may be another's old value."""
    writes = []
    for number, home in enumerate(state):
        for piece in list(graph.storages[number].pieces or []):
            value = graph.resolve(piece.value)
            if value != home.view(piece.place):
                writes.append((home.view(piece.place), graph.copy(value) if value.buffer in state else value))
    for target, value in writes:
        graph.emit("copy", target, [value], value.order())
