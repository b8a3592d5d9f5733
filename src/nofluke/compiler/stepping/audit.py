"""Has PyTorch retake a real step, and compares it with the compiled one. Neither leaves a trace."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import numpy as np
import torch
from torch import Tensor

from nofluke.compiler.errors import CannotCompile
from nofluke.compiler.internals import DispatchMode, makes_a_tensor, unwatched
from nofluke.compiler.machine import Array, Operands, Outcome, State
from nofluke.compiler.record.call import ARGUMENT, NUMBER, Call, Source, generators_in
from nofluke.compiler.record.changes import undone_flags
from nofluke.compiler.record.forms import Branch, Leaf, as_tensor, items_in
from nofluke.compiler.record.generators import Drawing, Generators
from nofluke.compiler.record.sandbox import Sandbox, simple_kernels
from nofluke.compiler.record.verdicts import Recording
from nofluke.compiler.state.branches import parts_of
from nofluke.compiler.state.differences import first_difference
from nofluke.compiler.state.tensors import copy_with_storage, is_dense, whole_storage

_SHARE_OF_CHANGE = 3e-4  # of the largest change in an array
_ROUNDINGS = 4  # of each value, and of a change that passes through a type with fewer digits
_SHAKES = 8  # retakes from slightly different values, which show how much of a difference is rounding


@np.errstate(all="ignore")
def agrees(call: Call, recording: Recording, state: State, run: Callable[[Operands], Outcome]) -> bool | None:
    """None if a guard fails. `state` is prepared for the step."""
    keys, changed = call.next_keys(), _changed(recording)
    inputs = [as_tensor(call.leaves[index]) if kind == ARGUMENT else keys[index] for kind, index in recording.inputs]
    copies = State([copy_with_storage(own) if n in changed else own for n, own in enumerate(state.tensors)])
    outputs = run(Operands(copies, inputs)).outputs
    if outputs is None:
        return None
    found = [*(torch.from_numpy(np.array(log[0])) for log in outputs), *map(copies.storage, changed)]
    before = [*[None] * len(outputs), *(state.storage(n) if n in recording.written else None for n in changed)]
    try:
        expected = _retaken(call, recording, keys)
        share = _share_of_change(recording)
        excesses = [_excess(*arrays, share) for arrays in zip(found, expected, before, strict=True)]
        for shake in range(1, _SHAKES + 1):
            if not any(excesses):
                break
            shaken = _retaken(call, recording, keys, shake)
            arrays = zip(excesses, shaken, expected, before, strict=True)
            excesses = [own[0] if own[0] and not _is_rounding(*own) else 0 for own in arrays]
    except Exception:  # the step did what it did not do when it was recorded
        return False
    return not any(excesses)


def _share_of_change(recording: Recording) -> float:
    """The last bit of a float32 may decide that of a bfloat16, too rarely for a few shakes to show it."""
    dtypes = {storage.dtype for storage in recording.trace.storages if storage.dtype.is_floating_point}
    return max([_SHARE_OF_CHANGE, *(_ROUNDINGS * torch.finfo(dtype).eps for dtype in dtypes)])


def _changed(recording: Recording) -> list[int]:
    numbers = [recording.state.index(Source(NUMBER, index)) for index, _ in recording.changes.numbers]
    return [*recording.written, *(recording.state.index(fresh.home) for fresh in recording.changes.fresh), *numbers]


def _retaken(call: Call, recording: Recording, keys: list[Tensor], shake: int = 0) -> list[Tensor]:
    """The outputs, and then the state that changes."""
    written = [call.tensors.values[recording.state[n].number] for n in recording.written]
    leaves = [own.clone() if type(own) is Tensor else own for own in call.leaves]
    with ExitStack() as stack:
        sandbox, modes = stack.enter_context(Sandbox(call.snapshot)), list[Any]()
        for tensor in written:
            sandbox.checkpoint.keep(tensor)
        if shake:
            _shake([*map(whole_storage, written), *(own for own in leaves if type(own) is Tensor)], shake)
        generators = Generators(generators_in(call.snapshot)[1:], keys.__getitem__)
        stack.callback(generators.restore)
        if any(kind != ARGUMENT for kind, _ in recording.inputs):
            modes = [simple_kernels(), Drawing(generators)]
        modes += [_Rounding(shake)] if shake > _SHAKES // 2 else []
        args, kwargs = call.arguments(leaves)
        returned = sandbox.run(lambda: call.function(*args, **kwargs), *modes)

        undone_flags(sandbox.checkpoint)
        for place, value in recording.changes.switches:
            call.tensors.values[place].requires_grad = not value
        after, tensors = call.looked_at_again()
        if name := first_difference(call.snapshot, after):
            raise CannotCompile(f"it changes `{name}`")
        results = recording.results
        arrays = _leaves(results.returned, returned)
        for (_, form), (_, item) in zip(results.appended, sandbox.appended, strict=True):
            arrays += _leaves(form, item)
        for index, form in results.gradients:
            arrays += _leaves(form, leaves[index].grad)
        arrays += map(whole_storage, written)
        arrays += [_in_layout(tensors.values, fresh) for fresh in recording.changes.fresh]
        arrays += [[after.numbers[index].value] for index, _ in recording.changes.numbers]
        return [own.detach().clone() if isinstance(own, Tensor) else as_tensor(own) for own in arrays]


def _leaves(form: Any, value: Any) -> list[Any]:
    if type(form) is Branch:
        items = parts_of(value)[1]
        return [leaf for pair in zip(form.items, items, strict=True) for leaf in _leaves(*pair)]
    if type(form) is not Leaf and repr(form.value) != repr(value):
        raise CannotCompile("it returns another constant")
    return items_in(value) if type(form) is Leaf else []


def _in_layout(values: list[Any], fresh: Any) -> Tensor:
    """PyTorch's usual kernels may lay a result out otherwise."""
    if fresh.is_whole:
        ((place, layout),) = fresh.layouts.items()
        return whole_storage(torch.empty_strided(layout.shape, layout.strides, dtype=fresh.dtype).copy_(values[place]))
    return whole_storage(values[next(iter(fresh.layouts))])


