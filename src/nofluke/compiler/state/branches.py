"""The containers in which a step's arguments and results come: tuples, lists, dicts and dataclasses."""

from collections import OrderedDict, UserDict
from collections.abc import Sequence
from dataclasses import fields, is_dataclass
from functools import lru_cache
from types import SimpleNamespace
from typing import Any

from nofluke.compiler.state.slots import rebuilt, slot_names

_MAPPINGS = (dict, OrderedDict)


def is_branch(value: Any) -> bool:
    kind: Any = type(value)
    is_tuple = kind is tuple or (issubclass(kind, tuple) and hasattr(kind, "_make"))
    return is_tuple or kind is list or kind in _MAPPINGS or is_record(kind)


@lru_cache(maxsize=256)
def is_record(kind: type) -> bool:
    """Whether its attributes are all there is to it."""
    if not is_dataclass(kind):
        return kind is SimpleNamespace or (issubclass(kind, UserDict) and not slot_names(kind))
    has_plain_bases = all(is_dataclass(base) for base in kind.__mro__[:-1])
    return has_plain_bases and set(slot_names(kind)) in (set(), {field.name for field in fields(kind)})


def parts_of(branch: Any) -> tuple[tuple[Any, ...], Sequence[Any]]:
    """Its keys or the names of its attributes, if it has any, and its items."""
    kind: Any = type(branch)
    if is_record(kind):
        branch = {name: getattr(branch, name) for name in slot_names(kind)} or vars(branch)
    return (tuple(branch), list(branch.values())) if isinstance(branch, dict) else ((), branch)


def assembled(kind: Any, keys: Sequence[Any], items: list[Any]) -> Any:
    if kind in _MAPPINGS:
        return kind(zip(keys, items, strict=True))
    if not is_record(kind):
        return rebuilt(kind, items)
    record = kind.__new__(kind)  # its `__post_init__` has already done its work on the items
    for name, item in zip(keys, items, strict=True):
        object.__setattr__(record, name, item)
    return record
