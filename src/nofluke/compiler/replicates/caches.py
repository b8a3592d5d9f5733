"""Sees each value that goes into one of the user's `functools` caches, and whether making it drew random numbers."""

import gc
import sys
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from functools import cache
from types import CodeType
from typing import Any
from weakref import WeakSet

from nofluke.compiler.effects import claim_monitoring_tool, is_watched
from nofluke.compiler.replicates.ambient import Ambient

_EVENTS = sys.monitoring.events
_started: ContextVar[tuple[Ambient, ...]] = ContextVar("calls_of_cached_functions", default=())
_watching: WeakSet[Caches] = WeakSet()


class Caches:
    def __init__(self, functions: list[Any], on_value: Callable[[Any], None]) -> None:
        """`on_value` is given each new value, before its caller can change it."""
        self._by_code = {own.__wrapped__.__code__: own for own in functions if hasattr(own.__wrapped__, "__code__")}
        self._on_value = on_value
        self.random: set[Any] = set()  # whose values depend on which replicate came first
        for code in self._by_code:
            sys.monitoring.set_local_events(_tool(), code, _EVENTS.PY_START | _EVENTS.PY_RETURN)
        _watching.add(self)

    def tables(self) -> Iterator[dict[Any, Any]]:
        for function in self._by_code.values():
            yield from (own for own in gc.get_referents(function) if type(own) is dict and own is not vars(function))

    def clear_random(self) -> None:
        while self.random:
            self.random.pop().cache_clear()

    def filled(self, code: CodeType, value: Any, drew: bool) -> None:
        if code in self._by_code and drew:
            self.random.add(self._by_code[code])
        elif code in self._by_code:
            self._on_value(value)


@cache
def _tool() -> int:
    tool = claim_monitoring_tool()
    sys.monitoring.register_callback(tool, _EVENTS.PY_START, _on_start)
    sys.monitoring.register_callback(tool, _EVENTS.PY_RETURN, _on_return)
    return tool


def _on_start(code: CodeType, offset: int) -> None:
    if _watching and not is_watched():
        _started.set((*_started.get(), Ambient()))


def _on_return(code: CodeType, offset: int, value: Any) -> None:
    if _started.get() and not is_watched():
        *outer, before = _started.get()
        _started.set(tuple(outer))
        for caches in list(_watching):
            caches.filled(code, value, drew=not before.draws_as(Ambient()))
