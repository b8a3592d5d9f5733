"""The dispatch mode that lists a call's operators while PyTorch's own kernels compute them."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from nofluke.compiler.errors import CannotCompile
from nofluke.compiler.internals import DispatchMode, Operator, decomposition, is_composite, written_positions
from nofluke.compiler.lower.operators import lowering_of
from nofluke.compiler.record.draws import DISTRIBUTIONS, Draws
from nofluke.compiler.record.orderings import ORDERINGS
from nofluke.compiler.record.snapshot import address, whole_storage
from nofluke.compiler.trace import Operation, Storage, TensorRef, storages_in

_DTYPES = {torch.float32, torch.float64, torch.int32, torch.int64, torch.bool}
_MOST_BYTES = 2**29  # of all the tensors of one call, which recording keeps alive

_VIEWS = {"_unsafe_view", "unsafe_split", "unsafe_split_with_sizes", "_reshape_alias"}
_UNINITIALISED = {"empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided", "empty_permuted"}
_NEED_ONLY_A_SHAPE = _UNINITIALISED | {"zeros_like", "ones_like", "full_like", "new_zeros", "new_ones", "new_full"}
_NEED_ONLY_A_SHAPE |= {"is_same_size", "_has_compatible_shallow_copy_type", "_has_same_storage_numel"}
_READS = {"_local_scalar_dense", "equal", "allclose", "is_nonzero"}
_SHAPED_BY_DATA = {"nonzero", "masked_select", "_unique2", "unique_dim", "unique_consecutive", "bincount"}


class Recorder(DispatchMode):
    """An operator is listed only if the state or the inputs reach it. What the others give is a constant."""

    def __init__(self, state: Sequence[Tensor], inputs: Sequence[Tensor], key: Tensor) -> None:
        super().__init__()
        self.storages: list[Storage] = []
        self.operations: list[Operation] = []
        self.read: set[int] = set()  # storages whose values reached Python
        self.written: set[int] = set()
        self.used_own_generator = False
        self.refusal: CannotCompile | None = None
        self.draws = Draws(key)
        self._numbers: dict[int, int] = {}  # by address, as are the next two
        self._varying: set[int] = set()
        self._made: set[int] = set()
        self._alive: list[object] = []  # so that no address is used twice
        self._bytes = 0
        self._decomposing: list[Operator] = []
        for tensor in (*state, *inputs):
            self._varying.add(address(tensor))
            self._add_storage(tensor, None)

    def reference(self, tensor: Tensor) -> TensorRef:
        number = self._numbers.get(address(tensor))
        if number is None:
            number = self._add_storage(tensor, whole_storage(tensor))
        if tensor.dtype not in _DTYPES:
            raise CannotCompile(f"the compiler does not cover {str(tensor.dtype).removeprefix('torch.')} tensors")
        if tensor.dtype != self.storages[number].dtype or tensor.is_neg():
            raise CannotCompile("it reads a tensor's bits as another type")
        return TensorRef(number, int(tensor.storage_offset()), tuple(tensor.shape), tensor.stride())

    def note_read(self, tensor: Tensor) -> None:
        if address(tensor) in self._varying:
            self.read.add(self._numbers[address(tensor)])

    def __torch_dispatch__(self, func: Operator, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        try:
            return self._dispatch(func, func.overloadpacket.__name__, args, kwargs or {})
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
        if func.namespace == "profiler" or func.is_view or name in _VIEWS or torch.Tag.inplace_view in func.tags:
            return func(*args, **kwargs)
        if torch.Tag.nondeterministic_seeded in func.tags:
            return self._draw(func, name, args, kwargs)

        tensors = list(_tensors((*args, *kwargs.values())))
        written = list(_tensors([*(args[n] for n in written_positions(func)), kwargs.get("out")]))
        if name == "native_batch_norm" and args[5]:  # in training; its schema leaves out the running statistics
            written = list(_tensors(args[3:5]))
        if any(address(each) not in self._made and address(each) not in self._varying for each in written):
            raise CannotCompile("it changes a tensor that is no part of the model")
        if name in _NEED_ONLY_A_SHAPE or not any(address(each) in self._varying for each in tensors):
            return self._constant(func(*args, **kwargs), name, written)
        if name in _READS:
            for each in tensors:
                self.note_read(each)
            return func(*args, **kwargs)
        if name in _SHAPED_BY_DATA:
            raise CannotCompile("a tensor's shape depends on the data")
        if func.namespace == "aten" and lowering_of(name) and "out" not in kwargs:
            return self._list(func, name, args, kwargs, written)
        return self._decompose(func, name, args, kwargs, written)

    def _constant(self, result: Any, name: str, written: list[Tensor]) -> Any:
        for each in _tensors([result]):
            self._keep(each)
        if name in _UNINITIALISED:
            result.zero_()  # or two recordings would differ
        for each in written:
            self._numbers.pop(address(each), None)  # its next use is another constant
        return result

    def _list(self, func: Operator, name: str, args: Any, kwargs: dict[str, Any], written: list[Tensor]) -> Any:
        arguments, keywords = self._described(args), self._described(tuple(kwargs.items()))
        result = func(*args, **kwargs)
        returned = written if name.endswith("_") and written else result
        results = returned if isinstance(returned, tuple | list) else [returned]
        for each in _tensors([*results, *written]):
            if address(each) not in self._numbers:
                self._keep(each)
                self._add_storage(each, None)
            self._varying.add(address(each))
        self.written.update(storages_in(self._described(written)))
        references = tuple(self.reference(each) if each is not None and each.numel() else None for each in results)
        self.operations.append(Operation(name, arguments, keywords, references))
        return result

    def _decompose(self, func: Operator, name: str, args: Any, kwargs: dict[str, Any], written: list[Tensor]) -> Any:
        """List the operators that PyTorch defines this one by, but go on with its own kernel's result."""
        definition = ORDERINGS.get(name) or decomposition(func)
        if definition is None or func in self._decomposing:
            outermost = [*self._decomposing, func][0].overloadpacket.__name__
            raise CannotCompile(f"the compiler does not cover the operator `{outermost}`")
        self._decomposing.append(func)
        with self:
            defined = definition(*args, **kwargs)
        self._decomposing.pop()
        if self._decomposing or written:
            return defined
        result = func(*args, **kwargs)
        for own, part in zip(_flat(result), _flat(defined), strict=True):
            if isinstance(own, Tensor) and own.numel() and address(own) not in self._varying:
                self._list(lambda part, own=own: own, "clone", [part], {}, [])  # type: ignore[arg-type]
        return result

    def _draw(self, func: Operator, name: str, args: Any, kwargs: dict[str, Any]) -> Tensor:
        if name not in DISTRIBUTIONS:
            raise CannotCompile(f"the compiler does not cover the random operator `{name}`")
        self.used_own_generator |= kwargs.get("generator") is not None
        with self.draws.drawing():
            result = args[0]
            if not name.endswith("_"):
                result = func(*args, **kwargs).zero_()  # for its shape and type
                self._keep(result)
            with self:
                return result.copy_(DISTRIBUTIONS[name](self.draws, result, *args))

    def _described(self, value: Any) -> Any:
        if isinstance(value, Tensor):
            return self.reference(value) if value.numel() else None
        return tuple(map(self._described, value)) if isinstance(value, tuple | list) else value

    def _add_storage(self, tensor: Tensor, contents: Tensor | None) -> int:
        constant = None if contents is None else contents.view(torch.uint8).numpy().tobytes()
        size = tensor.untyped_storage().nbytes() // tensor.element_size()
        self._alive.append(tensor.untyped_storage())
        self._numbers[address(tensor)] = len(self.storages)
        self.storages.append(Storage(tensor.dtype, size, constant))
        return len(self.storages) - 1

    def _keep(self, tensor: Tensor) -> None:
        if tensor.layout != torch.strided:
            raise CannotCompile("the compiler does not cover sparse tensors")
        storage = tensor.untyped_storage()
        self._made.add(storage.data_ptr())
        self._alive.append(storage)
        self._bytes += storage.nbytes()
        if self._bytes > _MOST_BYTES:
            raise CannotCompile("a step is too large to gain from compiling")


def reading(function: Callable[..., Any], position: int, recorder: Recorder) -> Callable[..., Any]:
    """Wrap a function that reads the values of one of its arguments without dispatching an operator."""

    def read(*args: Any, **kwargs: Any) -> Any:
        for each in (*args[position : position + 1], *kwargs.values()):
            if isinstance(each, Tensor):
                recorder.note_read(each)
        return function(*args, **kwargs)

    return read


def _flat(result: Any) -> Sequence[Any]:
    return result if isinstance(result, tuple | list) else [result]


def _tensors(values: Sequence[Any]) -> Iterator[Tensor]:
    """Those that hold something."""
    for value in values:
        if isinstance(value, Tensor):
            if value.numel():
                yield value
        elif isinstance(value, tuple | list):
            yield from _tensors(value)
