"""Put back what a snapshot found, after code has changed it."""

from typing import Any

from nofluke.compiler.state.slots import contents, put_back
from nofluke.compiler.state.snapshot import Snapshot
from nofluke.compiler.state.summaries import checksum


class Checkpoint:
    """Of the Python values, and of what each tensor refers to. The values within tensors are saved by `keep`."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.holders = [(holder, contents(holder)) for holder in snapshot.holders]
        self._arrays = [(array, array.copy()) for array in snapshot.arrays if array.flags.writeable]
        tensors = [found.value for found in snapshot.tensors if not type(found.value).__name__.startswith("Uninit")]
        self._tensors = [(tensor, tensor.data, tensor.requires_grad, _gradient(tensor)) for tensor in tensors]
        self._storages: dict[int, tuple[Any, Any]] = {}

    def keep(self, tensor: Any) -> None:
        """Call it before the tensor's values change."""
        storage = tensor.untyped_storage()
        if storage.data_ptr() not in self._storages:
            self._storages[storage.data_ptr()] = storage, storage.clone()

    def restore(self) -> None:
        self.restore_python()
        for array, saved in self._arrays:
            if checksum(array) != checksum(saved):
                array[...] = saved
        for storage, saved in self._storages.values():
            storage.copy_(saved)
        for tensor, data, required_grad, gradient in self._tensors:
            if tensor.grad_fn is not None and not required_grad:
                tensor.detach_()  # a buffer that was changed in place has joined the step's graph
            if tensor.is_leaf:
                tensor.data = data
                tensor.requires_grad, tensor.grad = required_grad, gradient

    def restore_python(self) -> None:
        for holder, saved in self.holders:
            put_back(holder, saved)


def _gradient(tensor: Any) -> Any:
    return tensor.grad if tensor.is_leaf else None
