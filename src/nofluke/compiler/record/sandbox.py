"""Run a step so that it leaves no trace, and stop it before it does what cannot be undone."""

import dis
import gc
import os
import random
import sys
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from functools import cache, partial
from traceback import walk_stack, walk_tb
from types import BuiltinFunctionType, CodeType, FrameType, FunctionType, ModuleType
from typing import Any, NoReturn

import numpy as np
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from nofluke.compiler.effects import on_side_effect
from nofluke.compiler.errors import CannotCompile
from nofluke.compiler.internals import unwatched
from nofluke.compiler.record.outside import is_loading, on_entering, watch_calls
from nofluke.compiler.record.reads import PATCHES, REPLACEMENTS
from nofluke.compiler.record.tripwires import LARGEST_READ, Log, Tripwire
from nofluke.compiler.state.checkpoint import Checkpoint
from nofluke.compiler.state.code import is_trusted, is_users, scopes_of, variables_in
from nofluke.compiler.state.slots import EMPTY
from nofluke.compiler.state.snapshot import Focus, Found, Global, Snapshot
from nofluke.compiler.state.summaries import can_be_a_tensor

_SEEDING = (random.SystemRandom.getrandbits.__code__, random.Random.seed.__code__)
_READS_ENVIRONMENT = type(os.environ).__getitem__.__code__


