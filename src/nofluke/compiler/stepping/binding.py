"""Ties a recording to one replicate's own tensors and numbers, and does to its Python what the step would have done."""

import sys
from collections.abc import Iterator, Sequence
from operator import is_
from typing import Any

import numpy as np
import torch
from torch import Tensor

from nofluke.compiler.internals import increment_versions, storage_users, tensor_users
from nofluke.compiler.machine import Array, State
from nofluke.compiler.program import Program
from nofluke.compiler.record.call import NUMBER, STORAGE
from nofluke.compiler.record.changes import Fresh
from nofluke.compiler.record.forms import filled, from_array, leaves_in
from nofluke.compiler.record.verdicts import Recording
from nofluke.compiler.state.slots import Slot
from nofluke.compiler.state.tensors import any_live_graph, whole_storage
from nofluke.compiler.stepping.scene import Scene

_NOWHERE = torch.empty(1)


class Ownership:
    """How many references some tensors had when they were made. While they have no more, they can be overwritten."""

    def __init__(self, values: list[Tensor], places: list[int]) -> None:
        self._values, self._places = values, places
        self._tensors = [values[place] for place in places]
        storages = [tensor.untyped_storage() for tensor in self._tensors]
        self._objects, self._handles = [*self._tensors, *storages], [storage._cdata for storage in storages]
        del storages  # whose references would be counted
        self._counts = self._count()

    def holds(self) -> bool:
        """Whether they are still at their places, and nothing else has come to refer to them."""
        in_place = all(map(is_, self._tensors, map(self._values.__getitem__, self._places), strict=True))
        return in_place and self._count() == self._counts

    def _count(self) -> list[int]:
        in_python = map(sys.getrefcount, self._objects)
        return [*in_python, *map(tensor_users, self._tensors), *map(storage_users, self._handles)]


