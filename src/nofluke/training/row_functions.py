"""A module's output for one row, and its derivatives, as functions of a flat vector of weights."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn
from torch.func import functional_call, jacrev, vmap
from torch.nn.attention import SDPBackend, sdpa_kernel

from nofluke.compiler.check import agrees
from nofluke.compiler.errors import CannotCompile
from nofluke.compiler.machine import Runner
from nofluke.compiler.program import program_of
from nofluke.compiler.record.recording import record
from nofluke.compiler.record.snapshot import Snapshot
from nofluke.training.batches import Batch
from nofluke.training.learner import COMPILED, plain_loop
from nofluke.training.rehearsal import make_machine
from nofluke.training.trainable import Trainable

RowFunction = Callable[[Trainable, Tensor, Batch], list[Tensor]]


class RowFunctions:
    """Both take [replicates, weights] and [replicates, rows, ...], and give [replicates, rows, ...]."""

    def __init__(self, trainables: list[Trainable], example: Batch) -> None:
        self._trainables, self._example = trainables, example.take(slice(1))._replace(scored=None)
        for each in trainables:
            each.model.eval()
        self._runners: dict[RowFunction, Runner] = {}
        try:
            self._runners = {function: self._compile(function) for function in (_output, _derivatives)}
            self.method = COMPILED
        except CannotCompile as reason:
            self.method = plain_loop(str(reason))

    def outputs(self, flat: Tensor, rows: Batch) -> Tensor:
        return self._map(_output, flat, rows)[0]

    def derivatives(self, flat: Tensor, rows: Batch) -> list[Tensor]:
        """Of each output value, by the weights and by any inputs that are not tokens."""
        return self._map(_derivatives, flat, rows)

    def _compile(self, function: RowFunction) -> Runner:
        first, key = self._trainables[0], torch.zeros(2, dtype=torch.int32)
        if not first.training.compile:
            raise CannotCompile("`compile` is false")
        if first.training.device == "cuda":
            raise CannotCompile("a GPU gains nothing from taking one row at a time")
        recording = record(
            lambda flat, *row: function(first, flat[0], self._example.with_tensors(row)),
            [nn.utils.parameters_to_vector(first.parameters()).detach()[None], *self._example.tensors()],
            first,
            key,
        )
        snapshots = [Snapshot(each) for each in self._trainables]
        if recording.changed or not all(map(recording.applies_to, snapshots)):
            raise CannotCompile("its replicates predict in different ways")
        program, states = program_of(recording.trace), [[key, *each.storages] for each in snapshots]
        if not agrees(recording, make_machine(states[:1], program, first.training.device, len(states))):
            raise CannotCompile("a compiled call did not give PyTorch's result")
        return make_machine(states, program, first.training.device, len(states)).bind(program)

    def _map(self, function: RowFunction, flat: Tensor, rows: Batch) -> list[Tensor]:
        tensors = rows._replace(scored=None).tensors()
        if function not in self._runners:
            results = [
                self._plain(function, *each) for each in zip(self._trainables, flat.cpu(), *tensors, strict=True)
            ]
            return [torch.stack(each).to(flat.device) for each in zip(*results, strict=True)]
        runner, order = self._runners[function], np.tile(np.arange(tensors[0].shape[1])[:, None], (len(flat), 1, 1))
        for number, tables in enumerate([flat[:, None], *tensors]):
            runner.feed(number, list(tables.numpy()))
        outputs, _ = runner.run([order * 0, *[order] * len(tensors)], len(runner.program.lowered.outputs) - 1)
        return [torch.from_numpy(np.ascontiguousarray(each)) for each in outputs]

    def _plain(self, function: RowFunction, trainable: Trainable, flat: Tensor, *tensors: Tensor) -> list[Tensor]:
        def one_row(*row: Tensor) -> list[Tensor]:
            return function(trainable, flat, self._example.with_tensors([each[None] for each in row]))

        with sdpa_kernel(SDPBackend.MATH):  # the fused attention kernels cannot be mapped
            return vmap(one_row)(*(each.cpu() for each in tensors))


def _output(trainable: Trainable, flat: Tensor, row: Batch) -> list[Tensor]:
    trained = {name: each for name, each in trainable.model.named_parameters() if each.requires_grad}
    parts = flat.split([each.numel() for each in trained.values()])
    weights = {name: part.view_as(each) for (name, each), part in zip(trained.items(), parts, strict=True)}
    outputs = functional_call(trainable.model, weights, (row.inputs,), {} if row.mask is None else {"mask": row.mask})
    return [trainable.shaped(outputs, row.targets).prediction[0]]


def _derivatives(trainable: Trainable, flat: Tensor, row: Batch) -> list[Tensor]:
    def values(flat: Tensor, inputs: Tensor) -> Tensor:
        return _output(trainable, flat, row._replace(inputs=inputs[None]))[0].flatten()

    return list(jacrev(values, (0, 1) if row.inputs.is_floating_point() else (0,))(flat, row.inputs[0]))
