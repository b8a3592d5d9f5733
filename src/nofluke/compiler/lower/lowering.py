"""Lower a whole trace, one operator at a time."""

from collections.abc import Callable
from functools import partial
from math import prod
from typing import Any

import torch

from nofluke.compiler.composites import Composite, empty
from nofluke.compiler.errors import CannotCompile
from nofluke.compiler.lower.calls import lower_as_call, refuse_changing_shapes
from nofluke.compiler.lower.graph import Graph
from nofluke.compiler.lower.instructions import GATHER, Lowered
from nofluke.compiler.lower.operators import lowering_of
from nofluke.compiler.lower.simplify import simplify
from nofluke.compiler.lower.strides import dense, normalised
from nofluke.compiler.lower.views import Buffer, Piece, View
from nofluke.compiler.trace import Operation, TensorRef, Trace

# These say where or how a result is stored, which the trace has already settled.
_PLACEMENT = {"dtype", "layout", "device", "pin_memory", "memory_format", "non_blocking", "out"}
_TAKE_EMPTY_TENSORS = {"cat", "native_batch_norm_backward"}


def lower(trace: Trace) -> Lowered:
    graph = Graph()
    given = [
        Buffer(graph, storage.dtype, storage.size)
        for storage in trace.storages[: trace.state_count + len(trace.inputs)]
    ]
    for number, storage in enumerate(trace.storages):
        first = given[number].view() if number < len(given) else None
        if storage.constant is not None:
            first = graph.constant(torch.frombuffer(bytearray(storage.constant), dtype=storage.dtype))
        pieces = [Piece(dense([storage.size]), first)] if first else []
        graph.storages[number] = Buffer(graph, storage.dtype, storage.size, pieces=pieces, storage=number)

    refuse_changing_shapes(trace)
    for operation in trace.operations:
        if not _try_lowering(graph, operation):
            lower_as_call(graph, operation, partial(_read, graph))

    for guard in trace.guards:
        graph.require(_read(graph, guard))
    outputs = [graph.fault, *(_read(graph, output) for output in trace.outputs)]
    outputs = [_in_own_buffer(output, given) for output in outputs]
    for home, value in [(home, _read(graph, value)) for home, value in trace.assignments]:
        graph.assign(_read(graph, home), value)
    _write_back(graph, given[: trace.state_count])
    lowered = simplify(Lowered(graph.instructions, given[: trace.state_count], given[trace.state_count :], outputs))
    return _with_roles(lowered)


def _with_roles(lowered: Lowered) -> Lowered:
    written, used = set[Buffer](), set[Buffer]()
    for instruction in lowered.instructions:
        written.add(instruction.output.buffer)
        read_whole = [instruction.offsets] if instruction.primitive == GATHER else instruction.inputs
        used.update(view.buffer for view in read_whole)
    state = frozenset(lowered.state)
    return lowered._replace(changed=state & written, tables=state - written - used)


def _try_lowering(graph: Graph, operation: Operation) -> bool:
    """A lowering raises an error, of any kind, for arguments that it does not cover."""
    lowering = lowering_of(operation.name)
    if not lowering or operation.operator.namespace not in ("aten", "nofluke"):
        return False
    fault = graph.fault
    contents = {result.storage: graph.storages[result.storage] for result in operation.results if result}
    try:
        _apply(lowering, graph, operation)
    except CannotCompile:
        raise
    except Exception:
        graph.fault = fault
        graph.storages.update(contents)
        return False
    return True


def _apply(lowering: Callable[..., Any], graph: Graph, operation: Operation) -> None:
    arguments = _read(graph, operation.arguments, operation.name in _TAKE_EMPTY_TENSORS)
    keywords = {key: _read(graph, value) for key, value in operation.keywords if key not in _PLACEMENT}
    given = dict(operation.keywords)
    if isinstance(given.get("out"), Composite) and given["out"].build is not empty:
        raise TypeError("only PyTorch writes to this")
    if dtype := given.get("dtype"):
        assert not dtype.is_complex
        arguments[0] = (
            [part.to(dtype) for part in arguments[0]] if isinstance(arguments[0], list) else arguments[0].to(dtype)
        )
    values = lowering(*arguments, **keywords)
    values = values if isinstance(values, (tuple, list)) else [values]
    for result, value in zip(operation.results, values, strict=False):  # it has assigned any others itself
        if result is not None and value is not None:
            fits = isinstance(value, View) and value.size == prod(result.shape)
            graph.assign(_read(graph, result), value.reshape(result.shape) if fits else value)


def _read(graph: Graph, value: Any, empty_is_none: bool = False) -> Any:
    if isinstance(value, TensorRef):
        return View(*normalised(value.offset, value.shape, value.strides), graph.storages[value.storage])
    if isinstance(value, Composite) and value.build is empty and empty_is_none:
        return None
    if isinstance(value, (Composite, complex)):
        raise TypeError("only PyTorch computes with this")
    return [_read(graph, item, empty_is_none) for item in value] if isinstance(value, tuple) else value


def _in_own_buffer(view: View, given: list[Buffer]) -> View:
    view = view.graph.resolve(view)
    fills_buffer = view.place == dense(view.shape) and view.size == view.buffer.size
    if fills_buffer and view.buffer not in given and view.buffer.constant is None:
        return view
    return view.graph.copy(view, range(view.ndim))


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