class Binding:
    def __init__(self, scene: Scene, recording: Recording, program: Program) -> None:
        self.scene, self.recording, self.program = scene, recording, program
        self.changes, results, snapshot = recording.changes, recording.results, scene.snapshot
        self._places = {n: index for n, (kind, index) in enumerate(recording.state) if kind == STORAGE}
        self._numbers, self._indices = np.array(list(self._places), int), np.array(list(self._places.values()), int)
        self._cells: dict[int, tuple[Slot, Array]] = {}  # by number among the snapshot's
        tensors = [_NOWHERE] * len(recording.state)
        for n, (kind, index) in enumerate(recording.state):
            if kind == NUMBER:
                found = snapshot.numbers[index]
                cell = np.zeros(1, np.float64 if isinstance(found.value, float) else np.int64)
                self._cells[index], tensors[n] = (found.slot, cell), torch.from_numpy(cell)
        self.state, self._version = State(tensors), -1
        self._readers = [(slot.reader(), memoryview(cell)) for slot, cell in self._cells.values()]
        self._written: list[Tensor] = []
        self._written_addresses: set[int] = set()
        self._is_usable = False
        self._partners: dict[Recording, bool] = {}
        self._homes = {source: n for n, source in enumerate(recording.state)}
        # Only gradients are used again, since nothing counts the users of a container that holds any other tensor.
        self._reusable = [min(own.layouts) for own in self.changes.fresh if self._is_lone_gradient(own)]
        self._never_reused = [own for own in self.changes.fresh if not self._is_lone_gradient(own)]
        self._owned: Ownership | None = None  # of the gradients that it has made
        self._made: list[dict[int, Tensor]] = []
        self._replaced = {id(snapshot.objects[n].value): snapshot.objects[n].slots[0] for n in self.changes.replaced}
        forms = (results.returned, *(form for _, form in (*results.appended, *results.gradients)))
        self._leaves = [leaf for form in forms for leaf in leaves_in(form)]
        self._returns_one_leaf = forms == (*self._leaves,) and len(forms) == 1

    def prepare(self, arguments: Sequence[Any]) -> bool:
        """Make the state ready for a machine, unless it shares memory with an argument or is part of a live graph."""
        if self._version != self.scene.version:
            self._follow_scene()
        if not self._is_usable:
            return False
        for argument in arguments:
            if type(argument) is Tensor and argument.untyped_storage().data_ptr() in self._written_addresses:
                return False
        for read, cell in self._readers:
            cell[0] = read()
        if self._owned and not self._owned.holds():
            self._owned = None
        self._made = list(map(self._make, self._never_reused if self._owned else self.changes.fresh))
        return True

    def commit(self) -> None:
        """After a machine has taken steps on the prepared state."""
        scene, changes = self.scene, self.changes
        increment_versions(self._written)
        if self._made:
            self._install()
        for place in changes.cleared:
            self._set(place, None)
        for index, kind in changes.numbers:
            slot, cell = self._cells[index]
            self._writable(slot).set(kind(cell[0]))
        for holder, key, value in changes.flags:
            Slot(scene.snapshot.holders[holder], key).set(value)
        for place, value in changes.switches:
            scene.values[place].requires_grad = value

    def results(self, logs: list[Array], step: int, arguments: Sequence[Any] = ()) -> Any:
        """Hand one step's results to Python."""
        results = self.recording.results
        if self._returns_one_leaf:
            return from_array(results.returned, logs[0], step)
        values: Iterator[Any] = iter(
            [from_array(leaf, log, step) for leaf, log in zip(self._leaves, logs, strict=True)]
        )
        returned = filled(results.returned, values)
        for number, form in results.appended:
            self.scene.snapshot.sealed[number].value.append(filled(form, values))
        for index, form in results.gradients if arguments else ():
            arguments[index].requires_grad_().grad = filled(form, values)
        return returned

    def takes_turns_with(self, other: Binding) -> bool:
        """Whether a machine can run both on this one's state."""
        ours, theirs = self.recording, other.recording
        if theirs not in self._partners:
            parts = [(own.state, own.inputs, own.results, own.changes, own.written) for own in (ours, theirs)]
            self._partners[theirs] = parts[0] == parts[1] and self.program.signature == other.program.signature
        return self._partners[theirs]

    def changed_objects(self) -> list[Any]:
        """Those that outlast the step, and that it changes."""
        tensors = [self.scene.values[self._places[n]] for n in self.recording.written]
        holders = [self._cells[index][0].lasting_holder for index, _ in self.changes.numbers]
        logs = [self.scene.snapshot.sealed[number].value for number, _ in self.recording.results.appended]
        return [*(tensor.untyped_storage() for tensor in tensors), *holders, *logs]

    def _is_lone_gradient(self, fresh: Fresh) -> bool:
        return len(fresh.layouts) == 1 and min(fresh.layouts) >= len(self.scene.tensors.found)

    def _install(self) -> None:
        scene = self.scene
        while self._made:
            made = self._made.pop()
            while made:
                self._set(*made.popitem())
        if self.recording.repeats:
            self._version = scene.version
            self._owned = self._owned or Ownership(scene.values, self._reusable)

    def _follow_scene(self) -> None:
        scene, tensors = self.scene, self.state.tensors
        for n, place in self._places.items():
            tensors[n] = scene.values[place]
        self.state.addresses[self._numbers] = scene.addresses[self._indices]
        self._written = [tensors[n] for n in self.recording.written]
        self._written_addresses = set(self.state.addresses[self.recording.written].tolist())
        self._is_usable = not any_live_graph(map(scene.values.__getitem__, self._places.values()))
        self._version = scene.version if self._is_usable else -1

    def _make(self, fresh: Fresh) -> dict[int, Tensor]:
        """New memory, since the user may have kept the last."""
        first, layout = next(iter(fresh.layouts.items()))
        if fresh.is_whole:
            made = {first: torch.empty_strided(layout.shape, layout.strides, dtype=fresh.dtype)}
        else:
            storage = torch.UntypedStorage(layout.size)
            made = {
                place: torch.empty(0, dtype=fresh.dtype).set_(storage, own.offset, own.shape, own.strides)
                for place, own in fresh.layouts.items()
            }
        if fresh.copied:
            whole_storage(made[first]).copy_(whole_storage(self.scene.values[first]))
        home = self._homes[fresh.home]
        self.state.tensors[home] = made[first]
        self.state.addresses[home] = made[first].data_ptr() - layout.offset * fresh.dtype.itemsize
        return made

    def _set(self, place: int, tensor: Any) -> None:
        scene, found = self.scene, self.scene.tensors.found
        if place >= len(found):
            scene.values[scene.tensors.leaves[place - len(found)]].grad = tensor
        elif place in self.changes.kept:
            scene.values[place].data = tensor
            tensor = scene.values[place]
        else:
            for slot in found[place].slots:
                self._writable(slot).set(tensor)
        if self.recording.repeats:
            scene.put(place, tensor)

    def _writable(self, slot: Any) -> Slot:
        """A container that the step makes anew is copied, and not changed."""
        if not self._replaced:
            return slot
        outer = slot.outer or self._replaced.get(id(slot.holder))
        return slot._replace(outer=self._writable(outer)) if outer else slot
