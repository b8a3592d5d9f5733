"""Lets code say that it is about to do what a compiled step would skip."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_handler: ContextVar[Callable[[str], None] | None] = ContextVar("side_effects", default=None)


def side_effect(reason: str) -> None:
    """If a step is being recorded, this ends the recording, and PyTorch takes that step."""
    if handler := _handler.get():
        handler(reason)


@contextmanager
def on_side_effect(handler: Callable[[str], None]) -> Iterator[None]:
    token = _handler.set(handler)
    try:
        yield
    finally:
        _handler.reset(token)


def claim_monitoring_tool() -> int:
    """A number for `sys.monitoring` that debuggers, coverage and profilers leave alone."""
    tool = next(number for number in (4, 3, 5) if sys.monitoring.get_tool(number) is None)
    sys.monitoring.use_tool_id(tool, "nofluke")
    return tool


def is_watched() -> bool:
    """Whether a step is being recorded or audited."""
    return _handler.get() is not None
