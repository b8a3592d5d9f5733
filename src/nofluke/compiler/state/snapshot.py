"""All that a function can reach and change: its tensors, and every Python value around them."""

import array
import gc
import random
import sys
import weakref
from collections import OrderedDict, defaultdict, deque
from collections.abc import Iterator
from functools import lru_cache
from types import BuiltinFunctionType, CellType, FunctionType, MethodType, MethodWrapperType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from nofluke.compiler.state.code import is_display, is_trusted, is_users, scopes_of, variables_in
from nofluke.compiler.state.slots import EMPTY, Slot, StandIn, contents, slot_names
from nofluke.compiler.state.summaries import can_be_a_tensor, checksum, hidden_state, summariser

MEMOISED = type(lru_cache(print))
GENERATORS = (random.Random, np.random.Generator, np.random.RandomState, np.random.BitGenerator)
_PLAIN = (list, deque, set, dict, defaultdict)
_BARE = {dict, OrderedDict, defaultdict, list, deque, set}  # containers with no attributes of their own
_SCALARS = {str, np.float32, np.int64, np.int32}  # that are constants of a step, unless it does not use them
_ATOMS = {type(None), bool, str, bytes, range, complex}
_FLOATS = (float, np.float64)
_WITH_GLOBAL_HOOKS = ("torch.nn.modules.module", "torch.optim.optimizer")
_LONG = 1000  # items of a container that holds data, and is looked into only if the step uses it

Child = tuple[str, Any, Slot | None]  # a value, the name of the attribute that holds it, and where


class Global(NamedTuple):
    """A module's variable, as a root of a snapshot."""

    module: str
    name: str


class Focus(NamedTuple):
    """How a snapshot treats some attributes, by their names."""

    counters: frozenset[str] = frozenset()  # whole numbers that change, and so are inputs as every float is
    sealed: frozenset[str] = frozenset()  # objects, containers and texts that change, and are not looked into
    read: frozenset[str] = frozenset()  # those of them, and the arrays, that the step turned out to use
    roots: frozenset[Global] = frozenset()  # that methods and libraries turned out to use

    def __or__(self, other: Focus) -> Focus:
        parts: list[Any] = [ours | theirs for ours, theirs in zip(self, other, strict=True)]
        return Focus(*parts)


class Found(NamedTuple):
    name: str
    value: Any
    slots: list[Slot | None]  # that hold it. None is a place that cannot be set

    @property
    def slot(self) -> Slot:
        """Of a number, which has exactly one."""
        assert self.slots[0]
        return self.slots[0]