class Sandbox:
    """Within it, `run` may change what the snapshot found. All is put back at its end, given `checkpoint.keep`."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot, self._stack = snapshot, ExitStack()
        self.focus = snapshot.focus  # with all that the step has turned out to need
        self.refusal: CannotCompile | None = None
        self.appended: list[tuple[int, Any]] = []  # each item, with the number of its list among the sealed objects
        self._patches = ExitStack()
        self._seen: dict[int, CodeType] = {}  # by address, since a code object's hash is worked out anew each time
        self._stand_ins: list[tuple[Found, Tripwire]] = []
        self._replaced: list[Callable[[], Any]] = []  # each undoes a replacement in a module's globals
        self._converts: dict[int, bool] = {}  # by a module's globals: whether a built-in name may be replaced there

    def __enter__(self) -> Sandbox:
        with ExitStack() as self._stack:
            self.checkpoint = self._protect(self._snapshot, self._stack)
            self._stack = self._stack.pop_all()
        return self

    def __exit__(self, *error: Any) -> None:
        self._stack.close()
        self._restore_globals()  # again, since a module that was found late was saved with its replacements

    def _restore_globals(self) -> None:
        for undo in reversed(self._replaced):
            undo()

    def run(self, call: Callable[[], Any], *modes: Any) -> Any:
        """An error in the step gives way to the refusal that caused it."""
        generators = _library_states()
        try:
            with self._patches, on_side_effect(self.refuse), ExitStack() as entered:
                for owner, name, replacement in PATCHES:
                    self._patch(owner, name, replacement)
                entered.callback(self._restore_globals)
                for mode in modes:
                    entered.enter_context(mode)
                if gc.isenabled():  # or else the step would seem to call finalisers and callbacks
                    entered.callback(gc.enable)
                    gc.disable()
                entered.enter_context(on_entering(self._on_entry))
                result = call()
                self._require_stand_ins()
                return result
        except TypeError as error:
            self._blame_stand_ins(error)
            raise
        finally:
            for library, (state, restore) in generators.items():
                if _comparable(state) != _comparable(_library_states()[library][0]):
                    restore(state)
                    self.refusal = self.refusal or CannotCompile(f"it uses the random state of `{library}`")
            if self.refusal:
                raise self.refusal

    def stand_in_for_array(self, found: Found, stand_in: Any | None) -> None:
        """Without a stand-in, the step finds the array itself, and cannot change it."""
        if stand_in is None:
            self._patches.callback(found.value.setflags, write=True)
            found.value.setflags(write=False)
        else:
            _put(found, stand_in)

    def refuse(self, reason: str) -> NoReturn:
        self.refusal = self.refusal or CannotCompile(reason)  # the step's code may catch it, or wrap it in another
        raise self.refusal

    def _protect(self, snapshot: Snapshot, stack: ExitStack) -> Checkpoint:
        checkpoint = Checkpoint(snapshot)
        stack.callback(checkpoint.restore)
        for number, found in enumerate(snapshot.sealed):
            stand_in = Tripwire(found.value, partial(self._touched, found))
            if type(found.value) in (list, deque):
                stand_in = Log(found.value, partial(self._touched, found), partial(self._append, number))
            if None in found.slots and snapshot.may_open(found):
                self._touched(found)
            _put(found, stand_in)
            self._stand_ins.append((found, stand_in))
        for found in snapshot.tensors:
            if found.value.grad_fn is not None:  # whose graph a backward pass would free
                _put(found, found.value.detach())
        return checkpoint

    def _append(self, number: int, item: Any) -> None:
        self.appended.append((number, item))

    def _touched(self, found: Found) -> NoReturn:
        name, value, _ = found
        is_array = isinstance(value, np.ndarray) and (value.nbytes <= LARGEST_READ or can_be_a_tensor(value))
        if is_array or self._snapshot.may_open(found):
            self.focus |= Focus(read=frozenset([name]))
        self.refuse(f"it uses `{name}`, a {type(value).__name__} that a compiled step cannot follow")

    def _blame_stand_ins(self, error: TypeError) -> None:
        """A function in C rejects one without touching it. The code that called it tells which that may have been."""
        codes = [frame.f_code for frame, _ in walk_tb(error.__traceback__)]
        names = {name for code in codes for name in (*code.co_names, *code.co_freevars, *code.co_varnames)}
        for found, stand_in in self._stand_ins:
            if found.name in names and type(stand_in).__name__ in str(error):
                with suppress(CannotCompile):  # which is raised once all have been noted
                    self._touched(found)

    def _require_stand_ins(self) -> None:
        """Putting another value in the place of one is a use of it too."""
        for found, stand_in in self._stand_ins:
            if self._snapshot.may_open(found) and not all(own.holds(stand_in) for own in found.slots if own):
                self._touched(found)

    def _on_entry(self, code: CodeType) -> Any:
        if id(code) in self._seen:
            return None
        frame = sys._getframe(2)
        if str(frame.f_globals.get("__name__")).startswith("nofluke.compiler."):
            return sys.monitoring.DISABLE
        self._on_call(frame)
        return None

    def _on_call(self, frame: FrameType) -> None:
        """Finds the globals of methods and libraries, which the snapshot could not know that the step uses."""
        code, namespace = frame.f_code, frame.f_globals
        self._seen[id(code)] = code
        module = str(namespace.get("__name__"))
        if code is _READS_ENVIRONMENT:
            del self._seen[id(code)]
            if not is_trusted(_caller_of_the_library(frame)) and not is_loading():
                self._follow({Global("os", "environ")})
        self._patches.callback(watch_calls(code))
        if is_trusted(module) and code not in _SEEDING:
            return
        if is_loading():
            del self._seen[id(code)]
        elif code in _SEEDING:
            self.refusal = self.refusal or CannotCompile("it makes a random generator afresh")
        else:
            self._enter(code, namespace)

    def _enter(self, code: CodeType, namespace: dict[str, Any]) -> None:
        scopes = scopes_of(code, namespace, self._snapshot.modules.values())
        roots = {
            Global(scope["__name__"], name)
            for scope in scopes
            for name in variables_in(code, scope)
            if _is_variable(scope[name], scope) and vars(sys.modules.get(scope.get("__name__", ""), object)) is scope
        }
        self._follow(roots)
        for name in code.co_names:
            if type(value := namespace.get(name)) is BuiltinFunctionType and value in REPLACEMENTS:
                self._replaced.append(partial(namespace.__setitem__, name, value))
                namespace[name] = REPLACEMENTS[value]
        self._replace_conversions(code, namespace)

    def _follow(self, roots: set[Global]) -> None:
        if new := frozenset(roots - self.focus.roots - self._snapshot.globals):
            self.focus |= Focus(roots=new)
            with unwatched():
                snapshot = Snapshot(None, self.focus._replace(roots=new))
                checkpoint = self._protect(snapshot, self._patches)  # it has the patches so far, and must go first
                for _, tensor in snapshot.viewed:
                    checkpoint.keep(tensor)

    def _replace_conversions(self, code: CodeType, namespace: dict[str, Any]) -> None:
        """`float(loss)` has to give a real float. So the name is replaced, in modules that only ever call it."""
        for kind in (float, int, min, max):
            name, key = kind.__name__, hash((id(namespace), kind))
            if name not in code.co_names or not self._converts.get(key, name not in namespace):
                continue
            self._converts[key] = _only_calls(code, name)
            self._replaced.append(partial(namespace.pop, name, None))
            namespace[name] = REPLACEMENTS[kind] if self._converts[key] else kind

    def _patch(self, owner: Any, name: str, replacement: Any) -> None:
        own = vars(owner).get(name, EMPTY)
        self._patches.callback(partial(delattr, owner, name) if own is EMPTY else partial(setattr, owner, name, own))
        setattr(owner, name, replacement)


def _caller_of_the_library(frame: FrameType) -> str | None:
    """The nearest module that is not Python's own."""
    modules = (str(own.f_globals.get("__name__")) for own, _ in walk_stack(frame))
    return next((name for name in modules if name.partition(".")[0] not in sys.stdlib_module_names), None)


def _put(found: Found, stand_in: Any) -> None:
    for slot in found.slots:
        if slot is None:
            raise CannotCompile(f"it can reach `{found.name}`, a {type(found.value).__name__} that it may change")
        slot.set(stand_in)


def _is_variable(value: Any, scope: dict[str, Any]) -> bool:
    """In the user's own module, even a function or a class may be another for the next variant."""
    if is_users(scope.get("__name__")):
        return type(value) is not ModuleType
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
