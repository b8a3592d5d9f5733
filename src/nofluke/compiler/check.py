"""Compare a compiled call with what PyTorch computed while it was recorded."""

from collections.abc import Sequence

import numpy as np

from nofluke.compiler.machine import Array, Machine
from nofluke.compiler.program import program_of
from nofluke.compiler.record.recording import Recording

_TOLERANCE = 1e-3  # of an array's norm; rounding is a thousand times smaller, and a wrong formula larger
_NOISE = 1e-5  # of the largest norm, which is what rounding leaves of a gradient that is really zero


def agrees(recording: Recording, machine: Machine, slack: float = 0.0) -> bool:
    """Run the call on a machine that holds the state from before it, as one replicate.

    Each value of the state may also be off by `slack`, since Adam takes a whole step along mere rounding noise.
    """
    runner = machine.bind(program_of(recording.trace))
    for number, each in enumerate(recording.inputs):
        runner.feed(number, [each.numpy()])
    outcome = runner.run([np.arange(len(each))[None, None] for each in recording.inputs], len(recording.outputs))
    found, expected = [each[0, 0] for each in outcome.outputs], [each.numpy() for each in recording.outputs]
    if outcome.faulted[0] or not are_close(found, expected):
        return False
    state = machine.state(0)
    return all(are_close([state[n].numpy()], [recording.state_after[n].numpy()], slack) for n in recording.changed)


def are_close(found: Sequence[Array], expected: Sequence[Array], slack: float = 0.0) -> bool:
    norms = [
        _norm(np.nan_to_num(each, posinf=0, neginf=0) if not np.isfinite(each).all() else each) for each in expected
    ]
    for ours, theirs, norm in zip(found, expected, norms, strict=True):
        differing = (ours != theirs) & ~(np.isnan(ours) & np.isnan(theirs))
        if differing.any():
            allowed = _TOLERANCE * norm + _NOISE * max(norms) + slack * theirs.size**0.5
            if theirs.dtype.kind != "f" or not _norm(ours[differing] - theirs[differing]) <= allowed:
                return False
    return True


def _norm(values: Array) -> float:
    return float(np.square(values, dtype=np.float64).sum()) ** 0.5
