"""The places in which Python holds values, and how to read, set and restore them."""

from collections import OrderedDict, deque
from collections.abc import Callable
from copy import copy
from functools import cache, partial
from operator import getitem, is_
from types import CellType
from typing import Any, NamedTuple

EMPTY = object()  # what a closure's cell holds before its variable is assigned


class StandIn:
    """Takes a value's place while a step is recorded, so that each use of the value is seen."""

    __slots__ = ("stands_for",)
    stands_for: Any

    @property  # type: ignore[misc]
    def __class__(self) -> Any:  # so that `isinstance` answers as it would for the value
        return type(self.stands_for)


class Opaque:
    """The compiler's own bookkeeping, which no snapshot looks into."""


class Slot(NamedTuple):
    """A key of a dict, list or tuple, a cell of a closure, or an attribute of an object."""

    holder: Any
    key: Any
    outer: Slot | None = None  # where the holder is held, if setting the slot makes a new holder, as for a tuple
    via: Slot | None = None  # where the holder is held, if another may take its place there

    def _holder_now(self) -> Any:
        place = self.outer or self.via
        return place.get() if place else self.holder

    def get(self) -> Any:
        holder = self._holder_now()
        if isinstance(holder, dict):
            return dict.__getitem__(holder, self.key)
        return holder[self.key] if isinstance(holder, list | tuple) else getattr(holder, self.key)

    def reader(self) -> Callable[[], Any]:
        """A quicker `get`."""
        if self.outer and type(self.holder) is tuple:
            read, key = self.outer.reader(), self.key
            return lambda: read()[key]
        if self.outer or self.via or type(self.holder) not in (dict, list):
            return self.get
        return partial(getitem, self.holder, self.key)

    def holds(self, value: Any) -> bool:
        try:
            return self.get() is value
        except LookupError, AttributeError:
            return False

    def set(self, value: Any) -> None:
        holder = self._holder_now()
        if isinstance(holder, tuple):
            holder = rebuilt(type(holder), [*holder[: self.key], value, *holder[self.key + 1 :]])
        else:
            holder = copy(holder) if self.outer else holder
            if isinstance(holder, dict):
                (type(holder) if self.outer else dict).__setitem__(holder, self.key, value)
            elif isinstance(holder, list):
                list.__setitem__(holder, self.key, value)
            else:
                (setattr if isinstance(holder, type) else object.__setattr__)(holder, self.key, value)
        if self.outer:
            self.outer.set(holder)

    @property
    def lasting_holder(self) -> Any:
        """The one that setting the slot changes in place."""
        return self.outer.lasting_holder if self.outer else self.holder


def rebuilt(kind: Any, items: list[Any]) -> Any:
    """A tuple, named tuple or list of that type."""
    return getattr(kind, "_make", kind)(items)


def contents(holder: Any) -> dict[Any, Any]:
    """A shallow copy of what it holds, by key."""
    if isinstance(holder, dict):
        return dict(dict.items(holder))
    if isinstance(holder, list | set | deque):
        return dict(enumerate(holder))
    if type(holder) is CellType:
        try:
            return {"cell_contents": holder.cell_contents}
        except ValueError:
            return {"cell_contents": EMPTY}
    if isinstance(holder, type):
        return {name: value for name, value in vars(holder).items() if name != "__slotnames__"}  # which copying adds
    kind: Any = type(holder)
    return {name: getattr(holder, name) for name in slot_names(kind) if hasattr(holder, name)}


@cache
def slot_names(kind: type) -> list[str]:
    """Of the attributes that its `__slots__` declare."""
    declaring = (base for base in kind.__mro__ if "__slots__" in vars(base))
    return [name for base in declaring for name, own in vars(base).items() if type(own).__name__ == "member_descriptor"]


def differs(holder: Any, saved: dict[Any, Any]) -> bool:
    now = contents(holder)
    return list(now) != list(saved) or not all(map(is_, now.values(), saved.values(), strict=True))


def put_back(holder: Any, saved: dict[Any, Any]) -> None:
    if (type(holder) is OrderedDict and not holder and not saved) or not differs(holder, saved):  # most are of hooks
        return
    if isinstance(holder, dict):
        kind = OrderedDict if isinstance(holder, OrderedDict) else dict  # a subclass may do more than store
        for key in dict.keys(holder) - saved.keys():
            kind.__delitem__(holder, key)
        for key, value in saved.items():
            kind.__setitem__(holder, key, value)
    elif isinstance(holder, list):
        list.__setitem__(holder, slice(None), saved.values())
    elif isinstance(holder, set | deque):
        holder.clear()
        (holder.update if isinstance(holder, set) else holder.extend)(saved.values())
    else:
        now = contents(holder)
        for key in now.keys() - {key for key, value in saved.items() if value is not EMPTY}:
            delattr(holder, key)
        for key, value in saved.items():
            if value is not EMPTY and now.get(key, EMPTY) is not value:
                setattr(holder, key, value)
