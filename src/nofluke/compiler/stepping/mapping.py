"""Maps one function over the rows of several replicates, for code that holds them all in stacked tensors."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from nofluke.compiler.errors import CannotCompile, Disagreement
from nofluke.compiler.machine import Operands, Stretch
from nofluke.compiler.options import Options
from nofluke.compiler.record.call import ARGUMENT, Call
from nofluke.compiler.record.forms import form_of_call
from nofluke.compiler.record.verdicts import Recording
from nofluke.compiler.replicates.machines import Machines
from nofluke.compiler.state.snapshot import Focus
from nofluke.compiler.stepping.audit import agrees
from nofluke.compiler.stepping.binding import Binding
from nofluke.compiler.stepping.pool import outcomes
from nofluke.compiler.stepping.scene import Scene


class Mapped:
    """Each replicate has a function of tensors that gives a list of tensors, and changes nothing.

    Between calls, only the values within the tensors that they reach may change.
    """

    def __init__(self, functions: Sequence[Callable[..., list[Tensor]]], row: Sequence[Tensor]) -> None:
        self._machines = Machines(len(functions), "cpu", on_alone=lambda: None)
        self._bindings = [self._bound(function, row, Focus()) for function in functions]
        self._program, self._inputs = self._bindings[0].program, self._bindings[0].recording.inputs
        if any(binding.program is not self._program for binding in self._bindings):
            raise CannotCompile("its replicates predict in different ways")

    def __call__(self, *rows: Tensor) -> list[Tensor] | None:
        """From and to [replicates, rows, ...]. None if a guard fails."""
        streams = [rows[index].contiguous() for _, index in self._inputs]
        operands = [Operands(own.state, [stream[n] for stream in streams]) for n, own in enumerate(self._bindings)]
        ran = self._machines.run((self._program,), [Stretch(0, rows[0].shape[1])], operands)
        outputs: list[Any] = [outcome.outputs for outcome in ran]
        if any(own is None for own in outputs):
            return None
        return [torch.from_numpy(np.stack(logs)) for logs in zip(*outputs, strict=True)]

    def _bound(self, function: Callable[..., Any], row: Sequence[Tensor], focus: Focus) -> Binding:
        scene, leaves = Scene(function, [], focus), list[Any]()
        call = Call(
            function,
            form_of_call(row, {}, leaves, []),
            leaves,
            scene.objects,
            scene.snapshot,
            scene.tensors,
            Options(),
            0,
        )
        outcome = next(outcomes(scene.key, call))
        if isinstance(outcome, Focus):
            return self._bound(function, row, outcome)
        if not isinstance(outcome, Recording):
            raise CannotCompile(str(outcome))
        if (
            outcome.written
            or not outcome.repeats
            or outcome.changes.fresh
            or outcome.changes.numbers
            or any(kind != ARGUMENT for kind, _ in outcome.inputs)
        ):
            raise CannotCompile("it draws random numbers, or changes when it predicts")
        binding = Binding(scene, outcome, self._machines.program(outcome))
        is_ready, program = binding.prepare(leaves), binding.program
        if program not in self._machines.audited:
            if not is_ready or not agrees(call, outcome, binding.state, partial(self._machines.run_one, program)):
                raise CannotCompile(Disagreement.reason)
            self._machines.audited[program] = 0
        return binding
