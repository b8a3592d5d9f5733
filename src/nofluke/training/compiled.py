"""The same loop, with each epoch of a whole group of replicates run by a compiled program."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from nofluke.compiler.errors import CannotCompile
from nofluke.compiler.machine import Machine, Runner
from nofluke.compiler.program import program_of
from nofluke.compiler.record.recording import Recording
from nofluke.compiler.record.snapshot import Snapshot, address
from nofluke.data.rows import Array
from nofluke.data.seeds import Seeds, preserving_generators, seed_libraries
from nofluke.training.batches import Batch, Epoch, real_dtype
from nofluke.training.loop import Trainer
from nofluke.training.outputs import Outputs
from nofluke.training.rehearsal import Rehearsal, make_machine
from nofluke.training.schedules import RatesAt
from nofluke.training.trainable import Trainable

_FEWEST_ROWS_PREDICTED = 8  # at a time, which is enough to see whether rows affect each other


@dataclass
class Member:
    """A replicate, and the rehearsal whose recordings apply to it."""

    trainable: Trainable
    spare: Callable[[], Trainable]
    seeds: Seeds
    train: Batch
    validation: Batch | None
    snapshot: Snapshot
    rehearsal: Rehearsal
    first_loss: float | None  # if the plain loop has taken its first step
    state: list[Tensor]
    faulted: bool = False


class CompiledTrainer(Trainer):
    """Its members have rows of the same shapes, and recorded the same traces."""

    def __init__(self, members: list[Member], epoch: Epoch, rates: RatesAt) -> None:
        self.members, self.epoch, self._rates_of = members, epoch, rates
        self.seeds, self.rows = [each.seeds for each in members], members[0].train.rows
        self._machine = self._new_machine()
        self._runners = {size: self._machine.bind(each) for size, each in members[0].rehearsal.programs.items()}
        for runner in self._runners.values():
            _feed(runner, [each.train for each in members], first=1)
        self._rates = np.zeros(0)
        self._steps = np.tile(np.arange(epoch.steps)[:, None], (len(members), 1, 1))
        self._first_losses = [each.first_loss for each in members] if members[0].rehearsal.warm_up else None
        self._faulted = np.zeros(len(members), dtype=bool)
        self._predictor = _Evaluator(members, self._machine, probabilities=True)
        self._validator = self._compiled_validator(members[0].validation) if members[0].validation else None
        self._finished: set[int] = set()

    def run_steps(self, orders: Array, steps: Array) -> Array:
        rates = self._rates_of(steps)
        if not np.array_equal(rates, self._rates):
            self._rates = rates
            table = torch.from_numpy(rates).to(real_dtype(self.members[0].trainable.training)).numpy()
            for runner in self._runners.values():
                runner.feed(0, [table] * len(self.members))
        size, full = self.epoch.batch_size, orders.shape[1] // self.epoch.batch_size
        taken, losses = 0, np.empty((len(orders), len(steps)))
        if self._first_losses:
            taken, losses[:, 0], self._first_losses = 1, self._first_losses, None
        for first, end in ((taken, full), (full, len(rates))):
            if first < end:
                rows = orders[:, first * size : end * size].reshape(len(orders), end - first, -1)
                runner = self._runners[rows.shape[2]]
                tables = [self._steps[:, first:end], *[rows] * (len(runner.program.rows) - 1)]
                (losses[:, first:end],), faulted = runner.run(tables)
                self._faulted |= faulted
        losses[self._faulted] = np.nan
        return losses

    def validation_losses(self) -> Array:
        rows = [each.validation for each in self.members if each.validation]
        if not self._validator:
            return np.array([self._plain_validation_loss(replicate, own) for replicate, own in enumerate(rows)])
        outputs, faulted = self._validator.evaluate(rows)
        self._faulted |= faulted
        with torch.no_grad():
            losses = [
                member.trainable.loss(Outputs(own, own), batch.take(slice(None)), None)
                for member, own, batch in zip(self.members, outputs, rows, strict=True)
            ]
        return torch.stack(losses).numpy()

    def copy(self, replicate: int) -> Trainable:
        member = self.members[replicate]
        _load(member, self._machine.state(replicate))
        member.spare().model.train()
        member.spare().load(member.trainable.weights())
        return member.spare()

    def checkpoint(self) -> Machine:
        return self._machine.copy()

    def finish(self, replicate: int, checkpoint: Machine | None) -> None:
        member = self.members[replicate]
        member.state, member.faulted = (checkpoint or self._machine).state(replicate), self._faulted[replicate]
        _load(member, member.state)
        if not checkpoint:
            member.trainable.finish_training()
            member.state = [member.state[0], *(each.clone() for each in member.snapshot.storages)]
        self._finished.add(replicate)
        if len(self._finished) == len(self.members):  # the machine has moved on from those that stopped early
            self._predictor = _Evaluator(self.members, self._new_machine(), probabilities=True)

    def predict(self, rows: Sequence[Batch]) -> list[Tensor | None]:
        """None stands for a replicate that the plain model has to predict for."""
        with suppress(CannotCompile):
            outputs, faulted = self._predictor.evaluate(rows)
            return [None if failed else own for own, failed in zip(outputs, faulted, strict=True)]
        return [None] * len(rows)

    def _compiled_validator(self, rows: Batch) -> "_Evaluator | None":
        """None if PyTorch has to give the validation loss. That is right only if it leaves the model as it was."""
        first, spare = self.members[0], self.copy(0)
        changed = {address(first.snapshot.storages[number - 1]) for number in first.rehearsal.changed - {0}}
        if changed & set(map(address, Snapshot(first.trainable.loss).storages)):
            raise CannotCompile("its loss keeps a state, which validation would change too")
        before = spare.weights()
        spare.model.eval()
        with torch.no_grad():
            outputs = spare.outputs(rows.take(slice(2)))
        if spare.loss.needs_only_predictions(outputs) and rows.rows <= spare.rows_at_once(rows):
            validator = _Evaluator(self.members, self._machine, probabilities=False)
            with suppress(CannotCompile):
                validator.evaluate([each.validation for each in self.members if each.validation])
                return validator
        after = spare.weights()
        own_modes = any(type(each).train is not torch.nn.Module.train for each in spare.model.modules())
        if own_modes or before.keys() != after.keys() or not all(np.array_equal(before[n], after[n]) for n in after):
            raise CannotCompile("it changes when it is validated")
        return None

    def _plain_validation_loss(self, replicate: int, rows: Batch) -> float:
        if replicate in self._finished or self._faulted[replicate]:
            return np.nan
        with preserving_generators():
            spare = self.copy(replicate)
            seed_libraries(self.seeds[replicate].integer("prediction"))
            return spare.validation_loss(rows)

    def _new_machine(self) -> Machine:
        first, states = self.members[0], [each.state for each in self.members]
        return make_machine(states, first.rehearsal.program, first.trainable.training.device, len(states))


class _Evaluator:
    """Computes outputs for any number of rows, a batch at a time."""

    def __init__(self, members: list[Member], machine: Machine, probabilities: bool) -> None:
        self._members, self._machine, self._probabilities = members, machine, probabilities
        self._size = max(min(members[0].trainable.training.batch_size, members[0].train.rows), _FEWEST_ROWS_PREDICTED)
        self._runners: dict[object, Runner | CannotCompile] = {}

    def evaluate(self, rows: Sequence[Batch]) -> tuple[list[Tensor], Array]:
        rows, longest = [each._replace(scored=None) for each in rows], max(each.rows for each in rows)
        if len({each.form() for each in rows}) > 1:
            raise CannotCompile("its replicates have rows of different shapes")
        runner = self._runner(rows)
        _feed(runner, [each if each.rows == longest else _repeated(each, longest) for each in rows], first=0)
        steps = -(-longest // self._size)
        order = np.tile(np.arange(steps * self._size) % longest, (len(rows), 1)).reshape(len(rows), steps, -1)
        (outputs,), faulted = runner.run([order] * len(runner.program.rows))
        joined = torch.from_numpy(np.ascontiguousarray(outputs)).flatten(1, 2)
        return [own[: each.rows] for own, each in zip(joined, rows, strict=True)], faulted

    def _runner(self, rows: Sequence[Batch]) -> Runner:
        form = rows[0].form()
        if form not in self._runners:
            try:
                self._runners[form] = self._machine.bind(program_of(self._record(rows).trace))
            except CannotCompile as reason:
                self._runners[form] = reason
        found = self._runners[form]
        if isinstance(found, CannotCompile):
            raise found
        return found

    def _record(self, rows: Sequence[Batch]) -> Recording:
        recordings: dict[Rehearsal, Recording] = {}
        # A replicate that diverged would pass any check, so it comes last.
        for member, own in sorted(zip(self._members, rows, strict=True), key=lambda pair: _diverged(pair[0])):
            if member.rehearsal not in recordings:
                example = _repeated(own, self._size)
                recordings[member.rehearsal] = member.rehearsal.evaluation(member.state, example, self._probabilities)
            if not all(torch.equal(member.state[n], each) for n, each in recordings[member.rehearsal].assumed.items()):
                raise CannotCompile("its replicates predict in different ways")
        first, *others = recordings.values()
        if any(each.trace != first.trace for each in others):
            raise CannotCompile("its replicates predict in different ways")
        return first


def _load(member: Member, state: list[Tensor]) -> None:
    for number in member.rehearsal.changed - {0}:
        member.snapshot.storages[number - 1].copy_(state[number])


def _diverged(member: Member) -> bool:
    return not member.trainable.parameters()[-1].isfinite().all()


def _repeated(rows: Batch, count: int) -> Batch:
    return rows.take(torch.arange(count) % rows.rows)


def _feed(runner: Runner, rows: Sequence[Batch], first: int) -> None:
    for number, tensors in enumerate(zip(*(each.tensors() for each in rows), strict=True), first):
        runner.feed(number, [each.numpy() for each in tensors])
