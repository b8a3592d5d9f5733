"""Run a function through the recorder, the lowering and a machine, and compare it with PyTorch."""

from contextlib import ExitStack
from typing import NamedTuple
from unittest.mock import patch

import torch
from torch.testing import assert_close

from nofluke.compiler.machine import Operands, State, Stretch
from nofluke.compiler.native.machine import NativeMachine
from nofluke.compiler.program import program_of
from nofluke.compiler.record.generators import Generators
from nofluke.compiler.record.guards import Guards, recording_guards
from nofluke.compiler.record.reads import PATCHES
from nofluke.compiler.record.recorder import Recorder
from nofluke.compiler.record.sandbox import simple_kernels
from nofluke.compiler.replay import ReplayMachine
from nofluke.compiler.trace import Trace

MACHINES = {
    "lanes": lambda program: NativeMachine([program], lanes=4),
    "wide": lambda program: NativeMachine([program], lanes=1),
    "replay": lambda program: ReplayMachine([program], 2, "cuda" if torch.cuda.is_available() else "cpu"),
}


class Recording(NamedTuple):
    trace: Trace
    key: torch.Tensor  # of the random numbers, which is the program's first input
    inputs: list
    outputs: list  # as PyTorch computed them
    state_before: list
    state_after: list
    draws: bool


def recorded(function, inputs, root=None, key=1):
    """The state is the parameters and buffers of `root`, which are put back afterwards."""
    state = [tensor.detach() for tensor in (*root.parameters(), *root.buffers())] if root else []
    state_before, key = copies(state), torch.tensor([key, 2], dtype=torch.int32)
    given, keys_used = copies(inputs), []
    generators = Generators([], lambda number: keys_used.append(number) or key)
    recorder = Recorder([*state, key, *given], generators)
    guards, places = Guards(recorder, symbolic=False), tuple(recorder.reference(x) for x in (key, *given))
    with ExitStack() as stack:
        stack.callback(generators.restore)
        stack.callback(recording_guards.reset, recording_guards.set(guards))
        for owner, name, replacement in PATCHES:
            stack.enter_context(patch.object(owner, name, replacement))
        with simple_kernels(), recorder:
            outputs = [plain(output) for output in function(*given)]
    references = tuple(map(recorder.reference, outputs))
    operations, conditions = tuple(recorder.operations), tuple(guards.conditions)
    trace = Trace(tuple(recorder.storages), len(state), places, operations, (), references, conditions)
    state_after = copies(state)
    for tensor, values in zip(state, state_before, strict=True):
        tensor.copy_(values)
    return Recording(trace, key, copies(inputs), copies(outputs), state_before, state_after, bool(keys_used))


def copies(tensors):
    return [tensor.detach().clone(memory_format=torch.contiguous_format) for tensor in tensors]


def plain(tensor):
    """The same values, in a type that NumPy has."""
    tensor = tensor.detach().to_dense().resolve_conj().resolve_neg()
    tensor = torch.view_as_real(tensor) if tensor.is_complex() else tensor
    return tensor.float() if tensor.dtype == torch.bfloat16 and tensor.numel() else tensor


def run(recording, machine, inputs=None):
    """One step beside another replicate. Returns the outputs, or None if PyTorch has to take it, and the state."""
    inputs = copies([recording.key, *(inputs or recording.inputs)])
    rolled = [tensor.roll(1) for tensor in inputs]
    replicates = [Operands(State(copies(recording.state_before)), given) for given in (rolled, inputs)]
    outcome = machine(program_of(recording.trace)).run([Stretch(0, 1)], replicates)[1]
    outputs = None if outcome.outputs is None else [torch.tensor(log[0]) for log in outcome.outputs]
    return outputs, replicates[1].state.tensors


def with_gradients(function, parameters=()):
    """The function's outputs, and the gradients of a fixed mixture of them."""

    def both(*inputs):
        leaves = [x.detach().requires_grad_(x.is_floating_point() or x.is_complex()) for x in inputs]
        outputs = function(*leaves)
        outputs = list(outputs) if isinstance(outputs, tuple | list) else [outputs]
        ends = [output for output in outputs if output.requires_grad]
        weights = [torch.arange(end.numel()).cos().add(0.5).to(end.dtype).view(end.shape) for end in ends]
        wanted = [x for x in (*leaves, *parameters) if x.requires_grad]
        return outputs + list(torch.autograd.grad(ends, wanted, weights, materialize_grads=True) if ends else [])

    return both


def scale_of(tensor):
    return float(tensor.nan_to_num(0, 0, 0).abs().max()) if tensor.is_floating_point() else 0.0


def assert_each_close(found, expected, tolerance, label, noises):
    """Each output has a tolerance of its own, by its largest value and by what rounding does to it in PyTorch."""
    for number, (ours, theirs, noise) in enumerate(zip(found, expected, noises, strict=True)):
        bounds = {"rtol": 0, "atol": tolerance * scale_of(theirs) + noise} if theirs.is_floating_point() else {}
        where = f"{label}, output {number}"
        assert_close(ours, theirs, equal_nan=True, msg=lambda text, where=where: f"{where}: {text}", **bounds)


def rounding_noises(function, inputs, root, expected):
    """How far each output moves with the last bits of inputs and weights. Some gradients are nothing else."""
    generator, noises = torch.Generator().manual_seed(0), [0.0] * len(expected)
    weights = [weight.detach() for weight in root.parameters()] if root else []
    before = copies(weights)
    for _ in range(3):
        for weight in weights:
            weight.copy_(nudged(weight, generator))
        moved = recorded(function, [nudged(x, generator) for x in inputs], root)
        for weight, values in zip(weights, before, strict=True):
            weight.copy_(values)
        pairs = zip([*moved.outputs, *map(plain, moved.state_after)], expected, strict=True)
        noises = [max(noise, scale_of(a.double() - b.double())) for noise, (a, b) in zip(noises, pairs, strict=True)]
    # A larger move is a jump, which a compiled step has to take as PyTorch does.
    return [4 * noise if noise < 1e-4 else 0 for noise in noises]


def nudged(x, generator=None):
    if not x.is_floating_point():
        return x
    return x * (1 + torch.finfo(x.dtype).eps * torch.randint(-3, 4, x.shape, generator=generator).to(x.dtype))


def assert_compiles_right(function, inputs, root=None, tolerance=4e-6, machines=MACHINES):
    """Forward and backward, and any change of state, in each layout."""
    function = with_gradients(function, list(root.parameters()) if root else [])
    # The program comes from other inputs and draws, so a value that was taken for a constant shows.
    other = recorded(function, [x.roll(1) for x in inputs], root, key=7)
    recording = recorded(function, inputs, root)
    assert recording.trace == other.trace
    expected = [*recording.outputs, *map(plain, recording.state_after)]
    noises = rounding_noises(function, inputs, root, expected)
    for name in machines:
        outputs, state = run(recording, MACHINES[name])
        assert outputs is not None, f"{name}: it was left to PyTorch"
        assert_each_close([*outputs, *map(plain, state)], expected, tolerance, name, noises)
    return recording