class Snapshot:
    """Follows attributes, containers, closures, hooks, and the globals of users' functions.

    Two snapshots with equal `values` differ only in their `numbers`, their `sealed` objects and their tensors.
    """

    def __init__(self, root: object, focus: Focus = Focus(), methods: bool = False) -> None:  # noqa: B008
        """With `methods`, it also follows the globals of the methods of users' classes."""
        self.focus, self._methods = focus, methods
        self.values: list[Any] = []
        self.names: list[str] = []  # of the values
        self.numbers: list[Found] = []
        self.objects: list[Found] = []  # all that has an identity, in the order of the walk
        self.tensors: list[Found] = []
        self.sealed: list[Found] = []  # iterators, generators, arrays and growing lists, which it does not look into
        self.globals: set[Global] = set()  # that it has followed
        self.modules: dict[str, ModuleType] = {}  # the users' own, whose variables code may reach as attributes
        self.remade: list[Found] = []  # lists and dicts that others of the same form may replace
        self.caches: list[Found] = []  # of `functools`
        self.instances: list[Any] = []  # whose attributes are among the holders
        self.arrays: list[Any] = []  # that it has checksums of
        self.viewed: list[tuple[Found, Any]] = []  # the other arrays that the step uses, each with a tensor on it
        self.holders: list[Any] = []  # whose contents can be replaced
        self.sizes: dict[str, list[Any]] = defaultdict(list)  # the containers' lengths, and the texts, of each name
        self.wholes: dict[str, list[int]] = defaultdict(list)  # the whole numbers of each name that can be set
        self.depths: list[int] = []  # of the stack at each value, which never falls below that of one that holds it
        self.starts: list[int] = []  # of each object among the values
        self._seen: dict[int, int] = {}
        self._identities: list[tuple[int, Any]] = []  # whole numbers that may be ids, by position among the values
        self._torch: Any = sys.modules.get("torch")
        waiting: list[Child] = []
        self.globals |= focus.roots
        for module, name in sorted(focus.roots):
            scope = getattr(sys.modules.get(module), "__dict__", {})
            self.holders.append(scope)
            waiting += [(name, scope[name], Slot(scope, name))] if name in scope else []
        self._walk([*waiting, *_global_hooks(), ("", root, None)])
        for position, wholes in self._identities:  # an `id` stands for its object, whose address is no part of it
            self.values[position] = frozenset((self._seen[own],) if own in self._seen else own for own in wholes)
        self.holders = list({id(holder): holder for holder in self.holders}.values())

    def may_open(self, found: Found) -> bool:
        """Whether it is sealed only until the step turns out to use it."""
        is_long = type(found.value) in _PLAIN and len(found.value) > _LONG
        return (is_long or found.name in self.focus.sealed) and self.may_seal(found)

    def may_seal(self, found: Found) -> bool:
        kind, slot = type(found.value), found.slots[0]
        if not slot or slot.key == "__dict__" or callable(found.value):
            return False
        in_torch = (self._torch.Tensor, self._torch.optim.Optimizer, self._torch.Generator) if self._torch else ()
        return not issubclass(kind, (np.ndarray, *in_torch))

    def _walk(self, waiting: list[Child]) -> None:
        values, seen, objects = self.values, self._seen, self.objects
        while waiting:
            name, value, slot = waiting.pop()
            self.names.append(name)
            self.depths.append(len(waiting))
            kind: Any = type(value)
            held = value
            if issubclass(kind, StandIn):
                value = value.stands_for
                kind = type(value)
            if kind in _SCALARS and slot and not slot.outer:
                values.append(self._scalar(Found(name, value, [slot])))
            elif kind in _ATOMS or value is EMPTY:
                values.append(value)
            elif kind is int or kind in _FLOATS:
                values.append(self._number(name, value, held, slot))
            elif (address := id(value)) in seen:
                values.append(("again", seen[address]))
                objects[seen[address]].slots.append(slot)
            elif issubclass(kind, tuple) and not hasattr(value, "__dict__"):
                values.append((kind.__name__, len(value)))
                settable = slot if kind is tuple or hasattr(kind, "_make") else None
                waiting += [(name, item, settable and Slot(value, n, slot)) for n, item in enumerate(value)]
            elif (summary := summariser(kind)(value)) is not None:
                values.append(summary)
                if kind is ModuleType and is_users(value.__name__):
                    self.modules[value.__name__] = value
            else:
                seen[address] = len(objects)
                objects.append(Found(name, value, [slot]))
                self.starts.append(len(values))
                summary, children = self._open(objects[-1], kind)
                values.append((kind.__name__, summary))
                waiting += children

    def _scalar(self, found: Found) -> Any:
        if self.may_open(found) and found.name not in self.focus.read:
            self.sealed.append(found)
            return type(found.value)
        summary = found.value if type(found.value) is str else (type(found.value), repr(found.value))
        self.sizes[found.name].append(summary)
        return summary

    def _number(self, name: str, value: Any, held: Any, slot: Slot | None) -> Any:
        is_whole = type(value) is int
        if slot and (not is_whole or (name in self.focus.counters and abs(value) < 2**62)):
            self.numbers.append(Found(name, held, [slot]))
            return int if is_whole else float
        if held is not value:  # it is worked out anew at each step, though it may be the same this time
            value = object()
        if slot:
            self.wholes[name].append(value)
        if is_whole and held is value and value > 2**32:
            self._identities.append((len(self.values), [value]))
        return (int, value) if is_whole else (float, repr(value))  # so that NaN equals itself

    def _open(self, found: Found, kind: type) -> tuple[Any, list[Child]]:
        name, value, _ = found
        if self._torch and issubclass(kind, self._torch.Tensor):
            return self._open_tensor(found)
        if self._is_sealed(found, kind):
            self.sealed.append(found)
            return None, []
        if issubclass(kind, dict | list | deque | set):
            return self._open_container(found, kind)
        if kind is np.ndarray and found.slots[0] and self._torch and can_be_a_tensor(value):
            self.viewed.append((found, tensor := self._torch.from_numpy(value)))
            self.tensors.append(Found(name, tensor, [None]))
            return (value.shape, value.dtype), []
        if kind is FunctionType:
            return self._open_function(name, value)
        if issubclass(kind, type):
            return self._open_class(value)
        if kind is CellType:
            self.holders.append(value)
            return None, [(name, item, Slot(value, key)) for key, item in contents(value).items()]
        return self._open_object(name, value, kind)

    def _is_sealed(self, found: Found, kind: Any) -> bool:
        name, value, (slot,) = found
        if kind in (MethodType, BuiltinFunctionType, MethodWrapperType) or kind.__name__ == "cython_function_or_method":
            return isinstance(getattr(value, "__self__", None), (Iterator, *GENERATORS))
        if issubclass(kind, np.ndarray):
            return slot is not None and name not in self.focus.read
        if self.may_open(found) and name not in self.focus.read:
            return True
        return _is_always_sealed(kind)

    def _open_container(self, found: Found, kind: type) -> tuple[Any, list[Child]]:
        name, container, (slot,) = found
        self.holders.append(container)
        # A dict that fills up once, as an optimiser's state does, is not growing.
        if kind in _PLAIN and slot and slot.key != "__dict__" and (container or kind in (list, deque)):
            self.sizes[name].append((kind, len(container)))
        if issubclass(kind, dict):
            summary, children = self._open_dict(name, container)
        elif kind is set and all(type(item) is int for item in container):
            summary, children = None, []
            self._identities.append((len(self.values), container))
        else:
            summary, settable = len(container), issubclass(kind, list)
            children = [
                (name or f"passed object {n + 1}", item, Slot(container, n) if settable else None)
                for n, item in enumerate(container)
            ]
        if slot and kind in (list, dict) and name in self.focus.sealed:  # and it is open, so the step uses it
            self.remade.append(found)
            children = [(key, item, own and own._replace(via=slot)) for key, item, own in children]
        if kind not in _BARE:
            children += [(name, kind, None), (name, _attributes(container), None)]
        return summary, children

    def _open_dict(self, name: str, mapping: dict[Any, Any]) -> tuple[Any, list[Child]]:
        if not mapping:
            return None, []
        children: list[Child] = []
        unused: list[str] = []  # tables of hooks, which are most of what a module holds
        for key, value in dict.items(mapping):
            if type(value) is OrderedDict and not value and type(key) is str and "hooks" in key:
                self.holders.append(value)
                unused.append(key)
                continue
            children.append((key if type(key) is str else name, value, Slot(mapping, key)))
            if type(key) is not str and "hooks" not in name:  # a hook's key is a serial number
                children.append((name, key, None))
        return (*[key for key in mapping if type(key) is str], *unused), children

    def _open_tensor(self, found: Found) -> tuple[Any, list[Child]]:
        name, tensor, _ = found
        self.tensors.append(found)
        if self._torch.nn.parameter.is_lazy(tensor):
            return None, []
        own = [tensor._backward_hooks, tensor._post_accumulate_grad_hooks]
        hooks: list[Child] = [(f"{name}'s hooks", each, None) for each in own if each is not None]
        if (tensor.requires_grad and tensor.is_leaf) or vars(tensor):  # others are replaced too often to watch
            hooks.append((name, vars(tensor), None))
        # One that an earlier step computed is data like any other, and may be a plain tensor in a compiled step.
        return (tensor.shape, tensor.dtype, tensor.requires_grad and tensor.is_leaf), hooks

    def _open_function(self, name: str, function: Any) -> tuple[Any, list[Child]]:
        code, namespace = function.__code__, function.__globals__
        children: list[Child] = [(name, own, None) for own in (function.__defaults__, function.__kwdefaults__)]
        if not is_trusted(function.__module__):  # PyTorch keeps caches in its functions' attributes
            children.append((name, vars(function), None))
        children += [(key, cell, None) for key, cell in zip(code.co_freevars, function.__closure__ or (), strict=True)]
        if is_users(namespace.get("__name__")):
            for scope in scopes_of(code, namespace):
                self.holders.append(scope)
                for key in variables_in(code, scope):
                    if (variable := Global(scope.get("__name__", ""), key)) not in self.globals:
                        self.globals.add(variable)
                        children.append((key, scope[key], Slot(scope, key)))
        return code, children

    def _open_class(self, kind: Any) -> tuple[Any, list[Child]]:
        """A class that is defined within a function may use that function's variables, so all of it is followed."""
        self.holders.append(kind)
        whole = is_users(kind.__module__) and (self._methods or "<locals>" in kind.__qualname__)
        children: list[Child] = [(kind.__name__, base, None) for base in kind.__bases__]
        methods = []
        for key, value in vars(kind).items():
            is_code = hasattr(type(value), "__get__")
            if is_code and not whole:
                methods.append(value)
            elif is_code or (key[:2] != "__" and key != "_abc_impl"):
                children.append((key, value, Slot(kind, key)))
        return (kind.__qualname__, *methods), children

    def _open_object(self, name: str, value: Any, kind: Any) -> tuple[Any, list[Child]]:
        if issubclass(kind, np.ndarray) and not value.dtype.hasobject:
            self.arrays.append(value)
            return checksum(value), []
        if kind is BuiltinFunctionType:
            return value.__qualname__, [(name, value.__self__, None)]
        if kind is MethodType:
            return None, [(name, value.__func__, None), (name, value.__self__, None)]
        if issubclass(kind, weakref.ref):
            return None, [(name, value(), None)]
        if self._torch and kind is self._torch.Generator:
            return None, []
        if kind is MEMOISED:
            self.caches.append(self.objects[-1])
        attributes, slots = _attributes(value), contents(value) if slot_names(kind) else {}
        children: list[Child] = [(key, own, Slot(value, key)) for key, own in slots.items()]
        named = {id(attributes), *map(id, (attributes or {}).values()), *map(id, slots.values())}
        children += [(name, own, None) for own in gc.get_referents(value) if id(own) not in named]
        if slots:
            self.holders.append(value)
        if attributes is None:
            return None if slots else hidden_state(value), children
        self.instances.append(value)
        return None, [*children, (name, attributes, Slot(value, "__dict__"))]


@lru_cache(maxsize=1024)
def _is_always_sealed(kind: type) -> bool:
    is_foreign = str(kind.__module__).startswith("pandas") or is_display(kind)
    return is_foreign or issubclass(kind, (Iterator, bytearray, array.array, *GENERATORS))


def _global_hooks() -> list[Child]:
    """Those that PyTorch calls for every module or optimiser."""
    scopes = [vars(sys.modules[module]) for module in _WITH_GLOBAL_HOOKS if module in sys.modules]
    tables = [(key, own[key]) for own in scopes for key in own if key[:8] == "_global_" and key[-5:] == "hooks"]
    return [(key, table, None) for key, table in tables if "registration" not in key]  # which act as a model is built


def _attributes(value: object) -> dict[str, Any] | None:
    try:
        return object.__getattribute__(value, "__dict__")
    except AttributeError:
        return None
