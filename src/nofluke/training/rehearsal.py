"""Record a replicate's steps on a spare copy of its model, and check each against PyTorch's own result."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from nofluke.compiler.check import agrees, are_close
from nofluke.compiler.errors import CannotCompile
from nofluke.compiler.machine import Machine
from nofluke.compiler.native.machine import NativeMachine, lanes_for
from nofluke.compiler.program import Program, program_of
from nofluke.compiler.record.recording import Recording, record
from nofluke.compiler.record.snapshot import Snapshot, address
from nofluke.compiler.replay import ReplayMachine
from nofluke.data.seeds import seed_libraries
from nofluke.errors import UserError
from nofluke.training.batches import Batch, Epoch, real_dtype
from nofluke.training.trainable import Rates, TorchTrainable, Trainable

_RATE = 1e-4  # the rate is an input of the step, so any will do, and a small one cannot diverge
_DISAGREES = "a compiled step did not give PyTorch's result"


def make_machine(states: Sequence[Sequence[Tensor]], program: Program, device: str, group: int) -> Machine:
    """With the lanes that `group` replicates need, so that training can reuse the kernels that a check compiled."""
    return NativeMachine(states, lanes_for(program, group)) if device == "cpu" else ReplayMachine(states, device)


@contextmanager
def on_any_doubt() -> Iterator[None]:
    """A real fault in the model will show itself again in the plain loop, at the user's own line."""
    try:
        yield
    except CannotCompile, UserError, MemoryError:
        raise
    except Exception as error:
        raise CannotCompile(f"recording it failed with: {str(error).strip().partition(chr(10))[0][:120]}") from error


def require_same_updates(ordinary: TorchTrainable, recordable: TorchTrainable, rates: list[Rates]) -> None:
    """Check that a user's optimiser steps with its numbers in tensors as it does without. None is its own rate."""
    start = nn.utils.parameters_to_vector(ordinary.parameters()).detach()
    for trainable in (ordinary, recordable):
        seed_libraries(0)
        for own in rates:
            for weight in trainable.parameters():
                weight.grad = torch.randn_like(weight) / 10
            trainable.set_rates(trainable.base_rates if own is None and trainable is recordable else own)
            trainable.update()
    expected, found = (nn.utils.parameters_to_vector(each.parameters()).detach() for each in (ordinary, recordable))
    if not (found - expected).norm() <= 1e-3 * (expected - start).norm() + 1e-7 * start.norm():
        raise CannotCompile("its optimiser takes other steps when its rate and counts are tensors")


