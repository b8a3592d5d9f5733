"""What a step's Python learns about values. A compiled step checks that it would learn the same."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor

from nofluke.compiler.internals import unwatched, watched
from nofluke.compiler.record.recorder import Recorder
from nofluke.compiler.trace import TensorRef, sources_of

recording_guards: ContextVar[Guards | None] = ContextVar("recording_guards", default=None)


class Guards:
    def __init__(self, recorder: Recorder, symbolic: bool) -> None:
        """Unless they are `symbolic`, numbers reach Python as they are, each under a guard on its value."""
        self.recorder, self.symbolic = recorder, symbolic
        self.conditions: list[TensorRef] = []
        self.pinned: set[int] = set()  # the storages of which Python needed the exact values
        self.copies: list[tuple[int, int, int]] = []  # in place of a view: the next operation, the copy, the original
        self.seeds: set[int] = set()  # the storages from which a library seeds its own generators
        self._first: dict[Any, Any] = {}
        recorder.on_read = self.pin

    def require(self, condition: Tensor) -> None:
        if self.recorder.varies(condition):
            self.conditions.append(self.recorder.reference(condition.all() if condition.ndim else condition))

    def pin(self, tensor: Tensor) -> None:
        """Python has seen its values. One that is true or false is only a branch."""
        if not self.recorder.varies(tensor):
            return
        with watched():
            self._pin(tensor)

    def _pin(self, tensor: Tensor) -> None:
        if tensor.dtype != torch.bool or tensor.numel() > 1:
            self.pinned.add(self.recorder.reference(tensor.detach()).storage)
        with unwatched():
            seen = tensor.detach().clone(memory_format=torch.contiguous_format)
            has_nan = bool(seen.isnan().any())
        same = tensor.detach() == seen
        self.require(same | (tensor.isnan() & seen.isnan()) if has_nan else same)

    def is_seed(self, tensor: Tensor) -> bool:
        if not self.seeds or tensor.is_floating_point():
            return False
        return bool(sources_of(self.recorder.operations, [self.recorder.reference(tensor).storage]) & self.seeds)

    def merged(self, kind: Any, tensor: Tensor, make: Callable[[], Tensor]) -> Tensor:
        """One tensor for counts that are equal, as an optimiser's are, so that what follows is worked out once."""
        if kind not in self._first:
            self._first[kind] = make()
        else:
            self.require(self._first[kind] == tensor.to(self._first[kind].dtype))
        return self._first[kind]