def _shake(tensors: list[Tensor], seed: int) -> None:
    """Whole numbers stay, since what is computed from them has to be exact."""
    generator = torch.Generator().manual_seed(seed)
    for tensor in tensors:
        if tensor.is_floating_point():
            noise = torch.randn(tensor.shape, generator=generator) * (4 * torch.finfo(tensor.dtype).eps)
            tensor += tensor * noise * (tensor != tensor.round())


class _Rounding(DispatchMode):
    """Gives each operator's result an error such as its own rounding might.

    Shaking the weights does not show this where a sum swallows small terms, as in a softmax that is nearly certain.
    """

    def __init__(self, shake: int) -> None:
        super().__init__()
        self._generator = torch.Generator().manual_seed(shake)
        self._side = (-1) ** shake
        self._roundings = 3 ** (shake - _SHAKES // 2 - 1)  # ever more, since a long sum rounds many times

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        for tensor in (result if type(result) is tuple else [result]) if makes_a_tensor(func) else ():
            if type(tensor) is Tensor and is_dense(tensor) and tensor.is_floating_point():
                with unwatched():
                    size = tensor.abs().nan_to_num(0, 0).max().clamp(max=1) * torch.finfo(tensor.dtype).eps
                    error = torch.rand(tensor.shape, generator=self._generator) * size * self._roundings
                    if func is torch.ops.aten._log_softmax.default:  # whose zeros come from rounding
                        tensor += error * self._side
                    else:
                        tensor += error * tensor.sign() * (tensor != tensor.round())
        return result


def _is_rounding(excess: float, shaken: Tensor, expected: Tensor, before: Tensor | None) -> bool:
    """It is if the shake moves the array about as far, or moves it by much of its whole change.

    The gradient of a bias before a batch norm is such an array: it is nothing but rounding.
    """
    change = _distance(expected, torch.zeros_like(expected) if before is None else before)
    noise, size = (own.max(where=np.isfinite(own), initial=0) for own in (_distance(shaken, expected), change))
    return bool(excess <= 4 * noise or noise > size / 4)


def _array(tensor: Tensor) -> Array:
    tensor = torch.view_as_real(tensor) if tensor.is_complex() else tensor
    return tensor.double().numpy().reshape(-1)


def _distance(first: Tensor, second: Tensor) -> Array:
    """Infinite where only one of them is finite."""
    ours, theirs = _array(first), _array(second)
    is_finite = np.isfinite(ours)
    return np.where(is_finite != np.isfinite(theirs), np.inf, np.where(is_finite, abs(ours - theirs), 0))


def _excess(found: Tensor, expected: Tensor, before: Tensor | None, share: float) -> float:
    """By how much the worst value is further off than its array's tolerance."""
    distance = _distance(found, expected)
    if not distance.any() or not (expected.is_floating_point() or expected.is_complex()):
        return float(distance.max())
    values, precision = _array(expected), torch.finfo(expected.dtype)
    change = abs(values if before is None else values - _array(before))
    allowed = share * change.max(where=np.isfinite(change), initial=0) + 1e3 * precision.tiny
    rounding = np.where(np.isfinite(values), _ROUNDINGS * precision.eps * abs(values), 0)
    return float((distance - allowed - rounding).max(initial=0))
