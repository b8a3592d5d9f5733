"""Sees each call into C that reaches outside the step: to a file, the terminal, the clock or another thread."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, partial
from traceback import walk_stack
from types import BuiltinFunctionType, CodeType, MethodDescriptorType, ModuleType
from typing import Any

from nofluke.compiler.effects import claim_monitoring_tool, side_effect
from nofluke.compiler.state.installed import is_installed

_FILES, _CLOCK = "it uses a file or a stream", "it reads the clock or logs a message"
_BY_MODULE = {
    **dict.fromkeys(("posix", "nt", "_io", "_csv", "mmap", "sqlite3", "_socket", "_posixsubprocess"), _FILES),
    "time": _CLOCK,
    "_queue": "it uses a queue",
}
_BY_NAME = {
    "print": "it prints",
    "start_joinable_thread": "it starts a thread",
    "urandom": "it makes a random generator that has no seed",
    **dict.fromkeys(("input", "PyTorchFileWriter", "PyTorchFileReader"), _FILES),
    **dict.fromkeys(("datetime.now", "datetime.today", "datetime.utcnow", "date.today"), _CLOCK),
    **dict.fromkeys(("fspath", "getpid", "getcwd", "cpu_count")),  # which are harmless
}
_EVENTS = sys.monitoring.events
_on_entry: dict[int, Callable[[CodeType], Any]] = {}  # by thread


@contextmanager
def on_entering(callback: Callable[[CodeType], Any]) -> Iterator[None]:
    """It is called as this thread starts or resumes a Python function. `sys.settrace` would slow every line."""
    _on_entry[threading.get_ident()] = callback
    sys.monitoring.set_events(_tool(), _EVENTS.PY_START | _EVENTS.PY_RESUME)
    try:
        yield
    finally:
        del _on_entry[threading.get_ident()]
        if not _on_entry:
            sys.monitoring.set_events(_tool(), 0)


def watch_calls(code: CodeType) -> Callable[[], None]:
    """Until what it returns is called."""
    sys.monitoring.set_local_events(_tool(), code, _EVENTS.CALL)
    return partial(sys.monitoring.set_local_events, _tool(), code, 0)


def is_loading() -> bool:
    """Of a module, or of source lines. That happens once in a process, and must not decide how a replicate trains."""
    for frame, _ in walk_stack(sys._getframe()):
        if frame.f_code.co_name == "_find_and_load" or frame.f_globals.get("__name__") == "linecache":
            return True
        if frame.f_code.co_qualname == "Sandbox.run":
            break
    return False


@cache
def _tool() -> int:
    tool = claim_monitoring_tool()
    sys.monitoring.register_callback(tool, _EVENTS.CALL, _on_call)
    for event in (_EVENTS.PY_START, _EVENTS.PY_RESUME):
        sys.monitoring.register_callback(tool, event, _on_start)
    return tool


def _on_start(code: CodeType, offset: int) -> Any:
    callback = _on_entry.get(threading.get_ident())
    return callback and callback(code)


def _on_call(code: CodeType, offset: int, function: Any, first: Any) -> None:
    if type(function) is partial:
        function = function.func
    if type(function) is BuiltinFunctionType:
        owner = function.__self__
        module = owner.__name__ if type(owner) is ModuleType else type(owner).__module__
    elif type(function) is MethodDescriptorType:
        module = function.__objclass__.__module__
    elif issubclass(type(function), type):
        module = ""
    else:
        return
    reason = _BY_NAME.get(function.__qualname__, _BY_MODULE.get(module))
    if function is ContextVar.get and not is_installed(code.co_filename):
        reason = "it reads a context variable"
    if reason and not is_loading():
        side_effect(reason)
