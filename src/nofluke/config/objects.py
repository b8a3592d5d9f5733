"""Objects of a running Python program, under names that stand in the settings where YAML has import paths."""

import reprlib
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from itertools import count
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


def name_of(value: object, objects: Objects) -> str:
    """Add it to `objects`. Two with the same name, such as two lambdas, are numbered."""
    base = PREFIX + _label(value)
    names = (f"{base}_{number}" if number > 1 else base for number in count(1))
    return next(name for name in names if objects.setdefault(name, value) is value)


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
