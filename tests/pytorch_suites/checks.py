"""Compare one compiled case with PyTorch, on its own values and on hard ones."""

import math

import torch
from compiled import MACHINES, copies, nudged, plain, recorded, run, scale_of

from nofluke.compiler.errors import CannotCompile
from nofluke.compiler.program import program_of
from nofluke.compiler.record.sandbox import simple_kernels

SAME, REFUSED, DIFFERENT, SKIPPED, CRASHED = "same", "refused", "different", "skipped", "crashed"
SHAPED_BY_DATA = "shaped by the data"
ULPS = 64  # of an output's largest value, or for an elementwise operator of each value
NOISE = 8  # times what PyTorch's result moves when its inputs are rounded differently

EXTREMES = [0, 1e-30, 1e-10, 1e-4, 0.5, 1, 1.5, 2, 2.5, 6, 9, 20, 50, 80, 100, 1e4, 1e10, 1e25, math.inf, math.nan]
EXTREMES = torch.tensor([*EXTREMES, *(-value for value in EXTREMES)], dtype=torch.float64)


def ties(x):
    return torch.randint(-4, 5, x.shape) / 2


def one_nan(x):
    return x.flatten().index_fill(0, torch.randint(x.numel(), ()), math.nan).view(x.shape)


def extremes(x):
    return EXTREMES[torch.randint(len(EXTREMES), x.shape)]


def check(case, machine, unfit=()):
    """A verdict, and what went wrong."""
    if (expected := by_pytorch(case, case.inputs)) in (None, []):
        return SKIPPED, ""
    try:
        recording = recorded(case.function, case.inputs, case.module)
        program = program_of(recording.trace)
    except CannotCompile as refusal:
        return SHAPED_BY_DATA if "depends on the data" in str(refusal) else REFUSED, str(refusal)
    built = MACHINES[machine](program)

    def by_compiler(inputs):
        outputs, state = run(recording, lambda _: built, inputs)
        return outputs and [*outputs, *map(plain, state)]

    if (found := by_compiler(case.inputs)) is None:
        return REFUSED, "it was left to PyTorch"
    if recording.draws:
        expected = [*recording.outputs, *map(plain, recording.state_after)]
    if problem := difference(case, case.inputs, found, expected, recording.draws):
        return DIFFERENT, problem
    if recording.draws or not any(x.dtype in (torch.float32, torch.float64) for x in case.inputs):
        return SAME, ""
    for hard in (ties, extremes, extremes) if case.elementwise else (ties, one_nan):
        if hard in unfit:
            continue
        inputs = [hard(x).to(x.dtype) if x.is_floating_point() else x for x in case.inputs]
        if found := by_compiler(inputs):  # or else PyTorch takes that step
            expected = by_pytorch(case, inputs)
            if problem := difference(case, inputs, found, expected) if expected else "PyTorch raises an error":
                return DIFFERENT, f"with {hard.__name__}, {problem}"
    return SAME, ""


def by_pytorch(case, inputs, laid_out=copies, changed=torch.clone):
    """The outputs and the new state, or None if it raises an error. It starts from the `changed` state."""
    state = [tensor.detach() for tensor in (*case.module.parameters(), *case.module.buffers())] if case.module else []
    before = copies(state)
    for tensor in state:
        tensor.copy_(changed(tensor))
    try:
        return copies(map(plain, (*case.function(*laid_out(inputs)), *state)))
    except Exception:
        return None
    finally:
        for tensor, values in zip(state, before, strict=True):
            tensor.copy_(values)


def by_other_kernels(case, inputs):
    """PyTorch's kernels disagree on some NaNs and overflows. Values that lie apart take those without vectors."""
    with simple_kernels():
        return by_pytorch(case, inputs, lambda inputs: [torch.stack([x, x], -1)[..., 0] for x in inputs])


def difference(case, inputs, found, expected, draws=False):
    if [(x.shape, x.dtype) for x in found] != [(x.shape, x.dtype) for x in expected]:
        return "the shapes or types differ"
    for number, (ours, theirs) in enumerate(zip(found, expected, strict=True)):
        wrong = differing(case, ours, theirs)
        if wrong.any() and theirs.is_floating_point() and not draws:
            wrong &= ~((ours.double() - theirs).abs() <= NOISE * rounding_noise(case, inputs, expected, number))
            if others := by_other_kernels(case, inputs):
                wrong &= differing(case, ours, others[number])
        if wrong.any():
            at = [x[wrong][0].item() for x in inputs if x.shape == wrong.shape] if case.elementwise else []
            return f"output {number} is {ours[wrong][0].item()} and not {theirs[wrong][0].item()} {at or ''}"
    return None


def differing(case, ours, theirs):
    wrong = (ours != theirs) & ~(ours.isnan() & theirs.isnan())
    if not theirs.is_floating_point():
        return wrong
    precision = torch.finfo(theirs.dtype)
    scale = theirs.nan_to_num(0, 0, 0).abs() if case.by_value else scale_of(theirs)
    return wrong & ~((ours.double() - theirs).abs() <= ULPS * (precision.eps * scale + precision.tiny))


def rounding_noise(case, inputs, expected, number):
    """How far one output moves when the last bits of the inputs and the weights change. A jump does not count."""
    noise, limit = torch.zeros_like(expected[number]), 1e-3 * max(map(scale_of, (*expected, *inputs)))
    for _ in range(8):
        moved = by_pytorch(case, list(map(nudged, inputs)), changed=nudged)
        if moved and moved[number].shape == noise.shape:
            change = (moved[number] - expected[number]).abs()
            noise = noise.maximum(change.where(change < limit, 0))
    return noise if case.by_value else noise.max()
