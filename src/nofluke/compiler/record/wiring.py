"""Connects a recording's storages to the call: where each comes from, and what goes back."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from nofluke.compiler.errors import CannotCompile
from nofluke.compiler.internals import unwatched
from nofluke.compiler.record.call import ARGUMENT, KEY, NEW, NUMBER, STORAGE, Call, Source
from nofluke.compiler.record.changes import Fresh
from nofluke.compiler.record.forms import Constant, Leaf, branch_of, number_type
from nofluke.compiler.record.guards import Guards
from nofluke.compiler.record.numbers import Number, value_of
from nofluke.compiler.record.tripwires import Array
from nofluke.compiler.state.branches import is_branch
from nofluke.compiler.state.tensors import has_live_graph, is_dense, whole_storage
from nofluke.compiler.trace import TensorRef, Trace, renumbered, sources_of, storages_in

_MOST_ASSUMED = 4096  # elements of a storage whose values a verdict may depend on
_IS_NO_COPY = "it returns a {} that was there before it, and may change later: return a copy"
_CONSTANTS = (type(None), bool, str, int, float, torch.Size, torch.dtype)
_LOGGED = {torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64, torch.float32, torch.float64}


class Wiring:
    def __init__(self, call: Call, guards: Guards) -> None:
        self._call, self._guards, self._recorder = call, guards, guards.recorder
        self._sources: dict[int, Source] = {}  # by storage
        self._tensors: dict[Source, Tensor] = {}
        self._outputs: list[TensorRef] = []
        self._assignments: list[tuple[TensorRef, TensorRef]] = []

    def add(self, source: Source, tensor: Tensor) -> Tensor:
        self._sources[self._recorder.add_source(tensor)], self._tensors[source] = source, tensor
        return tensor

    def cell(self, source: Source, value: Any) -> Tensor:
        """Of a number. It becomes part of the program only once it is asked for."""
        if source not in self._tensors:
            with unwatched():
                self.add(source, torch.scalar_tensor(value, dtype=number_type(value)))
        return self._tensors[source]

    def written(self) -> set[Source]:
        return {self._sources[storage] for storage in self._recorder.written & self._sources.keys()}

    def output(self, value: Any) -> Any:
        """Make outputs of its leaves, and return its form."""
        kind = type(value)
        if kind in _CONSTANTS or issubclass(kind, np.number | np.bool):
            return Constant(value)
        if kind in (Number, Array):
            self._add_output(value.tensor)
            return Leaf(type(value.stands_for)) if kind is Number else Leaf(np.ndarray, value.shape, value.dtype)
        if is_branch(value):
            if any(value is found.value for found in self._call.snapshot.objects):
                raise CannotCompile(_IS_NO_COPY.format(kind.__name__))
            return branch_of(value, self.output)
        if kind is not Tensor or not is_dense(value) or value.dtype not in _LOGGED:
            raise CannotCompile(f"it returns a {value.__class__.__name__} that a compiled step cannot make")
        if has_live_graph(value) or (value.requires_grad and value.is_leaf):
            raise CannotCompile("it returns a tensor that a later backward pass may go through: detach it")
        self._add_output(value)
        return Leaf(Tensor, value.shape, value.dtype)

    def _add_output(self, tensor: Tensor) -> None:
        """A compiled step gives a copy, which would not follow the original's later changes."""
        self._outputs.append(self._recorder.reference(tensor))
        source = self._sources.get(self._outputs[-1].storage)
        if source and source.kind == STORAGE:
            raise CannotCompile(_IS_NO_COPY.format("tensor"))

    def set_number(self, index: int, value: Any) -> type:
        cell = self.cell(Source(NUMBER, index), self._call.snapshot.numbers[index].value)
        tensor = value.tensor if type(value) is Number else torch.scalar_tensor(value, dtype=cell.dtype)
        self._assignments.append((self._recorder.reference(cell), self._recorder.reference(tensor)))
        return type(value_of(value))

    def housed(self, storages: list[tuple[Fresh, Tensor]], homes: list[Any]) -> list[Fresh]:
        """Give each fresh storage a place in the state: that of the one it replaces, if that is otherwise unchanged."""
        reference, housed = self._recorder.reference, []
        values = [whole_storage(tensor) for _, tensor in storages]
        used = self._used() | {reference(value).storage for value in values}
        for index, ((fresh, _), value) in enumerate(zip(storages, values, strict=True)):
            home = None if fresh.replaces is None else reference(whole_storage(homes[fresh.replaces]))
            if home is None or home.storage in self._recorder.written:
                home = reference(self.add(Source(NEW, index), torch.empty_like(value)))
            self._assignments.append((home, reference(value)))
            housed.append(fresh._replace(home=self._sources[home.storage], copied=home.storage in used))
        return housed

    def kept(self) -> set[int]:
        """The storages whose values outlast the step."""
        return set(storages_in((*self._outputs, *self._assignments)))

    def trace(self) -> tuple[Trace, list[Source], list[Source]]:
        """With the sources of its state and of its inputs."""
        recorder, sources = self._recorder, self._sources
        used = sorted(self._used() & sources.keys(), key=sources.__getitem__)
        state = [storage for storage in used if sources[storage].kind not in (ARGUMENT, KEY)]
        inputs = [sources[storage] for storage in used if sources[storage].kind in (ARGUMENT, KEY)]
        references = tuple(recorder.reference(whole_storage(self._tensors[source])) for source in inputs)
        parts = (tuple(recorder.operations), tuple(self._assignments), tuple(self._outputs), self._conditions())
        trace = Trace(tuple(recorder.storages), 0, references, *parts)
        return renumbered(trace, state), [sources[storage] for storage in state], inputs

    def all_that_python_saw(self) -> dict[Source, Any] | None:
        """The values that decided its way through the step, unless they are many or random."""
        origins = self._origins(storages_in(tuple(self._guards.conditions)))
        sizes = (self._recorder.storages[storage].size for storage in origins)
        if max(sizes, default=0) > _MOST_ASSUMED or any(self._sources[storage].kind == KEY for storage in origins):
            return None
        return self._contents(origins)

    def pinned_numbers(self) -> dict[Source, Any]:
        return self._contents(filter(self._is_number, self._origins(self._guards.pinned)))

    def _used(self) -> set[int]:
        return self.kept() | set(storages_in((*self._recorder.operations, *self._guards.conditions)))

    def _conditions(self) -> tuple[TensorRef, ...]:
        """Refuses guards that could hardly hold twice."""
        seeds, changed = self._guards.seeds, self._recorder.written | {home.storage for home, _ in self._assignments}
        for pinned in self._guards.pinned:
            origins, is_real = self._origins([pinned]), self._recorder.storages[pinned].dtype.is_floating_point
            kinds = {self._sources[storage].kind for storage in origins if not self._is_number(storage)}
            if (origins & changed) - seeds or KEY in kinds or (is_real and ARGUMENT in kinds):
                raise CannotCompile("its Python needs the exact value of something that changes from step to step")
        conditions = dict.fromkeys(self._guards.conditions)
        return tuple(own for own in conditions if not (seeds and self._origins([own.storage]) & seeds))

    def _origins(self, storages: Iterable[int]) -> set[int]:
        return sources_of(self._recorder.operations, storages) & self._sources.keys()

    def _is_number(self, storage: int) -> bool:
        kind, index = self._sources[storage]
        return kind == NUMBER or (kind == ARGUMENT and isinstance(self._call.leaves[index], int | float))

    def _contents(self, storages: Iterable[int]) -> dict[Source, Any]:
        return {self._sources[storage]: self._call.contents(self._sources[storage]) for storage in storages}
