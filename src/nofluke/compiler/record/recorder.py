"""The dispatch mode that lists a call's operators while PyTorch's own kernels compute them."""

import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor

from nofluke.compiler.calls import results_of
from nofluke.compiler.composites import Composite, composite, plain_tensors
from nofluke.compiler.errors import CannotCompile, TooLong
from nofluke.compiler.internals import DispatchMode, Operator, is_composite, unwatched, written_by
from nofluke.compiler.lower.instructions import COMPUTED, NARROW
from nofluke.compiler.record.decompositions import definition_of, reaches_beyond
from nofluke.compiler.record.generators import Generators
from nofluke.compiler.state.tensors import address, whole_storage
from nofluke.compiler.trace import Operation, Storage, TensorRef, storages_in

_DTYPES = COMPUTED | NARROW
_CLONE = torch.ops.aten.clone.default
_MOST_BYTES = 2**28  # of the tensors that one call holds at a time

_VIEWS = {"_unsafe_view", "unsafe_split", "unsafe_split_with_sizes", "_reshape_alias"}
_UNINITIALISED = {"empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided", "empty_permuted"}
_NEED_ONLY_A_SHAPE = _UNINITIALISED | {"zeros_like", "ones_like", "full_like", "new_zeros", "new_ones", "new_full"}
_NEED_ONLY_A_SHAPE |= {"is_same_size", "_has_compatible_shallow_copy_type", "_has_same_storage_numel"}
_READS = {"_local_scalar_dense", "equal", "allclose", "is_nonzero"}


@dataclass
class _Addresses:
    """The storages that are alive, each by its address."""

    numbers: dict[int, int] = field(default_factory=dict)
    varying: set[int] = field(default_factory=set)
    made: dict[int, int] = field(default_factory=dict)  # by the call, with their sizes
    bytes: int = 0  # of those

    def forget(self, start: int, storage: object) -> None:
        self.numbers.pop(start, None)
        self.varying.discard(start)
        self.bytes -= self.made.pop(start)


