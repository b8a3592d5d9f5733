"""What a recorded call did to the Python around its tensors, so that a compiled step can do the same."""

from collections import defaultdict
from typing import Any, NamedTuple

import torch
from torch import Tensor

from nofluke.compiler.errors import CannotCompile
from nofluke.compiler.record.call import NEW, Source
from nofluke.compiler.state.checkpoint import Checkpoint
from nofluke.compiler.state.slots import Slot, StandIn, contents
from nofluke.compiler.state.snapshot import Snapshot
from nofluke.compiler.state.tensors import Layout, Tensors, address, has_live_graph, is_dense

_FLAGS = (type(None), bool, str)


class Flag(NamedTuple):
    """A constant that the step sets, as `train()` does."""

    holder: int  # among the snapshot's
    key: Any
    value: Any


class Fresh(NamedTuple):
    """A storage that the step makes and leaves in its state, such as a gradient's."""

    dtype: torch.dtype
    layouts: dict[int, Layout]  # by place
    replaces: int | None  # a place of the storage whose role it takes over
    is_whole: bool  # whether one tensor fills it
    home: Source = Source(NEW, -1)  # among the program's state
    copied: bool = False  # whether the step reads the one that it replaces


class Changes(NamedTuple):
    flags: list[Flag]
    switches: list[tuple[int, bool]]  # places whose `requires_grad` it sets
    cleared: list[int]  # gradients that become None
    fresh: list[Fresh]
    kept: set[int]  # places whose tensor stays, though it may be given other `data`
    replaced: set[int]  # containers among the snapshot's objects that it makes anew
    numbers: list[tuple[int, type]]  # that it sets, each with its type


def undone_flags(checkpoint: Checkpoint) -> list[Flag]:
    flags = []
    for number, (holder, saved) in enumerate(checkpoint.holders):
        for key, value in contents(holder).items() if saved and isinstance(holder, dict) else ():
            if type(value) in _FLAGS and type(was := saved.get(key, value)) in _FLAGS and was is not value:
                flags.append(Flag(number, key, value))
                Slot(holder, key).set(was)
    return flags


def undone_switches(tensors: Tensors, required_grad: list[bool]) -> list[tuple[int, bool]]:
    switches = []
    for place, was in zip(tensors.leaves, required_grad, strict=True):
        tensor = tensors.values[place]
        if tensor.is_leaf and tensor.requires_grad != was:
            switches.append((place, not was))
            tensor.requires_grad = was
    return switches


def replaced_containers(before: Snapshot, after: Snapshot) -> set[int]:
    """The two have equal values."""
    sealed, replaced = {id(found.value) for found in before.sealed}, set()
    for number, (old, new) in enumerate(zip(before.objects, after.objects, strict=True)):
        if old.value is new.value or isinstance(old.value, Tensor):
            continue
        is_held_once = len(old.slots) == 1 and old.slots[0] is not None
        if id(old.value) in sealed or not is_held_once or callable(old.value) or isinstance(new.value, StandIn):
            raise CannotCompile(f"it replaces `{old.name}`, a {type(old.value).__name__}")
        replaced.add(number)
    return replaced


def fresh_storages(before: Tensors, homes: list[Tensor | None], after: Tensors) -> list[tuple[Fresh, Tensor]]:
    """Each with a tensor that lies in it. `homes` are the tensors as they lay before the call."""
    if before.leaves != after.leaves:
        raise CannotCompile("it changes which tensors have gradients")
    old_places, new_places = _places_by_storage(homes), _places_by_storage(after.values)
    fresh = []
    for storage, places in new_places.items():
        layouts: dict[int, Any] = {place: after.layouts[place] for place in places}
        moved = [place for place in places if not _lies_as(homes[place], after.values[place])]
        if not moved:
            continue
        name, tensors = before.name(moved[0]), [after.values[place] for place in places]
        if any(has_live_graph(tensor) for tensor in tensors):
            raise CannotCompile(f"it leaves `{name}` with a graph that a later backward pass may need")
        if set(old_places.get(storage, ())) & set(places) or len({tensor.dtype for tensor in tensors}) > 1:
            raise CannotCompile(f"it changes what `{name}` shares memory with")
        for place in set(moved) - set(range(len(before.found), len(homes))):
            is_new = after.values[place] is not before.values[place]
            if is_new and (None in before.found[place].slots or not _is_plain(after.values[place])):
                raise CannotCompile(f"it replaces `{name}`, which a compiled step cannot do")
        first = homes[places[0]]
        takes_over = first is not None and old_places[address(first)] == places and first.dtype == tensors[0].dtype
        takes_over = takes_over and all(before.layouts[p][1:] == layouts[p][1:] for p in places)  # type: ignore[index]
        is_whole = len(places) == 1 and tensors[0].nbytes == layouts[places[0]].size and 0 not in tensors[0].stride()
        fresh.append((Fresh(tensors[0].dtype, layouts, places[0] if takes_over else None, is_whole), tensors[0]))
    return fresh


def _is_plain(tensor: Tensor) -> bool:
    return type(tensor) is Tensor and not (tensor.is_leaf and tensor.requires_grad)


def _places_by_storage(tensors: list[Any]) -> dict[int, list[int]]:
    places = defaultdict(list)
    for place, tensor in enumerate(tensors):
        if is_dense(tensor):
            places[address(tensor)].append(place)
    return places


def _lies_as(old: Tensor | None, new: Tensor) -> bool:
    return old is not None and (old.data_ptr(), old.shape, old.stride()) == (new.data_ptr(), new.shape, new.stride())
