"""Run a step so that it leaves no trace, and stop it before it does what cannot be undone."""

import builtins
import dis
import gc
import os
import random
import sys
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from functools import cache, partial, wraps
from traceback import walk_stack
from types import BuiltinFunctionType, CodeType, FrameType, FunctionType, ModuleType
from typing import Any, NoReturn

import numpy as np
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from nofluke.compiler.effects import on_side_effect, side_effect
from nofluke.compiler.errors import CannotCompile
from nofluke.compiler.internals import unwatched
from nofluke.compiler.record.reads import PATCHES, REPLACEMENTS
from nofluke.compiler.record.tripwires import Log, Tripwire
from nofluke.compiler.state.checkpoint import Checkpoint
from nofluke.compiler.state.code import is_trusted, is_users
from nofluke.compiler.state.slots import EMPTY
from nofluke.compiler.state.snapshot import Focus, Found, Global, Snapshot, scopes_of, variables_in

_LARGEST_ARRAY = 2**20  # bytes that a step may read from a NumPy array, whose checksum each call then takes
_SEEDING = (random.SystemRandom.getrandbits.__code__, random.Random.seed.__code__)
_CLOCKS = ("time", "time_ns", "perf_counter", "perf_counter_ns", "monotonic", "process_time", "sleep")


def _refusing(original: Callable[..., Any], reason: str) -> Callable[..., Any]:
    @wraps(original)
    def replacement(*args: Any, **kwargs: Any) -> Any:
        if not _is_importing():  # which happens once in a process, and must not decide how a replicate trains
            side_effect(reason)
        return original(*args, **kwargs)

    return replacement


def _is_importing() -> bool:
    for frame, _ in walk_stack(sys._getframe()):
        if frame.f_code is Sandbox.run.__code__ or frame.f_code.co_name == "_find_and_load":
            return frame.f_code.co_name == "_find_and_load"
    return False


_EFFECTS = [(builtins, "print", "it prints"), (builtins, "open", "it opens a file")]
_EFFECTS += [(os, "urandom", "it makes a random generator that has no seed")]
_EFFECTS += [(time, name, "it reads the clock or logs a message") for name in _CLOCKS]
_REPLACEMENTS = REPLACEMENTS | {
    getattr(module, name): _refusing(getattr(module, name), reason) for module, name, reason in _EFFECTS
}