class Rehearsal:
    """With `warm_up`, the spare has taken the replicate's first step, in which a model may set itself up."""

    def __init__(self, spare: Trainable, rows: Batch, epoch: Epoch, warm_up: bool, group: int) -> None:
        self.spare, self.warm_up, self._group = spare, warm_up, group
        self._key = torch.tensor([1, 2], dtype=torch.int32)
        self._rates = [_RATE] * len(spare.base_rates)
        self._updated = self._have_gradients() if warm_up else None
        size, last = epoch.batch_size, epoch.rows % epoch.batch_size
        first, second = rows.take(slice(size)), rows.take(torch.arange(rows.rows).flip(0)[:size])
        self.main = self._record_step(first)
        self.program = program_of(self.main.trace)
        again = self._record_step(second)
        if again.trace != self.main.trace:
            raise CannotCompile("two of its steps ran different operators")
        # One agreement is enough, since rounding now and then puts a value on the other side of a ReLU's kink.
        if not (self._agrees(self.main) or self._agrees(again)):
            raise CannotCompile(_DISAGREES)
        if not (self._usual_kernels_agree(self.main, first) or self._usual_kernels_agree(again, second)):
            raise CannotCompile("PyTorch's fused kernels give it other gradients than its simple ones do")
        self.steps = {size: self.main}
        if last:
            self.steps[last] = self._record_step(rows.take(slice(last)))
            if not (self._agrees(self.steps[last]) or self._agrees(self._record_step(rows.take(slice(-last, None))))):
                raise CannotCompile(_DISAGREES)
        self.programs = {rows: program_of(each.trace) for rows, each in self.steps.items()}
        self.changed = {number for each in self.steps.values() for number in each.changed}
        if any(self.changed & each.assumed.keys() for each in self.steps.values()):
            raise CannotCompile("its Python reads a value that changes from step to step")

    def applies_to(self, snapshot: Snapshot) -> bool:
        return all(each.applies_to(snapshot) for each in self.steps.values())

    def require_fit(self, snapshot: Snapshot) -> None:
        """Of the model that the spare is a copy of."""
        own, other = self.main.snapshot, snapshot
        alike = own.layouts == other.layouts if self.spare.has_serial_names else own.values == other.values
        assumed = [each for recording in self.steps.values() for each in recording.assumed.items()]
        if not alike or not all(torch.equal(other.storages[n - 1], was) for n, was in assumed):
            raise CannotCompile(f"`{own.difference(other) or 'a tensor'}` differs between two models from one seed")
        if any(address(own.storages[n - 1]) == address(other.storages[n - 1]) for n in self.changed if n):
            raise CannotCompile("it changes a tensor that all replicates share")

    @on_any_doubt()
    def evaluation(self, state: Sequence[Tensor], rows: Batch, probabilities: bool) -> Recording:
        """Record the model's outputs for some rows, given a replicate's state."""
        model = self.spare.model
        if any(type(each).train is not nn.Module.train for each in model.modules()):
            raise CannotCompile("it has a `train` method of its own")
        self._load(state)
        compute = self.spare.predictions if probabilities else self.spare.logits
        model.eval()
        try:
            with torch.no_grad():
                recording = self._record(lambda *tensors: [compute(rows.with_tensors(tensors))], rows.tensors())
                apart = compute(rows.take(slice(-3, None)))
        finally:
            model.train()
        if recording.changed or self.changed & recording.assumed.keys():
            raise CannotCompile("its predictions draw random numbers, or depend on values that Python reads")
        if not are_close([apart.numpy()], [recording.outputs[0][-3:].numpy()]):
            raise CannotCompile("a row's prediction depends on the other rows")
        if not self._agrees(recording):
            raise CannotCompile(_DISAGREES)
        return recording

    def _record_step(self, batch: Batch) -> Recording:
        inputs = [torch.tensor([self._rates], dtype=real_dtype(self.spare.training)), *batch.tensors()]
        recording = self._record(lambda rates, *tensors: self._step(batch.with_tensors(tensors), rates[0]), inputs)
        self._updated = self._updated or self._have_gradients()
        if self._have_gradients() != self._updated:
            raise CannotCompile("it updates some weights in some steps only")
        return recording

    def _step(self, batch: Batch, rates: Rates) -> list[Tensor]:
        loss = self.spare.step(self.spare.augmented(batch), rates)
        return [loss, *(each.grad for each in self.spare.parameters() if each.grad is not None)]

    def _have_gradients(self) -> list[bool]:
        return [each.grad is not None for each in self.spare.parameters()]

    def _usual_kernels_agree(self, recording: Recording, batch: Batch) -> bool:
        """Take the step again with nothing watching, as the plain loop would. Its random numbers would be others."""
        if 0 in recording.changed:
            return True
        self._load(recording.state_before)
        outputs = self._step(batch.take(torch.arange(batch.rows)), self._rates)
        return are_close([each.numpy() for each in outputs], [each.numpy() for each in recording.outputs])

    def _load(self, state: Sequence[Tensor]) -> None:
        now = Snapshot(self.spare)
        if now.difference(self.main.snapshot) is not None:
            raise CannotCompile("it changes when it predicts")
        for storage, values in zip(now.storages, state[1:], strict=True):
            storage.copy_(values)

    def _record(self, function: Callable[..., Sequence[Tensor]], inputs: Sequence[Tensor]) -> Recording:
        return record(function, inputs, self.spare, self._key, self.spare.seed_states)

    def _agrees(self, recording: Recording) -> bool:
        machine = make_machine([recording.state_before], self.program, self.spare.training.device, self._group)
        return agrees(recording, machine, slack=3 * _RATE)
