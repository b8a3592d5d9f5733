"""Record one call, and refuse it if its Python did anything that a replay would skip."""

import random
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from nofluke.compiler.errors import CannotCompile
from nofluke.compiler.internals import distributions_validate
from nofluke.compiler.record.recorder import Recorder, reading
from nofluke.compiler.record.snapshot import Snapshot, address
from nofluke.compiler.trace import Trace, storages_in

# `torch.tensor([x, y])` and indexing by a list of tensors use the conversions.
_READING_METHODS = ("numpy", "tolist", "__dlpack__", "data_ptr", "__float__", "__int__", "__index__", "__bool__")


@dataclass(frozen=True)
class Recording:
    """A trace, and the values that PyTorch computed. The state is the random key, then the snapshot's storages."""

    trace: Trace
    snapshot: Snapshot
    assumed: dict[int, Tensor]  # state that Python read, and that the trace therefore takes as given
    inputs: Sequence[Tensor]
    outputs: list[Tensor]
    state_before: list[Tensor]
    state_after: list[Tensor]
    changed: set[int]  # the parts of the state that it writes

    def applies_to(self, other: Snapshot) -> bool:
        """Whether the same call on another model is sure to run the same operators."""
        return other.values == self.snapshot.values and all(
            torch.equal(other.storages[number - 1], value) for number, value in self.assumed.items()
        )


def record(
    function: Callable[..., Sequence[Tensor]],
    inputs: Sequence[Tensor],
    root: object,
    key: Tensor,
    seed_states: Sequence[Tensor] = (),
) -> Recording:
    """Call `function(*inputs)`, which may change any tensor that can be reached from `root`.

    `key` is the state of the random operators. Keras seeds a new generator for each draw from one of
    `seed_states`; reading those is allowed, and the draws come from `key` instead.
    """
    before, generators = Snapshot(root), _generator_states()
    state = [key, *before.storages]
    state_before = [each.clone() for each in state]
    inputs = [each.clone(memory_format=torch.contiguous_format) for each in inputs]
    given = [each.clone() for each in inputs]
    recorder = Recorder(state, inputs, key)
    homes = [each.detach() for each in before.tensors]
    seeds = {recorder.reference(each).storage for each in seed_states}
    try:
        with _simple_kernels(), _watching_reads(recorder), recorder:
            outputs = [each.detach() for each in function(*inputs)]
    finally:
        if recorder.refusal:
            raise recorder.refusal
    recorder.draws.finish()

    after = Snapshot(root)
    if (attribute := before.difference(after)) is not None:
        raise CannotCompile(f"it changes `{attribute}`, a Python value")
    for library, was in generators.items():
        if _generator_states()[library] != was:
            raise CannotCompile(f"it uses the random state of `{library}`")
    assignments = tuple(
        (recorder.reference(home), recorder.reference(now.detach()))
        for home, now in zip(homes, after.tensors, strict=True)
        if address(home) != address(now)
    )
    input_refs, output_refs = tuple(map(recorder.reference, inputs)), tuple(map(recorder.reference, outputs))
    trace = Trace(
        tuple(recorder.storages), len(state), input_refs, tuple(recorder.operations), assignments, output_refs
    )

    changed = {home.storage for home, _ in assignments} | (recorder.written & set(range(len(state))))
    sources = _sources(trace, recorder.read)
    if (sources - seeds) & (changed | {each.storage for each in input_refs}):
        raise CannotCompile("its Python reads a value that changes from step to step, as a branch on data does")
    if recorder.used_own_generator and not sources & seeds:
        raise CannotCompile("it draws from a `torch.Generator` of its own")
    assumed = {number: state_before[number] for number in sources - seeds if number < len(state)}
    state_after = [each.clone() for each in (key, *after.storages)]
    outputs = [each.clone() for each in outputs]
    return Recording(trace, before, assumed, given, outputs, state_before, state_after, changed)


def _sources(trace: Trace, storages: set[int]) -> set[int]:
    """Every storage that those were computed from."""
    found = set(storages)
    for operation in reversed(trace.operations) if found else ():
        if found.intersection(storages_in(operation.results)):
            found.update(storages_in((operation.arguments, operation.keywords)))
    return found


@contextmanager
def _watching_reads(recorder: Recorder) -> Iterator[None]:
    readers: list[tuple[Any, str, int]] = [(Tensor, name, 0) for name in _READING_METHODS]
    with ExitStack() as patches:
        for owner, name, position in (*readers, (Tensor, "tensor_split", 1), (torch, "tensor_split", 1)):
            patches.enter_context(patch.object(owner, name, reading(getattr(owner, name), position, recorder)))
        patches.enter_context(patch.object(torch.nn.functional, "one_hot", _one_hot))
        yield


def _one_hot(tensor: Tensor, num_classes: int = -1) -> Tensor:
    """PyTorch's own reads the values, to check their range. A compiled scatter checks that by itself."""
    count = num_classes if num_classes > 0 else int(tensor.max()) + 1
    return tensor.new_zeros(*tensor.shape, count).scatter(-1, tensor.unsqueeze(-1), 1)


def _generator_states() -> dict[str, Any]:
    numpy_state: Any = np.random.get_state()
    return {
        "random": random.getstate(),
        "numpy.random": (numpy_state[1].tobytes(), *numpy_state[2:]),
    }


@contextmanager
def _simple_kernels() -> Iterator[None]:
    """Attention and recurrent layers then run as the operators that they are made of."""
    mkldnn, fast_path = torch.backends.mkldnn.enabled, torch.backends.mha.get_fastpath_enabled()
    validating = distributions_validate()
    torch.backends.mkldnn.enabled = False  # type: ignore[assignment]
    torch.backends.mha.set_fastpath_enabled(False)
    torch.distributions.Distribution.set_default_validate_args(False)  # which would read every argument
    try:
        compiles = "torch._dynamo" in sys.modules  # or else no model has been through `torch.compile`
        with sdpa_kernel(SDPBackend.MATH), torch.compiler.set_stance("force_eager") if compiles else nullcontext():
            yield
    finally:
        torch.backends.mkldnn.enabled = mkldnn
        torch.backends.mha.set_fastpath_enabled(fast_path)
        torch.distributions.Distribution.set_default_validate_args(validating)