class Sandbox:
    """Within it, `run` may change what the snapshot found. All is put back at its end, given `checkpoint.keep`."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot, self._stack = snapshot, ExitStack()
        self.focus = snapshot.focus  # with all that the step has turned out to need
        self.refusal: CannotCompile | None = None
        self.appended: list[tuple[int, Any]] = []  # each item, with the number of its list among the sealed objects
        self._patches, self._seen = ExitStack(), set[CodeType]()
        self._converts: dict[int, bool] = {}  # by a module's globals: whether `float` and `int` may be replaced there

    def __enter__(self) -> Sandbox:
        with ExitStack() as self._stack:
            self.checkpoint = self._protect(self._snapshot)
            self._stack = self._stack.pop_all()
        return self

    def __exit__(self, *error: Any) -> None:
        self._stack.close()

    def run(self, call: Callable[[], Any], *modes: Any) -> Any:
        """An error in the step gives way to the refusal that caused it."""
        generators, tracer = _library_states(), sys.gettrace()
        try:
            with self._patches, on_side_effect(self.refuse), ExitStack() as entered:
                for owner, name, replacement in PATCHES:
                    self._patch(owner, name, replacement)
                for module, name, reason in _EFFECTS:
                    self._patch(module, name, _refusing(getattr(module, name), reason))
                for mode in modes:
                    entered.enter_context(mode)
                if gc.isenabled():  # or else the step would seem to call finalisers and callbacks
                    entered.callback(gc.enable)
                    gc.disable()
                entered.callback(sys.settrace, tracer)
                sys.settrace(self._on_call)
                return call()
        finally:
            for library, (state, restore) in generators.items():
                if _comparable(state) != _comparable(_library_states()[library][0]):
                    restore(state)
                    self.refusal = self.refusal or CannotCompile(f"it uses the random state of `{library}`")
            if self.refusal:
                raise self.refusal

    def refuse(self, reason: str) -> NoReturn:
        self.refusal = self.refusal or CannotCompile(reason)  # the step's code may catch it, or wrap it in another
        raise self.refusal

    def _protect(self, snapshot: Snapshot) -> Checkpoint:
        checkpoint = Checkpoint(snapshot)
        self._stack.callback(checkpoint.restore)
        for number, found in enumerate(snapshot.sealed):
            stand_in = Tripwire(found.value, partial(self._touched, found))
            if type(found.value) in (list, deque):
                stand_in = Log(found.value, partial(self._touched, found), partial(self._append, number))
            _put(found, stand_in)
        for found in snapshot.tensors:
            if found.value.grad_fn is not None:  # whose graph a backward pass would free
                _put(found, found.value.detach())
        return checkpoint

    def _append(self, number: int, item: Any) -> None:
        self.appended.append((number, item))

    def _touched(self, found: Found) -> NoReturn:
        name, value, _ = found
        if type(value) in (list, deque) or (isinstance(value, np.ndarray) and value.nbytes <= _LARGEST_ARRAY):
            self.focus |= Focus(read=frozenset([name]))
        self.refuse(f"it uses `{name}`, a {type(value).__name__} that a compiled step cannot follow")

    def _on_call(self, frame: FrameType, event: str, argument: object) -> None:
        """Finds the globals of methods and libraries, which the snapshot could not know that the step uses."""
        code, namespace = frame.f_code, frame.f_globals
        if code in self._seen:
            return
        self._seen.add(code)
        is_trusted_code = is_trusted(namespace.get("__name__"))
        if (is_trusted_code and code not in _SEEDING) or _is_importing():
            return
        if code in _SEEDING:
            self.refusal = self.refusal or CannotCompile("it makes a random generator afresh")
        scopes = scopes_of(code, namespace)
        roots = {
            Global(scope["__name__"], name)
            for scope in scopes
            for name in variables_in(code, scope)
            if _is_variable(scope[name]) and vars(sys.modules.get(scope.get("__name__", ""), object)) is scope
        }
        if new := frozenset(roots - self.focus.roots - self._snapshot.globals):
            self.focus |= Focus(roots=new)
            with unwatched():
                self._protect(Snapshot(None, self.focus._replace(roots=new)))
        for name in code.co_names:
            if type(value := namespace.get(name)) is BuiltinFunctionType and value in _REPLACEMENTS:
                self._patches.callback(namespace.__setitem__, name, value)
                namespace[name] = _REPLACEMENTS[value]
        self._replace_conversions(code, namespace)

    def _replace_conversions(self, code: CodeType, namespace: dict[str, Any]) -> None:
        """`float(loss)` has to give a real float. So the name is replaced, in modules that only ever call it."""
        for kind in (float, int):
            name, key = kind.__name__, hash((id(namespace), kind))
            if name not in code.co_names or not self._converts.get(key, name not in namespace):
                continue
            self._converts[key] = _only_calls(code, name)
            self._patches.callback(namespace.pop, name, None)
            namespace[name] = _REPLACEMENTS[kind] if self._converts[key] else kind

    def _patch(self, owner: Any, name: str, replacement: Any) -> None:
        own = vars(owner).get(name, EMPTY)
        self._patches.callback(partial(delattr, owner, name) if own is EMPTY else partial(setattr, owner, name, own))
        setattr(owner, name, replacement)


def _put(found: Found, stand_in: Any) -> None:
    for slot in found.slots:
        if slot is None:
            raise CannotCompile(f"it can reach `{found.name}`, a {type(found.value).__name__} that it may change")
        slot.set(stand_in)


def _is_variable(value: Any) -> bool:
    if issubclass(type(value), type):
        return is_users(value.__module__)
    return type(value) not in (ModuleType, FunctionType) and not (
        type(value) is BuiltinFunctionType and isinstance(value.__self__, ModuleType | None)
    )


@cache
def _only_calls(code: CodeType, name: str) -> bool:
    loads = [instruction for instruction in dis.get_instructions(code) if instruction.argval == name]
    # The lowest bit says that a call follows.
    return all(load.opname != "LOAD_GLOBAL" or (load.arg or 0) & 1 for load in loads)


def _library_states() -> dict[str, tuple[Any, Callable[[Any], None]]]:
    return {
        "random": (random.getstate(), random.setstate),
        "numpy.random": (np.random.get_state(), np.random.set_state),
    }


def _comparable(state: Any) -> list[Any]:
    return [part.tobytes() if isinstance(part, np.ndarray) else part for part in state]


@contextmanager
def simple_kernels() -> Iterator[None]:
    """Attention and recurrent layers then run as the operators that they are made of."""
    mkldnn, fast_path = torch.backends.mkldnn.enabled, torch.backends.mha.get_fastpath_enabled()
    torch.backends.mkldnn.enabled = False  # type: ignore[assignment]
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        compiles = "torch._dynamo" in sys.modules  # or else no model has been through `torch.compile`
        with sdpa_kernel(SDPBackend.MATH), torch.compiler.set_stance("force_eager") if compiles else nullcontext():
            yield
    finally:
        torch.backends.mkldnn.enabled = mkldnn
        torch.backends.mha.set_fastpath_enabled(fast_path)