class Recorder(DispatchMode):
    """An operator is listed only if the state or the inputs reach it. What the others give is a constant."""

    def __init__(self, state: Sequence[Tensor], generators: Generators) -> None:
        super().__init__()
        self.storages: list[Storage] = []
        self.operations: list[Operation] = []
        self.on_read: Callable[[Tensor], None] = lambda tensor: None  # of values that reach Python
        self.before_write: Callable[[Tensor], None] = lambda tensor: None
        self.most_operators: int | None = None
        self.written: set[int] = set()
        self.refusal: CannotCompile | None = None
        self._generators = generators
        self._known = _Addresses()
        self._kept: list[object] = []  # sources and constants, so that their addresses are not used again
        self._watchers: list[object] = []
        self._decomposing: list[Operator] = []
        self._differentiated = 0  # operators that a backward pass will go through
        for tensor in state:
            self.add_source(tensor)

    def add_source(self, tensor: Tensor) -> int:
        """Take its storage for state or an input, and return the storage's number."""
        self._known.varying.add(address(tensor))
        self._kept.append(tensor.untyped_storage())
        return self._add_storage(tensor, None)

    def is_source(self, tensor: Tensor) -> bool:
        return self.varies(tensor) and address(tensor) not in self._known.made

    def varies(self, tensor: Tensor) -> bool:
        """Whether the state or the inputs reach it."""
        return tensor.layout == torch.strided and bool(tensor.numel()) and address(tensor) in self._known.varying

    def reference(self, tensor: Tensor) -> TensorRef:
        """A complex tensor is given as its real and imaginary parts, along one more axis."""
        with unwatched():
            in_parts = tensor.is_complex() and not tensor.is_conj()
            described = self._described(torch.view_as_real(tensor.detach()) if in_parts else tensor)
        if not isinstance(described, TensorRef):
            raise CannotCompile("it gives a tensor that is sparse, empty or a conjugate view")
        return described

    def __torch_dispatch__(self, func: Operator, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = func.overloadpacket.__name__, kwargs or {}
        resizable = written_by(func, args, kwargs) if name.startswith("resize") or "out" in kwargs else ()
        storages = [tensor.untyped_storage() for tensor in plain_tensors(resizable)] if resizable else []
        starts = [storage.data_ptr() for storage in storages]
        try:
            result = self._dispatch(func, name, args, kwargs)
            if starts != [storage.data_ptr() for storage in storages]:  # and tensors are known by their addresses
                raise CannotCompile("it enlarges a tensor in place")
            return result
        except CannotCompile as refusal:
            self.refusal = self.refusal or refusal  # the model's code may catch it, or wrap it in another
            raise

    def _dispatch(self, func: Operator, name: str, args: Any, kwargs: dict[str, Any]) -> Any:
        if name == "_efficientzerotensor":  # which has no memory
            func, name = torch.ops.aten.zeros.default, "zeros"
        if name == "lift_fresh":
            self._keep(args[0])
        if is_composite(func):  # such as `reshape` or `to`, which only sometimes give a view
            with self:
                return func.decompose(*args, **kwargs)
        if func.namespace == "profiler" or (_is_view(func) and args[0].layout == torch.strided):
            return func(*args, **kwargs)
        if _is_random(func):
            return self._generators.draw(self, func, args, kwargs, made=self._keep)

        tensors, written = plain_tensors((*args, *kwargs.values())), written_by(func, args, kwargs)
        changed = plain_tensors(written)
        if any(
            address(change) not in self._known.made and address(change) not in self._known.varying for change in changed
        ):
            raise CannotCompile("it changes a tensor that is no part of the model")
        if name in _NEED_ONLY_A_SHAPE or not any(address(tensor) in self._known.varying for tensor in tensors):
            return self._constant(func(*args, **kwargs), name, written)
        if name in _READS:
            with self:
                return self._read(func, name, args, kwargs)
        for target in changed:
            self.before_write(target)
        definition = definition_of(func, name)
        if definition and not reaches_beyond(func) and not all(map(_is_ordinary, (*args, *kwargs.values()))):
            definition = None
        if definition and func not in self._decomposing:
            return self._decompose(definition, func, args, kwargs, written)
        return self._list(func, args, kwargs, written)

    def _constant(self, result: Any, name: str, written: list[Tensor]) -> Any:
        for tensor in plain_tensors([result]):
            self._keep(tensor)
        if name in _UNINITIALISED:
            result.zero_()  # or two recordings would differ
        for tensor in plain_tensors(written):
            self._known.numbers.pop(address(tensor), None)  # its next use is another constant
        return result

    def _list(self, func: Operator, args: Any, kwargs: dict[str, Any], written: list[Tensor]) -> Any:
        if any(target.layout != torch.strided for target in written):
            raise CannotCompile("it changes a sparse tensor in place")
        if self.most_operators is not None:
            self._check_length(args, self.most_operators)
        arguments, keywords = self._described(args), self._described(tuple(kwargs.items())) if kwargs else ()
        returned = func(*args, **kwargs)
        results, changed = results_of(returned, written), plain_tensors(written)
        made = len(results) - len(changed)
        # A result in the memory of an argument, as the values of a sparse tensor are, is only a view.
        views = [
            n
            for n, tensor in enumerate(results[:made])
            if tensor is not None and address(tensor) in self._known.numbers
        ]
        if not views or len(views) < len(results):
            references = tuple(None if n in views else self._result(tensor) for n, tensor in enumerate(results))
            self.written.update(storages_in(references[made:]))
            self.operations.append(Operation(func.overloadpacket.__name__, func, arguments, keywords, references))
        return returned

    def _check_length(self, args: Any, most: int) -> None:
        """A backward pass is at least about as long as its forward pass, so a long one need not be waited for."""
        self._differentiated += torch.is_grad_enabled() and any(getattr(arg, "requires_grad", False) for arg in args)
        if max(len(self.operations), 2 * self._differentiated) >= most:
            raise TooLong("it has too many operators and too few steps to gain from compiling")

    def _result(self, tensor: Tensor | None) -> TensorRef | None:
        if tensor is None:
            return None
        if address(tensor) not in self._known.numbers:
            self._watch(tensor)
            self._add_storage(tensor, None)
        self._known.varying.add(address(tensor))
        return self._described(tensor)

    def _decompose(
        self, definition: Callable[..., Any], func: Operator, args: Any, kwargs: dict[str, Any], written: list[Tensor]
    ) -> Any:
        """List the operators that this one is defined by, but go on with its own kernel's result."""
        self._decomposing.append(func)
        try:
            with self:
                defined = definition(*args, **kwargs)
        finally:
            self._decomposing.pop()
        if defined is NotImplemented:
            return self._list(func, args, kwargs, written)
        if self._decomposing or written:
            return defined
        result = func(*args, **kwargs)
        for own, part in zip(_flat(result), _flat(defined), strict=True):
            if isinstance(own, Tensor) and own.numel() and address(own) not in self._known.varying:
                arguments = (self._described(part),)
                self.operations.append(
                    Operation("clone", _CLONE, arguments, (), (self._result(*plain_tensors([own])),))
                )
        return result

    def _read(self, func: Operator, name: str, args: Any, kwargs: dict[str, Any]) -> Any:
        value = args[0]
        if name == "equal" and value.shape != args[1].shape:
            return False
        if name in ("equal", "allclose"):
            value = (torch.eq if name == "equal" else torch.isclose)(*args, **kwargs).all()
        value = value != 0 if name == "is_nonzero" else value
        self.on_read(value)
        with unwatched():
            return value.item()

    def _described(self, value: Any) -> Any:
        if not isinstance(value, Tensor):
            return tuple(map(self._described, value)) if isinstance(value, (tuple, list)) else value
        if made := composite(value):
            return Composite(made.build, self._described(made.parts))
        number = self._known.numbers.get(address(value))
        if number is None:
            self._kept.append(value.untyped_storage())
            number = self._add_storage(value, whole_storage(value))
        dtype = self.storages[number].dtype
        if dtype not in _DTYPES:
            raise CannotCompile(f"the compiler does not cover {str(dtype).removeprefix('torch.')} tensors")
        if value.dtype.itemsize != dtype.itemsize:
            raise CannotCompile("it reads a tensor's bits as a type of another size")
        place = TensorRef(number, int(value.storage_offset()), tuple(value.shape), value.stride())
        return place if value.dtype == dtype else Composite(Tensor.view, (place, value.dtype))

    def _add_storage(self, tensor: Tensor, contents: Tensor | None) -> int:
        constant = None if contents is None else contents.view(torch.uint8).numpy().tobytes()
        dtype = tensor.dtype.to_real()  # a complex number is two real ones
        size = tensor.untyped_storage().nbytes() // dtype.itemsize
        self._known.numbers[address(tensor)] = len(self.storages)
        self.storages.append(Storage(dtype, size, constant))
        return len(self.storages) - 1

    def _keep(self, tensor: Tensor) -> None:
        self._kept.append(tensor.untyped_storage())
        self._watch(tensor)

    def _watch(self, tensor: Tensor) -> None:
        """Results are not kept: the gradient of each of a long loop's slices is as large as the whole."""
        storage = tensor.untyped_storage()
        known, start = self._known, storage.data_ptr()
        if start not in known.made:
            known.made[start] = storage.nbytes()
            known.bytes += storage.nbytes()
            self._watchers.append(weakref.ref(storage, partial(known.forget, start)))
        if known.bytes > _MOST_BYTES:
            raise CannotCompile("a step is too large to gain from compiling")


@cache
def _is_view(operator: Operator) -> bool:
    return operator.is_view or operator.overloadpacket.__name__ in _VIEWS or torch.Tag.inplace_view in operator.tags


@cache
def _is_random(operator: Operator) -> bool:
    is_attention = operator.overloadpacket.__name__.endswith("attention_for_cpu")  # which refuses dropout
    return torch.Tag.nondeterministic_seeded in operator.tags and not is_attention


def _flat(result: Any) -> Sequence[Any]:
    return result if isinstance(result, tuple | list) else [result]


def _is_ordinary(value: Any) -> bool:
    """Whether lowerings can compute with it. If not, one call of PyTorch is better than several."""
    return not isinstance(value, Tensor) or (value.dtype in COMPUTED and not composite(value))
