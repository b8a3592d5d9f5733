"""Record a replicate's steps on a spare copy of its model, and check each against PyTorch's own result."""

from collections.abc import Callable, Sequence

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
from nofluke.training.batches import Batch, Epoch, real_dtype
from nofluke.training.trainable import Trainable

_RATE = 1e-4  # the rate is an input of the step, so any will do, and a small one cannot diverge
_DISAGREES = "a compiled step did not give PyTorch's result"


def make_machine(states: Sequence[Sequence[Tensor]], program: Program, device: str, group: int) -> Machine:
    """With the lanes that `group` replicates need, so that a check runs the very kernels that will train them."""
    return NativeMachine(states, lanes_for(program, group)) if device == "cpu" else ReplayMachine(states, device)


class Rehearsal:
    """With `warm_up`, a first step has been taken by the plain loop, in which a model may set itself up."""

    def __init__(self, spare: Trainable, rows: Batch, epoch: Epoch, warm_up: bool, group: int) -> None:
        self.spare, self.warm_up, self._group = spare, warm_up, group
        self._key = torch.tensor([1, 2], dtype=torch.int32)
        size, last = epoch.batch_size, epoch.rows % epoch.batch_size
        if warm_up:
            spare.step(rows.take(slice(size)), _RATE)
        self.main = self._record_step(rows.take(slice(size)))
        self.program = program_of(self.main.trace)
        again = self._record_step(rows.take(torch.arange(rows.rows).flip(0)[:size]))
        if again.trace != self.main.trace:
            raise CannotCompile("two of its steps ran different operators")
        # One agreement is enough, since rounding now and then puts a value on the other side of a ReLU's kink.
        if not (self._agrees(self.main) or self._agrees(again)):
            raise CannotCompile(_DISAGREES)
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
        """The model that the spare was a copy of may still differ in names, but not in its tensors."""
        own, other = self.main.snapshot, snapshot
        assumed = [each for recording in self.steps.values() for each in recording.assumed.items()]
        if own.layouts != other.layouts or not all(torch.equal(other.storages[n - 1], was) for n, was in assumed):
            raise CannotCompile("two models that were built from the same seed differ")
        if any(address(own.storages[n - 1]) == address(other.storages[n - 1]) for n in self.changed if n):
            raise CannotCompile("it changes a tensor that all replicates share")

    def evaluation(self, state: Sequence[Tensor], rows: Batch, probabilities: bool) -> Recording:
        """Record the model's outputs for some rows, given a replicate's state."""
        model = self.spare.model
        if any(type(each).train is not nn.Module.train for each in model.modules()):
            raise CannotCompile("it has a `train` method of its own")
        before = Snapshot(self.spare)
        if before.difference(self.main.snapshot) is not None:
            raise CannotCompile("it changes when it predicts")
        for storage, values in zip(before.storages, state[1:], strict=True):
            storage.copy_(values)
        compute = self.spare.predictions if probabilities else self.spare.outputs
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
        def step(rate: Tensor, *tensors: Tensor) -> list[Tensor]:
            loss = self.spare.step(batch.with_tensors(tensors), rate[0])
            return [loss, *(each.grad for each in self.spare.parameters() if each.grad is not None)]

        return self._record(step, [torch.tensor([_RATE], dtype=real_dtype(self.spare.training)), *batch.tensors()])

    def _record(self, function: Callable[..., Sequence[Tensor]], inputs: Sequence[Tensor]) -> Recording:
        return record(function, inputs, self.spare, self._key, self.spare.seed_states)

    def _agrees(self, recording: Recording) -> bool:
        machine = make_machine([recording.state_before], self.program, self.spare.training.device, self._group)
        return agrees(recording, machine, slack=3 * _RATE)
