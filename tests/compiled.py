"""Run a function through the compiler, and compare it with PyTorch."""

import numpy as np
import torch
from torch.testing import assert_close

from nofluke.compiler.native.machine import NativeMachine
from nofluke.compiler.program import program_of
from nofluke.compiler.record.recording import record
from nofluke.compiler.replay import ReplayMachine

MACHINES = {
    "lanes": lambda states: NativeMachine(states, lanes=4),
    "wide": lambda states: NativeMachine(states, lanes=1),
    "replay": lambda states: ReplayMachine(states, "cuda" if torch.cuda.is_available() else "cpu"),
}


def recorded(function, inputs, root=None, key=1):
    return record(function, inputs, root, torch.tensor([key, 2], dtype=torch.int32))


def run(recording, machine, inputs=None):
    """One step of two replicates, of which the second has the recording's inputs. Returns its outcome and state."""
    machine = machine([recording.state_before] * 2)
    runner = machine.bind(program_of(recording.trace))
    for number, each in enumerate(inputs or recording.inputs):
        runner.feed(number, [each.flip(0).numpy(), each.numpy()])
    outcome = runner.run(
        [np.tile(np.arange(len(each)), (2, 1, 1)) for each in recording.inputs], len(recording.outputs)
    )
    return [torch.tensor(each[1, 0]) for each in outcome.outputs], outcome.faulted[1], machine.state(1)


def with_gradients(function, parameters=()):
    """The function's outputs, and the gradients of a fixed mixture of them."""

    def both(*inputs):
        leaves = [each.detach().requires_grad_(each.is_floating_point()) for each in inputs]
        outputs = function(*leaves)
        outputs = list(outputs) if isinstance(outputs, tuple | list) else [outputs]
        terms = [
            (each * torch.arange(each.numel()).to(each.dtype).cos().view(each.shape)).sum()
            for each in outputs
            if each.requires_grad
        ]
        wanted = [each for each in (*leaves, *parameters) if each.requires_grad]
        return outputs + list(torch.autograd.grad(sum(terms), wanted, materialize_grads=True) if terms else [])

    return both


def assert_compiles_right(function, inputs, root=None, tolerance=2e-5, machines=MACHINES):
    """Forward and backward, and any change of state, in each layout."""
    parameters = list(root.parameters()) if isinstance(root, torch.nn.Module) else []
    # The program comes from other inputs and draws, so a value that was taken for a constant shows.
    other = recorded(with_gradients(function, parameters), [each.roll(1) for each in inputs], root, key=7)
    recording = recorded(with_gradients(function, parameters), inputs, root)
    assert recording.trace == other.trace
    expected = recording.outputs + recording.state_after
    real = [each.nan_to_num(0, 0, 0).abs().max().item() for each in expected if each.is_floating_point()]
    for name in machines:
        outputs, faulted, state = run(recording, MACHINES[name])
        assert not faulted
        for found, wanted in zip(outputs + state, expected, strict=True):
            bounds = {"rtol": tolerance, "atol": tolerance * max(real)} if wanted.is_floating_point() else {}
            assert_close(found, wanted, equal_nan=True, msg=lambda text, name=name: f"{name}: {text}", **bounds)
    return recording
