"""Objects of a running Python program, under names that stand in the settings where YAML has import paths."""

import reprlib
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any

PREFIX = "python:"
Objects = dict[str, Any]
CURRENT: ContextVar[Objects | None] = ContextVar("objects", default=None)


def current_objects() -> Objects:
    return CURRENT.get() or {}


@contextmanager
def using(objects: Objects) -> Iterator[None]:
    token = CURRENT.set(objects)
    try:
        yield
    finally:
        CURRENT.reset(token)


def register(value: object, objects: Objects) -> str:
    """Add it to `objects`. Two with the same name, such as two lambdas, are numbered."""
    name = base = PREFIX + _label(value)
    number = 1
    while name in objects and objects[name] is not value:
        number += 1
        name = f"{base}_{number}"
    objects[name] = value
    return name


def resolved(options: Any) -> Any:
    """Options as the user's code is given them, with each such name replaced by its object."""
    if isinstance(options, dict):
        return {key: resolved(each) for key, each in options.items()}
    if isinstance(options, list):
        return [resolved(each) for each in options]
    return current_objects().get(options, options) if isinstance(options, str) else options


def _label(value: object) -> str:
    if isinstance(value, partial):
        return _label(value.func)
    if isinstance(value, tuple | dict | float):
        return reprlib.repr(value)
    name = getattr(value, "__name__", None)
    return name.strip("<>") if isinstance(name, str) else type(value).__name__
